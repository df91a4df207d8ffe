const decibels = (value) => `${value.toFixed(1)} dB`;
const saturated = (layer) => `${(100 * layer.saturated).toFixed(1)}%`;
const MEASURES = {
  sqnr: { value: (layer) => layer.sqnr_db, format: (tick) => `${tick} dB` },
  saturated: { value: (layer) => 100 * layer.saturated, format: (tick) => `${Number(tick.toFixed(2))}%` },
};
const MOST_NAMES = 10;
const mattering = new Set(data.ranking.filter((effect) => effect.matters).map((effect) => effect.tensor));
const hasLocations = data.layers.some((layer) => layer.location);
const numberOf = (name) => data.layers.findIndex((layer) => layer.tensor === name);
let chosen = Math.max(0, numberOf([...mattering][0]));
let selectBar;

function addEffect(effect) {
  const row = add(byId("ranking").tBodies[0], "tr", "", effect.matters ? "failed" : "");
  add(row, "td", decibels(effect.output_db));
  const cell = add(row, "td", `${effect.operator} `);
  const number = numberOf(effect.tensor);
  if (number < 0) cell.append(effect.tensor);
  else add(cell, "button", effect.tensor).onclick = () => choose(number);
  if (effect.reason) add(cell, "div", `${effect.cause}: ${effect.reason}`);
  if (effect.location) add(cell, "div", `source: ${effect.location}`);
}

function addLayer(layer, number) {
  const row = add(byId("layers").tBodies[0], "tr", "", mattering.has(layer.tensor) ? "failed" : "");
  const cells = [
    layer.tensor, decibels(layer.sqnr_db), saturated(layer), layer.levels === null ? "" : count(layer.levels),
    layer.cosine.toFixed(4), layer.operator, layer.type, layer.twin,
    Array.isArray(layer.scale) ? "per channel" : layer.scale.toPrecision(4),
    layer.zero_point.toFixed(1), ...(hasLocations ? [layer.location] : []),
  ];
  for (const text of cells) add(row, "td", text);
  row.onclick = () => choose(number);
  return row;
}

function mark(number) {
  rows[chosen].ariaCurrent = null;
  rows[number].ariaCurrent = "true";
  chosen = number;
  selectBar(number);
  revealRow(rows[number]);
}

function choose(number) {
  mark(number);
  rows[number].cells[0].scrollIntoView({ block: "nearest" });
}

function showChart() {
  const { value, format } = MEASURES[byId("measure").value];
  const bars = data.layers.map((layer) => ({
    value: value(layer),
    marked: mattering.has(layer.tensor),
    text: `${layer.tensor} (${layer.operator}): ${decibels(layer.sqnr_db)}, ${saturated(layer)} saturated`,
  }));
  byId("chart").replaceChildren();
  selectBar = drawChart(byId("chart"), { bars, scale: "linear", format, onSelect: choose });
  mark(chosen);
}

byId("headline").textContent = data.headline;
byId("details").textContent = data.details;
data.ranking.filter((effect, place) => effect.matters || place < data.top).forEach(addEffect);
byId("effects").hidden = !data.ranking.length;
byId("no-locations").hidden = hasLocations;
byId("source").hidden = !hasLocations;
data.unpaired.forEach((names, side) => {
  const listed = names.slice(0, MOST_NAMES).join(", ") + (names.length > MOST_NAMES ? ", ..." : "");
  if (names.length) add(byId("unpaired"), "p", `Without a twin in the ${["quantized", "float"][side]} graph (${count(names.length)}): ${listed}`);
});
const rows = data.layers.map(addLayer);
byId("measure").onchange = showChart;
addEventListener("pageshow", showChart);  // going Back restores the selector late
showChart();
