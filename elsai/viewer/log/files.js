// What has changed in a workspace: under the results of the calls that did it, and in a tab of its own.

import { el } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { isToolStart, nameOf } from "./data.js";
import { linkTo } from "./place.js";
import { patternOf } from "./search.js";

/** @import { Change, Entry, FileDiff, Log, LogEvent } from "./data.js" */
/** @import { Scene } from "./place.js" */

/** @type {Record<string, string>} */
const KINDS_OF_LINE = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };
const LINES_AT_FIRST = 40;

/**
 * List the changes that an event tells of, or that its call has made.
 * @param {LogEvent} event
 */
export function changesAt({ log, seq, type, fields }) {
  if (type === "FilesChangedEvent") {
    return log.changes.filter((change) => change.log === log.id && change.seq === seq);
  }
  return changesInBatch(log, seq).filter((change) => change.call?.fields.call === fields.call);
}

/**
 * Show the changes that were made by the calls whose results a message has.
 * @param {Scene} scene
 * @param {Entry} entry
 */
export function diffsUnder({ log, search }, entry) {
  const wasAddedThen = log.events[entry.from - 1]?.type === "MessageAddedEvent";
  return wasAddedThen ? changesInBatch(log, entry.from).map((change) => changeNode(change, search)) : [];
}

/**
 * List the changes of the batch of calls that an event is in, or has ended.
 * @param {Log} log
 * @param {number} seq
 */
function changesInBatch(log, seq) {
  if (!log.changes.length) return [];
  const earlier = log.events.slice(0, seq);
  const start = earlier.findLastIndex((event) => /BeforeTools|StepsRequested/.test(event.type));
  const calls = earlier.slice(start + 1).filter(isToolStart);
  const keys = new Set(calls.map((call) => call.fields.idempotency_key));
  return log.changes.filter((change) => keys.has(change.key));
}

/**
 * @param {HTMLElement} panel
 * @param {Scene} scene
 * @returns {(scene: Scene) => void} Adds the changes that have come since.
 */
export function drawFiles(panel, scene) {
  const { changes } = scene.log;
  const selected = changesAt(scene.event);
  const open = selected.length ? selected : changes.slice(-1);
  panel.append(...changes.map((change) => foldedChange(scene, change, open.includes(change))));
  panel.scrollTop = /** @type {HTMLElement | null} */ (panel.querySelector("[open]"))?.offsetTop ?? 0;
  return (later) => {
    const added = later.log.changes.slice(panel.childElementCount);
    panel.append(...added.map((change) => foldedChange(later, change, false)));
  };
}

/**
 * Its diff is drawn only once it is opened.
 * @param {Scene} scene
 * @param {Change} change
 * @param {boolean} isOpen
 */
function foldedChange(scene, change, isOpen) {
  const author = { call: change.tool, rewind: "a rewind", outside: "somebody else" }[change.cause];
  const details = el("details", {}, el("summary", {}, el("b", {}, author), " ", change.paths.join(", ")));

  function fill() {
    const isFilled = details.childElementCount > 1;
    if (isFilled) return;
    details.append(el("p", { class: "facts" }, linkToCause(scene, change)), changeNode(change, scene.search));
  }

  details.addEventListener("toggle", fill);
  details.open = isOpen || change.files.some((file) => hasMatch(file, scene.search));
  if (details.open) fill();
  return details;
}

/**
 * @param {Scene} scene
 * @param {Change} change
 */
function linkToCause(scene, { call, seq }) {
  if (!call) return linkTo(scene, seq, `At event ${seq}`);
  const text = call.log === scene.log ? `At event ${call.seq}` : `In the log of ${nameOf(call.log)}`;
  return el("a", { href: scene.href({ event: call, tab: "Files" }) }, text);
}

/**
 * @param {FileDiff} file
 * @param {string} search
 */
function hasMatch(file, search) {
  return search !== "" && patternOf(search).test(file[3]);
}

/**
 * @param {Change} change
 * @param {string} search
 */
function changeNode({ files, note }, search) {
  const nodes = files.map((file) => {
    const [path, status, notes, text] = file;
    const facts = [status, ...notes].map((fact) => el("span", {}, fact));
    const lines = text.split("\n");
    return el(
      "div",
      { class: "file" },
      el("div", { class: "facts" }, el("b", {}, path), facts),
      text && linesNode(lines, hasMatch(file, search) ? lines.length : LINES_AT_FIRST),
    );
  });
  return el("div", { class: "diff" }, nodes, note && el("p", { class: "facts" }, note));
}

/**
 * @param {string[]} lines
 * @param {number} shown
 * @returns {HTMLElement}
 */
function linesNode(lines, shown) {
  const showAll = () => node.replaceWith(linesNode(lines, lines.length));
  /** @type {HTMLElement} */
  const node = el(
    "pre",
    { class: "text" },
    lines.slice(0, shown).map((line) => el("div", { class: KINDS_OF_LINE[line[0]] }, line)),
    lines.length > shown && el("button", { onclick: showAll }, `Show all ${count(lines.length)} lines`),
  );
  return node;
}
