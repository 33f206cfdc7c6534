const { figure, views, evidence } = JSON.parse(byId("views").textContent);
const MARK = "#fbd96b";
let drawn = null; // the view, the claim that led to it, and which of its layouts is in use

// The layouts are for a wide screen, a tablet and a phone.
const sizeOfScreen = () => [1000, 620].filter((width) => byId("plot").parentElement.clientWidth - 32 < width).length;

function draw(view, claim) {
  drawn = { view, claim, size: sizeOfScreen() };
  Plotly.purge("plot");
  byId("plot").hidden = !view.plot;
  if (!view.plot) return;
  const { data, layout } = structuredClone({ ...view.plot, layout: [view.plot.layout, ...view.narrower][drawn.size] });
  if (claim) mark(layout, claim.condition);
  byId("plot").style.height = `${layout.height ?? 450}px`;
  const save = { name: "Download as SVG", icon: Plotly.Icons.camera, click: (plot) => download(plot, view) };
  const modeBarButtons = [[save, "zoom2d", "pan2d", "resetScale2d"]];
  const config = { responsive: true, displaylogo: false, displayModeBar: true, doubleClick: "reset", modeBarButtons };
  Plotly.newPlot("plot", data, { ...layout, width: undefined }, config);
}

// Highlight the titles of the panels that show a condition.
function mark(layout, condition) {
  const titles = (layout.annotations ?? []).filter((note) => note.name === "title");
  titles.forEach((title, panel) => {
    const own = Object.entries(layout.meta.panels[panel]);
    if (own.every(([key, value]) => (condition[key] ?? value) === value)) title.bgcolor = MARK;
  });
}

// The file's name, and a line under the plot, say what it shows.
function download(plot, view) {
  const models = "model" in view.selectors ? [] : view.models;
  const parts = [figure, ...models, ...Object.entries(view.selectors).map((pair) => pair.join(" "))];
  const filename = parts.join("_").replace(/[^\p{L}\p{N}_.+-]+/gu, "-").slice(0, 200);
  const title = { text: element("i", parts.join(", ")).innerHTML, font: { size: 11 }, x: 0.01, y: 0, yanchor: "bottom", pad: { b: 4 } };
  const margin = { ...plot.layout.margin, b: (plot.layout.margin?.b ?? 80) + 20 };
  const size = { width: plot.clientWidth, height: plot.clientHeight + 20 };
  Plotly.downloadImage({ data: plot.data, layout: { ...plot.layout, title, margin } }, { format: "svg", filename, ...size });
}

browse(views, views.find((view) => view.plot || view.text) ?? views[0], (view, asked) => {
  const claim = evidence.find(({ condition }) => Object.entries(condition).every(([key, value]) => asked[key] === value));
  byId("claim").hidden = !claim;
  byId("claim").replaceChildren(...(claim ? [element("b", ...prose(claim.heading)), element("ul", ...listItems(claim.checks))] : []));
  const { header, rows } = view.text ?? { rows: [] };
  byId("text").replaceChildren(...(header ? [tableRow("th", header)] : []), ...rows.map((cells) => tableRow("td", cells)));
  draw(view, claim);
});
addEventListener("resize", () => drawn.size !== sizeOfScreen() && draw(drawn.view, drawn.claim));
