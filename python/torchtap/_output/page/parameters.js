// The Parameters view: the norm of each parameter's gradient over steps, and charts of the selected
// parameter. overview.py prepares its data.

// A logarithmic scale from 0 to 1 that spans at least a factor of `least`. Zero is at its bottom.
function logScale(norms, least) {
  const positive = norms.filter((norm) => norm > 0 && norm < Infinity);
  let [low, high] = positive.length ? [Math.min(...positive), Math.max(...positive)] : [1, 1];
  const widen = Math.sqrt(Math.max(least / (high / low), 1));
  [low, high] = [low / widen, high * widen];
  const hasZero = norms.includes(0);
  const floor = hasZero ? 0.15 : 0;
  const share = (norm) =>
    (norm > 0 ? floor + ((1 - floor) * Math.log(norm / low)) / Math.log(high / low) : 0);
  const ticks = positive.length ? [low, Math.sqrt(low) * Math.sqrt(high), high] : [];
  return { share, ticks: hasZero ? [0, ...ticks] : ticks };
}

// A curve through the finite norms, and an upright line at each of the others. The curve has gaps
// where steps were not recorded, and dots where it is too short to see.
function normCurve(row, norms, x, y, dots) {
  const points = row.steps.map((step, index) => ({ step, norm: norms[index] }))
    .filter(({ norm }) => norm !== null);
  const joined = (index) => index > 0 && index < points.length &&
    Number.isFinite(points[index - 1].norm) && Number.isFinite(points[index].norm) &&
    (row.thinned || row.recordedBetween(points[index - 1].step, points[index].step));
  const path = (selector, piece) =>
    svg(selector, { d: points.map(piece).filter(Boolean).join("") });
  const place = ({ step, norm }) => `${x(step).toFixed(1)} ${y(norm).toFixed(1)}`;
  return [
    path("path.curve", (point, index) =>
      Number.isFinite(point.norm) && `${joined(index) ? "L" : "M"}${place(point)}`),
    path("path.dots", (point, index) => Number.isFinite(point.norm) &&
      (dots || !(joined(index) || joined(index + 1))) && `M${place(point)}h0`),
    path("path.non-finite", ({ step, norm }) =>
      !Number.isFinite(norm) && `M${x(step).toFixed(1)} ${y(0)}V2`),
  ];
}

function lastKnown(norms) {
  return norms.findLast((norm) => norm !== null) ?? null;
}

class ParametersView {
  constructor(run) {
    this.run = run;
    const { rows, missing, left_out: leftOut } = run.data.norms;
    if (!rows.length) {
      this.element = html("section.view",
        emptyState("No norms of parameters", missing ?? "No parameter passes the filters."));
      return;
    }
    const recordedBetween = (from, to) => !run.data.steps.length ||
      run.data.steps.some(([first, last]) => first <= from && to <= last);
    this.rows = rows.map((row) => {
      const [weight, grad, raw] = [row.weight, row.grad, row.raw].map((norms) => norms?.map(real));
      const known = grad.filter((norm) => norm !== null);
      const largest = known.length ? Math.max(...known) : null;
      return { ...row, weight, grad, raw, largest, recordedBetween };
    });
    const ends = this.rows.flatMap(({ steps }) => (steps.length ? [steps[0], steps.at(-1)] : []));
    this.first = ends.reduce((a, b) => Math.min(a, b), ends[0] ?? 0);
    this.last = ends.reduce((a, b) => Math.max(a, b), this.first);
    this.step = this.last;
    this.largestFirst = false;

    this.list = new VirtualList({
      label: "Parameters",
      render: (row) => this.row(row),
      onSelect: (row) => this.showDetail(row),
      onOpen: (row) => row.total || go({ view: "calls", run: run.number, search: row.name }),
      keys: { ArrowLeft: (row) => this.move(row, -1), ArrowRight: (row) => this.move(row, 1) },
    });
    this.filter = html("input", {
      type: "search",
      placeholder: "Filter by name",
      "aria-label": "Filter the parameters",
      spellcheck: false,
      oninput: () => this.layOut(),
    });
    this.detail = html("aside.pane.detail",
      { tabindex: 0, "aria-label": "The selected parameter" });
    const chooseOrder = (index) => {
      this.largestFirst = index === 1;
      this.layOut();
    };
    this.element = html("section.view", html("div.split",
      html("div.pane",
        html("div.toolbar", this.filter,
          switcher("Order", ["as in the model", "largest gradient first"], 0, chooseOrder)),
        html("div.heading.norms", html("span", "Parameter"),
          ["Weight", "Gradient", "Largest"].map((text) => html("span.number", text)),
          html("span.ends", this.ends().map((text) => html("span", text)))),
        this.list.element,
        html("div.status", "L2 norms in the last step, and the gradient's norm over steps.",
          leftOut > 0 && ` ${grouped(leftOut)} more parameters are left out for lack of room.`)),
      this.detail));
  }

  show() {
    if (!this.list) return;
    this.layOut();
    this.list.element.focus();
  }

  ends() {
    return [...new Set([this.first, this.last])].map((step) => `step ${grouped(step)}`);
  }

  // Where a step lies between the first and the last, from 0 to 1.
  place(step) {
    return this.last > this.first ? (step - this.first) / (this.last - this.first) : 0.5;
  }

  layOut() {
    const words = this.filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const rows = this.rows
      .filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
    const size = ({ largest }) =>
      Math.min(Number.isNaN(largest) ? Infinity : largest ?? -1, Number.MAX_VALUE);
    this.list.setItems(this.largestFirst ? rows.sort((a, b) => size(b) - size(a)) : rows);
  }

  // The index of the row's step that is nearest to the chosen one.
  nearest({ steps }) {
    const distances = steps.map((step) => Math.abs(step - this.step));
    return distances.indexOf(Math.min(...distances));
  }

  move(row, by) {
    this.step = row.steps[this.nearest(row) + by] ?? this.step;
    this.showDetail(row);
  }

  row(row) {
    const figure = (norm) =>
      html(norm === null || Number.isFinite(norm) ? "span.number" : "span.number.bad",
        norm === null ? "" : figureText(norm));
    const { share } = logScale(row.grad, 2);
    const x = (step) => 2 + 196 * this.place(step);
    const y = (norm) => 18 - 16 * share(norm);
    return html(row.total ? "div.norms.total" : "div.norms",
      pathText(row.name),
      [lastKnown(row.weight), lastKnown(row.grad), row.largest].map(figure),
      row.state ? html("span.dim", row.state) : svg("svg.spark",
        { viewBox: "0 0 200 20", preserveAspectRatio: "none", "aria-hidden": true },
        normCurve(row, row.grad, x, y)));
  }

  chart(label, row, norms, raw, least) {
    const [width, height, left, right, top, bottom] = [440, 180, 64, 434, 10, 158];
    const { share, ticks } = logScale([...norms, ...(raw ?? [])], least);
    const x = (step) => left + 6 + (right - left - 6) * this.place(step);
    const y = (norm) => bottom - (bottom - top) * share(norm);
    const onclick = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      const at = (((event.clientX - box.left) / box.width) * width - left) / (right - left);
      this.step = this.first + at * (this.last - this.first);
      this.showDetail(row);
    };
    const cursor = x(row.steps[this.nearest(row)]);
    const [dots, ends] = [row.steps.length <= 40, this.ends()];
    return [html("h3", label),
      svg("svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
        { onclick },
        ticks.map((norm) => [
          svg("line.grid", { x1: left, x2: width, y1: y(norm), y2: y(norm) }),
          svg("text", { x: left - 6, y: y(norm) + 3, "text-anchor": "end" }, figureText(norm, 4)),
        ]),
        svg("line.cursor", { x1: cursor, x2: cursor, y1: top, y2: bottom + 4 }),
        raw && svg("g.raw", normCurve(row, raw, x, y, dots)),
        svg("g.norm", normCurve(row, norms, x, y, dots)),
        svg("text", { x: left, y: height - 6 }, ends[0]),
        svg("text", { x: width, y: height - 6, "text-anchor": "end" }, ends[1]))];
  }

  showDetail(row) {
    if (!row) {
      replace(this.detail, emptyState("No parameter", "Nothing matches."));
      return;
    }
    const index = this.nearest(row);
    const figure = (norms) => (norms?.[index] ?? null) !== null && figureText(norms[index], 5);
    replace(this.detail,
      html("div.title", html("h2", html("bdi", row.name)), html("span.gap"),
        index >= 0 && html("span.dim", `step ${grouped(row.steps[index])}`)),
      html("div.figures.tall", { role: "status" }, facts("dl.facts", [
        ["elements", row.elements && grouped(row.elements)],
        ["weight", figure(row.weight)],
        ["gradient", figure(row.grad) || row.state],
        ["before clipping or unscaling", figure(row.raw)],
      ])),
      !row.state && this.chart("Gradient norm", row, row.grad, row.raw, 2),
      lastKnown(row.weight) !== null && this.chart("Weight norm", row, row.weight, null, 1.01),
      html("p.dim", "The weight is as before the step's update, and the gradient as the " +
        "optimizer received it. Scales are logarithmic.",
        row.raw && " The dashed line is the gradient as backward left it.",
        row.thinned && " Of each few steps, only that with the largest gradient is shown."));
  }
}
