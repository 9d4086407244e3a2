// The parts of a conversation, each drawn as what it is. Their types are as in elsai/server/_transcripts/entries.py.

import { el } from "../../shared/dom.js";
import { personName, timeNode } from "../../shared/format.js";
import { icon } from "../../shared/icons.js";
import { badge, statusWords } from "../../shared/status.js";
import { notice } from "../components.js";
import { address } from "../router.js";
import { ownSignature } from "../signature.js";
import { attachmentNode, fileName } from "./attachments.js";
import { showMarkdown } from "./markdown.js";

/** @import { Child } from "../../shared/dom.js" */
/** @import { IconName } from "../../shared/icons.js" */
/** @import { Question } from "../questions/outcomes.js" */
/** @import { Attachment } from "./attachments.js" */
/** @import { Call } from "./calls.js" */
/**
 * @typedef {object} Prompt
 * @property {"prompt"} type
 * @property {number} seq
 * @property {number} source
 * @property {number} run
 * @property {string} time
 * @property {string | null} by
 * @property {string} text
 * @property {Attachment[]} files
 * @property {boolean} was_sent
 * @property {string | null} refusal
 */
/** @typedef {{type: "reply", seq: number, id: string, run: number, agent: string | null, text: string, html: string}} Reply */
/** @typedef {{type: "handoff", seq: number, source: string | null, to: string}} Handoff */
/** @typedef {{type: "failed_try", seq: number, error: string, until: string}} FailedTry */
/** @typedef {{type: "retry", seq: number, by: string | null}} Retry */
/**
 * @typedef {object} Ending
 * @property {"ending"} type
 * @property {number} seq
 * @property {number} run
 * @property {string} stop_reason
 * @property {string | null} error
 * @property {number | null} failed_at
 * @property {boolean} can_retry
 */
/** @typedef {Prompt | Reply | Call | Question | Handoff | FailedTry | Retry | Ending} Entry */
/** @typedef {{text: string, files: Attachment[], order: string | null, not_before: string | null}} Queued */

const ANSWERED = ["end_turn", "stop_sequence"];
/** @type {Map<string, [string, import("../../shared/status.js").Tone]>} */
const SETBACKS = new Map([
  ["error", ["The run failed", "bad"]],
  ["cancelled", ["Stopped before it had finished", "plain"]],
]);

/**
 * @param {Prompt} prompt
 * @param {string} log
 * @param {Child} actions
 */
export function promptNode(prompt, log, actions) {
  const files = prompt.files.map((file, index) =>
    attachmentNode(file, { id: log, seq: prompt.source, index }),
  );
  const author = prompt.was_sent ? "Sent to the run" : authorOf(prompt.by);
  return el(
    "div",
    { class: "prompt" },
    bubble(prompt.text, files),
    prompt.refusal !== null && notice("warn", `A guard kept this from the agent. ${prompt.refusal}`),
    el("div", { class: "byline soft small" }, el("span", {}, author, " · ", timeNode(prompt.time)), actions),
  );
}

/**
 * @param {Queued} queued
 * @param {Child} actions
 */
export function queuedNode({ text, files, not_before }, actions) {
  const isForLater = not_before !== null && Date.parse(not_before) > Date.now();
  const when = isForLater ? ["It is due on ", timeNode(not_before)] : "The agent has not seen it yet";
  return el(
    "div",
    { class: "prompt queued" },
    bubble(
      text,
      files.map((file) => el("span", { class: "attachment" }, fileName(file.name))),
    ),
    el("div", { class: "byline soft small" }, badge("Queued"), el("span", {}, when), actions),
  );
}

/**
 * @param {string} text
 * @param {HTMLElement[]} files
 */
function bubble(text, files) {
  return [
    files.length > 0 && el("div", { class: "attachments" }, files),
    text && el("div", { class: "bubble text", dir: "auto" }, text),
  ];
}

/** @param {string | null} signature */
function authorOf(signature) {
  if (signature === null) return "User";
  return signature === ownSignature() ? "You" : personName(signature);
}

/** @param {string | null} agent */
export function speakerNode(agent) {
  const name = agent ?? "Agent";
  const initial = el("span", { class: "initial", "aria-hidden": "true" }, [...name][0]?.toUpperCase());
  return el("p", { class: "speaker" }, initial, el("b", {}, name));
}

/** @param {string} html */
export function replyNode(html) {
  return showMarkdown(el("div", { class: "reply", dir: "auto" }), html);
}

/** @param {Handoff} handoff */
export function handoffNode({ source, to }) {
  return divider("right", `${source ?? "The agent"} handed the conversation to ${to}`);
}

export function retryNode() {
  return divider("retry", "Taken up again");
}

/**
 * @param {IconName} name
 * @param {string} words
 */
function divider(name, words) {
  return el("p", { class: "divider soft small" }, icon(name), el("span", {}, words));
}

/** @param {FailedTry} failedTry */
export function failedTryNode({ error, until }) {
  const words = el("span", {}, "The model failed, so it gets another try on ", timeNode(until), `. ${error}`);
  return el("p", { class: "failed-try soft small" }, icon("warning"), words);
}

/**
 * A run that has answered needs no words. Any other says how it ended, and leads to that place in the log.
 * @param {Ending} ending
 * @param {string} log
 * @param {Child} actions
 */
export function endingNode({ seq, run, stop_reason, error, failed_at }, log, actions) {
  if (ANSWERED.includes(stop_reason)) return el("div", { class: "ending" }, actions);
  const hasFailed = stop_reason === "error";
  const wasStopped = stop_reason === "cancelled";
  const href = address("log", { id: log, run, event: hasFailed ? (failed_at ?? seq) : seq });
  const [headline, tone] = SETBACKS.get(stop_reason) ?? [statusWords(stop_reason), "warn"];
  const box = notice(
    tone,
    el("p", { class: "headline" }, icon(wasStopped ? "stop" : "warning"), el("b", {}, headline)),
    error && el("pre", { class: "text" }, error),
    el(
      "div",
      { class: "toolbar" },
      actions,
      el("a", { class: "button", href }, icon("log"), "See the trace"),
    ),
  );
  box.classList.add("setback");
  return box;
}

/** @param {Ending} ending */
export function hasAnswered(ending) {
  return ANSWERED.includes(ending.stop_reason);
}
