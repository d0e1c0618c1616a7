// The detail pane for the selected row of the list of calls.

const INITIAL_TENSORS = 12;

function flagBadges(call) {
  const names = { nan: "NaN", inf: "Inf", raised: "raised", unfinished: "unfinished" };
  return Object.entries(names)
    .map(([flag, name]) => call.has(flag) && html("span.badge.bad", name));
}

function sourceExcerpt(call) {
  const { origin, run } = call;
  if (!origin.fileLine) return html("p.dim", "This call has no known source line.");
  const caption = html("div.caption.clip", { title: origin.path }, html("bdi", origin.fileLine),
    origin.function && html("span.dim", " in ", html("bdi", origin.function)),
    origin.node && call.forward !== null && html("span.dim", ", the forward call"));
  const lines = run.data.sources?.[origin.file] ?? {};
  if (!(origin.line in lines)) {
    const reason = run.data.sources ? "The source was not found." : "Made with --no-source.";
    return html("div.source", caption, html("div.caption.dim", reason));
  }
  const numbers = [-2, -1, 0, 1, 2].map((distance) => origin.line + distance)
    .filter((number) => number in lines);
  while (numbers[0] < origin.line && !lines[numbers[0]]) numbers.shift();
  while (numbers.at(-1) > origin.line && !lines[numbers.at(-1)]) numbers.pop();
  const indent = Math.min(...numbers.filter((number) => lines[number])
    .map((number) => lines[number].search(/\S/)));
  return html("div.source", caption, numbers.map((number) =>
    html(number === origin.line ? "div.line.current" : "div.line",
      html("span.dim", number), html("code", lines[number].slice(indent)))));
}

function tensorLines(tensors) {
  const line = ({ number, type, values }) =>
    html("div.operand", html("span.tensor", `$${number}`), ": ", html("span.type", type),
      values && html(/ (nan|[+-]inf)/.test(values) ? "div.values.bad" : "div.values", values));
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
  const when = [`step ${grouped(call.step)}`, PHASES[origin.phase],
    origin.recomputed && "recomputed", origin.compiled && "compiled",
    origin.thread && `thread ${origin.thread}`,
    run.data.processes.length > 1 && processText(call.process)];
  return facts("dl.facts", [
    ["module", origin.moduleText &&
      [html("bdi", origin.moduleText), html("bdi.kind", origin.module.kind)]],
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
  const pid = run.data.processes.length > 1 ? ` --pid ${process.pid}` : "";
  return [
    html("div.title", html("h2", `${counted(gap.folded + gap.left_out, "call")} not listed`)),
    html("p", `${run.gapText(gap)}.`),
    gap.folded > 0 && html("p",
      "A folded step calls the same operators as a listed step, from the same modules and lines " +
      "and equally often. Its shapes, arguments and values may differ."),
    gap.left_out > 0 && html("p", "A larger --max-calls lists more, up to a page of 20 MB."),
    html("p", "Totals, value ranges and findings include these calls. To list them:"),
    html("pre.command", `torchtap show TRACE --range ${range}${pid}`),
  ];
}
