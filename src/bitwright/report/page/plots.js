
// The plots, as SVG.

const FULL_WIDTH = 1060;
const HALF_WIDTH = 520;

function ticks(low, high) {
  const rough = (high - low) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count > 0 && count < 20 ? count : 0 }, (_, i) => (first + i) * step);
}

// Returns an SVG with axes, and the functions that place a point in it.
function plot(width, [left, right], [bottom, top], { label, yText = brief, wholeX = false, wholeY = false }) {
  const [height, margin] = [210, 52];
  if (!(right > left)) [left, right] = [left - 1, right + 1];
  if (!(top > bottom)) [bottom, top] = [bottom - 1, top + 1];
  const x = (value) => margin + ((value - left) / (right - left)) * (width - margin - 16);
  const y = (value) => height - 24 - ((value - bottom) / (top - bottom)) * (height - 34);
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
  for (const tick of ticks(bottom, top).filter((value) => !wholeY || Number.isInteger(value))) {
    svg.append(shape("line", { class: "grid", x1: x(left), x2: x(right), y1: y(tick), y2: y(tick) }));
    svg.append(shape("text", { x: margin - 6, y: y(tick) + 4, "text-anchor": "end" }, yText(tick)));
  }
  for (const tick of ticks(left, right).filter((value) => !wholeX || Number.isInteger(value))) {
    svg.append(shape("text", { x: x(tick), y: height - 6, "text-anchor": "middle" }, wholeX ? String(tick) : brief(tick)));
  }
  const draw = (style, strokeWidth, path) => svg.appendChild(shape("path", { class: style, "stroke-width": strokeWidth, d: path }));
  return { svg, x, y, draw, span: x(right) - x(left) };
}

function frontierPlot(points, goals) {
  // An exact model would flatten the rest.
  const inexact = points.map((point) => point.score).filter((score) => goals[0]?.goal !== "min-sqnr" || score < 100);
  const bounds = goals.slice(0, 1).filter(({ goal }) => goal !== "max-drop").map(({ bound }) => bound);
  const around = (values) => {
    const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 100];
    const room = 0.1 * (high - low || Math.abs(high) / 10);
    return [low - room, high + room];
  };
  const [costs, scores] = [around(points.map((point) => point.cost)), around([...inexact, ...bounds])];
  const { svg, x, y, draw } = plot(FULL_WIDTH, costs, scores, { label: "Score against cost", yText: precise });
  const place = (point) => [x(point.cost), y(Math.min(point.score, scores[1]))];
  for (const bound of bounds) draw("limit", 1, `M${x(costs[0])},${y(bound)}H${x(costs[1])}`);
  draw("total", 1.5, `M${points.map(place).join("L")}`);
  for (const point of points) {
    const [left, top] = place(point);
    draw(`${point.chosen ? "local" : "total"} dots`, point.chosen ? 12 : 8, `M${left},${top}h0`);
    svg.append(shape("text", { x: left + 6, y: top + 16 }, String(point.position)));
  }
  return svg;
}

function errorPlot(layers, series, onPick) {
  // Exact layers would flatten the rest.
  const most = 100;
  const values = layers.flatMap((layer) => series.map(([key]) => layer[key])).filter((db) => db != null && Math.abs(db) < most);
  const [low, high] = values.reduce(([min, max], db) => [Math.min(min, db), Math.max(max, db)], [most, -most]);
  const limits = values.length ? [low - 3, high + 3] : [0, most];
  const { svg, x, y, draw } = plot(FULL_WIDTH, [0.5, layers.length + 0.5], limits,
    { label: "SQNR by layer", yText: (db) => `${brief(db)} dB`, wholeX: true });
  for (const [key, style] of series) {
    const points = layers.filter((layer) => layer[key] != null)
      .map((layer) => `${x(layer.position)},${y(clamp(layer[key], ...limits))}`);
    if (style === "total" && points.length) draw(style, 1.5, `M${points.join("L")}`);
    if (style === "local" || layers.length <= 200) draw(`${style} dots`, layers.length > 200 ? 3 : 6, points.map((point) => `M${point}h0`).join(""));
  }
  const cursor = draw("cursor", 1, "");
  svg.mark = (layer) => cursor.setAttribute("d", `M${x(layer.position)},${y(limits[0])}V${y(limits[1])}`);
  svg.classList.add("pickable");
  svg.onclick = (event) => {
    const at = (event.clientX - svg.getBoundingClientRect().left) * (FULL_WIDTH / svg.getBoundingClientRect().width);
    onPick(layers.reduce((best, layer) => (Math.abs(x(layer.position) - at) < Math.abs(x(best.position) - at) ? layer : best)));
  };
  return svg;
}

function distributionPlots({ range, counts, channels, covered }) {
  const ends = covered ? [Math.min(range[0], covered[0]), Math.max(range[1], covered[1])] : range;
  const tallest = Math.log10(Math.max(...counts) + 1);
  const histogram = plot(HALF_WIDTH, ends, [0, tallest], { label: "Histogram", yText: (power) => `1e${power}`, wholeY: true });
  const width = (range[1] - range[0]) / counts.length;
  histogram.draw("total", Math.max(histogram.x(width) - histogram.x(0) - 0.5, 1), counts.map((count, bin) =>
    `M${histogram.x(range[0] + (bin + 0.5) * width)},${histogram.y(0)}V${histogram.y(Math.log10(count + 1))}`).join(""));
  const ranges = plot(HALF_WIDTH, [0.5, channels.length + 0.5], ends, { label: "Range by channel", wholeX: true });
  ranges.draw("total", Math.min((0.7 * ranges.span) / Math.max(channels.length, 1), 24), channels.map(([low, high], index) =>
    `M${ranges.x(index + 1)},${ranges.y(low) + 0.5}V${ranges.y(high) - 0.5}`).join(""));
  for (const limit of covered ?? []) {
    histogram.draw("limit", 1, `M${histogram.x(limit)},${histogram.y(0)}V${histogram.y(tallest)}`);
    ranges.draw("limit", 1, `M${ranges.x(0.5)},${ranges.y(limit)}H${ranges.x(channels.length + 0.5)}`);
  }
  return element("div", { class: "pair" },
    element("div", {}, note("How many values of its output fall where"), histogram.svg),
    channels.length > 0 && element("div", {}, note("The range of each channel; neighbours are united beyond 64"), ranges.svg));
}
