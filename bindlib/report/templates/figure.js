const { figure, views, evidence } = JSON.parse(byId("views").textContent);
const MARK = "#fbd96b";
const plot = byId("plot");
let drawn = null; // the view, the claim that led to it, and which of its layouts is in use

// What the reader has done to one view is done to the next too, so that the two can be compared.
const hidden = new Set(); // the series that are switched off in the legend
const zooms = new Map(); // the range of each zoomed axis, by its title and whole range

// The layouts are for a wide screen, a tablet and a phone.
const sizeOfScreen = () => [1000, 620].filter((width) => plot.parentElement.clientWidth - 32 < width).length;

// On a touch screen a swipe scrolls the page, unless the reader has just chosen to zoom or to pan.
const isTouched = () => matchMedia("(pointer: coarse)").matches;

function draw(view, claim) {
  drawn = { view, claim, size: sizeOfScreen() };
  Plotly.purge(plot);
  plot.hidden = !view.plot;
  if (!view.plot) return;
  const { data, layout } = structuredClone({ ...view.plot, layout: [view.plot.layout, ...view.narrower][drawn.size] });
  if (claim) mark(layout, claim.condition);
  if (isTouched()) layout.dragmode = false;
  plot.style.height = `${layout.height ?? 450}px`;
  const save = (format, icon) => ({ name: `Download as ${format.toUpperCase()}`, icon, click: () => download(view, format) });
  const modeBarButtons = [[save("svg", Plotly.Icons.disk), save("png", Plotly.Icons.camera), "zoom2d", "pan2d", "resetScale2d"]];
  const config = { responsive: true, displaylogo: false, displayModeBar: true, doubleClick: "reset", modeBarButtons };
  Plotly.newPlot(plot, data, { ...layout, width: undefined }, config);
  keepSeries();
  keepZoom();
}

function keepSeries() {
  const seriesOf = (trace) => trace.legendgroup ?? trace.name;
  const where = (test) => plot.data.flatMap((trace, at) => (test(trace) ? [at] : []));
  const entries = where((trace) => plot._fullLayout.showlegend && trace.name && trace.showlegend !== false);
  const off = entries.map((at) => seriesOf(plot.data[at])).filter((series) => hidden.has(series));
  const whiskers = where((trace) => trace.error_y && trace.meta); // whose entry in the legend is another trace's
  const showWhiskers = () => Plotly.restyle(plot, { "error_y.visible": whiskers.map((at) => !hidden.has(plot.data[at].meta)) }, whiskers);
  plot.on("plotly_restyle", ([change]) => {
    if (!("visible" in change)) return;
    for (const trace of entries.map((at) => plot.data[at])) hidden[trace.visible === "legendonly" ? "add" : "delete"](seriesOf(trace));
    if (whiskers.length) showWhiskers();
  });
  if (off.length) Plotly.restyle(plot, { visible: "legendonly" }, where((trace) => trace.visible !== false && off.includes(seriesOf(trace))));
}

function keepZoom() {
  const axes = Object.keys(plot.layout).filter((name) => /^[xy]axis\d*$/.test(name) && plot._fullLayout[name]).map((name) => {
    const { title, range, type } = plot._fullLayout[name];
    const { tickvals, ticktext } = plot.layout[name];
    const key = [name[0], title?.text?.replaceAll("<br>", " "), range].join();
    return { name, key, whole: [...range], countsIndices: type === "linear" && tickvals && !ticktext };
  });
  const rangeOf = ({ name }) => plot._fullLayout[name].range;
  const isZoomed = (axis) => rangeOf(axis).some((end, at) => Math.abs(end - axis.whole[at]) > 1e-9);
  plot.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.includes("range"))) return;
    zooms.forEach((_, key) => axes.some((axis) => axis.key === key) && zooms.delete(key));
    const update = isTouched() ? { dragmode: false } : {};
    for (const axis of axes) {
      const [from, to] = rangeOf(axis);
      if (isZoomed(axis)) zooms.set(axis.key, [from, to]);
      // The ticks of indices were chosen for the whole range, and a zoom may fall between two of them.
      if (!axis.countsIndices) continue;
      update[`${axis.name}.tickmode`] = isZoomed(axis) ? "linear" : "array";
      update[`${axis.name}.dtick`] = Math.ceil(Math.abs(to - from) / 6);
    }
    Plotly.relayout(plot, update);
  });
  const kept = axes.filter(({ key }) => zooms.has(key)).map(({ name, key }) => [`${name}.range`, zooms.get(key)]);
  if (kept.length) Plotly.relayout(plot, Object.fromEntries(kept));
}

// Highlight the titles of the panels that show a condition.
function mark(layout, condition) {
  const titles = (layout.annotations ?? []).filter((note) => note.name === "title");
  titles.forEach((title, panel) => {
    const own = Object.entries(layout.meta.panels[panel]);
    if (own.every(([key, value]) => (condition[key] ?? value) === value)) title.bgcolor = MARK;
  });
}

// The file's name, and a line under the plot, say what it shows. A claim's highlight is left out.
function download(view, format) {
  const models = "model" in view.selectors ? [] : view.models;
  const parts = [figure, ...models, ...Object.entries(view.selectors).map((pair) => pair.join(" "))];
  const filename = parts.join("_").replace(/[^\p{L}\p{N}_.+-]+/gu, "-").slice(0, 200);
  const title = { text: element("i", parts.join(", ")).innerHTML, font: { size: 11 }, x: 0.01, y: 0, yanchor: "bottom", pad: { b: 4 } };
  const margin = { ...plot.layout.margin, b: (plot.layout.margin?.b ?? 80) + 20 };
  const size = { width: plot.clientWidth, height: plot.clientHeight + 20 };
  const annotations = plot.layout.annotations?.map((note) => (note.bgcolor === MARK ? { ...note, bgcolor: undefined } : note));
  const layout = { ...plot.layout, title, margin, annotations };
  Plotly.downloadImage({ data: plot.data, layout }, { format, filename, ...size, scale: format === "png" ? 3 : 1 });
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
