// The header, the keyboard shortcuts and the routing. The URL fragment holds the view and its
// state, so the browser's Back button returns to the previous call.

const report = JSON.parse(document.getElementById("data").textContent);
const runs = report.runs.map((data, number) => new Run(data, number));
// `totals` leave out setup, and a `whole` view ignores the filters.
const VIEWS = [
  { name: "modules", title: "Modules", totals: true, make: (run) => new ModulesView(run) },
  { name: "calls", title: "Calls", make: (run) => new CallsView(run) },
  { name: "values", title: "Values", totals: true, make: (run) => new ValuesView(run) },
  { name: "nan", title: "NaN", whole: true, make: (run) => new NanView(run) },
  report.diff && { name: "diff", title: "Diff", make: () => new DiffView(report.diff, runs) },
  { name: "parameters", title: "Parameters", make: (run) => new ParametersView(run) },
  { name: "waste", title: "Waste", totals: true, make: (run) => new WasteView(run) },
  { name: "findings", title: "Findings", whole: true, make: (run) => new FindingsView(run) },
  runs.some(({ data }) => data.memory) &&
    { name: "memory", title: "Memory", whole: true, make: (run) => new MemoryView(run) },
].filter(Boolean);
const madeViews = new Map();
let shown = null;

function addressOf(state) {
  const fields = Object.entries(state).filter(([, value]) => value !== undefined);
  return `#${new URLSearchParams(fields)}`;
}

function go(state) {
  history.replaceState(null, "", addressOf({ ...shown.view.state, ...shown.address }));
  history.pushState(null, "", addressOf(state));
  showAddress();
}

// Whether each view that gives a verdict has found something. The page opens at the first that has.
function alarmsOf({ data }) {
  return {
    diff: report.diff && !report.diff.identical,
    nan: data.nan?.found,
    findings: data.check.findings.length > 0,
    memory: data.memory?.grows || data.memory?.devices.some(({ failure }) => failure),
  };
}

function showAddress() {
  const state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const run = runs.find(({ number }) => String(number) === state.run) ?? runs[0];
  const alarm = Object.entries(alarmsOf(run)).find(([, found]) => found)?.[0];
  const name = state.view ?? (report.diff ? "diff" : alarm);
  const kind = VIEWS.find((view) => view.name === name) ?? VIEWS[0];
  const key = `${kind.name} ${run.number}`;
  if (!madeViews.has(key)) madeViews.set(key, kind.make(run));
  const view = madeViews.get(key);
  if (view !== shown?.view) replace(document.getElementById("views"), view.element);
  shown = { view, address: { view: kind.name, run: run.number } };
  showHeader(kind, run);
  view.show(state);
}

function showHeader(current, run) {
  const alarms = alarmsOf(run);
  replace(document.getElementById("tabs"), VIEWS.map(({ name, title }) =>
    html("a", { href: addressOf({ view: name, run: run.number }) },
      { "aria-current": name === current.name ? "page" : null }, title,
      alarms[name] && html("span.dot", { role: "img", "aria-label": "has a finding" }))));

  const names = runs.map(({ data, number }) => [`${"AB"[number]}: `, html("bdi", data.name)]);
  replace(document.getElementById("runs"), runs.length > 1 && current.name !== "diff" &&
    switcher("Run", names, run.number, (number) => go({ view: current.name, run: number })));

  const [warnings, exceptions] = ["warnings", "exceptions"].map((kind) =>
    (current.name === "diff" ? runs : [run]).flatMap(({ data, number }) =>
      data[kind].map((text) => (runs.length > 1 ? `Run ${"AB"[number]}: ${text}` : text))));
  const filters = current.whole ? [] : run.data.filters;
  // Memory has a note of its own about windows.
  const notes = [current.totals && run.data.setup_note,
    current.name !== "memory" && run.data.windows_note].filter(Boolean);
  const unlisted = [
    run.folded && `${grouped(run.folded)} are folded as repeats`,
    run.leftOut && `${grouped(run.leftOut)} are left out for lack of room`,
  ].filter(Boolean);
  replace(document.getElementById("notices"),
    exceptions.map((text) => html("p.exception", text)),
    warnings.map((warning) => html("p.warning", html("b", "Warning: "), warning)),
    filters.length + notes.length > 0 && html("p.scope",
      filters.length > 0 && ["Only the calls that pass ", html("code", filters.join(" ")), ". "],
      notes.join(" ")),
    unlisted.length > 0 && html("p.folding",
      `Of ${counted(run.data.calls, "call")}, ${unlisted.join(" and ")}. ` +
      "Totals, value ranges and findings include them. ",
      html("a.link", { href: addressOf({ view: "calls", run: run.number, search: "is:folded" }) },
        "See where")));
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? preferred) === "dark" ? "light" : "dark";
}

function showHelp() {
  document.getElementById("help").showModal();
}

function pressShortcut(event) {
  if (event.ctrlKey || event.altKey || event.metaKey) return;
  if (event.target.closest("input, dialog")) return;
  const { address } = shown;
  const action = {
    ...Object.fromEntries(VIEWS.map(({ name }, index) =>
      [index + 1, () => go({ ...address, view: name })])),
    "/": () => {
      if (address.view !== "calls") go({ ...address, view: "calls" });
      shown.view.search.focus();
      shown.view.search.select();
    },
    r: () => go({ ...address, run: (address.run + 1) % runs.length }),
    t: switchTheme,
    "?": showHelp,
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

document.getElementById("theme").onclick = switchTheme;
document.getElementById("keys").onclick = showHelp;
document.addEventListener("keydown", pressShortcut);
window.addEventListener("popstate", showAddress);
showAddress();
