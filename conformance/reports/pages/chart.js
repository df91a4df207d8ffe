// A bar for each layer of a network. A bar is {value, text, marked}: `text` is read out for it, and
// a value of null is one that is not finite. Returns a function that selects a bar by its number.
function drawChart(parent, { bars, scale, format, onSelect = () => {} }) {
  const values = bars.map((bar) => bar.value).filter((value) => value !== null);
  const { ticks, share } = scale === "log" ? logarithmicAxis(values) : linearAxis(values);
  const frame = add(parent, "div", "", "chart");
  const axis = add(frame, "div", "", "axis");
  const plot = add(frame, "div", "", "plot");
  const readout = add(parent, "p", "", "readout");
  for (const tick of ticks) add(axis, "span", format(tick));
  plot.style.backgroundSize = `100% ${100 / (ticks.length - 1)}%`;

  let selected = 0;
  const buttons = bars.map((bar, number) => {
    const button = add(plot, "button", "", bar.marked ? "marked" : "");
    const fill = add(button, "span", "", bar.value === null ? "not-finite" : "");
    fill.style.height = `${bar.value === null ? 100 : 100 * share(bar.value)}%`;
    button.ariaLabel = button.title = bar.text;
    button.tabIndex = number === selected ? 0 : -1;
    button.onclick = () => choose(number);
    button.onmouseenter = () => (readout.textContent = bar.text);
    return button;
  });

  function select(number) {
    Object.assign(buttons[selected], { tabIndex: -1, ariaCurrent: null });
    Object.assign(buttons[number], { tabIndex: 0, ariaCurrent: "true" });
    selected = number;
    readout.textContent = bars[number].text;
    const offset = buttons[number].getBoundingClientRect().left - plot.getBoundingClientRect().left;
    if (offset < 0 || offset > plot.clientWidth - 8) plot.scrollLeft += offset - plot.clientWidth / 2;
  }

  function choose(number) {
    select(number);
    buttons[number].focus();
    onSelect(number);
  }

  plot.onmouseleave = () => (readout.textContent = bars[selected]?.text);
  plot.onkeydown = (event) => {
    const next = { ArrowLeft: selected - 1, ArrowRight: selected + 1, Home: 0, End: bars.length - 1 }[event.key];
    if (!(next in bars) || event.altKey) return;
    event.preventDefault();
    choose(next);
  };
  return select;
}

// Scrolls a table's frame, but not the page, until the row is clear of the heading and the edge.
function revealRow(row) {
  const frame = row.closest(".scroll");
  const [own, outer] = [row, frame].map((element) => element.getBoundingClientRect());
  const heading = frame.querySelector("thead").offsetHeight;
  if (own.top < outer.top + heading || own.bottom > outer.bottom) frame.scrollTop += own.top - outer.top - 2 * heading;
}

// An axis has evenly spaced `ticks`, and gives the `share` of its height at which a value lies.
function linearAxis(values) {
  const low = values.reduce((a, b) => Math.min(a, b), 0);
  const high = values.reduce((a, b) => Math.max(a, b), low + 1);
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => 6 * size >= high - low);
  return evenAxis(low, high, step);
}

function logarithmicAxis(values) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const low = Math.ceil(logs.reduce((a, b) => Math.min(a, b), -1)) - 1;
  const high = logs.reduce((a, b) => Math.max(a, b), 0);
  const { ticks, share } = evenAxis(low, high, Math.ceil((high - low) / 6));
  return { ticks: ticks.map((log) => 10 ** log), share: (value) => (value > 0 ? share(Math.log10(value)) : 0) };
}

function evenAxis(low, high, step) {
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const ticks = Array.from({ length: last - first + 1 }, (_, number) => (first + number) * step);
  return { ticks, share: (value) => (value / step - first) / (last - first) };
}
