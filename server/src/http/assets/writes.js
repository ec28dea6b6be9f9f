// The list of writes.

import { changedRows, isPoorlyPruned, matchedBlocks, takesWholeTable } from "./advice.js";
import { choice, html, tag } from "./dom.js";
import { count, counted, duration, keyOf, moment, tableName } from "./format.js";

/** Another process made its commit, or this one has forgotten how long that took. */
export const lacksCommitTime = (write) => write.stage_ms.commit === null && !takesWholeTable(write);

function time(write) {
  if (takesWholeTable(write)) return html("b", { title: "Not timed" }, "–");
  if (lacksCommitTime(write)) return html("b", { title: "Before the commit" }, `≥ ${duration(write.elapsed_ms)}`);
  return html("b", {}, duration(write.elapsed_ms));
}

function extent(write) {
  const { counts } = write;
  if (write.statement === "FLASHBACK") return "The whole table";
  const rows = counted(changedRows(counts), "row");
  if (!counts.table_blocks || takesWholeTable(write)) return rows;
  return `${rows} · ${count(matchedBlocks(counts))}/${count(counts.table_blocks)} blocks`;
}

export function listWrites(writes, chosen, pick) {
  const tabStop = writes.find((write) => keyOf(write) === chosen) ?? writes[0];
  return writes.map((write) =>
    html("button", { class: "entry write", ...choice(keyOf(write), keyOf(write) === chosen, write === tabStop, () => pick(write)) },
      html("span", { class: "name" },
        html("b", { class: "cut" }, tableName(write)),
        tag(write.statement),
        isPoorlyPruned(write.counts) && html("span", { class: "tag warn", title: "Poor pruning", role: "img", "aria-label": "poor pruning" }, "!")),
      time(write),
      html("span", { class: "quiet cut" }, extent(write)),
      html("span", { class: "quiet" }, moment(write.time_ms))));
}
