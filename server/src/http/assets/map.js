// The block map: one canvas, so that ten thousand blocks draw as quickly as ten.

import { byId, html, setText, show } from "./dom.js";
import { count, counted, percent, rounded, size, tableName } from "./format.js";
import { layOut } from "./layout.js";

const OUTCOMES = {
  kept: "Untouched",
  masked: "Masked",
  rewritten: "Rewritten",
  dropped: "Dropped",
  survivors: "Written from survivors",
  appended: "Appended",
};
const HINT = "Point at a block to read it, and drag to zoom. Keys: ← → + − and T for the next touched block.";
const LABEL_HEIGHT = 20;
const DEPTH_HEIGHT = 22;
const MAX_LANE_HEIGHT = 30;
const MAX_BAND_HEIGHT = { new: 70, stored: 170 };
const MIN_VIEW = 1e-6;

const canvas = byId("map");
/** What is shown: the server's map, its layout, the part in view, and the block being read. */
let map, layout, picked;
let view = [0, 1];
let drag = null;

const toPixel = (x) => ((x - view[0]) / (view[1] - view[0])) * canvas.clientWidth;
const toX = (pixel) => view[0] + (pixel / canvas.clientWidth) * (view[1] - view[0]);
const isTouched = (block) => block.outcome !== "kept";

/** Gives every band and block its place from the top, and returns the height of all. */
function stack() {
  let top = 0;
  for (const band of layout.bands) {
    const laneHeight = Math.min(MAX_LANE_HEIGHT, MAX_BAND_HEIGHT[band.name] / band.lanes);
    band.top = top;
    top += LABEL_HEIGHT + laneHeight * band.lanes;
    for (const block of band.blocks) {
      block.top = top - (block.lane + 1) * laneHeight;
      block.height = laneHeight - (laneHeight > 8 ? 2 : laneHeight > 3 ? 1 : 0);
    }
    top += 4;
  }
  return top + (layout.hasKey ? LABEL_HEIGHT + DEPTH_HEIGHT : 0);
}

/** Left, top, width and height. What a write touched never shrinks out of sight. */
function box(block) {
  const [left, right] = [Math.max(toPixel(block.left), -9), Math.min(toPixel(block.right), canvas.clientWidth + 9)];
  const least = isTouched(block) || block === picked ? 3 : 1;
  const width = Math.max(right - left - (right - left > 4 ? 1.5 : 0), least);
  return [Math.min(left, canvas.clientWidth - least), block.top, width, Math.max(block.height, least)];
}

const inView = (blocks) => blocks.filter((block) => block.right >= view[0] && block.left <= view[1]);

function drawDepth(pen, colour, bottom) {
  const columns = new Float64Array(canvas.clientWidth);
  for (let slot = 0; slot + 1 < layout.x.length; slot++) {
    const [left, right] = [toPixel(layout.x[slot]), toPixel(layout.x[slot + 1])];
    if (right - left < 1e-9) continue;
    for (let column = Math.max(Math.floor(left), 0); column < Math.min(right, columns.length); column++) {
      columns[column] = Math.max(columns[column], layout.depths[slot]);
    }
  }
  const deepest = Math.max(...columns);
  pen.fillStyle = colour("quiet");
  const label = deepest > 1 ? `Overlap: up to ${count(deepest)} blocks deep` : "Overlap: none";
  pen.fillText(label, 0, bottom - DEPTH_HEIGHT - 7);
  pen.fillStyle = colour("second");
  pen.beginPath();
  columns.forEach((depth, column) => pen.rect(column, bottom, 1, (-DEPTH_HEIGHT * depth) / Math.max(deepest, 4)));
  pen.fill();
}

function draw() {
  if (!layout || canvas.clientWidth === 0) return;
  const [height, scale] = [Math.ceil(layout.height), window.devicePixelRatio];
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [canvas.clientWidth * scale, height * scale];
  const [pen, style] = [canvas.getContext("2d"), getComputedStyle(canvas)];
  const names = [...Object.keys(OUTCOMES), "dead", "quiet", "second", "text", "accent"];
  const colours = new Map(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  const colour = (name) => colours.get(name);
  pen.scale(scale, scale);
  pen.font = `11px ${style.fontFamily}`;
  for (const band of layout.bands) {
    const label = band.name === "new" ? "Made by this commit" : map.shows_changes ? "Stored before it" : "Blocks";
    pen.fillStyle = colour("quiet");
    pen.fillText(label, 0, band.top + 13);
  }
  const visible = inView(layout.blocks);
  for (const block of [...visible.filter((block) => !isTouched(block)), ...visible.filter(isTouched)]) {
    const [left, top, width, tall] = box(block);
    pen.fillStyle = colour(block.outcome);
    pen.fillRect(left, top, width, tall);
    if (block.maskedRows === 0) continue;
    const dead = (tall * block.maskedRows) / (block.rows + block.maskedRows);
    pen.fillStyle = colour("dead");
    pen.fillRect(left, top + tall - dead, width, dead);
  }
  if (layout.hasKey) drawDepth(pen, colour, height);
  pen.lineWidth = 1.5;
  pen.strokeStyle = colour("text");
  if (picked && visible.includes(picked)) pen.strokeRect(...box(picked));
  if (drag) {
    [pen.globalAlpha, pen.fillStyle] = [0.2, colour("accent")];
    pen.fillRect(drag.from, 0, drag.to - drag.from, height);
  }
  labelAxis();
}

/** Names the first and the last value in view at which a block starts or ends. */
function labelAxis() {
  const isInView = (_, end) => layout.x[2 * end + 1] >= view[0] && layout.x[2 * end] <= view[1];
  setText("map-first", map.ends.find(isInView) ?? "");
  setText("map-last", map.ends.findLast(isInView) ?? "");
  byId("zoom-all").disabled = byId("zoom-out").disabled = view[0] === 0 && view[1] === 1;
}

function pick(block) {
  picked = block;
  const parts = block && [
    map.shows_changes && OUTCOMES[block.outcome],
    layout.hasKey && `${map.ends[block.first]} to ${map.ends[block.last]}`,
    counted(block.rows, "live row"),
    `${percent(block.maskedRows, block.rows + block.maskedRows)} masked`,
    size(block.bytes),
    block.id,
  ];
  setText("map-readout", parts ? parts.filter(Boolean).join(" · ") : HINT);
  draw();
}

function look(left, right) {
  const width = Math.min(Math.max(right - left, MIN_VIEW), 1);
  const start = Math.min(Math.max((left + right - width) / 2, 0), 1 - width);
  view = [start, start + width];
  draw();
}

function zoom(factor, around = picked ? (picked.left + picked.right) / 2 : (view[0] + view[1]) / 2) {
  look(around - (around - view[0]) * factor, around + (view[1] - around) * factor);
}

function lookAtTouched() {
  const touched = layout.blocks.filter(isTouched);
  const right = touched.reduce((most, block) => Math.max(most, block.right), 0);
  const margin = (right - touched[0].left) / 4;
  look(touched[0].left - margin, right + margin);
}

function goTo(block) {
  if (!block) return;
  if (block.left > view[1] - MIN_VIEW || block.right < view[0] + MIN_VIEW) {
    const [middle, half] = [(block.left + block.right) / 2, (view[1] - view[0]) / 2];
    look(middle - half, middle + half);
  }
  pick(block);
}

function blockAt({ offsetX, offsetY }) {
  const under = inView(layout.blocks).filter((block) => {
    const [left, top, width, height] = box(block);
    return offsetX >= left - 1 && offsetX <= left + width + 1 && offsetY >= top - 1 && offsetY <= top + height + 1;
  });
  return under.findLast(isTouched) ?? under.at(-1);
}

canvas.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  drag = { from: event.offsetX, to: event.offsetX };
  canvas.setPointerCapture(event.pointerId);
  pick(blockAt(event));
});
canvas.addEventListener("pointermove", (event) => {
  if (drag) drag.to = event.offsetX;
  const block = drag ? picked : blockAt(event);
  if (drag || block !== picked) pick(block);
});
canvas.addEventListener("pointerup", () => {
  const ends = drag && Math.abs(drag.to - drag.from) > 6 ? [toX(drag.from), toX(drag.to)] : view;
  drag = null;
  look(Math.min(...ends), Math.max(...ends));
});
canvas.addEventListener("pointercancel", () => {
  drag = null;
  draw();
});
canvas.addEventListener("wheel", (event) => {
  // A plain turn of the wheel scrolls the page.
  const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
  if (!event.ctrlKey && !isSideways) return;
  event.preventDefault();
  if (isSideways) look(toX(event.deltaX), toX(event.deltaX + canvas.clientWidth));
  else zoom(event.deltaY > 0 ? 1.25 : 0.8, toX(event.offsetX));
}, { passive: false });
canvas.addEventListener("keydown", (event) => {
  const { blocks } = layout;
  const at = blocks.indexOf(picked);
  const actions = {
    ArrowRight: () => goTo(blocks[at + 1]),
    ArrowLeft: () => goTo(blocks[Math.max(at - 1, 0)]),
    Home: () => goTo(blocks[0]),
    End: () => goTo(blocks.at(-1)),
    t: () => goTo(blocks.slice(at + 1).find(isTouched) ?? blocks.find(isTouched)),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    Escape: () => look(0, 1),
  };
  const action = actions[event.key === "T" ? "t" : event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
byId("zoom-in").addEventListener("click", () => zoom(0.5));
byId("zoom-out").addEventListener("click", () => zoom(2));
byId("zoom-all").addEventListener("click", () => look(0, 1));
byId("zoom-touched").addEventListener("click", lookAtTouched);
new ResizeObserver(() => requestAnimationFrame(draw)).observe(canvas);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

function legend() {
  const entries = Object.entries(OUTCOMES).map(([outcome, label]) => {
    const blocks = layout.blocks.filter((block) => block.outcome === outcome).length;
    const name = map.shows_changes ? label : "Blocks";
    return blocks > 0 && html("li", { class: outcome, "data-outcome": outcome }, name, html("b", {}, count(blocks)));
  });
  const hasMasks = layout.blocks.some((block) => block.maskedRows > 0);
  return [...entries, hasMasks && html("li", { class: "dead" }, "Shade: a block's masked share")].filter(Boolean);
}

function summary(selection) {
  const { rows, masked_rows: masked, blocks, average_overlaps: overlaps } = map.stats;
  const parts = [
    selection.commit ? `After commit ${selection.commit}` : "Now",
    counted(blocks, "block"),
    `${percent(masked, rows + masked)} masked`,
    overlaps !== null && `${rounded(overlaps)} overlaps per block`,
    selection.commit && !map.shows_changes && "no earlier snapshot to compare with",
  ];
  return parts.filter(Boolean).join(" · ");
}

/** Shows `answer`, which is the server's map, or the text that stands in its place. */
export function showMap(selection, answer, alongConflictKey, keepsView) {
  const hasFailed = typeof answer === "string";
  const note = hasFailed ? answer : answer.blocks.length ? "" : "The table has no blocks.";
  [map, layout] = note ? [answer, null] : [answer, layOut(answer)];
  byId("map-note").hidden = !note;
  byId("map-body").hidden = Boolean(note);
  setText("map-note", note);
  setText("map-title", `Blocks of ${tableName(selection)}`);
  setText("map-summary", hasFailed ? "" : summary(selection));
  for (const id of ["zoom-in", "zoom-out", "zoom-all"]) byId(id).disabled = !layout;
  byId("zoom-touched").disabled = !layout?.blocks.some(isTouched);
  byId("along-cluster").ariaPressed = String(!alongConflictKey);
  byId("along-conflict").ariaPressed = String(alongConflictKey);
  if (!layout) return;
  const key = alongConflictKey ? map.conflict_key : map.cluster_key;
  const missing = `No ${alongConflictKey ? "conflict" : "cluster"} key: in the order of storage`;
  setText("map-key", layout.hasKey ? `(${key.join(", ")}), in order and not to scale` : missing);
  show(byId("map-legend"), legend());
  layout.height = stack();
  if (!keepsView) view = [0, 1];
  pick(keepsView ? layout.blocks.find((block) => block.id === picked?.id) : undefined);
}
