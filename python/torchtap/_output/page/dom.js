// Helpers that build elements and format numbers. All scripts of the page share one scope.

// Children that are strings become text nodes, so nothing from a trace is ever parsed as markup.
function fill(element, classes, parts) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false) continue;
    if (typeof part !== "object" || part instanceof Node) {
      element.append(part);
      continue;
    }
    for (const [name, value] of Object.entries(part)) {
      if (name === "style") Object.assign(element.style, value);
      else if (typeof value === "function") element[name] = value;
      else if (value !== null && value !== undefined) element.setAttribute(name, value);
    }
  }
  return element;
}

// html("a.link", {href}, "text", child)
function html(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, parts);
}

function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

function replace(element, ...parts) {
  element.replaceChildren();
  return fill(element, [], parts);
}

// A group of buttons of which one is pressed. `choose` receives that button's index.
function switcher(label, names, selected, choose) {
  const press = (index) => {
    buttons.forEach((button, other) => button.setAttribute("aria-pressed", other === index));
  };
  const buttons = names.map((name, index) => {
    const onclick = () => {
      press(index);
      choose(index);
    };
    return html("button", { type: "button", onclick }, name);
  });
  press(selected);
  return html("span.switcher", { role: "group", "aria-label": label }, buttons);
}

// A module's path or a tensor's name. If it is too long it loses its start, which is the part that
// it shares with its neighbours.
function pathText(title, ...parts) {
  return html("span.clip.tail", { title },
    html("bdi", { dir: "ltr" }, parts.length ? parts : title));
}

// A sentence in which backticks mark code, as they do in the terminal.
function prose(text) {
  return text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? html("code", piece) : piece));
}

function bar(share) {
  return html("span.bar", html("span", { style: { width: `${100 * (share || 0)}%` } }));
}

function emptyState(title, ...text) {
  return html("div.empty", html("h2", title), html("p", text));
}

const WHOLE_NUMBERS = new Intl.NumberFormat("en-US");

function grouped(count) {
  return WHOLE_NUMBERS.format(count);
}

function counted(count, singular, plural = `${singular}s`) {
  return `${grouped(count)} ${count === 1 ? singular : plural}`;
}

function scaled(value, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; ++unit) value /= 1000;
  const digits = unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(digits)} ${units[unit]}`.trimEnd();
}

function timeText(nanoseconds) {
  return scaled(nanoseconds, ["ns", "µs", "ms", "s"]);
}

function flopsText(flops) {
  return flops ? scaled(flops, ["", "k", "M", "G", "T", "P", "E", "Z"]) : "";
}

// JSON has no infinity: see docs/json.md.
function real(value) {
  if (value === null || typeof value === "number") return value;
  return { inf: Infinity, "-inf": -Infinity }[value.float] ?? NaN;
}

function figureText(value, digits = 3) {
  if (value === null) return "none";
  if (!Number.isFinite(value)) return value > 0 ? "inf" : value < 0 ? "-inf" : "nan";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e5)) return value.toExponential(digits - 1);
  return String(Number(value.toPrecision(digits)));
}

function shortOp(name) {
  return name.replace(/^aten\./, "").replace(/\.default$/, "");
}

// The groups match a string literal, a tensor, a tensor's type, and the operator.
const CALL_PIECES =
  /('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(\$\d+)|((?<=: )\w+\[[^\]]*\])|(\w+\.[\w.]+(?=\())/g;

// A call in the text form, with its tensors, types and operator highlighted.
function callText(text) {
  const parts = [];
  let done = 0;
  for (const found of text.matchAll(CALL_PIECES)) {
    const kind = found[1] ? "bdi" : found[2] ? "span.tensor" : found[3] ? "span.type" : "b";
    parts.push(text.slice(done, found.index), html(kind, found[0]));
    done = found.index + found[0].length;
  }
  return [...parts, text.slice(done)];
}
