// The period that runs are shown for. The address has a `range` up to now, or the times `since` and `before`.

import { el } from "../../../shared/dom.js";
import { Refusal } from "../../api.js";
import { field, menu, openDialog } from "../../components.js";
import { addressWith, go } from "../../router.js";

const DEFAULT_RANGE = "30d";
const CHOOSE = "choose";
const CHOSEN = "chosen";

/** @type {Map<string, {text: string, since: () => Date | null}>} */
const RANGES = new Map([
  ["1h", { text: "Last hour", since: () => new Date(new Date().setSeconds(0, 0) - 59 * 60_000) }],
  ["24h", { text: "Last 24 hours", since: () => new Date(new Date().setMinutes(0, 0, 0) - 23 * 3_600_000) }],
  ["today", { text: "Today", since: () => midnight(new Date(), 0) }],
  ["7d", { text: "Last 7 days", since: () => midnight(new Date(), -6) }],
  ["30d", { text: "Last 30 days", since: () => midnight(new Date(), -29) }],
  ["90d", { text: "Last 90 days", since: () => midnight(new Date(), -89) }],
  ["all", { text: "All time", since: () => null }],
]);

const DAY = /** @type {const} */ ({ year: "numeric", month: "short", day: "numeric" });
const DAYS = new Intl.DateTimeFormat("en", DAY);
const TIMES = new Intl.DateTimeFormat("en", { ...DAY, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

/**
 * Give the start of the day that is some days from a date.
 * @param {Date} date
 * @param {number} days
 */
function midnight(date, days) {
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() + days);
}

/** @param {URLSearchParams} parameters */
function rangeIn(parameters) {
  if (parameters.has("since") || parameters.has("before")) return CHOSEN;
  const range = parameters.get("range") ?? "";
  return RANGES.has(range) ? range : DEFAULT_RANGE;
}

/**
 * Give those of `since` and `before` that apply.
 * @param {URLSearchParams} parameters
 * @returns {Record<string, string>}
 */
export function periodOf(parameters) {
  const since = RANGES.get(rangeIn(parameters))?.since();
  if (since) return { since: since.toISOString() };
  return Object.fromEntries([...parameters].filter(([name]) => name === "since" || name === "before"));
}

/**
 * Give such as "Mar 4, 2027" for a whole day, and else the times too.
 * @param {string | undefined} since
 * @param {string | undefined} before
 */
export function periodWords(since, before) {
  const [start, end] = [new Date(since ?? 0), new Date(before ?? 0)];
  if (Number.isNaN(start.getTime() + end.getTime())) return "Not a period";
  if (!before) return `Since ${TIMES.format(start)}`;
  if (!since) return `Before ${TIMES.format(end)}`;
  const areWholeDays = [start, end].every((date) => date.getTime() === midnight(date, 0).getTime());
  return areWholeDays ? DAYS.formatRange(start, midnight(end, -1)) : TIMES.formatRange(start, end);
}

/** @param {URLSearchParams} parameters */
export function periodMenu(parameters) {
  const range = rangeIn(parameters);
  const { since, before } = periodOf(parameters);
  /** @type {[string, string][]} */
  const choices = [...RANGES].map(([value, { text }]) => [value, text]);
  if (range === CHOSEN) choices.unshift([CHOSEN, periodWords(since, before)]);
  const node = menu("Period", [...choices, [CHOOSE, "Choose dates…"]], range, (choice) => {
    if (choice !== CHOOSE) return go(addressWith({ range: choice, since: null, before: null }));
    node.value = range;
    askForDates(since, before);
  });
  return node;
}

/**
 * @param {string | undefined} since
 * @param {string | undefined} before
 */
function askForDates(since, before) {
  const first = dateInput(new Date(since ?? Date.now()));
  const last = dateInput(before ? new Date(new Date(before).getTime() - 1) : new Date());
  const onSubmit = async () => {
    if (first.value > last.value) throw new Refusal("The first day must not come after the last.");
    const start = new Date(`${first.value}T00:00`);
    const end = midnight(new Date(`${last.value}T00:00`), 1);
    go(addressWith({ range: null, since: start.toISOString(), before: end.toISOString() }));
  };
  const body = el("div", { class: "runs-fields" }, field("First day", first), field("Last day", last));
  openDialog({ title: "Choose dates", body, submit: "Show runs", onSubmit });
}

/** @param {Date} date */
function dateInput(date) {
  const input = el("input", { type: "date", required: true, min: "1971-01-01", max: "2198-12-31" });
  input.valueAsNumber = Date.UTC(date.getFullYear(), date.getMonth(), date.getDate());
  return input;
}
