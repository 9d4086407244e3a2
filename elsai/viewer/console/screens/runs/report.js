// What the server says of some runs.

import { money } from "../../../shared/format.js";

/**
 * Some runs, added up. `cost` is the known part. `seconds` and `score` are sums over `ended` and `scored`.
 * @typedef {Record<"runs" | "done" | "failed" | "ended" | "seconds" | "tokens" | "cost" | "unpriced" | "scored" | "score", number>} Figures
 */
/** @typedef {{since: string, before: string, figures: Figures}} Period */
/** @typedef {"minute" | "hour" | "day" | "week" | "month" | "year"} Unit */
/**
 * @typedef {object} Row What a run and a log both have.
 * @property {string} session_id
 * @property {string | null} agent
 * @property {string} status
 * @property {Record<string, string>} labels
 * @property {"fork" | "trial" | null} origin
 * @property {number} turns
 * @property {number} tokens
 * @property {number | null} cost
 * @property {number | null} score
 */
/** @typedef {Row & {invocation: number, started: string, seconds: number, known_cost: number, prompt: string | null, error: string | null}} Run */
/** @typedef {Row & {last_active: string, source: string | null}} Log */
/**
 * @typedef {object} Report
 * @property {Run[]} runs One page of them.
 * @property {number} page_size
 * @property {Figures} total
 * @property {Unit} unit
 * @property {Period[]} periods
 * @property {{by: string, groups: {name: string, figures: Figures}[], rest: {count: number, figures: Figures}}} breakdown
 * @property {number | null} searched_only How many runs a search has read, if there are more.
 */

/**
 * Give a cost, of which some calls may have had no price.
 * @param {number} known
 * @param {boolean} isPartial
 */
export function costWords(known, isPartial) {
  if (!isPartial) return money(known);
  return known ? `≥ ${money(known)}` : money(null);
}
