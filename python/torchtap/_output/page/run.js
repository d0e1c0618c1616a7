// Decodes the data of one trace, which src/core/output/report writes.

const PHASES = ["forward", "backward", "optimizer"];
const FLAGS =
  { raised: 1, unfinished: 2, nan: 4, inf: 8, mask: 16, interrupted: 32, setup: 64 };
const PRODUCER_KINDS = ["made", "written", "outside", "forgotten"];

class Call {
  constructor(run, process, row) {
    const [index, origin, form, step, durationNs, flags, forward, text, facts, inputs, results] =
      row;
    this.run = run;
    this.process = process;
    this.index = index;
    this.origin = run.origins[origin];
    this.form = run.data.forms[form];
    this.step = step;
    this.durationNs = durationNs;
    this.flags = flags;
    this.forward = forward;
    this.text = text;
    this.facts = facts;
    this.inputRows = inputs;
    this.resultRows = results;
  }

  get flops() {
    return this.form[0];
  }

  get error() {
    return this.run.data.texts[this.facts.error];
  }

  get names() {
    return Object.values(this.facts.names ?? {}).map((name) => this.run.data.texts[name]);
  }

  // What a search looks through, besides the words of the call's origin.
  get words() {
    return (this.lowerText ??= [this.text, this.error, ...this.names].join("\n").toLowerCase());
  }

  // The text with only the first result, since a long list would push the operator out of view.
  get briefText() {
    if (this.resultRows.length < 2 || this.text.startsWith(this.origin.op)) return this.text;
    const { number, type } = this.tensor(this.resultRows[0]);
    const start = this.text.indexOf(` = ${this.origin.op}(`);
    const rest = start < 0 ? ` = ${this.origin.op}(…)` : this.text.slice(start);
    return `($${number}: ${type}, +${this.resultRows.length - 1})${rest}`;
  }

  get inputs() {
    return this.inputRows.map((row) => {
      const [, , , kind, index, op] = row;
      return { ...this.tensor(row), kind: PRODUCER_KINDS[kind], index, op: this.run.data.ops[op] };
    });
  }

  get results() {
    return this.resultRows.map((row) => this.tensor(row));
  }

  // Each parameter has a `name`, and either a `value` or `tensors`.
  get parameters() {
    const inputs = this.inputs;
    return this.form.slice(1).map(([name, value]) => ({
      name: this.run.data.texts[name],
      ...(typeof value === "string" ? { value } : { tensors: inputs.splice(0, value) }),
    }));
  }

  tensor([number, type, values]) {
    const { texts } = this.run.data;
    const name = texts[this.facts.names?.[number]];
    return { number, name, type: texts[type], values: texts[values] };
  }

  has(flag) {
    return (this.flags & FLAGS[flag]) !== 0;
  }

  touches(number) {
    const named = (row) => row[0] === number;
    return this.inputRows.some(named) || this.resultRows.some(named);
  }
}

class Run {
  constructor(data, number) {
    this.data = data;
    this.number = number;
    this.readModules();
    this.origins = data.sites.map((origin) => this.readOrigin(origin));
    this.readRows();
  }

  // A parent comes before its children.
  readModules() {
    this.modules = [];
    this.roots = [];
    // Paths begin with the model's class only if that is needed to tell them apart.
    const parents = new Set(this.data.modules.map(([parent]) => parent));
    const models = this.data.modules.filter(([parent], id) => parent < 0 && parents.has(id));
    for (const [parent, name, kind] of this.data.modules) {
      const above = this.modules[parent];
      const module = { id: this.modules.length, parent: above, name, kind, children: [], own: [] };
      module.depth = above ? above.depth + 1 : 0;
      module.path = above && (above.parent || models.length > 1) ? `${above.path}.${name}` : name;
      this.modules.push(module);
      (above?.children ?? this.roots).push(module);
    }
    for (const [module, phase, op, calls, ns, flops] of this.data.totals) {
      this.modules[module].own.push({ phase, op, calls, ns, flops });
    }
  }

  readOrigin(origin) {
    const module = this.modules[origin.module];
    const fileLine = this.data.texts[origin.source] ?? "";
    const moduleText = origin.module === 0 ? "" : module.path;
    const op = this.data.ops[origin.op];
    const { api, node, scope } = origin;
    const words = [op, moduleText, module.kind, fileLine, api, node, scope].join("\n");
    return { ...origin, op, module, moduleText, fileLine, words: words.toLowerCase() };
  }

  // `rows` holds calls, the gaps between them and, if there are several processes, their headings.
  readRows() {
    this.rows = [];
    this.calls = new Map();
    this.folded = 0;
    this.leftOut = 0;
    for (const process of this.data.processes) {
      if (this.data.processes.length > 1) this.rows.push({ heading: process });
      for (const row of process.rows) {
        if (Array.isArray(row)) {
          this.rows.push(new Call(this, process, row));
          this.calls.set(row[0], this.rows.at(-1));
        } else {
          this.rows.push({ gap: row, process });
          this.folded += row.folded;
          this.leftOut += row.left_out;
        }
      }
    }
  }

  // The listed calls that use what `call` made or wrote.
  consumersOf(call) {
    if (!this.consumers) {
      this.consumers = new Map();
      for (const user of this.calls.values()) {
        for (const [, , , , producer] of user.inputRows) {
          if (!this.calls.has(producer)) continue;
          if (!this.consumers.has(producer)) this.consumers.set(producer, new Set());
          this.consumers.get(producer).add(user);
        }
      }
    }
    return [...(this.consumers.get(call.index) ?? [])];
  }

  // "step 3", or "passes 3–9".
  positionsText(first, last = first) {
    const { unit } = this.data.axis;
    if (first === last) return `${unit} ${grouped(first)}`;
    return `${unit === "pass" ? "passes" : "steps"} ${grouped(first)}–${grouped(last)}`;
  }

  gapText(gap) {
    const like = gap.like.slice(0, 3).map((position) => this.positionsText(position));
    const models = `${like.join(", ")}${gap.like.length > 3 ? " and others" : ""}`;
    const parts = [
      gap.folded && `${counted(gap.folded, "call")} folded, repeating calls of ${models}`,
      gap.left_out && `${counted(gap.left_out, "call")} left out for lack of room`,
    ];
    const where = this.positionsText(gap.first_position, gap.last_position);
    return `In ${where}: ${parts.filter(Boolean).join("; ")}`;
  }
}

function isWithin(module, ancestor) {
  while (module && module !== ancestor) module = module.parent;
  return module === ancestor;
}

function processText({ rank, pid, host }) {
  const process = host === null ? `process ${pid}` : `process ${pid} on ${host}`;
  return rank === null ? process : `rank ${rank}, ${process}`;
}
