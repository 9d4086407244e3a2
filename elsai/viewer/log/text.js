// Logged text of any length.

import { el } from "../shared/dom.js";
import { count } from "../shared/format.js";

/** @type {WeakMap<Element, string>} */
const wholeTexts = new WeakMap();

/**
 * Show the start of a text, with a button for the rest.
 * @param {string} text
 * @param {"div" | "pre" | "code" | "q"} [tag]
 */
export function longText(text, tag = "div", limit = 3000) {
  const node = el(tag, { class: "text" }, text.slice(0, limit));
  if (text.length > limit) {
    const label = `Show all ${count(text.length)} characters`;
    node.append("… ", el("button", { onclick: () => node.replaceChildren(text) }, label));
    wholeTexts.set(node, text);
  }
  return node;
}

/**
 * @param {unknown} value
 * @param {number} [limit]
 */
export function jsonText(value, limit) {
  return longText(JSON.stringify(value, null, 2), "pre", limit);
}

/**
 * Show the rest of each text in an element that a pattern matches.
 * @param {Element} root
 * @param {RegExp} pattern
 */
export function showWholeWhere(root, pattern) {
  for (const node of root.querySelectorAll(".text")) {
    const text = wholeTexts.get(node);
    if (text && pattern.test(text)) node.replaceChildren(text);
  }
}

/**
 * Put a label beside some content.
 * @param {string} kind
 * @param {string} label
 * @param {(Node | string)[]} content
 */
export function labelled(kind, label, ...content) {
  return el("div", { class: `block ${kind}` }, el("b", {}, label), el("div", {}, content));
}

/** @param {string} text */
export function nothingHere(text) {
  return el("p", { class: "nothing" }, text);
}
