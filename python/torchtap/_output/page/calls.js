// The searchable list of calls, next to the details of the selected call.

// Turns one word of a search into a predicate on calls.
function searchPredicate(word) {
  let found;
  if ((found = /^-(.+)/.exec(word))) {
    const test = searchPredicate(found[1]);
    return (call) => !test(call);
  }
  if ((found = /^(\$|#|step:)(\d+)$/.exec(word))) {
    const number = Number(found[2]);
    if (found[1] === "$") return (call) => call.touches(number);
    return (call) => (found[1] === "#" ? call.index : call.step) === number;
  }
  if ((found = /^phase:(\w+)$/.exec(word))) {
    return (call) => PHASES[call.origin.phase].startsWith(found[1]);
  }
  if ((found = /^is:(\w+)$/.exec(word)) && Object.hasOwn(FLAGS, found[1])) {
    return (call) => call.has(found[1]);
  }
  if (word === "is:collective") return (call) => Boolean(call.facts.collective);
  if ((found = /^name:(.+)/.exec(word))) {
    // A name can stand among other words, as in "view of fc.weight of model 1".
    return (call) => call.names.some((name) => name.toLowerCase().split(" ").includes(found[1]));
  }
  return (call) => call.origin.words.includes(word) || call.words.includes(word);
}

// The first name among a call's tensors, and how many more there are.
function namesText({ names }) {
  if (!names.length) return null;
  const more = names.length > 1 ? ` +${grouped(names.length - 1)}` : "";
  return html("span.names", pathText(names.slice(0, 20).join("\n"), names[0], more));
}

class CallsView {
  constructor(run) {
    this.run = run;
    this.filters = {};
    this.slowestFirst = false;
    const followFirst = (nodesOf) => (row) => {
      const node = row instanceof Call && nodesOf(row).find(({ call }) => call);
      if (node) this.follow(node.call);
    };
    this.list = new VirtualList({
      label: "Calls",
      render: (row) => this.row(row),
      onSelect: (row) => this.showDetail(row),
      onOpen: () => (this.detail.querySelector(".graph button") ?? this.detail).focus(),
      keys: { ArrowLeft: followFirst(producerNodes), ArrowRight: followFirst(consumerNodes) },
    });
    this.search = html("input", {
      type: "search",
      placeholder: "Search:  addmm  -view  fc.weight  $12  step:3  is:nan",
      "aria-label": "Search the calls",
      spellcheck: false,
      oninput: () => this.layOut(),
      onkeydown: (event) => {
        if (event.key !== "Enter" && event.key !== "ArrowDown") return;
        event.preventDefault();
        this.list.element.focus();
      },
    });
    this.chips = html("span.chips");
    this.status = html("div.status", { role: "status" });
    this.detail = html("aside.pane.detail", { tabindex: 0, "aria-label": "The selected call" });
    const chooseOrder = (index) => {
      this.slowestFirst = index === 1;
      this.layOut(null);
    };
    this.element = html("section.view", { onkeydown: (event) => this.escape(event) },
      html("div.split",
        html("div.pane",
          html("div.toolbar", this.search, this.chips,
            switcher("Order", ["in order", "slowest first"], 0, chooseOrder)),
          html("div.heading.call", html("span.number", "#"), html("span", "Call"),
            html("span", "Module or line"), html("span.number", "Time")),
          this.list.element, this.status),
        this.detail));
  }

  // `state` comes from the URL. If it has a search, it replaces the filters. Filters that would
  // hide the requested call are cleared.
  show(state) {
    const call = state.call === undefined ? undefined : this.run.calls.get(Number(state.call));
    if (state.search !== undefined) this.setFilters(state);
    // A real model's setup is hundreds of calls that nobody has come to see.
    const start = () => [...this.run.calls.values()].find((each) => !each.has("setup"));
    const opening = !this.list.selected && state.search === undefined;
    this.layOut(call ?? (opening ? start() : undefined));
    if (call && this.list.selected !== call) {
      this.setFilters({});
      this.layOut(call);
    }
    this.list.element.focus();
  }

  get state() {
    return { ...this.filters, search: this.search.value, call: this.list.selected?.index };
  }

  setFilters({ module, op, search = "" }) {
    this.filters = { module, op };
    this.search.value = search;
  }

  follow(call) {
    go({ view: "calls", run: this.run.number, call: call.index });
  }

  escape(event) {
    if (event.key !== "Escape") return;
    event.preventDefault();
    if (event.target === this.list.element) {
      this.setFilters({});
      this.layOut();
    }
    this.list.element.focus();
  }

  layOut(wanted) {
    const { run } = this;
    const module = run.modules[this.filters.module];
    const op = run.data.ops[this.filters.op];
    const tests = this.search.value.toLowerCase().split(/\s+/).filter(Boolean).map(searchPredicate);
    if (module) tests.push((call) => isWithin(call.origin.module, module));
    if (op) tests.push((call) => call.origin.op === op);

    let rows = run.rows;
    const onlyGaps = this.search.value.trim() === "is:folded";
    if (onlyGaps) {
      rows = rows.filter((row) => !(row instanceof Call));
    } else if (tests.length || this.slowestFirst) {
      rows = [...run.calls.values()].filter((call) => tests.every((test) => test(call)));
      if (this.slowestFirst) rows.sort((a, b) => b.durationNs - a.durationNs);
    }
    const unlisted = run.folded + run.leftOut;
    replace(this.status,
      tests.length > 0 && !onlyGaps && `${grouped(rows.length)} of `,
      counted(run.calls.size, "call"),
      unlisted > 0 && `. ${grouped(unlisted)} more are not listed, so they are not searched.`);
    replace(this.chips, module && this.chip("module", module.path), op && this.chip("op", op));
    this.list.setItems(rows, wanted);
  }

  chip(filter, text) {
    const onclick = () => {
      delete this.filters[filter];
      this.layOut();
      this.list.element.focus();
    };
    return html("button.chip", { type: "button", title: "Remove this filter", onclick },
      pathText(text), "×");
  }

  row(row) {
    if (row.heading) {
      const text = `${processText(row.heading)}: ${counted(row.heading.calls, "call")}`;
      return html("div.process", html("span.clip", text));
    }
    if (row.gap) return html("div.fold", html("span.clip", this.run.gapText(row.gap)));
    const { origin } = row;
    return html(`div.call.${PHASES[origin.phase]}`,
      html("span.number.dim.index", { title: PHASES[origin.phase] }, row.index),
      html("span.stack",
        html("span.clip.code", { title: row.text }, flagBadges(row), callText(row.briefText)),
        namesText(row)),
      origin.moduleText
        ? html("span.dim.clip.stack", pathText(origin.moduleText))
        : html("span.clip.dim", { title: origin.fileLine }, html("bdi", origin.fileLine)),
      html("span.number.dim", timeText(row.durationNs)));
  }

  showDetail(row) {
    const reason = this.run.calls.size ? "Nothing matches." : "The list is empty.";
    let parts = emptyState("No call", reason);
    if (row instanceof Call) parts = callDetail(row, (call) => this.follow(call));
    else if (row?.gap) parts = gapDetail(this.run, row);
    else if (row) parts = emptyState(processText(row.heading), "Its calls follow.");
    replace(this.detail, parts).scrollTop = 0;
  }
}
