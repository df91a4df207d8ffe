const decibels = (layer) => `${layer.sqnr_db.toFixed(1)} dB`;
const saturated = (layer) => `${(100 * layer.saturated).toFixed(1)}%`;
const MEASURES = {
  sqnr: { value: (layer) => layer.sqnr_db, format: (tick) => `${tick} dB` },
  saturated: { value: (layer) => 100 * layer.saturated, format: (tick) => `${Number(tick.toFixed(2))}%` },
};

function addRow(layer) {
  const row = add(byId("layers").tBodies[0], "tr", "", layer.marked ? "failed" : "");
  const cells = [
    layer.tensor, layer.operator, layer.type, layer.twin, decibels(layer), layer.cosine.toFixed(4), saturated(layer),
    layer.levels === null ? "" : count(layer.levels),
    Array.isArray(layer.scale) ? "per channel" : layer.scale.toPrecision(4),
    layer.zero_point.toFixed(1), layer.location,
  ];
  for (const text of cells) add(row, "td", text);
  return row;
}

function showRow(number) {
  rows.forEach((row, at) => (row.ariaCurrent = at === number ? "true" : null));
  const frame = byId("layers").parentElement;
  frame.scrollTop = rows[number].offsetTop - frame.clientHeight / 2;
}

function showChart() {
  const { value, format } = MEASURES[byId("measure").value];
  const bars = data.layers.map((layer) => ({
    value: value(layer),
    marked: layer.marked,
    text: `${layer.tensor} (${layer.operator}): ${decibels(layer)}, ${saturated(layer)} saturated`,
  }));
  byId("chart").replaceChildren();
  const select = drawChart(byId("chart"), { bars, scale: "linear", format, onSelect: showRow });
  const first = Math.max(0, bars.findIndex((bar) => bar.marked));
  select(first);
  showRow(first);
}

byId("headline").textContent = data.headline;
byId("details").textContent = data.details;
byId("details").hidden = !data.details;
for (const line of data.unpaired) add(byId("unpaired"), "p", line);
const rows = data.layers.map(addRow);
byId("measure").onchange = showChart;
showChart();
