// The Memory view: a stacked timeline by kind or module, and what is alive at the chosen moment.
// memory.py prepares its data.

// Told apart by colour-blind readers too. The last is for the rest.
const LAYER_COLOURS =
  ["#4477aa", "#99b8d9", "#aa3377", "#66ccee", "#ee9944", "#228833", "#ccbb44", "#8892a4"];
const MAX_LISTED_BANDS = 200;

function sizeText(bytes) {
  return scaled(bytes, ["B", "kB", "MB", "GB", "TB", "PB"]);
}

function sumOf(numbers) {
  return numbers.reduce((sum, number) => sum + number, 0);
}

// The layers of repeated blocks count as one, and so do all modules of one block: "h.*.mlp".
function moduleFamily(path) {
  const parts = path.split(".");
  const last = parts.findLastIndex((part, at) => /^\d+$/.test(part) && at < parts.length - 1);
  return parts.slice(0, last < 0 ? undefined : last + 2)
    .map((part, at) => (at <= last && /^\d+$/.test(part) ? "*" : part)).join(".");
}

class MemoryTrack {
  constructor({ moments, bands }, { texts, kinds }) {
    this.moments = moments;
    this.totals = moments.map((moment) => sumOf(moment.kinds));
    this.highest = this.totals.indexOf(Math.max(...this.totals));
    this.bands = bands.map(([first, last, bytes, count, kind, what, module, line]) => ({
      first, last, bytes, count, kind,
      what: texts[what].replace("::", "."), module: texts[module], line: texts[line],
    }));
    const byKind = kinds.map((name, kind) =>
      ({ name, colour: LAYER_COLOURS[kind], bytes: moments.map((moment) => moment.kinds[kind]) }));
    this.layers = [byKind, this.moduleLayers()]
      .map((layers) => layers.filter(({ bytes }) => bytes.some(Boolean)));
  }

  moduleLayers() {
    const families = new Map();
    for (const { first, last, bytes, module } of this.bands.filter((band) => band.module)) {
      const name = moduleFamily(module);
      if (!families.has(name)) families.set(name, this.totals.map(() => 0));
      const series = families.get(name);
      for (let at = first; at <= last; ++at) series[at] += bytes;
    }
    const layers = [...families].map(([name, bytes]) => ({ name, bytes, most: Math.max(...bytes) }))
      .sort((a, b) => b.most - a.most).slice(0, LAYER_COLOURS.length - 1)
      .map((layer, index) => ({ ...layer, colour: LAYER_COLOURS[index] }));
    const rest = this.totals.map((total, at) =>
      total - sumOf(layers.map(({ bytes }) => bytes[at])));
    return [...layers, { name: "the rest", colour: LAYER_COLOURS.at(-1), bytes: rest }];
  }

  aliveAt(at) {
    const alike = new Map();
    for (const band of this.bands.filter(({ first, last }) => first <= at && at <= last)) {
      const key = JSON.stringify([band.kind, band.what, band.module, band.line]);
      const { bytes = 0, count = 0 } = alike.get(key) ?? {};
      alike.set(key, { ...band, bytes: bytes + band.bytes, count: count + band.count });
    }
    return [...alike.values()].sort((a, b) => b.bytes - a.bytes);
  }
}

class MemoryView {
  constructor(run) {
    this.run = run;
    this.data = run.data.memory;
    if (!this.data?.devices.length) {
      this.element = html("section.view", emptyState("No allocations",
        "Record the program with ", html("code", "torchtap run --memory"), "."));
      return;
    }
    this.choice = { device: 0, span: 0, by: 0 };
    const control = (label, names, key) => names.length > 1 &&
      switcher(label, names, 0, (index) => {
        this.choice[key] = index;
        key === "by" ? this.draw() : this.load();
      });
    this.plot = html("div.plot", { tabindex: 0, onkeydown: (event) => this.press(event) },
      { "aria-label": "Memory over time. The left and right arrows choose a moment" });
    this.summary = html("div");
    this.detail = html("aside.pane.detail", { tabindex: 0, "aria-label": "What is alive" });
    this.element = html("section.view", html("div.split",
      html("div.pane",
        html("div.toolbar", control("Device", this.data.devices.map(({ name }) => name), "device"),
          control("Span", ["whole run", "step of the peak"], "span"),
          control("Stack", ["by kind", "by module"], "by")),
        html("div.detail.memory", this.plot, this.summary)),
      this.detail));
    this.load();
  }

  show() {
    this.plot?.focus({ preventScroll: true });
  }

  load() {
    const { data, choice } = this;
    const device = data.devices[choice.device];
    this.track = new MemoryTrack(choice.span ? device.peak_step : device.whole_run, data);
    this.at = this.track.highest;
    const section = (title, table) => table.rows.length > 0 && [html("h3", title), sheet(table)];
    replace(this.summary,
      verdict(!data.grows && !device.failure, device.failure ?? device.peak,
        device.failure && device.peak, ...device.notes, data.verdict, ...data.fixes, data.scope,
        device.savings_note,
        this.run.data.filters.length > 0 && "This covers the whole trace, whatever the filters."),
      section("Growth", data.growth),
      section("What checkpointing would take off the peak", device.savings),
      section("Alive but idle at the peak", device.idle),
      moreNote(data.more, "torchtap memory"));
    this.draw();
  }

  choose(at) {
    this.at = Math.min(Math.max(at, 0), this.track.moments.length - 1);
    this.draw();
  }

  press(event) {
    const by = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!by) return;
    event.preventDefault();
    this.choose(this.at + by);
  }

  draw() {
    const { moments, totals, highest } = this.track;
    if (!moments.length) {
      replace(this.plot, html("p.dim", "No operator was called in this span."));
      replace(this.detail);
      return;
    }
    const layers = this.track.layers[this.choice.by];
    const [width, height, left, top, bottom] = [900, 300, 62, 10, 278];
    const pitch = (width - left) / moments.length;
    const x = (at) => (left + pitch * at).toFixed(1);
    const y = (bytes) => (bottom - ((bottom - top) * bytes) / (totals[highest] || 1)).toFixed(1);
    // Each layer is drawn from the axis up, the highest first, so that no seams show.
    let below = totals.map(() => 0);
    const areas = layers.map(({ name, colour, bytes }) => {
      below = below.map((sum, at) => sum + bytes[at]);
      const outline = below.map((sum, at) => `V${y(sum)}H${x(at + 1)}`).join("");
      return svg("path.area", { d: `M${left} ${bottom}${outline}V${bottom}Z`, fill: colour },
        svg("title", name));
    }).reverse();
    const onclick = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      this.choose(Math.floor((((event.clientX - box.left) / box.width) * width - left) / pitch));
    };
    const end = ({ index, step }) =>
      `step ${grouped(step)}${index === null ? "" : `, call ${grouped(index)}`}`;
    replace(this.plot,
      svg("svg.timeline", { viewBox: `0 0 ${width} ${height}`, role: "img", onclick },
        { "aria-label": "Memory over time" },
        [0, 0.25, 0.5, 0.75, 1].map((share) => share * totals[highest]).map((bytes) => [
          svg("line.grid", { x1: left, x2: width, y1: y(bytes), y2: y(bytes) }),
          svg("text", { x: left - 6, y: y(bytes), dy: 4, "text-anchor": "end" }, sizeText(bytes)),
        ]),
        areas,
        svg("line.cursor", { x1: x(this.at + 0.5), x2: x(this.at + 0.5), y1: 0, y2: bottom + 4 }),
        svg("text", { x: left, y: height - 5 }, end(moments[0])),
        svg("text", { x: width, y: height - 5, "text-anchor": "end" }, end(moments.at(-1)))),
      html("div.layers", layers.map(({ name, colour, bytes }) => html("span.legend",
        html("span.swatch", { style: { background: colour } }), html("bdi", name),
        html("span.dim", sizeText(bytes[this.at]))))));
    this.showAlive();
  }

  showAlive() {
    const { run, at, data: { texts, kinds } } = this;
    const { index, step, phase, op, line } = this.track.moments[at];
    const listed = this.track.aliveAt(at).slice(0, MAX_LISTED_BANDS);
    const rest = this.track.totals[at] - sumOf(listed.map(({ bytes }) => bytes));
    const call = `#${index} ${texts[op].replace("::", ".")}`;
    const row = (bytes, ...parts) =>
      html("tr", html("td.number", sizeText(bytes)), html("td", parts));
    replace(this.detail,
      html("div.title", html("h2", `${sizeText(this.track.totals[at])} alive`), html("span.gap"),
        html("span.dim", `step ${grouped(step)}, ${phase}`)),
      html("p.code", { role: "status" }, run.calls.has(index)
        ? html("a.link", { href: addressOf({ view: "calls", run: run.number, call: index }) }, call)
        : call, " ", html("bdi.dim", texts[line])),
      html("table.alive",
        listed.map((band) => row(band.bytes,
          html("bdi.code", band.count > 1 && `${grouped(band.count)} × `, band.what),
          html("div.dim", html("bdi",
            [kinds[band.kind], band.module, band.line].filter(Boolean).join(" · "))))),
        rest > 0 && row(rest, html("span.dim", "smaller tensors, and memory outside tensors"))));
  }
}
