// The cards of tables, mirrors, streams and materialized views.

import { judge } from "./advice.js";
import { bar, empty, html, listRemarks, tag } from "./dom.js";
import { count, counted, duration, keyOf, moment, percent, rounded, size, sqlTable, tableName } from "./format.js";

const MAX_TABLES = 500;
/** A stream that lags more is taken for forgotten. */
const NEGLECTED_MS = 24 * 3_600_000;
const PHASE_TONES = { following: "good", reconnecting: "warn", stopped: "bad" };

/**
 * Each of `rows` has a `key`, `cells`, and `notes` to go under them. A title that starts with `#`
 * is that of a column of numbers.
 */
function grid(titles, rows) {
  const labels = titles.map((title) => title.replace("#", ""));
  const head = labels.map((label, at) => html("th", { scope: "col", class: titles[at].startsWith("#") && "number" }, label));
  const body = ({ key, cells, notes }) => {
    // A narrow page shows each cell with its label.
    cells.forEach((cell, at) => (cell.dataset.label = labels[at]));
    const under = notes.filter(Boolean).map((note) => html("tr", {}, html("td", { colspan: titles.length }, note)));
    return html("tbody", { "data-key": key }, html("tr", {}, cells), under);
  };
  return html("table", {}, html("thead", {}, html("tr", {}, head)), rows.map(body));
}

const cell = (...children) => html("td", {}, ...children);
const code = (text) => html("td", { class: "long", title: text }, html("code", {}, text || "–"));
const number = (value, format = count, isFlagged = false) =>
  html("td", { class: isFlagged ? "number flagged" : "number" }, value === null || value === undefined ? "–" : format(value));
const failure = (title, text) => ({ tone: "bad", title, text });

function tableRow(table, open) {
  const { stats } = table;
  const key = keyOf(table);
  if (!stats) return { key, cells: [cell(tableName(table))], notes: [listRemarks([failure("It cannot be read.", table.error)])] };
  const remarks = judge(table);
  const flags = (subject) => remarks.some((remark) => remark.about === subject);
  const stored = stats.rows + stats.masked_rows;
  const masked = (rows) => [bar(rows, stored, "masked"), html("span", { class: "share" }, percent(rows, stored))];
  const cells = [
    cell(html("button", { type: "button", title: "Show its block map", click: () => open(table) }, tableName(table))),
    code(table.cluster_key.join(", ")),
    number(stats.rows),
    number(stats.blocks),
    number(stats.bytes, size),
    number(stats.masked_rows, masked, flags("masks")),
    number(stats.average_overlaps, rounded, flags("overlap")),
    number(stats.max_depth),
  ];
  return { key, cells, notes: [listRemarks(remarks)] };
}

/** Those that need attention come first, so that a long list does not hide them. */
export function listTables(tables, open) {
  const isWell = (table) => Boolean(table.stats) && judge(table).length === 0;
  const shown = [...tables.filter((table) => !isWell(table)), ...tables.filter(isWell)].slice(0, MAX_TABLES);
  const titles = ["Table", "Cluster key", "#Rows", "#Blocks", "#Size", "#Masked", "#Overlaps per block", "#Greatest depth"];
  const left = tables.length - MAX_TABLES;
  return [
    grid(titles, shown.map((table) => tableRow(table, open))),
    left > 0 && empty(`And ${count(left)} more. Choose any table above the list of writes to see its map.`),
  ];
}

function mirrorRow({ database, source, position, waiting, differences, stopped, status }) {
  const phase = status?.phase ?? (stopped ? "stopped" : "not run by this server");
  const cells = [
    cell(html("b", {}, database)),
    cell(tag(phase, PHASE_TONES[phase])),
    code(source),
    code(status?.position ?? position),
    number(status?.lag_seconds, (seconds) => duration(1000 * seconds)),
    number(status?.rows_per_second, rounded),
    number(status?.changes_written ? status.changes_read / status.changes_written : null, (ratio) => `${ratio.toFixed(2)}×`),
    number(status?.retained_log_bytes, size),
  ];
  const [error, copies] = [status ? status.error : stopped, status?.copies ?? []];
  const blocked = waiting.filter(([name]) => !copies.some(([table]) => table === name));
  const remarks = [
    error && failure(phase === "stopped" ? "It has stopped." : "It cannot follow its source.", error),
    ...blocked.map(([name, reason]) => ({ tone: "warn", title: `Table ${name} cannot be read.`, text: reason })),
    differences > 0 && { tone: "warn", title: "A table has differed from the source.", text: `It was copied again, ${counted(differences, "time")} so far.` },
  ];
  const copy = ([table, copied, expected]) =>
    [bar(copied, expected), `Copying ${table}: ${counted(copied, "row")} of about ${count(Math.max(copied, expected))}`];
  return { key: database, cells, notes: [...copies.map(copy), listRemarks(remarks.filter(Boolean))] };
}

export function listMirrors(mirrors) {
  const titles = ["Database", "Phase", "Source", "Position", "#Lag", "#Rows a second", "#Coalescing", "#Retained log"];
  return grid(titles, mirrors.map(mirrorRow));
}

function streamRow(stream) {
  const isNeglected = stream.lag_ms > NEGLECTED_MS;
  const cells = [
    cell(html("b", {}, tableName(stream))),
    cell(tableName(stream.follows)),
    number(stream.error ? null : stream.lag_ms, (ms) => (ms ? duration(ms) : "up to date"), isNeglected),
    number(stream.lag_commits),
    number(stream.held_bytes, size),
  ];
  const remarks = [
    stream.error && failure("It cannot be read.", stream.error),
    isNeglected && {
      tone: "warn",
      title: "Its changes have waited for over a day.",
      text: "It keeps that history from expiring. Run its consumer, or if there is none:",
      sql: `DROP STREAM ${sqlTable(stream)};`,
    },
  ];
  return { key: keyOf(stream), cells, notes: [listRemarks(remarks.filter(Boolean))] };
}

export const listStreams = (streams) => grid(["Stream", "Table", "#Lag", "#Commits held", "#Bytes held"], streams.map(streamRow));

function viewRow(view) {
  const cells = [
    cell(html("b", {}, tableName(view))),
    code([...new Set(view.follows?.map(tableName))].join(", ")),
    number(view.bytes, size),
    number(view.stored_ms, moment),
  ];
  return { key: keyOf(view), cells, notes: [view.error && listRemarks([failure("It cannot be read.", view.error)])] };
}

export const listViews = (views) => grid(["View", "Tables", "#Size", "#Last stored"], views.map(viewRow));
