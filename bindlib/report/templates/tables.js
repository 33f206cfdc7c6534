// A table that is too wide for the screen shows each row as a block, in which every cell carries its column's heading.
function fitTables() {
  for (const table of document.querySelectorAll(".scroll > table")) {
    table.classList.remove("blocks");
    for (const cell of table.querySelectorAll("td")) cell.classList.toggle("long", cell.textContent.length > 100);
    if (table.offsetWidth <= table.parentElement.clientWidth + 1) continue;
    table.classList.add("blocks");
    const headings = [...table.querySelectorAll("th")].map((heading) => heading.textContent);
    for (const row of table.rows) {
      let column = 0;
      for (const cell of row.cells) {
        if (cell.colSpan === 1) cell.dataset.heading = headings[column];
        cell.classList.toggle("blank", ["", "–"].includes(cell.textContent));
        column += cell.colSpan;
      }
    }
  }
}
for (const event of ["DOMContentLoaded", "resize", "toggle"]) addEventListener(event, fitTables, true);
