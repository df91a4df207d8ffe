const MOST_ROWS = 2000;
const shortly = (error) => (error === null ? "not finite" : String(Number(error.toPrecision(3))));

function draw(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function drawChart() {
  const [left, width, base, height] = [60, 925, 200, 180];
  const logs = data.tensors.filter((tensor) => tensor.error > 0).map((tensor) => Math.log10(tensor.error));
  const low = Math.floor(logs.reduce((a, b) => Math.min(a, b), 0)) - 1;
  const high = Math.ceil(logs.reduce((a, b) => Math.max(a, b), low + 1.5));
  const up = (log) => ((log - low) / (high - low)) * height;
  const chart = byId("chart");
  for (let log = low + 1; log <= high; log += Math.ceil((high - low) / 6)) {
    draw(chart, "line", { x1: left, x2: left + width, y1: base - up(log), y2: base - up(log), stroke: "var(--line)" });
    draw(chart, "text", { x: left - 6, y: base - up(log) + 4, "text-anchor": "end" }, shortly(10 ** log));
  }
  const step = width / data.tensors.length;
  data.tensors.forEach((tensor, order) => {
    const size = tensor.error === null ? height : tensor.error ? up(Math.log10(tensor.error)) : 2;
    const bar = draw(chart, "rect", {
      x: left + order * step, y: base - size, width: Math.max(step * 0.85, 1), height: size,
      fill: tensor.differs ? "var(--mark)" : "var(--faint)",
    });
    draw(bar, "title", {}, `${tensor.name} (${tensor.operator}): largest error ${shortly(tensor.error)}`);
  });
  draw(chart, "text", { x: left, y: base + 18 }, "first tensor");
  draw(chart, "text", { x: left + width, y: base + 18, "text-anchor": "end" }, "last tensor");
}

function drawHeatMap({ cells, legend }) {
  const canvas = byId("heat");
  [canvas.height, canvas.width] = [cells.length, cells[0].length];
  const zoom = Math.min(40, Math.floor(Math.min(900 / canvas.width, 420 / canvas.height)));
  canvas.style.width = `${canvas.width * zoom}px`;
  canvas.style.height = `${canvas.height * zoom}px`;
  const pen = canvas.getContext("2d");
  cells.forEach((row, y) => row.forEach((heat, x) => {
    pen.fillStyle = heat ? `hsl(${45 - 0.45 * heat} 90% ${68 - 0.26 * heat}%)` : "#eef1f5";
    pen.fillRect(x, y, 1, 1);
  }));
  byId("legend").textContent = `${legend} Grey agrees; yellow to red is a small to the largest error.`;
  byId("first").hidden = false;
}

byId("headline").textContent = data.headline;
byId("details").textContent = data.details;
drawChart();
if (data.heat) drawHeatMap(data.heat);
const differing = data.tensors.map((tensor, order) => ({ ...tensor, order })).filter((tensor) => tensor.differs);
for (const tensor of differing.slice(0, MOST_ROWS)) {
  const row = add(byId("tensors").tBodies[0], "tr");
  const share = `${count(tensor.count)} of ${count(tensor.size)}`;
  for (const text of [tensor.order, tensor.name, tensor.operator, share, shortly(tensor.error)]) add(row, "td", text);
}
