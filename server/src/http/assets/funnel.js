// One write: advice, its funnel from the whole table down, and its time per stage.

import { advise, matchedBlocks, takesWholeTable, wasHandedRows } from "./advice.js";
import { bar, facts, html, listRemarks } from "./dom.js";
import { count, counted, duration, moment, size, tableName } from "./format.js";

const STAGES = {
  input: "Waiting for the input and checking it",
  sort: "Sorting, and finding repeated keys",
  prune: "Table pruning, partitioning and range pruning",
  probe: "Searching key indexes and key columns",
  apply: "Dropping, rewriting and masking",
  append: "Encoding and writing the input as blocks",
  commit: "Syncing files and publishing the commit",
  upkeep: "Upkeep after the commit",
};

function step(label, value, whole, note, colour) {
  const isPart = ["dropped", "rewritten", "masked"].includes(colour);
  return html("li", { class: isPart ? "step part" : "step", "data-step": label },
    html("span", {}, label),
    bar(value, whole, colour),
    html("span", { class: "number" }, count(value)),
    html("span", { class: "quiet" }, note || ""));
}

function rowSteps(counts) {
  const [all, within] = [counts.original_row_number, counts.row_number_after_table_level_pruning];
  const matched = counts.rows_replaced + counts.rows_deleted;
  return [
    step("Input", all, all, counts.rows_ignored && `${count(counts.rows_ignored)} superseded`),
    step("Within key bounds", within, all, counts.partition_number && `in ${counted(counts.partition_number, "partition")}`),
    step("Stored rows matched", matched, all, counts.rows_deleted && `${count(counts.rows_deleted)} only deleted`),
  ];
}

function blockSteps(counts) {
  const [all, kept] = [counts.table_blocks, counts.block_number_after_pruning];
  const [filtered, missed] = [counts.block_number_bloom_pruned, counts.block_of_zero_row_deleted];
  const [rewritten, masked] = [counts.block_number_totally_loaded, counts.block_number_masked];
  return [
    step("In the table", all, all, counted(counts.table_rows, "row"), "kept"),
    step("After range pruning", kept, all, all > kept && `${count(all - kept)} ${wasHandedRows(counts) ? "untouched" : "skipped by bounds"}`),
    step("After the key index", kept - filtered, all, filtered && `${count(filtered)} ruled out`),
    step("With a match", matchedBlocks(counts), all, missed && `${count(missed)} read with no match`),
    step("Dropped", counts.whole_block_deletion, all, counts.whole_block_deletion && "every live row matched", "dropped"),
    step("Rewritten", rewritten, all, rewritten && `${counted(counts.row_number_write, "row")} copied`, "rewritten"),
    step("Masked", masked, all, masked && `${counted(counts.row_number_masked, "row")} hidden`, "masked"),
  ];
}

function stageTimes(write) {
  const longest = Math.max(...Object.values(write.stage_ms));
  const stage = ([name, ms]) =>
    html("li", { class: "step", title: STAGES[name], "data-stage": name },
      html("span", {}, name[0].toUpperCase() + name.slice(1)),
      bar(ms, Math.max(write.elapsed_ms, longest), ms === longest ? null : "minor"),
      html("span", { class: "number" }, ms === null ? "unknown" : duration(ms)));
  const notes = ["Appending can run beside pruning, probing and applying."];
  if (write.stage_ms.commit === null) {
    notes.push("Only the process that commits knows the time of commit and upkeep, and only for a while.");
  } else if (write.writes_in_commit > 1) {
    notes.push(`${count(write.writes_in_commit)} writes to this table shared the commit.`);
  }
  return html("div", { class: "stages" },
    html("h3", {}, "Time per stage"),
    html("ol", {}, Object.entries(write.stage_ms).map(stage)),
    html("p", { class: "quiet" }, notes.join(" ")));
}

function heading(write) {
  const { counts } = write;
  const key = write.conflict_key.length ? ` · key (${write.conflict_key.join(", ")})` : "";
  return html("header", {},
    html("div", {},
      html("h2", {}, `${write.statement} ${tableName(write)}`),
      html("p", { class: "quiet" }, `${moment(write.time_ms)} · commit ${write.commit}${key}`)),
    !takesWholeTable(write) && facts([
      [write.stage_ms.commit === null ? "before commit" : "in all", duration(write.elapsed_ms)],
      ["added", count(counts.rows_added)],
      ["replaced", count(counts.rows_replaced)],
      ["deleted", count(counts.rows_deleted)],
      ["read", size(counts.bytes_read)],
      ["written", size(counts.bytes_written)],
    ]));
}

function counters(counts) {
  const counter = ([name, value]) =>
    html("div", { "data-counter": name }, html("dt", {}, name), html("dd", {}, count(value)));
  return html("details", {},
    html("summary", {}, "All counters, as in system.replace_log"),
    html("dl", { class: "counters" }, Object.entries(counts).map(counter)));
}

export function describeWrite(write, statsThen, table) {
  const start = [heading(write), listRemarks(advise(write, statsThen, table))];
  if (takesWholeTable(write)) return start;
  return [
    ...start,
    html("div", { class: "columns" },
      html("div", {},
        html("h3", {}, "Rows"), html("ol", {}, rowSteps(write.counts)),
        html("h3", {}, "Blocks"), html("ol", {}, blockSteps(write.counts))),
      stageTimes(write)),
    counters(write.counts),
  ];
}
