const PAGE = 200; // rows drawn at a time, so that 30,000 tests stay quick
const WORST_FIRST = ["failed", "unchecked", "passed", "skipped"];
const FILTERS = ["verdict", "operator", "type"];
const tests = data.tests
  .map(([name, verdict, reason, operator, type, seconds]) => ({ name, verdict, reason, operator, type, seconds }))
  .sort((a, b) => WORST_FIRST.indexOf(a.verdict) - WORST_FIRST.indexOf(b.verdict));
const distinct = (key) => [...new Set(tests.map((test) => test[key]))]
  .sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
let matching = [];

function showMore() {
  const list = byId("tests");
  for (const test of matching.slice(list.children.length, list.children.length + PAGE)) {
    const row = add(list, "details");
    const head = add(row, "summary");
    add(head, "span", test.verdict, `badge ${test.verdict}`);
    add(head, "span", test.name, "name");
    add(head, "span", ` · ${test.operator} · ${test.type} · ${test.seconds.toFixed(3)} s`, "faint");
    add(row, "pre", test.reason || "The result is as expected.");
    row.open = test.verdict === "failed" && list.children.length <= 5;
  }
  byId("shown").textContent = `${count(list.children.length)} of ${count(matching.length)} shown`;
  byId("more").hidden = list.children.length === matching.length;
}

function applyFilters() {
  const words = byId("search").value.toLowerCase();
  const wanted = FILTERS.map((key) => [key, byId(key).value]).filter(([, value]) => value);
  matching = tests.filter((test) => wanted.every(([key, value]) => test[key] === value)
    && (!words || `${test.name}\n${test.reason}`.toLowerCase().includes(words)));
  byId("tests").replaceChildren();
  showMore();
}

function select(choice) {
  for (const key of FILTERS) byId(key).value = choice[key] ?? "";
  byId("search").value = "";
  applyFilters();
}

function drawMatrix() {
  const cells = new Map();
  for (const test of tests) {
    const key = JSON.stringify([test.operator, test.type]);
    if (!cells.has(key)) cells.set(key, { all: 0, failed: 0, unchecked: 0, passed: 0, skipped: 0 });
    cells.get(key).all += 1;
    cells.get(key)[test.verdict] += 1;
  }
  const types = distinct("type");
  const head = add(byId("matrix").tHead, "tr");
  for (const title of ["Operator", ...types]) add(head, "th", title);
  for (const operator of distinct("operator")) {
    const row = add(byId("matrix").tBodies[0], "tr");
    add(row, "th", operator);
    for (const type of types) {
      const slot = add(row, "td");
      const cell = cells.get(JSON.stringify([operator, type]));
      if (!cell) continue;
      const verdicts = WORST_FIRST.filter((verdict) => cell[verdict]);
      const button = add(slot, "button", `${cell.passed} / ${cell.all}`, verdicts[0]);
      button.title = verdicts.map((verdict) => `${cell[verdict]} ${verdict}`).join(", ");
      button.onclick = () => select({ operator, type });
    }
  }
}

byId("incomplete").hidden = data.complete;
for (const [verdict, number] of Object.entries(data.summary)) {
  add(byId("summary"), "button", `${count(number)} ${verdict}`, number ? verdict : "").onclick = () => select({ verdict });
}
for (const key of FILTERS) {
  for (const value of key === "verdict" ? WORST_FIRST : distinct(key)) add(byId(key), "option", value).value = value;
  byId(key).onchange = applyFilters;
}
byId("search").oninput = applyFilters;
byId("more").onclick = showMore;
drawMatrix();
applyFilters();
