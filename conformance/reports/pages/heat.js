const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;
const heatColour = (heat) => `hsl(${45 - 45 * heat} 90% ${72 - 30 * heat}%)`;

function amount(error) {
  if (error === null) return "not finite";
  return Number.isSafeInteger(error) ? count(error) : String(Number(error.toPrecision(4)));
}

// The cells of a map in reading order, each with its share of wrong elements and its words.
function heatCells({ axes, counts, errors }, size, nouns) {
  const perIndex = axes.reduce((rest, axis) => rest / axis.size, size);
  const across = Math.ceil(axes.at(-1).size / axes.at(-1).step);
  return counts.map((wrong, number) => {
    const places = axes.length === 1 ? [number] : [Math.floor(number / across), number % across];
    let total = perIndex;
    const ranges = axes.map((axis, which) => {
      const first = places[which] * axis.step;
      const last = Math.min(first + axis.step, axis.size) - 1;
      total *= last - first + 1;
      const name = nouns[which];
      return first === last ? `${name} ${first}` : `${name}s ${first} to ${last}`;
    });
    const error = errors[number];
    const finding = wrong ? `${count(wrong)} of ${count(total)} differ, largest error ${amount(error)}` : "agrees";
    return { share: wrong / total, error, text: `${ranges.join(", ")}: ${finding}` };
  });
}

// A map of one axis is wrapped, so that every channel has a cell. `measure` is "share" or "error".
function drawHeatMap(parent, map, { size, shape }, measure) {
  const isChannel = (axis) => axis.number === shape.length - 1;
  const nouns = map.axes.map((axis, which) =>
    isChannel(axis) ? "channel" : map.axes.length === 1 ? "position" : ["row", "column"][which]);
  const cells = heatCells(map, size, nouns);
  const [first, last] = [map.axes[0], map.axes.at(-1)];
  const isWrapped = map.axes.length === 1;
  const wrapAt = cells.length > 1024 ? 64 : 32;
  const width = isWrapped ? Math.min(cells.length, wrapAt) : Math.ceil(last.size / last.step);
  const rowStep = isWrapped ? width * first.step : first.step;
  const height = Math.ceil(cells.length / width);
  const [labelEvery, labelRowsEvery] = [Math.ceil(width / 8), Math.ceil(Math.max(width, height) / 16)];
  const top = measure === "share" ? 1 : cells.reduce((most, cell) => Math.max(most, cell.error), 0);

  const figure = add(parent, "figure", "", "heat");
  const title = isWrapped ? `By ${nouns[0]} (axis ${first.number})` : `By position (axis ${first.number} down, axis ${last.number} across)`;
  add(figure, "figcaption", title);
  const grid = add(figure, "div", "", "grid");
  grid.style.gridTemplateColumns = `auto repeat(${width}, minmax(0, ${Math.min(2, 32 / width, 15 / height)}rem))`;
  Object.assign(grid, { tabIndex: 0, role: "application", ariaLabel: `${title}. The arrow keys move between cells.` });
  add(grid, "span");
  for (let column = 0; column < width; column++) {
    const sign = isWrapped && cells.length > width ? "+" : "";
    add(grid, "span", column % labelEvery ? "" : `${sign}${column * last.step}`);
  }
  const boxes = cells.map((cell, number) => {
    const row = number / width;
    if (number % width === 0) add(grid, "span", row % labelRowsEvery ? "" : row * rowStep, "down");
    const box = add(grid, "div", "", cell.error === null ? "not-finite" : "");
    if (cell.share) box.style.background = heatColour(cell[measure] / (top || 1));
    box.title = cell.text;
    box.onmouseenter = () => point(number);
    return box;
  });
  drawScale(figure, measure === "share" ? percent(top) : amount(top));
  const readout = Object.assign(add(figure, "p", "Point at a cell for its values.", "readout"), { ariaLive: "polite" });

  let pointed = cells.findIndex((cell) => cell.share);
  function point(number) {
    boxes[pointed].classList.remove("pointed");
    boxes[number].classList.add("pointed");
    pointed = number;
    readout.textContent = cells[number].text;
  }
  grid.onfocus = () => point(pointed);
  grid.onkeydown = (event) => {
    const next = pointed + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -width, ArrowDown: width }[event.key];
    if (!(next in cells) || event.altKey) return;
    event.preventDefault();
    point(next);
  };
}

function drawScale(figure, top) {
  const scale = add(figure, "div", "", "scale");
  add(add(scale, "span", "agrees"), "i");
  const range = add(scale, "span", "above 0");
  add(range, "i", "", "ramp").style.background = `linear-gradient(to right, ${[0, 0.5, 1].map(heatColour)})`;
  range.append(top);
  add(add(scale, "span", "NaN or infinity"), "i", "", "not-finite");
}
