// Throughput and latency over time.

import { byId, html, show, svg } from "./dom.js";
import { clock, count, duration, rounded } from "./format.js";

const perSecond = (span, amount) => (1000 * amount) / Math.max(span.to_ms - span.from_ms, 1);

const rate = (title, field) => ({
  title,
  format: rounded,
  series: [{ label: "a second", style: "first", of: (span) => perSecond(span, span[field]) }],
  total: (span) => span[field],
  extreme: (_, top) => `peak ${rounded(top)}`,
});

const latency = (title, field, idle) => ({
  title,
  idle,
  format: duration,
  extreme: (whole) => `slowest ${duration(whole[field].max_ms)}`,
  series: [
    { label: "p50", style: "first", of: (span) => span[field].p50_ms },
    { label: "p99", style: "second", of: (span) => span[field].p99_ms },
  ],
});

const CHARTS = [
  rate("Rows written", "rows"),
  rate("Commits", "commits"),
  latency("Write time", "writes", "No writes"),
  latency("Query time", "queries", "No queries"),
];

/** The figures of the whole window, or of the point under the pointer. */
function figures(chart, span) {
  if (!span) return [html("span", { class: "quiet" }, "Waiting for the first figures")];
  const figure = (value, label) => html("span", {}, html("strong", {}, value), html("small", {}, label));
  const known = chart.series.filter((series) => series.of(span) !== null);
  if (known.length === 0) return [figure("–", chart.idle)];
  const shown = known.map((series) => figure(chart.format(series.of(span)), series.label));
  if (chart.total) shown.push(html("span", { class: "quiet" }, `${count(chart.total(span))} in all`));
  return shown;
}

/** Rates are steps as wide as their span. Times are lines, broken where nothing ran. */
function paths(chart, series, points, x, y) {
  if (chart.total) {
    const steps = points.map((span) => `V${y(series.of(span))}H${x(span.to_ms)}`).join("");
    const line = `M0,${y(series.of(points[0]))}${steps}`;
    return [svg("path", { class: "area", d: `${line}V100H0Z` }), svg("path", { class: series.style, d: line })];
  }
  const has = (position) => position in points && series.of(points[position]) !== null;
  let [line, dots] = ["", ""];
  points.forEach((span, position) => {
    if (!has(position)) return;
    const place = `${x((span.from_ms + span.to_ms) / 2)},${y(series.of(span))}`;
    if (has(position - 1)) line += `L${place}`;
    else if (has(position + 1)) line += `M${place}`;
    else dots += `M${place}h0`;
  });
  return [svg("path", { class: series.style, d: line }), svg("path", { class: `${series.style} dots`, d: dots })];
}

/** The chart under the pointer, and the time there. */
let pointed = null;

function card(chart, activity) {
  const { points, whole } = activity;
  const frame = (span, picture, ...axis) =>
    html("div", { class: "card chart", "data-chart": chart.title },
      html("h3", {}, chart.title),
      html("div", { class: "figures" }, figures(chart, span)),
      picture,
      html("div", { class: "axis" }, axis.map((text) => html("span", {}, text))));
  const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${chart.title} over time` };
  if (points.length === 0) return frame(null, svg("svg", box), "", "\u00a0");

  const top = Math.max(...points.flatMap((span) => chart.series.map((series) => series.of(span))));
  const length = Math.max(whole.to_ms - whole.from_ms, 1);
  const x = (ms) => ((100 * (ms - whole.from_ms)) / length).toFixed(2);
  const y = (value) => (100 - (94 * value) / (top || 1)).toFixed(2);
  const read = pointed?.chart === chart && points.find((span) => span.to_ms >= pointed.ms);
  const point = (place) => {
    pointed = place;
    showCharts(activity);
  };
  const pointermove = ({ currentTarget, clientX }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    point({ chart, ms: whole.from_ms + (length * (clientX - left)) / width });
  };
  const picture = svg("svg", { ...box, pointermove, pointerleave: () => point(null) },
    chart.series.toReversed().flatMap((series) => paths(chart, series, points, x, y)),
    read && svg("path", { class: "cursor", d: `M${x((read.from_ms + read.to_ms) / 2)},0V100` }));
  const note = read ? `at ${clock(read.to_ms)}` : top ? chart.extreme(whole, top) : "";
  return frame(read || whole, picture, clock(whole.from_ms), note, clock(whole.to_ms));
}

export function showCharts(activity) {
  show(byId("charts"), CHARTS.map((chart) => card(chart, activity)));
}
