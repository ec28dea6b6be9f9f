// Running queries, the query log, and the one query that is chosen from it.

import { choose, view } from "./address.js";
import { byId, choice, ChoiceList, empty, facts, html, listRemarks, on, setText, show, tag } from "./dom.js";
import { count, counted, duration, moment, percent } from "./format.js";
import { Resource } from "./server.js";

const NONE_LOGGED = {
  hour: "No query has ended in the last hour.",
  day: "No query has ended in the last day.",
  newest: "No statement has ended yet.",
  failed: "No statement has failed or been stopped.",
};

let overview = null;
const list = new ChoiceList("log");
const chosen = new Resource("query", showChosen);

const status = (query) => query.status !== "finished" && tag(query.status, query.status === "failed" ? "bad" : "warn");
const origin = (query) => `${query.user} · connection ${query.connection} · in ${query.database}`;

function running(query) {
  return html("div", { class: "entry running", "data-key": query.id },
    html("span", { class: "name quiet" }, tag(query.state), html("code", {}, query.id), origin(query)),
    html("b", {}, duration(query.elapsed_ms)),
    html("code", {}, query.sql));
}

function extent({ rows_returned: returned, rows_written: written, blocks }) {
  const parts = [
    returned !== null && counted(returned, "row"),
    written !== null && `${counted(written, "row")} written`,
    blocks && `skipped ${count(blocks.skipped)} of ${counted(blocks.all, "block")}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

function listLog(log) {
  const tabStop = log.find((query) => query.id === view.query) ?? log[0];
  return log.map((query) =>
    html("button", { class: "entry", ...choice(query.id, query.id === view.query, query === tabStop, () => choose({ query: query.id })) },
      html("code", { class: "cut" }, query.sql),
      html("b", {}, duration(query.elapsed_ms)),
      html("span", { class: "name" }, status(query), html("span", { class: "quiet cut" }, extent(query))),
      html("span", { class: "quiet" }, moment(query.time_ms))));
}

function remarks({ error, blocks, queued_ms: queued, elapsed_ms: elapsed }) {
  const unreached = blocks ? blocks.all - blocks.read - blocks.skipped : 0;
  const found = [
    error && { tone: "bad", title: `Error ${error[0]}.`, text: error[1] },
    queued > Math.max(elapsed / 2, 10) && { tone: "warn", title: "It mostly waited for its turn.", text: "Other queries held the threads or the memory." },
    blocks?.all > 0 && {
      tone: blocks.skipped * 2 >= blocks.all ? "good" : "plain",
      title: `It skipped ${count(blocks.skipped)} of ${counted(blocks.all, "block")} (${percent(blocks.skipped, blocks.all)}).`,
      text: `It read ${count(blocks.read)}${unreached > 0 ? `, and ended before the other ${count(unreached)}` : ""}.`,
    },
  ];
  return listRemarks(found.filter(Boolean));
}

const heading = (subtitle, figures) =>
  html("header", {},
    html("div", {}, html("h2", {}, "Query"), html("p", { class: "quiet" }, subtitle)),
    figures,
    html("button", { type: "button", click: () => choose({ query: null }) }, "Close"));

function describe(query) {
  const rows = (number) => (number === null ? null : count(number));
  const figures = facts([
    ["status", query.status],
    ["in all", duration(query.elapsed_ms)],
    ["queued", query.queued_ms >= 1 && duration(query.queued_ms)],
    ["rows returned", rows(query.rows_returned)],
    ["rows written", rows(query.rows_written)],
  ]);
  const noPlan = overview.server
    ? "No plan was kept. Only the slowest queries of each hour keep theirs, and none that took under 10 ms."
    : "Plans need the PROCESS privilege.";
  return [
    heading(`${moment(query.time_ms)} · ${query.id} · ${origin(query)}`, figures),
    html("pre", { class: "sql" }, query.sql),
    remarks(query),
    query.plan && html("h3", {}, "Plan"),
    query.plan ? html("pre", { class: "plan", tabindex: 0 }, query.plan) : html("p", { class: "quiet" }, noPlan),
  ];
}

function showChosen() {
  byId("query").hidden = !view.query;
  if (!view.query) return;
  // A stopped query's figures come late, and an erasure takes it off the list.
  const { value, error, status } = chosen.want({ id: view.query }, overview.log.find((query) => query.id === view.query));
  byId("query").ariaBusy = String(!value && !error);
  if (value) show(byId("query"), describe(value));
  else if (error) show(byId("query"), [heading(view.query), empty(status === 404 ? "The log no longer holds this query." : `Cannot load it: ${error}.`)]);
}

export function showQueries(newest) {
  if (newest !== overview) chosen.allowRetry();
  overview = newest;
  list.offer(overview.log);
  const [queries, log] = [overview.queries, list.items];
  setText("connections", overview.server ? counted(overview.server.connections, "open connection") : `Only those of ${overview.user}`);
  show(byId("queries"), queries.length ? queries.map(running) : empty("Nothing is running. A statement shows here while it runs, with the id that KILL takes."));
  show(byId("log"), log.length ? listLog(log) : empty(NONE_LOGGED[view.log]));
  showChosen();
}

on("log-order", "input", () => list.release());
