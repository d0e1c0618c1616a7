// The colour scale for magnitudes, and the chart of value ranges.

// From small to large. Lightness rises throughout, so colour-blind readers see the order too.
const RAMP = [[38, 40, 110], [36, 104, 160], [42, 160, 150], [140, 205, 110], [250, 235, 130]];
const NAN_COLOUR = "rgb(235 45 85)";
const INF_COLOUR = "rgb(255 140 30)";

function rampColour(share) {
  const scaled = Math.min(Math.max(share, 0), 1) * (RAMP.length - 1);
  const low = Math.min(Math.floor(scaled), RAMP.length - 2);
  const channels = RAMP[low].map((from, at) => from + (RAMP[low + 1][at] - from) * (scaled - low));
  return `rgb(${channels.join(" ")})`;
}

// The 5th and 95th percentiles. With the true extremes, one mask of -3e38 would make all other
// values look alike.
function typicalBounds(sizes) {
  const sorted = Float64Array.from(sizes.filter((size) => size > 0 && size < Infinity)).sort();
  const margin = Math.floor(sorted.length / 20);
  return sorted.length ? [sorted[margin], sorted[sorted.length - 1 - margin]] : [1, 1];
}

// Each cell is a bar from its min to its max, with a line through the root mean squares. The scale
// is linear near 0, and logarithmic beyond `knee`, a quarter of the lower typical magnitude.
function rangeChart({ label, cells, marked, ends, choose }) {
  const [width, height, left, top, bottom] = [440, 190, 58, 10, 168];
  const finite = cells.filter((cell) => cell && cell.min !== null);
  const [knee] = typicalBounds(finite.map(({ largest }) => largest / 4));
  const limit = (value) => Math.min(Math.max(value, -Number.MAX_VALUE), Number.MAX_VALUE);
  const bend = (value) => Math.asinh(limit(value / knee));
  const low = Math.min(0, ...finite.map(({ min }) => min));
  const high = Math.max(0, ...finite.map(({ max }) => max)) || (low < 0 ? 0 : 1);
  const share = (value) => (bend(value) - bend(low)) / (bend(high) - bend(low)) || 0;
  const y = (value) => bottom - (bottom - top) * Math.min(share(value), 1);
  const pitch = (width - left) / cells.length;
  const x = (index) => left + pitch * index;

  const ticks = [];
  const decades = [0.7, 0.35].flatMap((part) => [high, low].map((end) =>
    Math.sign(end) * 10 ** Math.round(Math.log10(Math.abs(knee * Math.sinh(bend(end) * part))))));
  for (const value of finite.length ? [high, low, 0, ...decades] : []) {
    const apart = ticks.every((tick) => Math.abs(y(tick) - y(value)) > 14);
    if (value >= low && value <= high && apart) ticks.push(value);
  }

  const inset = pitch > 4 ? pitch * 0.15 : 0;
  const upright = (selector, index, from, to, colour) => svg(selector, { fill: colour },
    { x: x(index) + inset, width: pitch - 2 * inset, y: from, height: Math.max(to - from, 1) });
  const bars = cells.map((cell, index) => cell && [
    cell.nans > 0 && upright("rect.nan", index, top, bottom, NAN_COLOUR),
    cell.infs > 0 && upright("rect", index, 0, 5, INF_COLOUR),
    cell.min !== null &&
      upright(`rect.range${index === marked ? ".marked" : ""}`, index, y(cell.max), y(cell.min)),
  ]);
  const points = cells.flatMap((cell, index) =>
    (cell && cell.rms !== null ? [`${x(index + 0.5)},${y(cell.rms)}`] : []));
  const onclick = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const index = Math.floor((((event.clientX - box.left) / box.width) * width - left) / pitch);
    if (index >= 0 && index < cells.length) choose(index);
  };
  const end = (text) => (text.length > 30 ? `…${[...text].slice(-29).join("")}` : text);
  return svg("svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    { onclick },
    ticks.map((value) => [
      svg("line.grid", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 3, "text-anchor": "end" }, figureText(value, 2)),
    ]),
    svg("line.cursor", { x1: x(marked + 0.5), x2: x(marked + 0.5), y1: top, y2: bottom + 4 }),
    bars,
    svg("polyline", { points: points.join(" ") }),
    svg("text", { x: left, y: height - 6 }, end(ends[0])),
    svg("text", { x: width, y: height - 6, "text-anchor": "end" }, end(ends[1])));
}
