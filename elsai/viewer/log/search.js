// Finding words in events, and marking them on the screen.

import { el } from "../shared/dom.js";
import { showWholeWhere } from "./text.js";

/** @import { LogEvent } from "./data.js" */

const MAX_MARKS = 500;
const LEAD_IN = 16; // characters that an excerpt has before its match

/** @type {WeakMap<LogEvent, string>} */
const searchableTexts = new WeakMap();

/**
 * Give a pattern for exactly these words, in any case.
 * @param {string} words
 */
export function patternOf(words) {
  return new RegExp(words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");
}

/**
 * Give all of an event as text: as it stands in JSON, and also as it was said, where JSON has escaped that.
 * @param {LogEvent} event
 */
export function searchableText(event) {
  let text = searchableTexts.get(event);
  if (text === undefined) {
    const json = JSON.stringify(event.fields);
    const unescaped = json.includes("\\") ? textsIn(event.fields) : [];
    text = [event.title, event.summary, ...unescaped, json, event.type].join(" ");
    searchableTexts.set(event, text);
  }
  return text;
}

/**
 * @param {unknown} value
 * @returns {string[]}
 */
function textsIn(value) {
  if (typeof value === "string") return [value];
  return value && typeof value === "object" ? Object.values(value).flatMap(textsIn) : [];
}

/**
 * Give the part of a text that begins just before its first match.
 * @param {string} text
 * @param {RegExp} pattern
 */
export function excerptOf(text, pattern, length = 240) {
  const start = text.search(pattern) - LEAD_IN;
  return start > 0 ? `…${text.slice(start, start + length)}` : text.slice(0, length);
}

/**
 * Mark the matches in an element, and unfold whatever hides one.
 * @param {Element} root
 * @param {string} words
 */
export function markMatches(root, words) {
  if (!words) return;
  const pattern = patternOf(words);
  showWholeWhere(root, pattern);
  let room = MAX_MARKS;
  for (const node of textNodesIn(root).reverse()) {
    if (node.parentElement?.closest("mark, button, svg")) continue;
    const matches = [...node.data.matchAll(new RegExp(pattern, "giu"))].slice(0, room);
    if (matches.length) node.parentElement?.closest("details")?.setAttribute("open", "");
    room -= matches.length;
    for (const match of matches.reverse()) {
      const matched = node.splitText(match.index);
      matched.splitText(match[0].length);
      matched.replaceWith(el("mark", {}, match[0]));
    }
  }
}

/** @param {Element} root */
function textNodesIn(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(/** @type {Text} */ (walker.currentNode));
  return nodes;
}
