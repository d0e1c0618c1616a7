// The Findings, NaN and Diff views. findings.py prepares their data from the commands' answers.

// A call that a finding names, as a link to its row.
function cardLink(card, run, ...notes) {
  const href = addressOf({ view: "calls", run: run.number, call: card.index });
  const listed = card.listed && run.calls.has(card.index);
  const rest = [card.line, `${card.phase}, ${card.when}`].filter(Boolean);
  return html(listed ? "a.card" : "div.card", listed && { href },
    html("div.code.clip", { title: card.text },
      html("span.dim", `#${card.index} `), callText(card.text)),
    html("div.dim.stack.where", card.module && pathText(card.module),
      html("span.clip", card.module && " · ", html("bdi", rest.join(" · ")))),
    notes);
}

function resultLine(card) {
  return card.result && html(card.finite ? "div.values.code" : "div.values.code.bad", card.result);
}

function excerptOf(card, run) {
  const call = card.listed && run.calls.get(card.index);
  return call && sourceExcerpt(call);
}

function verdict(good, headline, ...rest) {
  return html(good ? "div.verdict.good" : "div.verdict.alarm", html("h2", headline),
    rest.filter(Boolean).map((line) => html("p", prose(line))));
}

// The operators of a fused kernel that a finding can be due to.
function suspectList({ suspects }) {
  return suspects.length > 0 && html("ul.code", suspects.map((text) => html("li", html("bdi", text))));
}

function moreNote(count, command) {
  return count > 0 &&
    html("p.dim", `And ${grouped(count)} more, which `, html("code", command), " lists.");
}

// A view that is one scrolling document, with no panes.
class Article {
  constructor(...parts) {
    this.element = html("section.view.article", { tabindex: -1 }, html("div", parts));
  }

  show() {
    this.element.focus();
  }
}

function findingSection({ title, message, call, affects, evidence, fix }, run) {
  return html("section.finding",
    html("h3.cause", html("span.badge.bad", title), " ", message),
    call && [cardLink(call, run), excerptOf(call, run)],
    affects && html("p", html("b", "Affects: "), html("bdi", affects)),
    evidence.map(({ note, call: cited }) => [html("p.dim", `${note}:`), cited && cardLink(cited, run)]),
    html("p", html("b", "Fix: "), prose(fix)));
}

class FindingsView extends Article {
  constructor(run) {
    const { headline, cannot_tell: cannotTell, caveats, findings } = run.data.check;
    super(
      verdict(findings.length === 0 && !cannotTell, headline, ...caveats,
        run.data.filters.length > 0 && "This covers the whole trace, whatever the filters."),
      findings.map((finding) => findingSection(finding, run)));
  }
}

function nanPath(nan, run) {
  const steps = nan.path.map((card, position) => {
    const marks = [
      position === 0 && "origin",
      card.index === nan.first_nan?.index && "Inf becomes NaN",
      card.index === nan.comes_back?.index && "masked value comes back",
      position === nan.path.length - 1 && "harm",
    ];
    return html("li", cardLink(card, run, resultLine(card)),
      html("span.marks", marks.map((mark) => mark && html("span.badge.bad", mark))));
  });
  if (nan.path_omitted) {
    const note = html("li.omitted.dim", `${counted(nan.path_omitted, "more call")} in between`);
    steps.splice(steps.length >> 1, 0, note);
  }
  return html("ol.path", steps);
}

class NanView extends Article {
  constructor(run) {
    const { nan } = run.data;
    if (!nan) {
      super(needsValues());
      return;
    }
    const inputs = nan.inputs.map((text) => html("div.values.code", `input ${text}`));
    super(
      verdict(!nan.found, ...nan.harms,
        run.data.filters.length > 0 && "This covers the whole trace, whatever the filters.",
        nan.unchecked &&
          `${counted(nan.unchecked, "tensor")} had no data to read, or were large and read only in part.`),
      nan.origin && [html("h3.cause", nan.cause), suspectList(nan),
        cardLink(nan.origin, run, inputs, resultLine(nan.origin)), excerptOf(nan.origin, run)],
      nan.mask && [html("h3", "The mask passed to this call"), cardLink(nan.mask, run)],
      nan.path.length > 0 && [html("h3", "How it spread"), nanPath(nan, run)],
      nan.poisoned && html("p", nan.poisoned),
      nan.others.length > 0 && html("h3", "Other origins"),
      nan.others.map(({ call, lines }) =>
        cardLink(call, run, lines.map((line) => html("div", line)))),
      nan.harmless.length > 0 && html("h3", "Harmless NaN and Inf"),
      nan.harmless.filter(({ call, end }) => call && end).map(({ call, count, fate, end }) =>
        cardLink(call, run, html("div", fate,
          count > 1 && ` ${grouped(count - 1)} more calls are similar.`))),
      moreNote(nan.more_harmless, "torchtap nan --all"));
  }
}

function growthTable(diff) {
  const share = (size) => (size > 0 ? Math.min(Math.max(1 + Math.log10(size) / 9, 0.01), 1) : 0);
  const heads = ["Calls that differ", "First", "Largest"].map((text) => html("th.number", text));
  return html("table.growth",
    html("tr", html("th", "Module"), html("th", "Phase"), heads, html("th", "1e-9 to 1")),
    diff.growth.map((row) => html("tr",
      html("td", html("bdi", row.module)), html("td.dim", row.phase),
      html("td.number", `${grouped(row.differing)} of ${grouped(row.calls)}`),
      [row.first, row.largest].map((size) => html("td.number", figureText(real(size), 2))),
      html("td", bar(share(real(row.largest)))))));
}

class DiffView extends Article {
  constructor(diff, runs) {
    const sides = [runs[0], runs.at(-1)];
    const names = sides.map(({ data }, side) => html("th", `${"AB"[side]}: `,
      html("bdi", data.name), diff.ranks && `, rank ${diff.ranks[side]}`));
    const table = (kind, rows) => html(`table.sides.${kind}`,
      html("tr", html("th"), names.map((name) => name.cloneNode(true))), rows);
    const line = (kind, label, cells) =>
      html(`tr.${kind}`, html("th", html("bdi", label)), cells.map((cell) => html("td", cell)));
    const cards = (calls, note = () => null) =>
      calls.map((card, side) => card && cardLink(card, sides[side], note(card)));
    const alone = ({ calls, count }) => line("alone", `only ${calls[0] ? "A" : "B"}`,
      cards(calls, () => count > 1 && html("div", `${grouped(count)} times`)));
    const withSource = (calls) => [
      line("same", "call", cards(calls)),
      line("same", "line", calls.map((card, side) => card && excerptOf(card, sides[side]))),
    ];
    const { first, pair } = diff;
    const firstIsPair = pair && first?.calls[1]?.index === pair.calls[1].index;
    const section = (title, kind, rows) =>
      rows.length > 0 && [html("h3", title), table(kind, rows)];

    super(
      verdict(diff.identical, diff.headline, !diff.by_value &&
        `Calls in both runs: ${grouped(diff.matched)}. ` +
        `Only in A: ${grouped(diff.only_in_a)}. Only in B: ${grouped(diff.only_in_b)}.`,
        diff.caveat),
      suspectList(diff),
      first && !firstIsPair &&
        section("The call that causes the difference", "blamed", withSource(first.calls)),
      pair && section("The first call that differs", "pair", [
        ...withSource(pair.calls),
        ...pair.rows.map(({ name, texts, differ }) =>
          line(differ ? "differs" : "same", name,
            texts.map((text) => html("div.values.code", text)))),
      ]),
      section("The ends of the chains of extra calls that lead to the difference", "causes",
        diff.causes.map(alone)),
      diff.growth.length > 0 && [
        html("h3", "How the difference grows (relative difference of the tensor summaries)"),
        html("div.scroller", { tabindex: 0 }, growthTable(diff)),
        moreNote(diff.more_growth, "torchtap diff --json"),
      ],
      section("The calls around the divergence", "aligned", diff.aligned.map((row) => {
        if (row.calls.includes(null)) return alone(row);
        const kind = row.differ ? "differs" : "same";
        return line(kind, kind, cards(row.calls, (card) => row.differ && resultLine(card)));
      })),
      section("Where harmless rewrites begin", "rewrites", diff.rewrites.map(alone)),
      section(diff.identical ? "Extra calls" : "Extra calls before the divergence", "extras",
        diff.extras.map(alone)));
  }
}
