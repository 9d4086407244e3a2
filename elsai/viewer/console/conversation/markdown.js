// Showing the HTML that the server has made from a reply's Markdown.

import { el, sanitisedHtml } from "../../shared/dom.js";
import { arrange } from "../arranging.js";
import { copyButton } from "../components.js";

/**
 * Fill a node with a reply. Blocks that it has already stay, so that a reply can be read as it is written.
 * @param {HTMLElement} node
 * @param {string} html
 */
export function showMarkdown(node, html) {
  const fresh = sanitisedHtml(el("div"), html);
  for (const code of fresh.querySelectorAll("pre")) addCopyButton(code);
  for (const table of fresh.querySelectorAll("table")) letScroll(table);
  const blocks = [...fresh.children].map((block, index) => {
    const shown = node.children[index];
    return shown?.isEqualNode(block) ? shown : block;
  });
  arrange(node, blocks);
  return node;
}

/** @param {HTMLPreElement} code */
function addCopyButton(code) {
  const language = code.firstElementChild?.className.replace("language-", "");
  const copy = copyButton(() => code.textContent.replace(/\n$/, ""), "Copy the code");
  const block = el(
    "div",
    { class: "code-block" },
    el("div", { class: "code-bar soft small" }, el("span", {}, language), copy),
  );
  code.tabIndex = 0; // so that the keyboard can scroll it
  code.replaceWith(block);
  block.append(code);
}

/** @param {HTMLTableElement} table */
function letScroll(table) {
  const box = el("div", { class: "table-box", tabindex: 0 });
  table.replaceWith(box);
  box.append(table);
}
