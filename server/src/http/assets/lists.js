// The lists: writes, tables, mirrors and running queries.

import { changedRows, isPoorlyPruned, matchedBlocks } from "./advice.js";
import { bar, empty, html } from "./dom.js";
import { count, counted, duration, moment, percent, rounded, size, tableName } from "./format.js";

const MAX_TABLES = 500;
const PHASE_TONES = { following: "good", reconnecting: "warn", stopped: "bad" };

/** Names a write, or with no commit a table. */
export const keyOf = ({ database, table, commit, position }) =>
  JSON.stringify([database, table, commit ?? null, position ?? 0]);

export function listWrites(writes, chosen, choose) {
  const holdsChosen = writes.some((write) => keyOf(write) === chosen);
  return writes.map((write, position) => {
    const { counts } = write;
    const isChosen = keyOf(write) === chosen;
    const attributes = {
      type: "button",
      class: "write",
      "data-key": keyOf(write),
      "aria-current": String(isChosen),
      // The list is one stop for Tab; arrow keys move within it.
      tabindex: isChosen || (!holdsChosen && position === 0) ? 0 : -1,
      click: () => choose(write),
    };
    const touched = counts.table_blocks ? ` · ${count(matchedBlocks(counts))}/${count(counts.table_blocks)} blocks` : "";
    return html("button", attributes,
      html("span", { class: "name" },
        html("b", { class: "cut" }, tableName(write)),
        html("span", { class: "tag" }, write.statement),
        isPoorlyPruned(counts) && html("span", { class: "tag warn", title: "Poor pruning", role: "img", "aria-label": "poor pruning" }, "!")),
      html("b", {}, duration(write.elapsed_ms)),
      html("span", { class: "quiet cut" }, counted(changedRows(counts), "row") + touched),
      html("span", { class: "quiet" }, moment(write.time_ms)));
  });
}

/** A title that starts with `#` is that of a column of numbers. */
function grid(titles, rows) {
  const title = (text) =>
    html("th", { scope: "col", class: text.startsWith("#") && "number" }, text.replace("#", ""));
  return html("table", {}, html("thead", {}, html("tr", {}, titles.map(title))), html("tbody", {}, rows));
}

const cell = (...children) => html("td", {}, ...children);
const code = (text) => html("td", { title: text }, html("code", {}, text || "–"));
const number = (value, format = count) =>
  html("td", { class: "number" }, value === null || value === undefined ? "–" : format(value));
const failure = (text, columns) => html("td", { class: "wraps failure", colspan: columns }, text);
const share = (part, all, colour) => [bar(part, all, colour), html("span", { class: "share" }, percent(part, all))];

export function listTables(tables, choose) {
  const row = (table) => {
    const { stats } = table;
    const open = { type: "button", "data-key": keyOf(table), title: "Show its block map", click: () => choose(table) };
    if (!stats) return html("tr", {}, cell(tableName(table)), failure(table.error, 7));
    return html("tr", {},
      cell(html("button", open, tableName(table))),
      code(table.cluster_key.join(", ")),
      number(stats.rows),
      number(stats.blocks),
      number(stats.bytes, size),
      html("td", { class: "number" }, share(stats.masked_rows, stats.rows + stats.masked_rows, "masked")),
      number(stats.average_overlaps, rounded),
      number(stats.max_depth));
  };
  const titles = ["Table", "Cluster key", "#Rows", "#Blocks", "#Size", "#Masked", "#Overlaps per block", "#Greatest depth"];
  const left = tables.length - MAX_TABLES;
  return [
    grid(titles, tables.slice(0, MAX_TABLES).map(row)),
    left > 0 && empty(`And ${count(left)} more. Choose any table above the list of writes to see its map.`),
  ];
}

export function listMirrors(mirrors) {
  const rows = ({ database, source, position, status }) => {
    const phase = html("span", { class: `tag ${PHASE_TONES[status?.phase] ?? ""}` }, status?.phase ?? "not run by this server");
    const copy = ([table, copied, expected]) =>
      html("tr", {}, cell(), html("td", { colspan: 7 },
        bar(copied, expected), `Copying ${table}: ${counted(copied, "row")} of about ${count(Math.max(copied, expected))}`));
    return [
      html("tr", { "data-mirror": database },
        cell(html("b", {}, database)),
        cell(phase),
        code(source),
        code(status?.position ?? position),
        number(status?.lag_seconds, (seconds) => duration(1000 * seconds)),
        number(status?.rows_per_second, rounded),
        number(status?.changes_written ? status.changes_read / status.changes_written : null, (ratio) => `${ratio.toFixed(2)}×`),
        number(status?.retained_log_bytes, size)),
      status?.error && html("tr", {}, cell(), failure(status.error, 7)),
      ...(status?.copies ?? []).map(copy),
    ];
  };
  const titles = ["Database", "Phase", "Source", "Position", "#Lag", "#Rows a second", "#Coalescing", "#Retained log"];
  return grid(titles, mirrors.flatMap(rows));
}

export function listQueries(queries) {
  if (queries.length === 0) return empty("Nothing is running. A statement shows here while it runs, with the id that KILL takes.");
  const row = (query) =>
    html("tr", {},
      code(query.id),
      number(query.connection, String),
      cell(query.database),
      cell(html("span", { class: "tag" }, query.state)),
      number(query.elapsed_ms, duration),
      html("td", { class: "wraps" }, html("code", {}, query.sql)));
  return grid(["Query id", "#Connection", "Database", "State", "#Time", "SQL"], queries.map(row));
}
