const { views, colours, mechanisms } = JSON.parse(byId("setup").textContent);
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
  drawDistributions(indices, cell ?? { measured: [], predicted: [] });
  byId("cell").textContent = cell
    ? `Rows in this cell: ${cell.rows}; their mean has no interval here. The cell is in the fit's ${cell.split} split.`
    : "The design has no row in this cell.";
  const [original, counterfactual] = [cell?.original_id, cell?.counterfactual_id].map((id) => shown.prompts[id]);
  byId("original").textContent = original?.text ?? "The first replicate has no pair in this cell.";
  byId("counterfactual").textContent = counterfactual?.text ?? "";
  byId("answers").replaceChildren(...(original ? answers(indices, cell, original.targets) : []));
}

// Plain elements, since plotly alone takes most of the two seconds in which this page should open.
function drawDistributions(indices, { measured, predicted }) {
  const top = [0.25, 0.5].find((step) => step > Math.max(...measured, ...predicted)) ?? 1;
  const mark = (className, value, ...children) =>
    Object.assign(element("div", ...children), { className, style: `--height: ${(100 * value) / top}%` });
  const letter = (name) => Object.assign(element("b", name[0].toUpperCase()), { style: `color: ${colours[name]}` });
  const levels = [0, 1, 2, 3, 4, 5].map((step) => (top * step) / 5);
  const groups = measured.map((value, group) => {
    const predicting = Object.keys(mechanisms).filter((_, at) => indices[at] === group);
    const label = element("span", `${group}`, element("br"), ...predicting.map(letter));
    const column = element("div", mark("measured", value), mark("mixture", predicted[group]), label);
    const title = `group ${group}: measured ${value.toFixed(4)}, mixture ${predicted[group].toFixed(4)}`;
    return Object.assign(column, { className: "group", title });
  });
  byId("bars").replaceChildren(...levels.map((level) => mark("level", level, level.toFixed(2))), ...groups);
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
