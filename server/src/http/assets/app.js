// Polls the server, and keeps the chosen write or table in the address.

import { showCharts } from "./charts.js";
import { byId, empty, html, setText, show } from "./dom.js";
import { counted, tableName } from "./format.js";
import { describeWrite } from "./funnel.js";
import { keyOf, listMirrors, listQueries, listTables, listWrites } from "./lists.js";
import { showMap } from "./map.js";

const POLL_MS = 2000;
const REQUEST_TIMEOUT_MS = 120_000;
/** The list holds still for this long after it is used, so that a write can be clicked. */
const LIST_HELD_MS = 2500;

const state = {
  overview: null,
  /** The writes on screen, which lag behind the overview's while the list is held. */
  listed: [],
  listUsedAt: -Infinity,
  /** A database and table; for a write also a commit, and its position there. */
  selection: null,
  /** The selection's write, and its table's stats, once they have come. */
  write: null,
  stats: null,
  /** Names the selection and the axis of the map on screen. */
  shownMap: null,
  onlyTable: null,
  slowest: false,
  alongConflictKey: false,
  isPaused: false,
};

async function get(route, parameters) {
  // Not relative to the page's own address, which may hold a password that fetch would refuse.
  const url = new URL(`api/${route}`, location.origin + location.pathname);
  url.search = new URLSearchParams(parameters);
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => {
    throw new Error("the server does not answer");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

/** Makes a function that fetches, and gives the answer or the error; null if a later call overtook it. */
function latestOnly(route) {
  let calls = 0;
  return async (parameters) => {
    const call = ++calls;
    const answer = await get(route, parameters).catch((error) => error);
    return call === calls ? answer : null;
  };
}

const [getOverview, getWrite, getMap] = ["overview", "write", "map"].map(latestOnly);

function showList() {
  const chosen = state.selection && keyOf(state.selection);
  const none = state.slowest ? "This server has made no write in the last hour." : "No writes yet, or VACUUM has removed their history.";
  show(byId("writes"), [state.listed, chosen, none], () =>
    state.listed.length ? listWrites(state.listed, chosen, choose) : empty(none));
}

function showWrite() {
  const { write, stats } = state;
  byId("write").hidden = !write;
  show(byId("write"), [write instanceof Error ? write.message : write, stats], () =>
    write instanceof Error ? empty(write.message) : write && describeWrite(write, stats));
}

async function loadMap() {
  const { selection, alongConflictKey } = state;
  const map = await getMap({ ...selection, along_conflict_key: alongConflictKey });
  if (!map) return;
  // An answer for the map on screen must not undo what the reader did while it was on its way.
  const shownMap = `${alongConflictKey} ${keyOf(selection)}`;
  const keepsView = shownMap === state.shownMap;
  Object.assign(state, { shownMap, stats: map.stats });
  showMap(selection, map, alongConflictKey, keepsView);
  showWrite();
}

const listedSelection = () => state.overview?.writes.find((write) => keyOf(write) === keyOf(state.selection));

async function open(selection) {
  Object.assign(state, { selection, stats: null });
  state.write = state.listed.find((write) => keyOf(write) === keyOf(selection)) ?? null;
  showList();
  showWrite();
  loadMap();
  if (state.write || !selection.commit) return;
  const write = await getWrite(selection);
  if (state.selection !== selection) return;
  state.write = write;
  showWrite();
}

const selectionOf = ({ database, table, commit, position }) =>
  commit ? { database, table, commit, position } : { database, table };

function choose(chosen) {
  const selection = selectionOf(chosen);
  history.replaceState(null, "", `${location.origin}${location.pathname}#${new URLSearchParams(selection)}`);
  open(selection);
}

function openFromAddress() {
  const { database, table, commit, position } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (database && table) open(selectionOf({ database, table, commit: Number(commit), position: Number(position) || 0 }));
}

function showOnly(table) {
  state.onlyTable = table && { database: table.database, table: table.table };
  if (table) choose(state.onlyTable);
  refresh(true);
}

function showTableChoice(tables) {
  const names = tables.map(({ database, table }) => ({ database, table }));
  show(byId("only-table"), names, () => [
    html("option", { value: "" }, "All tables"),
    ...names.map((name) => html("option", { value: keyOf(name) }, tableName(name))),
  ]);
  byId("only-table").value = state.onlyTable ? keyOf(state.onlyTable) : "";
}

/** Keeps the selection up to date, or finds a first one. */
function followSelection({ writes, tables }) {
  const { selection } = state;
  if (!selection || (selection.isGuess && writes.length)) {
    if (writes.length) open(selectionOf(writes[0]));
    else if (tables.length) open({ ...selectionOf(tables[0]), isGuess: true });
  } else if (selection.commit) {
    // The times of commit and upkeep come a moment after the write itself.
    if (state.write?.stage_ms?.commit === null) state.write = listedSelection() ?? state.write;
    showWrite();
  } else {
    const commit = tables.find((table) => keyOf(table) === keyOf(selection))?.stats?.commit;
    if (state.stats && commit !== state.stats.commit) {
      state.stats = null;
      loadMap();
    }
  }
}

function showOverview(overview) {
  const { tables, mirrors, queries } = overview;
  state.overview = overview;
  document.title = `upfuse · ${overview.location.split(/[\\/]/).at(-1)}`;
  setText("location", overview.location);
  setText("version", `upfuse ${overview.version}`);
  setText("connect", `mysql -h ${location.hostname.replace(/[[\]]/g, "").replace(/^localhost$/, "127.0.0.1")} -P ${overview.mysql_port} -u root${overview.has_password ? " -p" : ""}`);
  setText("connections", counted(overview.connections, "open connection"));
  byId("welcome").hidden = tables.length > 0 || mirrors.length > 0;
  byId("workbench").hidden = byId("tables-card").hidden = tables.length === 0;
  byId("mirrors-card").hidden = mirrors.length === 0;
  showCharts(overview.activity);
  showTableChoice(tables);
  if (performance.now() - state.listUsedAt > LIST_HELD_MS) state.listed = overview.writes;
  showList();
  followSelection(overview);
  const openTable = (table) => {
    showOnly(table);
    byId("workbench").scrollIntoView({ block: "start" });
  };
  show(byId("tables"), tables, () => listTables(tables, openTable));
  show(byId("mirrors"), mirrors, () => listMirrors(mirrors));
  show(byId("queries"), queries, () => listQueries(queries));
}

function showState() {
  const name = state.isPaused ? "Paused" : byId("problem").hidden ? "Live" : "Failing";
  setText("state", name);
  byId("state").dataset.state = name;
}

async function refresh(isAsked) {
  // Released here, as a poll may overtake this call and bring the answer in its place.
  if (isAsked) state.listUsedAt = -Infinity;
  const overview = await getOverview({ seconds: byId("window").value, slowest: state.slowest, ...state.onlyTable });
  if (!overview) return;
  const hasFailed = overview instanceof Error;
  byId("problem").hidden = !hasFailed;
  if (hasFailed) setText("problem", `Cannot refresh: ${overview.message}. What is shown may be out of date; the page keeps trying.`);
  else showOverview(overview);
  showState();
}

async function poll() {
  try {
    if (!state.overview || !(state.isPaused || document.hidden)) await refresh(false);
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

const on = (id, event, listener) => byId(id).addEventListener(event, listener);

for (const [id, slowest] of [["show-recent", false], ["show-slowest", true]]) {
  on(id, "click", () => {
    state.slowest = slowest;
    byId("show-recent").ariaPressed = String(!slowest);
    byId("show-slowest").ariaPressed = String(slowest);
    refresh(true);
  });
}
for (const [id, alongConflictKey] of [["along-cluster", false], ["along-conflict", true]]) {
  on(id, "click", () => {
    state.alongConflictKey = alongConflictKey;
    loadMap();
  });
}
on("window", "change", () => refresh(true));
on("only-table", "change", ({ target }) => showOnly(state.overview.tables.find((table) => keyOf(table) === target.value)));
on("pause", "click", () => {
  state.isPaused = !state.isPaused;
  setText("pause", state.isPaused ? "Resume" : "Pause");
  showState();
});
for (const event of ["pointermove", "keydown", "wheel"]) {
  byId("writes").addEventListener(event, () => (state.listUsedAt = performance.now()), { passive: true });
}
on("writes", "keydown", (event) => {
  const { target, currentTarget: list } = event;
  const next = {
    ArrowDown: target.nextElementSibling,
    ArrowUp: target.previousElementSibling,
    Home: list.firstElementChild,
    End: list.lastElementChild,
  }[event.key];
  if (!next?.matches(".write")) return;
  event.preventDefault();
  next.focus();
  next.click();
});
window.addEventListener("hashchange", openFromAddress);

openFromAddress();
poll();
