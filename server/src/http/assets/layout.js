// Where blocks go on the map. Plain arithmetic: x runs from 0 to 1.
//
// Keys of any type are known only by their order. Slot 2n is the nth value at which a block starts
// or ends, and slot 2n + 1 the gap after it. Blocks that only touch do not overlap.

/** A small block is drawn as if it held this share of the largest's rows. */
const MIN_WEIGHT = 1 / 12;
/** From the end of one block to the start of another is seldom far, since runs are cut into blocks. */
const SEAM_LENGTH = 0.01;

const isNew = (block) => block.outcome === "appended" || block.outcome === "survivors";
const isGone = (block) => block.outcome === "dropped" || block.outcome === "rewritten";

/** For each slot, the sum of `amount` over the blocks that cover it. */
function sums(blocks, slots, amount) {
  const totals = new Float64Array(slots + 1);
  for (const block of blocks) {
    totals[block.start] += amount(block);
    totals[block.end] -= amount(block);
  }
  for (let slot = 1; slot <= slots; slot++) totals[slot] += totals[slot - 1];
  return totals;
}

/** How long the gaps before each value are taken to be, in all. */
function distances(blocks, values) {
  const [firsts, lasts] = ["first", "last"].map((end) => new Set(blocks.map((block) => block[end])));
  const found = new Float64Array(values + 1);
  for (let value = 0; value < values; value++) {
    found[value + 1] = found[value] + (lasts.has(value) && firsts.has(value + 1) ? SEAM_LENGTH : 1);
  }
  return found;
}

/** The left edge of each slot. A slot is about as wide as the rows that it holds. */
function edges(blocks, slots) {
  const stored = (block) => block.rows + block.maskedRows;
  const least = MIN_WEIGHT * blocks.reduce((most, block) => Math.max(most, stored(block)), 1);
  const weight = (block) => Math.max(stored(block), least);
  const at = distances(blocks, slots / 2);
  const density = (block) => weight(block) / (at[block.last] - at[block.first]);
  const inGaps = sums(blocks.filter((block) => block.first < block.last), slots, density);
  const atValues = sums(blocks.filter((block) => block.first === block.last), slots, weight);
  const found = new Float64Array(slots + 1);
  for (let slot = 0; slot < slots; slot++) {
    const value = slot >> 1;
    const rows = slot % 2 ? inGaps[slot] * (at[value + 1] - at[value]) : atValues[slot];
    found[slot + 1] = found[slot] + Math.max(rows, 0);
  }
  return found.map((edge) => edge / found[slots]);
}

/** Gives each block the lowest lane that is free at its start, and returns how many it took. */
function pack(blocks) {
  const laneEnds = [];
  let soonest = Infinity;
  for (const block of blocks) {
    // Where blocks lie deep, no lane is free, and looking at each would take quadratic time.
    const free = block.start < soonest ? -1 : laneEnds.findIndex((end) => end <= block.start);
    block.lane = free < 0 ? laneEnds.length : free;
    laneEnds[block.lane] = block.end;
    soonest = free < 0 ? Math.min(soonest, block.end) : laneEnds.reduce((a, b) => Math.min(a, b));
  }
  return laneEnds.length;
}

/** Blocks in key order, in a band of those stored before a write and one of those that it made. */
export function layOut(map) {
  const hasKey = map.ends.length > 0;
  const blocks = map.blocks.map(([id, first, last, rows, maskedRows, bytes, outcome], position) => {
    if (!hasKey) first = last = position;
    last = Math.max(first, last);
    const [start, end] = first < last ? [2 * first + 1, 2 * last] : [2 * first, 2 * first + 1];
    return { id, first, last, start, end, rows, maskedRows, bytes, outcome };
  });
  blocks.sort((a, b) => a.start - b.start || a.end - b.end);
  const slots = 2 * (hasKey ? map.ends.length : blocks.length);
  const x = edges(blocks, slots);
  for (const block of blocks) [block.left, block.right] = [x[block.start], x[block.end]];
  const band = (name, members) => ({ name, blocks: members, lanes: pack(members) });
  const bands = [band("new", blocks.filter(isNew)), band("stored", blocks.filter((block) => !isNew(block)))];
  const depths = sums(blocks.filter((block) => !isGone(block)), slots, () => 1);
  return { blocks, bands: bands.filter(({ lanes }) => lanes > 0), x, depths, hasKey };
}
