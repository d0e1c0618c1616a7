// The detail pane for the selected row of the list of calls.

const INITIAL_TENSORS = 12;

function flagBadges(call) {
  const badges = (selector, names) => Object.entries(names)
    .map(([flag, name]) => call.has(flag) && html(selector, name));
  return [
    badges("span.badge.bad",
      { nan: "NaN", inf: "Inf", raised: "raised", unfinished: "unfinished" }),
    badges("span.badge.quiet", { mask: "mask", setup: "setup" }),
  ];
}

// The user's line first, then that of any library which made the call.
function sourceExcerpt(call) {
  const { origin, run } = call;
  if (!origin.fileLine) return html("p.dim", "This call has no known source line.");
  const note = origin.node && call.forward !== null && ", the forward call";
  return [origin.user, origin].map((frame) => frame && frameExcerpt(run, frame, note));
}

function frameExcerpt(run, frame, note) {
  const path = run.data.texts[frame.file];
  const caption = html("div.caption.clip", { title: path },
    html("bdi", `${frame.package_file ?? path.split("/").pop()}:${frame.line}`),
    frame.function && html("span.dim", " in ", html("bdi", frame.function)),
    note && html("span.dim", note));
  const lines = run.data.sources?.[frame.file] ?? {};
  if (!(frame.line in lines)) {
    const reason = run.data.sources ? "The source was not found." : "Made with --no-source.";
    return html("div.source", caption, html("div.caption.dim", reason));
  }
  const numbers = [-2, -1, 0, 1, 2].map((distance) => frame.line + distance)
    .filter((number) => number in lines);
  while (numbers[0] < frame.line && !lines[numbers[0]]) numbers.shift();
  while (numbers.at(-1) > frame.line && !lines[numbers.at(-1)]) numbers.pop();
  const indent = Math.min(...numbers.filter((number) => lines[number])
    .map((number) => lines[number].search(/\S/)));
  return html("div.source", caption, numbers.map((number) =>
    html(number === frame.line ? "div.line.current" : "div.line",
      html("span.dim", number), html("code", lines[number].slice(indent)))));
}

function tensorLines(tensors) {
  const alarming = (values) =>
    / nan/.test(values) || (/ [+-]inf/.test(values) && !values.endsWith("(mask)"));
  const line = ({ number, name, type, values }) =>
    html("div.operand", html("span.tensor", `$${number}`), ": ", html("span.type", type),
      name && html("bdi.kind.tensor-name", name),
      values && html(alarming(values) ? "div.values.bad" : "div.values", values));
  const rest = tensors.slice(INITIAL_TENSORS);
  const more = html("details", html("summary", `${grouped(rest.length)} more`));
  more.addEventListener("toggle", () => fill(more, [], rest.map(line)), { once: true });
  return [tensors.slice(0, INITIAL_TENSORS).map(line), rest.length > 0 && more];
}

function facts(selector, pairs) {
  return html(selector, pairs.filter(([, value]) => value)
    .map(([name, value]) => [html("dt", html("bdi", name)), html("dd", value)]));
}

function originFacts(call, follow) {
  const { origin, run } = call;
  const forward = run.calls.get(call.forward);
  const when = [call.has("setup") ? "setup" : `step ${grouped(call.step)}`, PHASES[origin.phase],
    origin.recomputed && "recomputed", origin.compiled && "compiled",
    origin.thread && `thread ${origin.thread}`,
    run.data.processes.length > 1 && processText(call.process)];
  return facts("dl.facts", [
    ["error", call.error && html("bdi.bad", call.error)],
    ["ended", call.has("interrupted") && "early, by an exception that is only control flow"],
    ["group", call.facts.collective && html("bdi", call.facts.collective)],
    ["module", origin.moduleText &&
      [html("bdi", origin.moduleText), html("bdi.kind", origin.module.kind)]],
    ["fuses", origin.fused?.length && origin.fused.map((text) => html("div", html("bdi", text)))],
    ["API", origin.api],
    ["scope", origin.scope],
    ["when", when.filter(Boolean).join(", ")],
    ["node", origin.node && [origin.node, forward && [", the backward of ",
      html("button.link", { type: "button", onclick: () => follow(forward) },
        `#${forward.index}`)]]],
  ]);
}

function callDetail(call, follow) {
  const cost = [timeText(call.durationNs), call.flops && `${flopsText(call.flops)} FLOPs`];
  const parameters = call.parameters.map(({ name, value, tensors }) =>
    [name, tensors ? tensorLines(tensors) : html("bdi", value)]);
  const { results } = call;
  return [
    html("div.title", html("h2.code", call.origin.op), flagBadges(call),
      html("span.gap"), html("span.dim", [`#${call.index}`, ...cost].filter(Boolean).join(" · "))),
    originFacts(call, follow),
    sourceExcerpt(call),
    html("h3", "Producers and consumers"),
    callGraph(call, follow),
    parameters.length > 0 &&
      [html("h3", "Arguments"), facts("dl.facts.code.arguments", parameters)],
    results.length > 0 && [html("h3", "Results"), html("div.code.results", tensorLines(results))],
  ];
}

function gapDetail(run, { gap, process }) {
  const range = `${gap.first_index}:${gap.last_index + 1}`;
  const filters = run.data.filters.filter((option) => !/^--(range|pid)=/.test(option));
  const byPid = run.data.filters.some((option) => option.startsWith("--pid="));
  const pid = run.data.processes.length > 1 || byPid ? ` --pid ${process.pid}` : "";
  return [
    html("div.title", html("h2", `${counted(gap.folded + gap.left_out, "call")} not listed`)),
    html("p", `${run.gapText(gap)}.`),
    gap.folded > 0 && html("p",
      "A folded step calls the same operators as a listed step, from the same modules and lines " +
      "and equally often. Its shapes, arguments and values may differ."),
    gap.left_out > 0 && html("p", "A larger --max-calls lists more, up to a page of 20 MB."),
    html("p", "Totals, value ranges and findings include these calls. To list them:"),
    html("pre.command", [`torchtap show TRACE --range ${range}${pid}`, ...filters].join(" ")),
  ];
}
