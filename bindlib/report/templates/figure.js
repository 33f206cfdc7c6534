const views = JSON.parse(byId("views").textContent);
const PLOT_CONFIG = { responsive: true, displaylogo: false, showSendToCloud: false, toImageButtonOptions: { format: "svg" } };

browse(views, views.find((view) => view.plot || view.text) ?? views[0], ({ plot, text }) => {
  const rows = text ? [tableRow("th", text.header), ...text.rows.map((cells) => tableRow("td", cells))] : [];
  byId("text").replaceChildren(...rows);
  Plotly.purge("plot");
  byId("plot").hidden = !plot;
  if (!plot) return;
  const { data, layout } = structuredClone(plot);
  byId("plot").style.height = `${layout.height ?? 450}px`;
  Plotly.newPlot("plot", data, { ...layout, width: undefined }, PLOT_CONFIG);
});
