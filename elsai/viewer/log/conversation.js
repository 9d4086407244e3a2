// The messages and the state, as they stood at one event.

import { el } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { blockNode } from "./blocks.js";
import { isCurrent } from "./data.js";
import { diffsUnder } from "./files.js";
import { linkTo, MAIN_EVENTS } from "./place.js";
import { markMatches } from "./search.js";
import { labelled, longText, nothingHere } from "./text.js";

/** @import { Entry, Json } from "./data.js" */
/** @import { Scene } from "./place.js" */

const MESSAGES_AT_FIRST = 40;

/**
 * @param {HTMLElement} panel
 * @param {Scene} scene
 */
export function drawConversation(panel, scene) {
  const seq = momentOf(scene);
  const entries = scene.log.messages.filter((entry) => entry.from <= seq);
  const values = scene.log.values.filter((value) => isCurrent(value, seq));
  panel.append(entries.length ? messageList(panel, scene, entries, seq) : nothingHere("No messages yet."));
  if (values.length) {
    const nodes = values.map(({ key, value }) => labelled("", key, longText(JSON.stringify(value), "code")));
    panel.append(el("h3", {}, "State"), ...nodes);
  }
  panel.scrollTop = panel.scrollHeight;
}

/**
 * A reply joins the history some events after it came. Where the timeline leaves those out, this takes them in.
 * @param {Scene} scene
 */
function momentOf({ event, log, filter }) {
  if (filter !== MAIN_EVENTS || event.isRoutine) return event.seq;
  const nextMain = log.events
    .slice(event.seq)
    .find((each) => !each.isRoutine && each.type !== "VerdictEvent");
  return nextMain ? nextMain.seq - 1 : log.events.length;
}

/**
 * Show the last of some messages, with a button for earlier ones.
 * @param {HTMLElement} panel
 * @param {Scene} scene
 * @param {Entry[]} entries One that is `from` 0 was never in the history.
 * @param {number} seq The event as of which they are shown.
 */
export function messageList(panel, scene, entries, seq) {
  let first = entries.length;
  const earlier = el("button", { class: "earlier", onclick: showEarlier });
  const list = el("div", {}, earlier);

  /** @param {number} more */
  function add(more) {
    const end = first;
    first = Math.max(first - more, 0);
    const nodes = entries
      .slice(first, end)
      .map((entry, index) => messageNode(scene, entry, entries[first + index - 1], seq));
    earlier.after(...nodes);
    earlier.hidden = first === 0;
    earlier.textContent = `Show earlier messages (${count(first)})`;
  }

  function showEarlier() {
    const fromTheEnd = panel.scrollHeight - panel.scrollTop;
    add(3 * (entries.length - first));
    markMatches(list, scene.search);
    panel.scrollTop = panel.scrollHeight - fromTheEnd;
    panel.focus({ preventScroll: true });
  }

  add(MESSAGES_AT_FIRST);
  return list;
}

/**
 * @param {Scene} scene
 * @param {Entry} entry
 * @param {Entry | undefined} previous Which has the calls, if this one has their results.
 * @param {number} seq
 */
function messageNode(scene, entry, previous, seq) {
  const { role, content } = entry.message;
  const hasResults = content.some((block) => block.toolResult);
  const endedAt = entry.to !== undefined && entry.to <= seq ? entry.to : 0;
  const calls = (previous?.message.content ?? []).flatMap((block) => block.toolUse ?? []);
  const toolOf = (/** @type {Json} */ block, /** @type {number} */ index) =>
    calls[index]?.toolUseId === block.toolResult?.toolUseId ? calls[index]?.name : undefined;
  const speaker = hasResults ? "tools" : role;
  const classes = ["message", speaker, endedAt && "gone", entry.from >= scene.event.seq && "new"];
  return el(
    "article",
    { class: classes.filter(Boolean).join(" ") },
    el(
      "div",
      { class: "who" },
      el("b", {}, entry.by ?? speaker),
      entry.from > 0 && linkTo(scene, entry.from),
      endedAt > 0 && el("span", { class: "badge tone-warn" }, `${entry.fate} by `, linkTo(scene, endedAt)),
    ),
    content.map((block, index) => blockNode(block, toolOf(block, index))),
    hasResults && diffsUnder(scene, entry),
  );
}
