const PAGE = 200; // rows drawn at a time, so that 30,000 tests stay quick
const WORST_FIRST = ["failed", "unchecked", "passed", "skipped"];
const CHOICES = ["verdict", "operator", "type", "group"];
const FILTERS = ["search", ...CHOICES];
const tests = data.tests.map(readTest).sort((a, b) => a.rank - b.rank);
let matching = [];

function readTest([name, verdict, reason, operator, type, seconds, group, known, command]) {
  const cause = data.groups[group]?.cause ?? "";
  const shortType = type.replace(/^int/, "i").replace(/^fp/, "f"); // as in the names of Arm's tests
  const texts = [name, reason, `${operator} ${type} ${shortType} ${cause}`].map((text) => text.toLowerCase());
  const rank = group ?? data.groups.length + WORST_FIRST.indexOf(verdict); // the groups come worst first
  return { name, verdict, reason, operator, type, seconds, group: String(group), cause, known, command, texts, rank };
}

function distinct(key) {
  return [...new Set(tests.map((test) => test[key]))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
}

function failuresFirst(key) {
  const failing = new Set(tests.filter((test) => test.verdict === "failed").map((test) => test[key]));
  return distinct(key).sort((a, b) => failing.has(b) - failing.has(a));
}

function drawTest(list, test) {
  const row = add(list, "details");
  const head = add(row, "summary");
  add(head, "span", test.verdict, `badge ${test.verdict}`);
  add(head, "span", test.name, "name").onclick = (event) => {
    // A drag or a third click selects the name. The two clicks of a double click cancel out.
    if (event.detail > 2 || (event.detail === 1 && !getSelection().isCollapsed)) event.preventDefault();
  };
  const facts = [test.known && "known", test.cause, test.operator, test.type, `${test.seconds.toFixed(3)} s`];
  add(head, "span", facts.filter(Boolean).join(" · "), "faint");
  add(row, "pre", test.reason || "The result is as expected.");
  if (test.command) drawCommand(add(row, "div", "", "again"), test.command);
  row.open = test.verdict === "failed" && list.children.length <= 5;
}

function drawCommand(line, command) {
  const button = add(line, "button", "Copy");
  const code = add(line, "code", command);
  button.onclick = () => {
    getSelection().selectAllChildren(code);
    // Unlike navigator.clipboard, this works on a page that CI serves over plain HTTP.
    if (document.execCommand("copy")) button.textContent = "Copied";
  };
  button.onblur = () => { button.textContent = "Copy"; };
}

function showMore() {
  const list = byId("tests");
  for (const test of matching.slice(list.children.length, list.children.length + PAGE)) drawTest(list, test);
  byId("shown").textContent = `${count(list.children.length)} of ${count(matching.length)} shown`;
  byId("more").hidden = list.children.length === matching.length;
  byId("nothing").hidden = matching.length > 0;
}

// Whether a text has the word, in which * stands for any text and ? for any letter.
function finder(word) {
  const escaped = word.replace(/[\\^$.+()[\]{}|]/g, "\\$&").replaceAll("?", ".");
  const parts = escaped.split("*").map((part) => new RegExp(part, "g"));
  return (text) => {
    let from = 0;
    return parts.every((part) => {
      part.lastIndex = from;
      const isFound = part.test(text);
      from = part.lastIndex;
      return isFound;
    });
  };
}

function applyFilters() {
  const finders = byId("search").value.toLowerCase().split(/\s+/).map(finder);
  const wanted = CHOICES.map((key) => [key, byId(key).value]).filter(([, value]) => value);
  matching = tests.filter((test) => wanted.every(([key, value]) => test[key] === value)
    && finders.every((has) => test.texts.some(has)));
  byId("tests").replaceChildren();
  showMore();
}

function setFilters(choice) {
  for (const key of FILTERS) byId(key).value = choice[key] ?? "";
  applyFilters();
}

// The address holds the filters, so Back, a reload and a shared link all show the same list.
function address() {
  return `#${new URLSearchParams(FILTERS.map((key) => [key, byId(key).value]).filter(([, value]) => value))}`;
}

function readAddress() {
  setFilters(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
}

function revealList() {
  scrollBy(0, byId("list").getBoundingClientRect().top - byId("filters").offsetHeight);
}

function select(choice) {
  setFilters(choice);
  history.pushState(null, "", address());
  byId("list").focus({ preventScroll: true });
  revealList();
}

// Many buttons are one tab stop, and the arrow keys move between them.
function steerWithArrows(box, rows) {
  const first = rows.flat().find(Boolean);
  for (const button of box.querySelectorAll("button")) button.tabIndex = button === first ? 0 : -1;
  box.onkeydown = (event) => {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    const y = rows.findIndex((row) => row.includes(event.target));
    if (!step || y < 0 || event.altKey || event.metaKey) return;
    event.preventDefault();
    const x = rows[y].indexOf(event.target);
    const others = (rows[y + step[0]] ?? []).map((button, at) => ({ button, away: at - x }))
      .filter(({ button, away }) => button && (!step[1] || away * step[1] > 0));
    const next = others.sort((a, b) => Math.abs(a.away) - Math.abs(b.away))[0]?.button;
    if (!next) return;
    event.target.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
  };
}

function drawCell(slot, cell, operator, type) {
  const verdicts = WORST_FIRST.filter((verdict) => cell[verdict]);
  const run = cell.passed + cell.failed + cell.unchecked;
  const button = add(slot, "button", run ? `${cell.passed} / ${run}` : "–", verdicts[0]);
  button.title = `${operator} ${type}: ${verdicts.map((verdict) => `${cell[verdict]} ${verdict}`).join(", ")}`;
  button.onclick = () => select({ operator, type });
  return button;
}

function drawMatrix() {
  const cells = new Map();
  for (const test of tests) {
    const key = JSON.stringify([test.operator, test.type]);
    if (!cells.has(key)) cells.set(key, { failed: 0, unchecked: 0, passed: 0, skipped: 0 });
    cells.get(key)[test.verdict] += 1;
  }
  const types = failuresFirst("type");
  const head = add(byId("matrix").tHead, "tr");
  for (const title of ["Operator", ...types]) add(head, "th", title);
  const buttons = failuresFirst("operator").map((operator) => {
    const row = add(byId("matrix").tBodies[0], "tr");
    add(row, "th", operator);
    return types.map((type) => {
      const slot = add(row, "td");
      const cell = cells.get(JSON.stringify([operator, type]));
      return cell && drawCell(slot, cell, operator, type);
    });
  });
  steerWithArrows(byId("matrix"), buttons);
}

function drawGroups() {
  byId("reasons").hidden = byId("group").hidden = data.groups.length === 0;
  const buttons = data.groups.map((group, number) => {
    const button = add(byId("groups"), "button");
    add(button, "span", count(group.size), "size");
    add(button, "span", group.cause ?? "failed", `badge ${group.known ? "skipped" : "failed"}`);
    add(button, "span", group.known ? `${group.reason} (known)` : group.reason);
    button.onclick = () => select({ group: number });
    add(byId("group"), "option", group.reason).value = number;
    return [button];
  });
  steerWithArrows(byId("groups"), buttons);
}

function drawHead() {
  byId("incomplete").hidden = !data.gap;
  byId("incomplete").textContent = `This report is incomplete: ${data.gap}.`;
  for (const [verdict, number] of Object.entries(data.summary)) {
    const button = add(byId("summary"), "button", `${count(number)} ${verdict}`, number ? verdict : "");
    button.onclick = () => select({ verdict });
  }
  for (const [title, text] of Object.entries(data.origin)) {
    add(byId("origin"), "dt", title);
    add(byId("origin"), "dd", text);
  }
  for (const key of ["verdict", "operator", "type"]) {
    for (const value of key === "verdict" ? WORST_FIRST : distinct(key)) add(byId(key), "option", value).value = value;
  }
}

drawHead();
drawMatrix();
drawGroups();
byId("filters").oninput = () => {
  applyFilters();
  revealList();
  history.replaceState(null, "", address());
};
byId("clear").onclick = () => {
  setFilters({});
  history.pushState(null, "", address());
};
byId("more").onclick = showMore;
window.onpopstate = window.onpageshow = readAddress;
readAddress();
