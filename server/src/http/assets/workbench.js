// The list of writes, and beside it the funnel and the map of the one that is picked or followed.

import { choose, view } from "./address.js";
import { judge } from "./advice.js";
import { byId, ChoiceList, empty, html, listRemarks, on, show } from "./dom.js";
import { keyOf, tableName } from "./format.js";
import { describeWrite } from "./funnel.js";
import { showMap } from "./map.js";
import { Resource } from "./server.js";
import { lacksCommitTime, listWrites } from "./writes.js";

const list = new ChoiceList("writes");
const [writeResource, mapResource] = ["write", "map"].map((route) => new Resource(route, showSelection));
let overview = null;
/** What is shown: `view.picked`, or else what the page follows. */
let selection = null;
/** Its write, which stays known when it leaves the list. */
let write = null;
/** The answer that the map shows, and the selection and axis that it is for. */
let drawn = {};

const nameOf = ({ database, table }) => ({ database, table });
const selectionOf = (it) => (it.commit ? { ...nameOf(it), commit: it.commit, position: it.position } : nameOf(it));
const tableOf = (it) => overview.tables.find((table) => keyOf(table) === keyOf(nameOf(it)));
const pick = (it) => choose({ picked: selectionOf(it), notice: null });

/** Lists only this table's writes, and shows it as it is now. With no table, lists all. */
export function showOnly(table) {
  const only = table ? nameOf(table) : null;
  choose({ only, picked: only ?? (view.picked?.commit ? view.picked : null), notice: null });
}

function followed() {
  const first = list.items[0] ?? view.only ?? overview.tables[0];
  return first ? selectionOf(first) : null;
}

function showList() {
  const listed = list.items;
  const none = view.order === "slowest" ? "This server has made no write in the last hour." : "No writes yet, or VACUUM has removed their history.";
  show(byId("writes"), listed.length ? listWrites(listed, selection && keyOf(selection), pick) : empty(none));
  byId("partial-times").hidden = !listed.some(lacksCommitTime);
}

function showTableChoice() {
  const option = (table, note = "") => html("option", { value: keyOf(table), "data-key": keyOf(table) }, tableName(table) + note);
  show(byId("only-table"), [
    html("option", { value: "" }, "All tables"),
    ...overview.tables.map((table) => option(table)),
    view.only && !tableOf(view.only) && option(view.only, " (does not exist)"),
  ]);
  byId("only-table").value = view.only ? keyOf(view.only) : "";
}

/** The selection's write and map, as far as they have come. */
function load(table) {
  if (!table) return [{}, { error: `Table ${tableName(selection)} does not exist.`, status: 404 }];
  const version = [overview.started_ms, table.id, selection.commit ?? table.stats?.commit];
  const isSelected = (it) => it && keyOf(it) === keyOf(selection);
  // The times of commit and upkeep come a moment after the write itself, so the newest copy counts.
  write = [...overview.writes, ...list.items, write].find(isSelected) ?? null;
  const answer = write || !selection.commit ? { value: write } : writeResource.want(selection, version);
  return [answer, mapResource.want({ ...selection, along_conflict_key: view.axis === "conflict" }, version)];
}

const explain = ({ error, status }) => (status < 500 ? error : `Cannot load it: ${error}. The page keeps trying.`);

function showSelection() {
  byId("selection").hidden = !selection;
  if (!selection) return;
  const table = tableOf(selection);
  const [written, mapped] = load(table);
  const isOfEarlierTable = written.value && table.id && written.value.table_id !== table.id;
  if (view.picked?.commit && (isOfEarlierTable || written.status === 404 || mapped.status === 404)) {
    const notice = `Commit ${selection.commit} holds no such write to ${tableName(selection)}. The table may have been dropped or renamed, or VACUUM has removed that history.`;
    choose({ picked: null, notice });
    return;
  }

  const remarks = listRemarks(judge(table));
  const card = written.value ? describeWrite(written.value, mapped.value?.stats, table)
    : written.error ? empty(explain(written))
    : !selection.commit && remarks && [html("header", {}, html("h2", {}, `Table ${tableName(table)}`)), remarks];
  byId("write").hidden = !card;
  show(byId("write"), card);

  const answer = mapped.value ?? (mapped.error && explain(mapped));
  byId("map-card").ariaBusy = String(!answer);
  if (!answer || answer === drawn.answer) return;
  // An answer for the map on screen must not undo what the reader did while it was on its way.
  const subject = `${view.axis} ${keyOf(selection)}`;
  byId("map-card").hidden = false;
  showMap(selection, answer, view.axis === "conflict", subject === drawn.subject);
  drawn = { answer, subject };
}

export function showWorkbench(newest) {
  const isNew = newest !== overview;
  overview = newest;
  if (isNew) [writeResource, mapResource].forEach((resource) => resource.allowRetry());
  list.offer(overview.writes);
  // On a busy server, a large map would never arrive if each new write asked for another.
  const awaitsMap = isNew && selection && mapResource.isLoading;
  selection = view.picked ?? (awaitsMap ? selection : followed());
  byId("follow").ariaPressed = String(!view.picked);
  byId("show-recent").ariaPressed = String(view.order === "recent");
  byId("show-slowest").ariaPressed = String(view.order === "slowest");
  showTableChoice();
  showList();
  showSelection();
}

/** What is being read must not give way to the next write. */
function stopFollowing() {
  if (!view.picked && selection?.commit) pick(selection);
}

addEventListener("choice", ({ detail }) => {
  if ("only" in detail || "order" in detail || detail.picked === null) list.release();
});
on("show-recent", "click", () => choose({ order: "recent" }));
on("show-slowest", "click", () => choose({ order: "slowest" }));
on("along-cluster", "click", () => choose({ axis: "cluster" }));
on("along-conflict", "click", () => choose({ axis: "conflict" }));
on("only-table", "change", ({ target }) => showOnly(overview.tables.find((table) => keyOf(table) === target.value)));
on("follow", "click", () => choose({ picked: view.picked ? null : selection, notice: null }));
for (const id of ["map", "zoom-in", "zoom-touched"]) on(id, "click", stopFollowing);
on("map", "keydown", ({ key }) => key !== "Tab" && stopFollowing());
on("map", "wheel", ({ ctrlKey }) => ctrlKey && stopFollowing());
document.addEventListener("selectionchange", () => {
  const { isCollapsed, anchorNode } = getSelection();
  if (!isCollapsed && byId("selection").contains(anchorNode)) stopFollowing();
});
