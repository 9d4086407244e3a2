// Numbers, money and times as people read them. Every time is in the browser's zone.

import { el } from "./dom.js";

/** @typedef {string | number | Date} Moment */

const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
/** A browser that does not know its zone goes by UTC. */
export const timeZone = ownZone && ownZone !== "Etc/Unknown" ? ownZone : "UTC";

const MINUTE = 60;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

const COUNT = new Intl.NumberFormat("en");
const CLOCK = /** @type {const} */ ({ hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const THIS_YEAR = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", ...CLOCK });
const ANY_YEAR = new Intl.DateTimeFormat("en", { year: "numeric", month: "short", day: "numeric", ...CLOCK });
const TIME_OF_DAY = new Intl.DateTimeFormat("en", CLOCK);
const IN_FULL = new Intl.DateTimeFormat("en", { dateStyle: "full", timeStyle: "long", hourCycle: "h23" });

/** @param {number | {rawJSON: string}} value */
export function count(value) {
  return COUNT.format(typeof value === "number" ? value : BigInt(value.rawJSON));
}

/**
 * Give such as "1 run" or "1,200 runs".
 * @param {number} value
 * @param {string} one
 * @param {string} [many]
 */
export function plural(value, one, many = `${one}s`) {
  return `${count(value)} ${value === 1 ? one : many}`;
}

/**
 * Give dollars, with four decimals where cents would say too little. Null is a cost that nobody knows.
 * @param {number | null} dollars
 */
export function money(dollars) {
  if (dollars === null) return "No price";
  if (dollars > 0 && dollars < 0.00005) return "<$0.0001";
  const isWholeCents = Math.round(dollars * 10_000) % 100 === 0;
  const digits = dollars >= 1 || isWholeCents ? 2 : 4;
  return `$${dollars.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 2 * MINUTE) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  if (seconds < 2 * HOUR) return `${Math.round(seconds / MINUTE)} min`;
  if (seconds < 2 * DAY) return `${(seconds / HOUR).toFixed(1)} h`;
  return `${(seconds / DAY).toFixed(1)} d`;
}

/**
 * Give such as "Mar 4, 14:05", with the year if it is another.
 * @param {Moment} moment
 */
export function dateTime(moment) {
  const date = new Date(moment);
  const isThisYear = date.getFullYear() === new Date().getFullYear();
  return (isThisYear ? THIS_YEAR : ANY_YEAR).format(date);
}

/** @param {Moment} moment */
export function timeOfDay(moment) {
  return TIME_OF_DAY.format(new Date(moment));
}

/**
 * Give such as "5 min ago" or "in 2 h".
 * @param {Moment} moment
 */
export function relative(moment) {
  const ahead = (new Date(moment).getTime() - Date.now()) / 1000;
  const seconds = Math.abs(ahead);
  if (seconds < MINUTE) return ahead > 5 ? "in under a minute" : "just now";
  let span = plural(Math.round(seconds / DAY), "day");
  if (seconds < 2 * DAY) span = `${Math.round(seconds / HOUR)} h`;
  if (seconds < HOUR) span = `${Math.round(seconds / MINUTE)} min`;
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

/**
 * Give a time, which is in full in its tooltip. `refreshRelativeTimes` keeps a relative one true.
 * @param {Moment} moment
 * @param {{relative?: boolean}} [options]
 */
export function timeNode(moment, options = {}) {
  const date = new Date(moment);
  const attributes = {
    datetime: date.toISOString(),
    title: IN_FULL.format(date),
    "data-relative": options.relative,
  };
  return el("time", attributes, options.relative ? relative(date) : dateTime(date));
}

export function refreshRelativeTimes() {
  for (const node of document.querySelectorAll("time")) {
    if (node.dataset.relative) node.textContent = relative(node.dateTime);
  }
}

/**
 * Name whoever a log says has done something, such as "caller:ada".
 * @param {string} signature
 */
export function personName(signature) {
  return signature === "operator" ? "the operator" : signature.replace(/^(caller|operator):/, "");
}
