// What the reader has chosen. The page's address holds all of it, for a reload or a colleague.

/** The values of the choices that are made from a list; the first is the default. */
const LISTED = {
  seconds: ["900", "300", "3600"],
  log: ["hour", "day", "newest", "failed"],
  order: ["recent", "slowest"],
  axis: ["cluster", "conflict"],
};

/**
 * Those, and:
 * - `only`: the database and table whose writes are listed, or null for all.
 * - `picked`: a database and table, for a write with its commit and its position there. While it
 *   is null, the page follows the list of writes.
 * - `query`: the id of a logged query, or null.
 * - `notice`: why the page does not show what was chosen. It is not in the address.
 */
export const view = {};

const wholeNumber = (text) => (/^\d{1,15}$/.test(text) ? Number(text) : null);

export function readAddress() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  for (const [name, values] of Object.entries(LISTED)) view[name] = values.includes(given[name]) ? given[name] : values[0];
  const table = given.database && given.table ? { database: given.database, table: given.table } : null;
  view.only = "only" in given ? table : null;
  view.picked = "follow" in given ? null : table;
  view.query = given.query || null;
  view.notice = null;
  if (!view.picked || !("commit" in given)) return;
  const [commit, position] = [given.commit, given.position ?? "0"].map(wholeNumber);
  view.picked = commit && position !== null ? { ...table, commit, position } : null;
  if (!view.picked) view.notice = "The address names no write: a commit is a whole number from 1, and a position one from 0.";
}

function writeAddress() {
  const { only, picked, query } = view;
  const changed = Object.entries(LISTED).filter(([name, [first]]) => view[name] !== first);
  const hash = new URLSearchParams({
    ...(picked ?? only),
    ...(only && { only: 1 }),
    ...(only && !picked && { follow: 1 }),
    ...(query && { query }),
    ...Object.fromEntries(changed.map(([name]) => [name, view[name]])),
  }).toString();
  history.replaceState(null, "", `${location.origin}${location.pathname}${hash && "#"}${hash}`);
}

/** Changes some choices, and tells the page by the event `choice`. */
export function choose(changes) {
  Object.assign(view, changes);
  writeAddress();
  dispatchEvent(new CustomEvent("choice", { detail: changes }));
}
