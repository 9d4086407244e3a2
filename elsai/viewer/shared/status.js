// Statuses in plain words, and labels.

import { el } from "./dom.js";

/** @typedef {"good" | "bad" | "warn" | "info" | "accent" | "plain"} Tone */

/** @type {Map<string, [words: string, tone: Tone]>} */
export const STATUSES = new Map([
  ["end_turn", ["Done", "good"]],
  ["error", ["Failed", "bad"]],
  ["running", ["Running", "info"]],
  ["paused", ["Needs an answer", "warn"]],
  ["sleeping", ["Sleeping", "accent"]],
  ["stuck", ["Stuck", "bad"]],
  ["abandoned", ["Cut off", "warn"]],
  ["cancelled", ["Cancelled", "plain"]],
  ["stopped", ["Stopped by a guard", "warn"]],
  ["max_tokens", ["Reply too long", "warn"]],
  ["limit_turns", ["Turn limit", "warn"]],
  ["limit_cost", ["Cost limit", "warn"]],
  ["limit_budget", ["Budget spent", "warn"]],
  ["interrupt", ["Needs an answer", "warn"]],
  ["unfinished", ["Unfinished", "warn"]],
  ["idle", ["Not started", "plain"]],
]);

/** @param {string} status A log's status, or a stop reason. */
export function statusWords(status) {
  const spaced = status.replaceAll("_", " ");
  return STATUSES.get(status)?.[0] ?? spaced.charAt(0).toUpperCase() + spaced.slice(1);
}

/** @param {string} status */
export function statusBadge(status) {
  const tone = STATUSES.get(status)?.[1] ?? "warn";
  return el("span", { class: `badge status tone-${tone}`, "data-status": status }, statusWords(status));
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function badge(text, tone = "plain") {
  return el("span", { class: `badge tone-${tone}` }, text);
}

/**
 * Give a chip for each label, which is a link if `hrefOf` is given.
 * @param {Record<string, string>} labels
 * @param {(key: string, value: string) => string} [hrefOf]
 */
export function labelChips(labels, hrefOf) {
  return Object.entries(labels).map(([key, value]) =>
    el(
      hrefOf ? "a" : "span",
      { class: "chip", href: hrefOf?.(key, value) },
      el("span", { class: "soft" }, key),
      " ",
      value,
    ),
  );
}
