// A menu closes on Escape, which gives the focus back to its title, and on a click elsewhere.
{
  const open = () => document.querySelector("nav details[open]");
  document.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape" || !open()) return;
    open().querySelector("summary").focus();
    open().open = false;
  });
  document.addEventListener("click", ({ target }) => {
    if (open() && !open().contains(target)) open().open = false;
  });
}
