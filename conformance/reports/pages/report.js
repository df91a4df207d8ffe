const PAGE = 200; // rows drawn at a time, so that 30,000 tests stay quick
// A test's status is its verdict, unless the known failures list it.
const WORST_FIRST = ["failed", "known", "unchecked", "fixed", "passed", "skipped"];
const NEWS_FIRST = ["failed", "fixed", "known", "unchecked", "passed", "skipped"];
const CHOICES = ["verdict", "operator", "type", "group"];
const FILTERS = ["search", ...CHOICES];
const tests = data.tests.map(readTest).sort((a, b) => a.rank - b.rank || a.order - b.order);
const hasKnown = tests.some((test) => test.known);
const WORDS = { failed: hasKnown ? "new" : "failed", fixed: "now passing" };
const wordFor = (status) => WORDS[status] ?? status;
let matching = [];

function readTest([name, verdict, reason, kinds, seconds, known, group, command, finding]) {
  const cause = data.groups[group]?.cause ?? "";
  const status = !known ? verdict : verdict === "failed" ? "known" : "fixed";
  const kind = kinds.map((pair) => pair.filter((word) => word !== "unknown").join(" ")).join(", ");
  const short = kind.replace(/\bint/g, "i").replace(/\bfp/g, "f"); // as in the names of Arm's tests
  const texts = [name, reason, `${kind} ${short} ${cause} ${known ? "known" : ""}`].map((text) => text.toLowerCase());
  const values = { verdict: [status], group: [String(group)] };
  if (status === "fixed") values.verdict.push("passed");
  values.operator = kinds.map(([operator]) => operator);
  values.type = kinds.map(([, type]) => type);
  const place = { rank: NEWS_FIRST.indexOf(status), order: group ?? 0 }; // the groups come worst first
  return { name, status, reason, kinds, kind, seconds, cause, known, command, finding: data.findings[finding], texts, values, ...place };
}

function distinct(key, among = tests) {
  return [...new Set(among.flatMap((test) => test.values[key]))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
}

function failuresFirst(key) {
  const [fresh, known] = ["failed", "known"].map((status) => tests.filter((test) => test.status === status));
  return [...new Set([fresh, known, tests].flatMap((among) => distinct(key, among)))];
}

function drawTest(list, test) {
  const row = add(list, "details");
  const head = add(row, "summary");
  add(head, "span", wordFor(test.status), `badge ${test.status}`);
  add(head, "span", test.name, "name").onclick = (event) => {
    // A drag or a third click selects the name. The two clicks of a double click cancel out.
    if (event.detail > 2 || (event.detail === 1 && !getSelection().isCollapsed)) event.preventDefault();
  };
  add(head, "span", [test.cause, test.kind, `${test.seconds.toFixed(3)} s`].filter(Boolean).join(" · "), "faint");
  // The command runs the finding, so its numbers are the ones to show.
  add(row, "pre", test.finding?.note ?? (test.reason || "The result is as expected."));
  if (test.command) drawCopy(row, test.command);
  row.open = test.status === "failed" && !test.finding && list.children.length <= 5;
}

function drawFindings() {
  byId("findings").hidden = data.findings.length === 0;
  const members = new Map(); // in the order of the tests, so news comes first
  for (const test of tests.filter((test) => test.finding)) {
    if (!members.has(test.finding)) members.set(test.finding, []);
    members.get(test.finding).push(test);
  }
  for (const [finding, found] of members) {
    const box = add(byId("findings"), "details");
    const head = add(box, "summary");
    add(head, "span", wordFor(found[0].status), `badge ${found[0].status}`);
    add(head, "b", finding.folder.split(/[\\/]/).at(-1));
    add(head, "span", `${count(found.length)} ${found.length === 1 ? "test" : "tests"}`, "faint");
    add(box, "pre", finding.note.trim());
    drawCopy(box, finding.folder);
    box.open = found[0].status === "failed" && byId("findings").children.length <= 6;
  }
}

function drawCopy(parent, text) {
  const line = add(parent, "div", "", "again");
  const button = add(line, "button", "Copy");
  const code = add(line, "code", text);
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
  const [operator, type] = ["operator", "type"].map((key) => byId(key).value);
  matching = tests.filter((test) => wanted.every(([key, value]) => test.values[key].includes(value))
    && (!operator || !type || test.kinds.some((kind) => kind[0] === operator && kind[1] === type))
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

// Each change is a step for Back. Typing is one step, until something else happens.
function remember(isTyping = false) {
  if (address() === (location.hash || "#")) return;
  history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", address());
}

function readAddress() {
  setFilters(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
}

function revealList() {
  scrollBy(0, byId("list").getBoundingClientRect().top - byId("filters").offsetHeight);
}

function select(choice) {
  setFilters(choice);
  remember();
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
  const statuses = WORST_FIRST.filter((status) => cell[status]);
  const run = statuses.reduce((sum, status) => sum + cell[status], -cell.skipped);
  const button = add(slot, "button", run ? `${cell.passed + cell.fixed} / ${run}` : "–", statuses[0]);
  button.title = `${operator} ${type}: ${statuses.map((status) => `${cell[status]} ${wordFor(status)}`).join(", ")}`;
  button.onclick = () => select({ operator, type });
  return button;
}

function noCounts() {
  return Object.fromEntries(WORST_FIRST.map((status) => [status, 0]));
}

function drawMatrix() {
  const cells = new Map();
  for (const test of tests) {
    for (const key of test.kinds.map((kind) => JSON.stringify(kind))) {
      if (!cells.has(key)) cells.set(key, noCounts());
      cells.get(key)[test.status] += 1;
    }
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
    add(button, "span", group.cause ?? "failed", `badge ${group.known ? "known" : "failed"}`);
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
  const counts = noCounts();
  for (const test of tests) for (const status of test.values.verdict) counts[status] += 1;
  const statuses = hasKnown ? NEWS_FIRST : ["passed", "failed", "skipped", "unchecked"];
  for (const status of statuses.filter((status) => counts[status] || status !== "fixed")) {
    const label = `${count(counts[status])} ${wordFor(status)}`;
    add(byId("summary"), "button", label, counts[status] ? status : "").onclick = () => select({ verdict: status });
    add(byId("verdict"), "option", wordFor(status)).value = status;
  }
  for (const [title, text] of Object.entries(data.origin)) {
    add(byId("origin"), "dt", title);
    add(byId("origin"), "dd", text);
  }
  for (const key of ["operator", "type"]) {
    for (const value of distinct(key)) add(byId(key), "option", value).value = value;
  }
}

drawHead();
drawFindings();
drawMatrix();
drawGroups();
byId("filters").oninput = (event) => {
  applyFilters();
  revealList();
  remember(event.target.id === "search");
};
byId("clear").onclick = () => {
  setFilters({});
  remember();
};
// What gets the focus must not hide under the bar, whose height depends on the window's width.
new ResizeObserver(() => {
  document.documentElement.style.scrollPaddingTop = `${byId("filters").offsetHeight + 8}px`;
}).observe(byId("filters"));
byId("more").onclick = showMore;
window.onpopstate = window.onpageshow = readAddress;
readAddress();
