// A call's input, or an answer's value, laid out for somebody who is to vouch for it.

import { el } from "../../shared/dom.js";
import { inWords, isObject } from "./schemas.js";

// These can reorder or hide text, so that what is read is not what would run.
const INVISIBLE = /(?:[^\P{Cc}\t\n\r]|\r(?!\n)|[\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}])+/gu;
// Emoji, and scripts such as Persian, are written with these. They never follow an ASCII character.
const JOINER = /^[\ufe0e\ufe0f]?(?:\u200c|\u200d)?$/u;
const LAST_OF_ASCII = 0x7f;

/**
 * Give all of a value: an object as a list of its properties, and anything else as text.
 * @param {unknown} value
 * @param {Record<string, unknown>} [original] What it was made from. The properties that differ are marked.
 */
export function valueNode(value, original) {
  if (!isObject(value)) return el("div", { class: "value" }, plainNode(value));
  const entries = Object.entries(value);
  if (entries.length === 0) return el("p", { class: "soft" }, "It has no input.");
  /** @param {string} name */
  const isChanged = (name) => original && JSON.stringify(original[name]) !== JSON.stringify(value[name]);
  const rows = entries.map(([name, each]) => [
    el("dt", { title: name }, revealed(inWords(name))),
    el("dd", {}, isChanged(name) ? el("mark", {}, plainNode(each)) : plainNode(each)),
  ]);
  return el("dl", { class: "value" }, rows);
}

/** @param {unknown} value */
function plainNode(value) {
  if (typeof value === "string" && value.trim()) return el("span", { class: "text" }, revealed(value));
  const inALine = JSON.stringify(value);
  return el(
    "code",
    { class: "text" },
    revealed(inALine.length <= 60 ? inALine : JSON.stringify(value, null, 2)),
  );
}

/**
 * Spell out the characters that cannot be seen.
 * @param {string} text
 */
export function revealed(text) {
  return text.replace(INVISIBLE, (characters, place) => {
    const isSpelling = JOINER.test(characters) && text.charCodeAt(place - 1) > LAST_OF_ASCII;
    return isSpelling ? characters : [...characters].map(codeOf).join("");
  });
}

/** @param {string} character */
function codeOf(character) {
  return `⟨U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}⟩`;
}
