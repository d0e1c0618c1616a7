// The module tree with time, calls and FLOPs, and the operators of the selected module.

const MEASURES = [["ns", "Time"], ["calls", "Calls"], ["flops", "FLOPs"]];
const INITIAL_ROWS = 40;

function noTotals() {
  return { calls: 0, ns: 0, flops: 0 };
}

function addTotals(sum, totals) {
  for (const [measure] of MEASURES) sum[measure] += totals[measure];
}

function totalsCells(totals, whole, measure) {
  const share = totals[measure] / whole[measure] || 0;
  return [
    bar(share),
    html("span.number.dim", `${(100 * share).toFixed(1)}%`),
    html("span.number", timeText(totals.ns)),
    html("span.number", grouped(totals.calls)),
    html("span.number", { title: grouped(totals.flops) }, flopsText(totals.flops)),
  ];
}

function totalsHeading(name) {
  const numbers = ["Share", "Time", "Calls", "FLOPs"].map((text) => html("span.number", text));
  return html("div.heading.totals", html("span", name), html("span"), numbers);
}

class ModulesView {
  constructor(run) {
    this.run = run;
    this.phase = null;
    this.measure = "ns";
    this.sorted = false;
    const isModel = (module) => module.id > 1;
    const children = [...run.roots.filter(isModel), ...run.modules.slice(0, 2)];
    this.top = { name: "All calls", path: "All calls", kind: "", depth: -1, children, own: [] };
    this.open = new Set();

    this.tree = new VirtualList({
      label: "Modules",
      role: "tree",
      render: (module) => this.moduleRow(module),
      onSelect: (module) => this.showOperators(module),
      onOpen: (module) => this.listCalls(module),
      keys: {
        ArrowRight: (module) => this.setOpen(module, true),
        ArrowLeft: (module) => this.collapseOrGoToParent(module),
        " ": (module) => this.setOpen(module, !this.open.has(module)),
      },
    });
    this.operators = new VirtualList({
      label: "Operators",
      render: (row) => this.operatorRow(row),
      onOpen: (row) => this.listCalls(this.tree.selected, row.op),
    });
    this.caption = html("h2.clip.stack");
    this.computeTotals();
    this.element = html("section.view", this.tiles(), html("div.split.even",
      html("div.pane", this.toolbar(), totalsHeading("Module"), this.tree.element),
      html("div.pane",
        html("div.toolbar", this.caption, html("span.gap"),
          html("button", { type: "button", onclick: () => this.listCalls(this.tree.selected) },
            "List calls")),
        totalsHeading("Operator"), this.operators.element)));
    this.openFirstLevels();
  }

  show() {
    this.layOut();
    this.tree.element.focus();
  }

  tiles() {
    const { data } = this.run;
    const whole = this.totals.get(this.top);
    const { unit, first, last } = data.axis;
    const spanText = ([from, to]) =>
      (from === to ? grouped(to) : `${grouped(from)}–${grouped(to)}`);
    const steps = data.steps.map(spanText);
    const count = data.steps.reduce((sum, [from, to]) => sum + to - from + 1, 0);
    const span = steps.length > 3 ? `${grouped(count)} of ${spanText([first, last])}`
      : steps.join(", ") || spanText([first, last]);
    const tile = (name, text, title) =>
      html("div.tile", { title }, html("span", name), html("strong", text));
    return html("div.tiles",
      tile("Calls", grouped(whole.calls), "At level op"),
      tile("Time in operators", timeText(whole.ns), "On the host, over all threads"),
      tile("Length of trace", timeText(data.end_ns)),
      tile("FLOPs", flopsText(whole.flops) || "0", "Of matmuls, convolutions and attention"),
      last > 0 && tile(unit === "pass" ? "Passes of the loop" : "Steps", span, steps.join(", ")),
      data.processes.length > 1 && tile("Processes", grouped(data.processes.length)),
      data.torch && tile("torch", data.torch));
  }

  toolbar() {
    const choosePhase = (index) => {
      this.phase = index === 0 ? null : index - 1;
      this.computeTotals();
      this.layOut();
    };
    const chooseOrder = (index) => {
      this.sorted = index > 0;
      this.measure = MEASURES[Math.max(index - 1, 0)][0];
      this.layOut();
    };
    return html("div.toolbar",
      switcher("Phase", ["all", ...PHASES], 0, choosePhase),
      html("span.gap"),
      html("span.dim", "Order by"),
      switcher("Order", ["first call", "time", "calls", "FLOPs"], 0, chooseOrder));
  }

  ownTotals(module) {
    return module.own.filter(({ phase }) => this.phase === null || phase === this.phase);
  }

  // A module's totals include those of its children.
  computeTotals() {
    this.totals = new Map([this.top, ...this.run.modules].map((module) => [module, noTotals()]));
    for (const module of [...this.run.modules].reverse()) {
      const sum = this.totals.get(module);
      for (const totals of this.ownTotals(module)) addTotals(sum, totals);
      addTotals(this.totals.get(module.parent ?? this.top), sum);
    }
  }

  childrenOf(module) {
    const children = module.children.filter((child) => this.totals.get(child).calls);
    const size = (child) => this.totals.get(child)[this.measure];
    return this.sorted ? children.sort((a, b) => size(b) - size(a)) : children;
  }

  // Expands the slowest modules first, until the tree fills a screen.
  openFirstLevels() {
    const closed = [this.top];
    for (let rows = 1; closed.length && rows < INITIAL_ROWS; ) {
      closed.sort((a, b) => this.totals.get(a).ns - this.totals.get(b).ns);
      const module = closed.pop();
      const children = this.childrenOf(module);
      this.open.add(module);
      closed.push(...children);
      rows += children.length;
    }
  }

  layOut(wanted) {
    const rows = [];
    for (const waiting = [this.top]; waiting.length; ) {
      rows.push(waiting.pop());
      if (this.open.has(rows.at(-1))) waiting.push(...this.childrenOf(rows.at(-1)).reverse());
    }
    this.tree.setItems(rows, wanted);
  }

  setOpen(module, open) {
    this.open[open ? "add" : "delete"](module);
    this.layOut(module);
  }

  collapseOrGoToParent(module) {
    if (this.open.has(module) && module.children.length) this.setOpen(module, false);
    else this.layOut(module.parent ?? this.top);
  }

  moduleRow(module) {
    const open = this.childrenOf(module).length ? this.open.has(module) : null;
    const onclick = (event) => {
      event.stopPropagation();
      this.setOpen(module, !open);
    };
    return html("div.totals", { "aria-level": module.depth + 2, "aria-expanded": open },
      html("span.clip", { title: module.path, style: { paddingLeft: `${module.depth + 1}em` } },
        html(open === null ? "span.twist" : "span.twist.parent", { onclick }),
        html("bdi.name", module.name),
        module.kind !== module.name && html("bdi.kind", module.kind)),
      totalsCells(this.totals.get(module), this.totals.get(this.top), this.measure));
  }

  showOperators(module) {
    const rows = new Map();
    for (const waiting = [module]; waiting.length; ) {
      const next = waiting.pop();
      waiting.push(...next.children);
      for (const totals of this.ownTotals(next)) {
        if (!rows.has(totals.op)) rows.set(totals.op, { op: totals.op, ...noTotals() });
        addTotals(rows.get(totals.op), totals);
      }
    }
    replace(this.caption, pathText(module.path));
    this.operators.setItems([...rows.values()].sort((a, b) => b[this.measure] - a[this.measure]));
  }

  operatorRow(row) {
    const name = this.run.data.ops[row.op];
    return html("div.totals", html("span.clip.name.code", { title: name }, shortOp(name)),
      totalsCells(row, this.totals.get(this.tree.selected), this.measure));
  }

  listCalls(module, op) {
    const hasSetup = !this.run.data.setup && !(module.id > 1) &&
      this.run.data.processes.some((process) => process.setup_calls);
    const search = [this.phase !== null && `phase:${PHASES[this.phase]}`, hasSetup && "-is:setup"]
      .filter(Boolean).join(" ");
    go({ view: "calls", run: this.run.number, module: module.id, op, search });
  }
}
