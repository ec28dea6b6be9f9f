// Polls the server, hands its overview to the cards, and says whether they are up to date.

import { choose, readAddress, view } from "./address.js";
import { showCharts } from "./charts.js";
import { byId, on, setText, show } from "./dom.js";
import { clock } from "./format.js";
import { listMirrors, listStreams, listTables, listViews } from "./grids.js";
import { showQueries } from "./queries.js";
import { get } from "./server.js";
import { showOnly, showWorkbench } from "./workbench.js";

const POLL_MS = 2000;
/** A server that is suspended or cut off refuses nothing, so only its silence tells. */
const SILENCE_MS = 3000;
/** A request on a dead connection is given up after this, and made anew. */
const TIMEOUT_MS = 30_000;
const GRIDS = {
  tables: (tables) => listTables(tables, openTable),
  mirrors: listMirrors,
  streams: listStreams,
  views: listViews,
};

let overview = null;
let answeredAt = null;
/** The latest request for an overview, while it is under way. */
let request = null;
/** Why the overview is out of date: a `state` in a word or two, and a `cause`. */
let trouble = null;
let isPaused = false;

function showState() {
  const name = isPaused ? "Paused" : (trouble?.state ?? (overview ? "Live" : "Connecting"));
  setText("state", name);
  byId("state").dataset.state = name;
  setText("pause", isPaused ? "Resume" : "Pause");
  byId("problem").hidden = !trouble;
  byId("problem").parentElement.classList.toggle("stale", Boolean(trouble));
  const age = answeredAt ? ` What is shown is from ${clock(answeredAt)}.` : "";
  if (trouble) setText("problem", `Cannot refresh: ${trouble.cause}.${age}${isPaused ? "" : " The page keeps trying."}`);
}

function openTable(table) {
  showOnly(table);
  byId("workbench").scrollIntoView({ block: "start" });
}

function showOverview() {
  const { tables, mirrors, streams, views, server, user } = overview;
  const host = location.hostname.replace(/[[\]]/g, "").replace(/^localhost$/, "127.0.0.1");
  document.title = `upfuse · ${server?.location.split(/[\\/]/).at(-1) ?? user}`;
  setText("location", server?.location ?? `What ${user} may read`);
  setText("version", `upfuse ${overview.version}`);
  setText("connect", `mysql -h ${host} -P ${overview.mysql_port} -u ${user}${overview.has_password || user !== "root" ? " -p" : ""}`);
  const isEmpty = [tables, mirrors, streams, views].every((list) => list.length === 0);
  byId("welcome").hidden = !isEmpty || user !== "root";
  byId("nothing-granted").hidden = !isEmpty || user === "root";
  byId("workbench").hidden = tables.length === 0;
  byId("charts").hidden = byId("window").hidden = !server;
  if (server) showCharts(server.activity);
  for (const [name, list] of Object.entries(GRIDS)) {
    byId(`${name}-card`).hidden = overview[name].length === 0;
    show(byId(name), list(overview[name]));
  }
  showChoices();
}

function showChoices() {
  byId("window").value = view.seconds;
  byId("log-order").value = view.log;
  byId("notice").hidden = !view.notice;
  setText("notice", view.notice);
  if (!overview) return;
  showQueries(overview);
  showWorkbench(overview);
}

async function refresh() {
  const own = get("overview", { seconds: view.seconds, log: view.log, slowest: view.order === "slowest", ...view.only }, TIMEOUT_MS);
  request = own;
  const silence = setTimeout(() => {
    if (!request) return;
    trouble = { state: "No answer", cause: "the server has yet to answer" };
    showState();
  }, SILENCE_MS);
  const { value, error, status } = await own;
  clearTimeout(silence);
  if (own !== request) return;
  request = null;
  trouble = value ? null : { state: status ? "Failing" : "No answer", cause: error };
  if (value) [overview, answeredAt] = [value, Date.now()];
  showState();
  if (value) showOverview();
}

function poll() {
  if (!request && (!overview || !(isPaused || document.hidden))) refresh();
}

addEventListener("choice", ({ detail }) => {
  showChoices();
  if (["seconds", "log", "order", "only"].some((name) => name in detail)) refresh();
});
addEventListener("hashchange", () => {
  readAddress();
  refresh();
});
document.addEventListener("visibilitychange", poll);
on("window", "change", ({ target }) => choose({ seconds: target.value }));
on("log-order", "change", ({ target }) => choose({ log: target.value }));
on("pause", "click", () => {
  isPaused = !isPaused;
  showState();
  poll();
});

readAddress();
showChoices();
poll();
setInterval(poll, POLL_MS);
