"use strict";
// Building blocks. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const labelled = (kind, label, ...body) => el("div", { class: `block ${kind}` }, el("b", {}, label), ...body);

// An integer too long for a JavaScript number keeps its digits, where the browser allows.
function parse(text) {
  if (!JSON.rawJSON || !/[:,[]-?\d{16,}[,}\]]/.test(text)) return JSON.parse(text);
  const exact = (key, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;
  return JSON.parse(text, exact);
}

// A large value is in the page once, and wherever it belongs stands "§" and its place in `payloads`.
function withPayloads({ logs, edges, payloads }) {
  const expand = (value) => {
    if (typeof value === "string") return value.startsWith("§") ? payloads[value.slice(1)] : value;
    if (value === null || typeof value !== "object" || JSON.isRawJSON?.(value)) return value;
    for (const key of Object.keys(value)) value[key] = expand(value[key]);
    return value;
  };
  for (const payload of payloads) if (typeof payload !== "string") expand(payload);
  return { logs: expand(logs), edges };
}

const number = (count) => Number(count.rawJSON ?? count).toLocaleString("en");

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  if (seconds >= 172800) return `${(seconds / 86400).toFixed(1)} d`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function longText(text, tag = "div", limit = 1200) {
  const node = el(tag, { class: "text" }, text.slice(0, limit));
  const showAll = () => node.replaceChildren(text);
  if (text.length > limit) node.append("… ", el("button", { onclick: showAll }, `Show all ${number(text.length)} characters`));
  return node;
}

const jsonText = (value, limit) => longText(JSON.stringify(value, null, 2), "pre", limit);

// Gives text as nodes, with the first match of some lower-case words marked. A late match is brought into view.
function marked(text, words) {
  const first = words ? text.toLowerCase().indexOf(words) : -1;
  if (first < 0) return [text];
  const before = first > 24 ? `…${text.slice(first - 12, first)}` : text.slice(0, first);
  const end = first + words.length;
  return [before, el("mark", {}, text.slice(first, end)), text.slice(end, end + 200)];
}

function toggleTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

// A list of any length, of which only the rows in view exist.
class Rows {
  static HEIGHT = 26;

  constructor(box, drawRow) {
    Object.assign(this, { box, drawRow, items: [], inner: el("div") });
    box.replaceChildren(this.inner);
    box.onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(box);
  }

  show(items, index) {
    this.items = items;
    this.inner.style.paddingTop = 0; // or the old padding would keep a shorter list long
    this.inner.style.height = `${items.length * Rows.HEIGHT}px`;
    const { box } = this;
    const top = index * Rows.HEIGHT;
    if (index >= 0 && (top < box.scrollTop || top + Rows.HEIGHT > box.scrollTop + box.clientHeight)) {
      box.scrollTop = top - box.clientHeight / 2;
    }
    this.draw();
  }

  draw() {
    const count = Math.ceil(this.box.clientHeight / Rows.HEIGHT) + 10;
    const first = Math.max(Math.min(Math.floor(this.box.scrollTop / Rows.HEIGHT) - 5, this.items.length - count), 0);
    const hadFocus = this.inner.contains(document.activeElement);
    this.inner.style.paddingTop = `${first * Rows.HEIGHT}px`;
    this.inner.replaceChildren(...this.items.slice(first, first + count).map(this.drawRow));
    if (hadFocus) this.box.focus({ preventScroll: true });
  }
}
