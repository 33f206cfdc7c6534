const { views, colours, mechanisms, unit } = JSON.parse(byId("setup").textContent);
const sliders = Object.values(mechanisms).map(byId);
const LEVELS = [0, 0.25, 0.5, 0.75, 1];
const slices = new Map(); // by file: the cells of one condition and one i_P, or null while they load
const received = new Map(); // by file: its text
let view = null;
let shown = null; // the slice that is drawn, or null if it has not loaded

// A page opened from disk cannot fetch, so each file is a script that calls this.
const receive = (file, packed) => received.set(file, packed);
const chosenFile = () => `explorer/${views.indexOf(view)}-${sliders[0].value}.js`;

// A file that is missing or damaged is forgotten, so that the next call of `draw` tries it again.
async function load(file) {
  slices.set(file, null);
  try {
    await new Promise((onload, onerror) => document.head.append(Object.assign(element("script"), { src: file, onload, onerror })));
    const bytes = Uint8Array.from(atob(received.get(file)), (letter) => letter.charCodeAt(0));
    slices.set(file, await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json());
  } catch {
    slices.delete(file);
  }
  if (file !== chosenFile()) return;
  if (slices.has(file)) return draw();
  const retry = Object.assign(element("button", "Try again"), { onclick: draw });
  byId("failure").replaceChildren(`${file} could not be loaded. Keep the report's folder whole, or build it again. `, retry);
}

function draw() {
  const indices = sliders.map((slider) => slider.valueAsNumber);
  sliders.forEach((slider) => (byId(`${slider.id}-value`).value = slider.value));
  for (const part of ["failure", "bars", "cell", "values", "original", "counterfactual", "answers"]) byId(part).replaceChildren();
  if (!slices.has(chosenFile())) load(chosenFile());
  if (!(shown = slices.get(chosenFile()))) return;
  const { cells, prompts } = shown;
  const row = cells.i_l.findIndex((i_l, at) => i_l === indices[1] && cells.i_r[at] === indices[2]);
  const cell = row < 0 ? null : Object.fromEntries(Object.entries(cells).map(([name, column]) => [name, column[row]]));
  const predicting = (group) => Object.keys(mechanisms).filter((_, at) => indices[at] === group);
  drawDistributions(...["measured", "predicted"].map((name) => (cell?.[name] ?? []).map((parts) => parts / unit)), predicting);
  byId("cell").textContent = cell
    ? `Rows in this cell: ${cell.rows}; their mean has no interval here. The cell is in the fit's ${cell.split} split.`
    : "The design has no row in this cell.";
  const [original, counterfactual] = [cell?.original_id, cell?.counterfactual_id].map((id) => prompts[id]);
  byId("original").replaceChildren(...(original ? marked(original, predicting) : ["The first replicate has no pair in this cell."]));
  byId("counterfactual").replaceChildren(...(original ? marked(counterfactual, (group) => (group === indices[0] ? ["positional"] : [])) : []));
  byId("answers").replaceChildren(...(original ? answers(indices, cell, original.targets) : []));
  fitTables();
}

const initials = (names) => names.map((name) => name[0].toUpperCase()).join("");

// Plain elements, since plotly alone takes most of the two seconds in which this page should open.
function drawDistributions(measured, predicted, predicting) {
  const mark = (className, value, ...children) =>
    Object.assign(element("div", ...children), { className, style: `--height: ${100 * value}%` });
  const letter = (name) => Object.assign(element("b", initials([name])), { style: `color: ${colours[name]}` });
  const groups = measured.map((value, group) => {
    const label = element("span", element("i", `${group}`), element("br"), ...predicting(group).map(letter));
    return Object.assign(element("div", mark("measured", value), mark("mixture", predicted[group]), label), { className: "group" });
  });
  byId("bars").replaceChildren(...LEVELS.map((level) => mark("level", level, level.toFixed(2))), ...groups);
  byId("values").replaceChildren(
    tableRow("th", ["group", ...measured.map((_, group) => `${group} ${initials(predicting(group))}`.trim())]),
    ...Object.entries({ measured, mixture: predicted }).map(([name, values]) => tableRow("td", [name, ...values.map((value) => value.toFixed(4))])),
  );
}

// A prompt's text, with the groups that some mechanism predicts marked. Spans count code points.
function marked({ text, spans }, predicting) {
  const letters = [...text];
  let done = 0;
  const nodes = spans.flatMap(([start, end], group) => {
    const names = predicting(group);
    if (!names.length) return [];
    const mark = Object.assign(element("mark", letters.slice(start, end).join("")), { style: `background: ${colours[names[0]]}38` });
    mark.dataset.letters = initials(names);
    const before = letters.slice(done, start).join("");
    done = end;
    return [before, mark];
  });
  return [...nodes, letters.slice(done).join("")];
}

function answers(indices, cell, targets) {
  const header = [...Object.keys(mechanisms).map((name) => `${name} predicts`), "the original's answer", "patched, the model answered"];
  const entities = [...indices, cell.i_query, cell.prediction].map((group) => `${targets[group]} (group ${group})`);
  return [tableRow("th", header), tableRow("td", entities)];
}

const keepAddress = () => setAddress([...Object.entries(view.selectors), ...sliders.map(({ id, value }) => [id, value])]);
function moved() {
  notify([]);
  draw();
}
for (const slider of sliders) Object.assign(slider, { oninput: moved, onchange: keepAddress });
browse(views, views[0], (chosen, asked, missed) => {
  const n = Number((view = chosen).selectors.n);
  sliders.forEach((slider, at) => {
    if (slider.max !== `${n - 1}`) Object.assign(slider, { max: n - 1, value: Math.floor((n * [3, 1, 5][at]) / 6) });
    if (!(slider.id in asked)) return;
    slider.value = asked[slider.id];
    if (slider.value !== asked[slider.id]) missed.push([slider.id, asked[slider.id]]);
  });
  notify(missed);
  if (!missed.length) keepAddress();
  draw();
});
