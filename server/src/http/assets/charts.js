// Throughput and latency over time.

import { byId, html, svg } from "./dom.js";
import { clock, count, duration, rounded } from "./format.js";

const perSecond = (span, amount) => (1000 * amount) / Math.max(span.to_ms - span.from_ms, 1);

const rate = (title, field) => ({
  title,
  format: rounded,
  series: [{ label: "a second", style: "first", of: (span) => perSecond(span, span[field]) }],
  total: (span) => span[field],
});

const latency = (title, field, idle) => ({
  title,
  idle,
  format: duration,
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

function card(chart, { points, whole }) {
  const headline = html("div", { class: "figures" }, figures(chart, points.length ? whole : null));
  const picture = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${chart.title} over time` });
  const axis = html("div", { class: "axis" }, "\u00a0");
  if (points.length) {
    const peak = Math.max(...points.flatMap((span) => chart.series.map((series) => series.of(span))));
    const length = Math.max(whole.to_ms - whole.from_ms, 1);
    const x = (ms) => ((100 * (ms - whole.from_ms)) / length).toFixed(2);
    const y = (value) => (100 - (94 * value) / (peak || 1)).toFixed(2);
    const cursor = svg("path", { class: "cursor" });
    picture.append(...chart.series.toReversed().flatMap((series) => paths(chart, series, points, x, y)), cursor);
    const note = html("span");
    const point = (span) => {
      headline.replaceChildren(...figures(chart, span ?? whole));
      cursor.setAttribute("d", span ? `M${x((span.from_ms + span.to_ms) / 2)},0V100` : "");
      note.textContent = span ? `at ${clock(span.to_ms)}` : peak ? `peak ${chart.format(peak)}` : "";
    };
    picture.addEventListener("pointermove", (event) => {
      const box = picture.getBoundingClientRect();
      const ms = whole.from_ms + (length * (event.clientX - box.left)) / box.width;
      point(points.find((span) => span.to_ms >= ms));
    });
    picture.addEventListener("pointerleave", () => point(null));
    point(null);
    axis.replaceChildren(html("span", {}, clock(whole.from_ms)), note, html("span", {}, clock(whole.to_ms)));
  }
  return html("div", { class: "card chart", "data-chart": chart.title }, html("h3", {}, chart.title), headline, picture, axis);
}

export function showCharts(activity) {
  const charts = byId("charts");
  // A chart that is being read stands still.
  if (charts.querySelector('svg:hover .cursor:not([d=""])')) return;
  charts.replaceChildren(...CHARTS.map((chart) => card(chart, activity)));
}
