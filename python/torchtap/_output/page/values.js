// The Values view: a heat map with a row for each module and a column for each step, and charts of
// the selected row and column.

const SIZES = [["largest", "largest magnitude"], ["rms", "root mean square"]];

function readCell(cell) {
  if (!cell) return null;
  const [min, max, rms, nans, infs, masked] = cell.map(real);
  const largest = min === null ? null : Math.max(-min, max);
  return { min, max, rms, largest, nans, infs, masked };
}

function needsValues() {
  return emptyState("This trace holds no values",
    "Record it with ", html("code", "torchtap run --values"), ".");
}

class ValuesView {
  constructor(run) {
    this.run = run;
    this.ranges = run.data.ranges;
    if (!this.ranges?.rows.length) {
      const none = emptyState("No ranges", "No floating-point result has a summary.");
      this.element = html("section.view", this.ranges ? none : needsValues());
      return;
    }
    this.rows = this.ranges.rows.map(({ module, phase, cells }) =>
      ({ module: run.modules[module], phase, cells: cells.map(readCell) }));
    const phases = [...new Set(this.rows.map(({ phase }) => phase))].sort();
    this.columns = this.ranges.columns.length;
    [this.phase] = phases;
    [[this.size]] = SIZES;
    const first = this.rows.find(({ module, phase }) => module.id !== 0 && phase === this.phase);
    this.column = (first ?? this.rows[0]).cells.findIndex(Boolean);

    this.list = new VirtualList({
      label: "Ranges by module",
      render: (row) => this.row(row),
      onSelect: (row) => this.showDetail(row),
      onOpen: (row) => this.listCalls(row),
      keys: {
        ArrowLeft: () => this.chooseColumn(this.column - 1),
        ArrowRight: () => this.chooseColumn(this.column + 1),
      },
    });
    this.legend = html("div.status.legend");
    this.detail = html("aside.pane.detail", { tabindex: 0, "aria-label": "The selected range" });
    const change = (field, choices) => (index) => {
      this[field] = choices[index];
      this.layOut();
    };
    this.element = html("section.view", html("div.split",
      html("div.pane",
        html("div.toolbar",
          switcher("Phase", phases.map((phase) => PHASES[phase]), 0, change("phase", phases)),
          html("span.gap"), html("span.dim", "Colour by"),
          switcher("Colour", SIZES.map(([, name]) => name), 0,
            change("size", SIZES.map(([size]) => size)))),
        html("div.heading.heat", html("span", "Module"),
          html("span.ends", this.ends().map((text) => html("span", text)))),
        this.list.element, this.legend),
      this.detail));
  }

  show() {
    if (!this.list) return;
    this.layOut();
    this.list.element.focus();
  }

  positions(column) {
    return this.ranges.columns[column];
  }

  columnText(column) {
    return this.run.positionsText(...this.positions(column));
  }

  ends() {
    return [this.columnText(0), this.columns > 1 ? this.columnText(this.columns - 1) : ""];
  }

  layOut() {
    const rows = this.rows.filter(({ phase }) => phase === this.phase);
    const sizes = rows.flatMap(({ cells }) => cells.map((cell) => cell?.[this.size]));
    this.bounds = typicalBounds(sizes);
    const ramp = `linear-gradient(to right, ${RAMP.map((channels) => `rgb(${channels})`)})`;
    replace(this.legend, `≤ ${figureText(this.bounds[0], 2)}`,
      html("span.ramp", { style: { background: ramp } }), `≥ ${figureText(this.bounds[1], 2)}`,
      html("span.swatch", { style: { background: NAN_COLOUR } }), "NaN",
      html("span.swatch", { style: { background: INF_COLOUR } }), "Inf",
      html("span.gap"), this.ranges.rows_left_out && "Some modules are left out for lack of room.");
    const module = this.list.selected?.module;
    const first = rows.find((row) => row.module.id !== 0);
    this.list.setItems(rows, rows.find((row) => row.module === module) ?? first);
  }

  chooseColumn(column) {
    this.column = Math.min(Math.max(column, 0), this.columns - 1);
    this.list.choose(this.list.index);
  }

  row({ module, cells }) {
    const onclick = ({ offsetX, target }) => {
      const column = Math.floor((offsetX / target.clientWidth) * this.columns);
      this.column = Math.min(Math.max(column, 0), this.columns - 1);
    };
    const canvas = html("canvas", { width: this.columns, height: 4, onclick });
    const context = canvas.getContext("2d", { willReadFrequently: true });
    const [low, high] = this.bounds.map(Math.log);
    cells.forEach((cell, column) => {
      if (!cell) return;
      const share = (Math.log(cell[this.size]) - low) / (high - low);
      context.fillStyle = cell.nans ? NAN_COLOUR : rampColour(Number.isNaN(share) ? 0.5 : share);
      context.fillRect(column, 0, 1, 4);
      // The other values are still of interest, so Inf gets only a stripe.
      context.fillStyle = INF_COLOUR;
      if (cell.infs) context.fillRect(column, 0, 1, 1);
    });
    const percent = 100 / this.columns;
    const style = { left: `${percent * this.column}%`, width: `${percent}%` };
    return html("div.heat",
      pathText(module.path, html("bdi.name", module.path),
        module.kind !== module.path && html("bdi.kind", module.kind)),
      html("span.cells", canvas, html("span.cursor", { style })));
  }

  showDetail(row) {
    const cell = row.cells[this.column];
    const { items } = this.list;
    const figures = cell && [
      ...["min", "max"].map((name) => [name, figureText(cell[name], 4)]),
      ["root mean square", figureText(cell.rms, 4)],
      ["NaN", cell.nans && html("span.bad", grouped(cell.nans))],
      ["Inf", cell.infs && html("span.bad", grouped(cell.infs))],
      ["masked with Inf", cell.masked && grouped(cell.masked)],
    ];
    const overSteps = this.run.data.axis.unit === "pass" ? "Over passes" : "Over steps";
    const overLayers = `Over layers, in ${this.columnText(this.column)}`;
    replace(this.detail,
      html("div.title", html("h2", html("bdi", row.module.path)),
        row.module.kind !== row.module.path && html("bdi.dim", row.module.kind), html("span.gap"),
        html("span.dim", `${PHASES[row.phase]}, ${this.columnText(this.column)}`)),
      html("div.figures", { role: "status" },
        cell ? facts("dl.facts", figures) : html("p.dim", "This module has no results here.")),
      html("h3", overSteps),
      rangeChart({
        label: overSteps,
        cells: row.cells,
        marked: this.column,
        ends: this.ends(),
        choose: (column) => this.chooseColumn(column),
      }),
      html("h3", overLayers),
      rangeChart({
        label: overLayers,
        cells: items.map(({ cells }) => cells[this.column]),
        marked: this.list.index,
        ends: [items[0].module.path, items.length > 1 ? items.at(-1).module.path : ""],
        choose: (index) => this.list.choose(index),
      }),
      html("p.dim", "A bar spans all floating-point results of a module's own calls, and the " +
        "line is their root mean square. The scale is logarithmic away from 0."));
  }

  listCalls({ module, phase }) {
    const [first, last] = this.positions(this.column);
    const step = this.run.data.axis.unit === "step" && first === last ? ` step:${first}` : "";
    const search = `phase:${PHASES[phase]}${step}`;
    go({ view: "calls", run: this.run.number, module: module.id, search });
  }
}
