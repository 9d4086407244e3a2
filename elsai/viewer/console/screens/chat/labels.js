// The labels that a new chat is to begin with. Those last used with an agent are offered again.

import { el } from "../../../shared/dom.js";
import { button, field, iconButton } from "../../components.js";
import { operator, storageKey } from "../../operator.js";

/** @import { Terms } from "./terms.js" */

/**
 * Give fields for the labels that an agent needs, and for any others. `read` throws if one is left blank.
 * @param {string} agent
 * @param {Terms["labels"]} needed
 * @returns {{node: HTMLElement, read: () => Record<string, string>}}
 */
export function labelFields(agent, needed) {
  if (!operator.has_the_token) {
    const keys = needed.map(({ key }) => key).join(" and ");
    const node = el(
      "p",
      { class: "soft small" },
      keys && `${agent} goes by ${keys}. Your chats have a value of their own for that.`,
    );
    return { node, read: () => ({}) };
  }
  const keptUnder = storageKey(`labels ${agent}`);
  /** @type {Map<string, string>} */
  const kept = new Map(JSON.parse(localStorage.getItem(keptUnder) ?? "[]"));
  const required = needed.map(({ key, reason }) => {
    const input = el("input", { value: kept.get(key), autocomplete: "off" });
    kept.delete(key);
    return { key, input, node: field(key, input, `${reason} ${key}.`) };
  });
  const others = el(
    "div",
    { class: "other-labels" },
    [...kept].map(([key, value]) => otherLabel(key, value)),
  );
  const addOne = () => others.appendChild(otherLabel("", "")).querySelector("input")?.focus();
  const add = button("Add a label", addOne, { kind: "quiet", icon: "plus" });

  const pairs = () => {
    const typed = [...others.children].map((row) =>
      [...row.querySelectorAll("input")].map((input) => input.value.trim()),
    );
    return [
      ...typed.filter(([key, value]) => key || value),
      ...required.map(({ key, input }) => [key, input.value.trim()]),
    ];
  };
  const read = () => {
    const blank = required.find(({ input }) => !input.value.trim());
    blank?.input.focus();
    if (blank) throw new Error(`${agent} needs the label ${blank.key}. Give it a value.`);
    return Object.fromEntries(pairs());
  };
  const keep = () => localStorage.setItem(keptUnder, JSON.stringify(pairs()));
  const node = el(
    "div",
    { class: "chat-labels", oninput: keep, onclick: keep },
    required.map((each) => each.node),
    others,
    add,
  );
  return { node, read };
}

/**
 * @param {string} key
 * @param {string} value
 */
function otherLabel(key, value) {
  /** @type {HTMLElement} */
  const row = el(
    "div",
    { class: "other-label" },
    el("input", { value: key, placeholder: "Key", "aria-label": "A label's key" }),
    el("input", { value, placeholder: "Value", "aria-label": "A label's value" }),
    iconButton("close", "Remove this label", () => row.remove()),
  );
  return row;
}
