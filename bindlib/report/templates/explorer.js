const { views, layout, colours, mechanisms } = JSON.parse(byId("setup").textContent);
const sliders = Object.values(mechanisms).map(byId);
let shown = null; // the condition's data, or null while it loads
let wanted = null; // the file that holds it

// A page opened from disk cannot fetch, so each condition's file is a script that calls this.
function receive(file, condition) {
  if (file !== wanted) return;
  const n = condition.n;
  sliders.forEach((slider, at) => {
    if (slider.max !== `${n - 1}`) Object.assign(slider, { max: n - 1, value: Math.floor((n * [3, 1, 5][at]) / 6) });
  });
  shown = condition;
  draw();
}

function draw() {
  if (!shown) return;
  const indices = sliders.map((slider) => slider.valueAsNumber);
  sliders.forEach((slider) => (byId(`${slider.id}-value`).value = slider.value));
  const cell = shown.cells[indices.join()];
  drawDistributions(indices, cell);
  byId("cell").textContent = cell
    ? `Rows in this cell: ${cell.rows}; their mean has no interval here. The cell is in the fit's ${cell.split} split.`
    : "The design has no row in this cell.";
  const [original, counterfactual] = [cell?.original_id, cell?.counterfactual_id].map((id) => shown.prompts[id]);
  byId("original").textContent = original?.text ?? "The first replicate has no pair in this cell.";
  byId("counterfactual").textContent = counterfactual?.text ?? "";
  byId("answers").replaceChildren(...(original ? answers(indices, cell, original.targets) : []));
}

function drawDistributions(indices, cell) {
  const groups = [...Array(shown.n).keys()];
  const predicting = groups.map((group) => Object.keys(mechanisms).filter((_, at) => indices[at] === group));
  const hovertemplate = "group %{x}: %{y:.3f}";
  const measured = { type: "bar", name: "measured", x: groups, y: cell?.measured ?? [], hovertemplate, marker: { color: colours.mixed } };
  const marker = { symbol: "diamond", size: 10, color: layout.template.layout.font.color };
  const mixture = { type: "scatter", mode: "markers", name: "mixture", x: groups, y: cell?.predicted ?? [], hovertemplate, marker, cliponaxis: false };
  const letter = (name) => `<span style="color:${colours[name]}"><b>${name[0].toUpperCase()}</b></span>`;
  const ticktext = groups.map((group) => `${group}<br>${predicting[group].map(letter).join("") || " "}`);
  const xaxis = { ...layout.xaxis, tickvals: groups, ticktext, range: [-0.6, shown.n - 0.4] };
  const top = [0.25, 0.5].find((step) => step > Math.max(...measured.y, ...mixture.y)) ?? 1;
  Plotly.react("plot", [measured, mixture], { ...layout, xaxis, yaxis: { ...layout.yaxis, range: [0, top] } }, PLOT_CONFIG);
}

function answers(indices, cell, targets) {
  const header = [...Object.keys(mechanisms).map((name) => `${name} predicts`), "the original's answer", "patched, the model answered"];
  const entities = [...indices, cell.i_query, cell.prediction].map((group) => `${targets[group]} (group ${group})`);
  return [tableRow("th", header), tableRow("td", entities)];
}

sliders.forEach((slider) => (slider.oninput = draw));
browse(views, views[0], (view) => {
  [shown, wanted] = [null, view.file];
  document.head.append(Object.assign(element("script"), { src: view.file }));
});
