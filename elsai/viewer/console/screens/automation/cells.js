// What the cells of several lists share.

import { el } from "../../../shared/dom.js";
import { timeNode } from "../../../shared/format.js";
import { labelChips } from "../../../shared/status.js";
import { operator } from "../../operator.js";
import { address } from "../../router.js";

/**
 * Give a time, with how far off it is.
 * @param {string} moment
 */
export function when(moment) {
  return el(
    "span",
    { class: "when" },
    timeNode(moment),
    el("span", { class: "soft small" }, timeNode(moment, { relative: true })),
  );
}

/** @param {string} id */
export function logLink(id) {
  return el("a", { class: "row-link", href: address("log", { id }) }, id);
}

/**
 * Give what stands under a row's title. The labels that all of an operator's logs have would say nothing.
 * @param {import("../../../shared/dom.js").Child} text
 * @param {Record<string, string>} [labels]
 */
export function details(text, labels = {}) {
  const telling = Object.entries(labels).filter(([key]) => !Object.hasOwn(operator.labels, key));
  return el(
    "div",
    { class: "row-details small" },
    text && el("span", { class: "soft" }, text),
    labelChips(Object.fromEntries(telling)),
  );
}
