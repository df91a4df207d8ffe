const MOST_ROWS = 2000;
const operators = data.tensors.filter((tensor) => tensor.is_operator);
const differing = data.tensors.filter((tensor) => tensor.differs);
const rows = new Map();
let shown;

function bar(tensor) {
  const error = tensor.relative_error === null ? "" : `, ${percent(tensor.relative_error)} of its range`;
  const finding = tensor.problem || `largest error ${amount(tensor.largest_error)}${error}`;
  const text = `${tensor.name} (${tensor.operator}, operator ${tensor.position}): ${finding}`;
  return { value: tensor.relative_error, text, marked: tensor.differs };
}

function show(tensor) {
  rows.get(shown)?.removeAttribute("aria-current");
  rows.get(tensor)?.setAttribute("aria-current", "true");
  shown = tensor;
  if (rows.has(tensor)) revealRow(rows.get(tensor));
  if (tensor.is_operator) selectBar(operators.indexOf(tensor));
  const place = tensor.position === null ? "" : `, operator ${tensor.position}`;
  byId("name").textContent = tensor.name;
  byId("facts").textContent = `${tensor.type} [${tensor.shape.join(", ")}] from ${tensor.operator}${place}`;
  byId("details").textContent = tensor.details;
  byId("colours").hidden = !tensor.maps.length;
  byId("maps").replaceChildren();
  for (const map of tensor.maps) drawHeatMap(byId("maps"), map, tensor, byId("measure").value);
}

// The address holds the choice, so that it outlasts a reload.
function choose(tensor) {
  history.replaceState(null, "", `#${new URLSearchParams({ tensor: tensor.name })}`);
  show(tensor);
}

function showAddressed() {
  const name = new URLSearchParams(location.hash.slice(1)).get("tensor");
  show(data.tensors.find((tensor) => tensor.name === name) ?? differing[0] ?? operators[0] ?? data.tensors[0]);
}

function list(tensor) {
  const row = add(byId("tensors").tBodies[0], "tr");
  add(row, "td", tensor.position ?? "");
  const name = add(row, "td");
  add(name, "button", tensor.name);
  add(name, "small", tensor.operator, "faint");
  add(row, "td", tensor.problem || (tensor.count ? `${count(tensor.count)} of ${count(tensor.size)}` : "as a whole"));
  add(row, "td", tensor.problem ? "" : amount(tensor.largest_error));
  row.onclick = () => {
    choose(tensor);
    const { top } = byId("layer").getBoundingClientRect();
    if (top < 0 || top > innerHeight * 0.6) byId("layer").scrollIntoView();
  };
  rows.set(tensor, row);
}

byId("headline").textContent = data.headline;
byId("remarks").textContent = data.remarks;
byId("trend").hidden = !operators.length;
byId("list").hidden = !differing.length;
const selectBar = drawChart(byId("chart"), {
  bars: operators.map(bar), scale: "log", format: percent, onSelect: (number) => choose(operators[number]),
});
differing.slice(0, MOST_ROWS).forEach(list);
if (differing.length > MOST_ROWS) byId("more").textContent = `The chart has the other ${count(differing.length - MOST_ROWS)}.`;
byId("measure").onchange = () => show(shown);
addEventListener("pageshow", () => show(shown));  // going Back restores the choice of colours late
addEventListener("hashchange", showAddressed);
showAddressed();
