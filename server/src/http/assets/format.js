// Numbers, times and names as people read them.

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => whole.format(number);
export const rounded = (number) =>
  number < 1 ? String(Number(number.toPrecision(2))) : short.format(number);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(ms) {
  if (ms >= 7_200_000) return `${threeDigits.format(ms / 3_600_000)} h`;
  if (ms >= 120_000) return `${threeDigits.format(ms / 60_000)} min`;
  if (ms >= 999.5) return `${threeDigits.format(ms / 1000)} s`;
  if (ms >= 1 || ms <= 0) return `${threeDigits.format(Math.max(ms, 0))} ms`;
  return ms < 0.01 ? "<0.01 ms" : `${ms.toFixed(2)} ms`;
}

export function size(bytes) {
  const units = ["B", "KB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${threeDigits.format(bytes / 1024 ** power)} ${units[power]}`;
}

/** Never rounds to none or to all. */
export function percent(part, all) {
  const share = all > 0 ? (100 * part) / all : 0;
  if (share > 0 && share < 0.1) return "<0.1%";
  if (share > 99.9 && share < 100) return ">99.9%";
  return `${Number(share.toFixed(share < 10 || share > 99 ? 1 : 0))}%`;
}

export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

/** With the day, unless it is today. */
export function moment(ms) {
  const date = new Date(ms);
  if (date.toDateString() === new Date().toDateString()) return clock(ms);
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${clock(ms)}`;
}

export const tableName = ({ database, table }) =>
  database === "default" ? table : `${database}.${table}`;

/** Names a write, or with no commit a table. */
export const keyOf = ({ database, table, commit, position }) =>
  JSON.stringify([database, table, commit ?? null, position ?? 0]);

/** Always quoted, since a name may be a keyword. */
export const sqlName = (name) => `\`${name.replaceAll("`", "``")}\``;

export const sqlTable = ({ database, table }) => `${sqlName(database)}.${sqlName(table)}`;
