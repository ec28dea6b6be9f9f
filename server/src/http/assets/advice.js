// What the counts of a write or a table say about it, in plain words.

import { count, counted, duration, percent, rounded, sqlName, sqlTable } from "./format.js";

/** Below this, reading every block costs too little to be worth a remark. */
const FEW_BLOCKS = 8;
/** A stage is not blamed for a write quicker than this. */
const NOTICEABLE_MS = 50;
/** Upkeep keeps the masked share near this, so more means that it is off or behind. */
const HEAVY_MASKS = 0.25;
const DEEP_OVERLAP = 4;
/** An index would save nothing on a block of up to one zone. */
const SMALL_BLOCK_ROWS = 4096;

export const matchedBlocks = (counts) =>
  counts.whole_block_deletion + counts.block_number_totally_loaded + counts.block_number_masked;

export const changedRows = (counts) => counts.rows_added + counts.rows_replaced + counts.rows_deleted;

/** A DELETE or UPDATE hands over the places of rows that a scan has found, so no key is searched. */
export const wasHandedRows = (counts) => counts.partition_number === 0 && matchedBlocks(counts) > 0;

/** Bounds kept most of the table, and most of that for nothing. */
export function isPoorlyPruned(counts) {
  const kept = counts.block_number_after_pruning;
  return kept >= FEW_BLOCKS && kept * 2 >= counts.table_blocks && matchedBlocks(counts) * 2 <= kept;
}

const WHOLE_TABLE = {
  TRUNCATE: "The table was emptied.",
  FLASHBACK: "The table went back to an earlier snapshot.",
};

/** Such a write has no stages, and is not timed. */
export const takesWholeTable = (write) => Object.hasOwn(WHOLE_TABLE, write.statement);

const remark = (tone, title, text, sql) => ({ tone, title, text, sql });

const recluster = (table) => `ALTER TABLE ${sqlTable(table)} RECLUSTER;`;
const overlapsDeeply = (stats) => stats?.average_overlaps >= DEEP_OVERLAP;

/** Whether a write's or a table's blocks are sorted by the columns of `key`. */
const isSortedBy = (key, { cluster_key: cluster, leading_columns: leading }) =>
  cluster.length > 0 && leading.every((name) => key.includes(name));

function poorPruning(write, statsThen, table) {
  const { counts, conflict_key: key, cluster_key: cluster } = write;
  const outcome =
    `Bounds kept ${count(counts.block_number_after_pruning)} of ${counted(counts.table_blocks, "block")}, ` +
    `and ${count(matchedBlocks(counts))} held a match.`;
  if (key.length > 0 && !isSortedBy(key, write)) {
    if (table?.stats && isSortedBy(key, table)) {
      const text = `${outcome} The table's cluster key has since become (${table.cluster_key.join(", ")}).`;
      return remark("plain", "The blocks were not sorted by the conflict key then.", text);
    }
    const [title, order] = cluster.length
      ? ["The conflict key is unrelated to the cluster key.", `Blocks are sorted by (${cluster.join(", ")})`]
      : ["The table has no cluster key.", "Rows lie in the order they came"];
    const text =
      `${outcome} ${order}, so each block spans a wide range of (${key.join(", ")}). ` +
      "If upserts matter more than queries on that order, sort by the conflict key:";
    const sql = `ALTER TABLE ${sqlTable(write)} CLUSTER BY (${key.map(sqlName).join(", ")}); ${recluster(write)}`;
    return remark("warn", title, text, sql);
  }
  if (overlapsDeeply(statsThen)) {
    const title = "Bounds could not tell overlapping blocks apart.";
    if (overlapsDeeply(table?.stats)) return remark("warn", title, outcome);
    return remark("plain", title, `${outcome} The blocks have been sorted since.`);
  }
  if (counts.partition_number === 1 && counts.row_number_after_table_level_pruning > 1) {
    const text =
      `${outcome} The input was one partition, whose bounds reach from its least key to its ` +
      "greatest. Let it be split, and lead the cluster key with an expression that varies:";
    return remark("warn", "The input was not partitioned.", text, "SET enable_replace_into_partitioning = 1;");
  }
  const text = `${outcome} Batches of neighbouring keys prune better.`;
  return remark("warn", "The input's keys span most of the table.", text);
}

function pruning(write, statsThen, table) {
  const { counts } = write;
  const [all, kept, matched] = [counts.table_blocks, counts.block_number_after_pruning, matchedBlocks(counts)];
  if (isPoorlyPruned(counts)) return poorPruning(write, statsThen, table);
  if (write.statement === "INSERT OVERWRITE") return remark("plain", "The table was emptied first.", "There was nothing to search.");
  if (all === 0) return remark("plain", "The table was empty.", "There was nothing to search.");
  if (kept === 0) {
    return remark("good", "Nothing was searched.", "No stored block could conflict, so the input was only appended.");
  }
  if (wasHandedRows(counts)) {
    const text = "A scan found its rows first. That counts as input, and what it skipped is not shown here.";
    return remark("plain", `It changed ${count(matched)} of ${counted(all, "block")}.`, text);
  }
  if (matched >= FEW_BLOCKS && matched * 2 > all) {
    const text = `${count(matched)} of ${counted(all, "block")} held a match, and no pruning can skip those.`;
    return remark("plain", "The changes lie all over the table.", text);
  }
  const unread = all - kept + counts.block_number_bloom_pruned;
  const text = `${count(unread)} of ${counted(all, "block")} (${percent(unread, all)}) needed no keys read.`;
  if (unread * 2 >= all) return remark("good", "Pruning worked.", text);
  return remark("plain", all < 2 * FEW_BLOCKS ? "The table has few blocks to skip." : "Pruning skipped little.", text);
}

function wholeTable({ statement, counts }) {
  const text = `It had ${counted(counts.table_rows, "row")} in ${counted(counts.table_blocks, "block")}.`;
  return remark("plain", WHOLE_TABLE[statement], text);
}

function wastedReads({ counts }) {
  const missed = counts.block_of_zero_row_deleted;
  const areSmall = counts.row_number_after_pruning <= SMALL_BLOCK_ROWS * counts.block_number_after_pruning;
  if (missed < FEW_BLOCKS || missed < matchedBlocks(counts) || areSmall) return null;
  const text =
    `The key index could not rule out ${counted(missed, "block")} that held no match. ` +
    "Blocks written before this conflict key was first used have no index for it. Upkeep adds one where they are large.";
  return remark("warn", "Keys were read for nothing.", text);
}

function rewriting({ counts }) {
  const [copied, changed] = [counts.row_number_write, changedRows(counts)];
  if (copied < 100_000 || copied < 10 * changed) return null;
  const text = `It copied ${counted(copied, "row")} to change ${count(changed)}. A mask hides rows without copying the rest:`;
  return remark("warn", "Rewriting cost more than the change.", text, "SET replace_strategy = 'auto';");
}

function masks(table) {
  const { rows, masked_rows: masked } = table.stats;
  if (masked <= Math.max(10_000, HEAVY_MASKS * (rows + masked))) return null;
  const text = `${percent(masked, rows + masked)} of the stored rows are masked, and scans pass over them. Upkeep folds them in by steps; to do it at once:`;
  return { ...remark("warn", "Masks are heavy.", text, `OPTIMIZE TABLE ${sqlTable(table)} COMPACT;`), about: "masks" };
}

function overlap(table) {
  if (!overlapsDeeply(table.stats)) return null;
  const text =
    `A block overlaps ${rounded(table.stats.average_overlaps)} others on average, ` +
    "so bounds rule out few of them for a filter or an upsert. Sort them together:";
  return { ...remark("warn", "Blocks overlap along the cluster key.", text, recluster(table)), about: "overlap" };
}

/** What is wrong with a table as it is now. */
export const judge = (table) => (table?.stats ? [overlap(table), masks(table)].filter(Boolean) : []);

const SLOW_STAGES = {
  input: ["Most of the time went to the input.", "reading, computing and checking its rows. Parquet is the quickest file to read."],
  commit: ["Most of the time went to the commit.", "waiting for its turn and for storage to make it durable. Larger batches share that cost."],
  upkeep: ["Most of the time went to upkeep.", "merging, folding or sorting blocks after its commit. That happens now and then, and keeps later writes quick."],
};

function slowStage({ stage_ms: stages, elapsed_ms: elapsed }) {
  const stage = Object.keys(SLOW_STAGES).find((name) => stages[name] > Math.max(NOTICEABLE_MS, elapsed / 2));
  if (!stage) return null;
  const [title, cause] = SLOW_STAGES[stage];
  return remark("plain", title, `The write spent ${duration(stages[stage])} ${cause}`);
}

/** `statsThen` describes the table after the write, if that is known, and `table` as it is now. */
export function advise(write, statsThen, table) {
  const rules = takesWholeTable(write) ? [wholeTable] : [pruning, wastedReads, rewriting, slowStage];
  return [...rules.map((rule) => rule(write, statsThen, table)).filter(Boolean), ...judge(table)];
}
