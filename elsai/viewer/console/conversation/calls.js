// A tool's call or a workflow's step: one line, which opens to its input and result.

import { el } from "../../shared/dom.js";
import { count, duration, timeNode } from "../../shared/format.js";
import { icon } from "../../shared/icons.js";
import { badge } from "../../shared/status.js";
import { address } from "../router.js";

/** @import { Tone } from "../../shared/status.js" */
/** @typedef {{until: string | null, signal: string | null, error: string | null, is_for_a_client: boolean}} Wait */
/** @typedef {{toolUseId: string, seq: number, message: string, done: number | null, total: number | null}} Progress */
/**
 * As in elsai/server/_transcripts/entries.py.
 * @typedef {object} Call
 * @property {"call"} type
 * @property {number} seq
 * @property {number} run
 * @property {string | null} agent
 * @property {string} tool_use_id
 * @property {string} name
 * @property {string} input
 * @property {string | null} step
 * @property {"tool" | "agent" | "question" | "wait" | null} step_kind
 * @property {keyof typeof STATUSES} status
 * @property {string | null} result
 * @property {number} seconds
 * @property {string | null} child
 * @property {Record<string, Wait>} waits
 */

/** @satisfies {Record<string, [string, Tone]>} */
const STATUSES = {
  pending: ["Not begun", "plain"],
  asking: ["Needs an answer", "warn"],
  running: ["Running", "info"],
  waiting: ["Waiting", "accent"],
  done: ["Done", "good"],
  failed: ["Failed", "bad"],
  denied: ["Denied", "plain"],
  skipped: ["Did not run", "plain"],
  unknown: ["Outcome unknown", "warn"],
  recorded: ["Not repeated", "plain"],
};

/**
 * @param {Call} call
 * @param {string} log
 */
export function callNode(call, log) {
  const [words, tone] = STATUSES[call.status];
  const summary = el(
    "summary",
    {},
    icon("right"),
    el("span", { class: "soft" }, kindOf(call)),
    el("b", {}, call.step ?? call.name),
    el("span", { class: "gist soft grow" }, gistOf(call)),
    call.seconds >= 0.1 && el("span", { class: "soft small figure" }, duration(call.seconds)),
    badge(words, tone),
  );
  const details = el("details", {}, summary);
  details.addEventListener("toggle", () => details.append(detailsOf(call, log)), { once: true });
  const waits = Object.values(call.waits).map(waitNode);
  const progress =
    call.status === "running" &&
    el("div", { class: "progress", "data-call": call.tool_use_id, "data-seq": call.seq });
  return el("div", { class: call.step === null ? "call" : "call step" }, details, waits, progress);
}

/** @param {Call} call */
function kindOf({ step, child }) {
  if (step !== null) return "Step";
  return child === null ? "Tool" : "Sub-agent";
}

/** @param {Call} call */
function gistOf({ step, step_kind, name, input, result, status }) {
  if (status === "failed") return result;
  if (step === null)
    return input
      .slice(0, 200)
      .replace(/^\{|\}$/g, "")
      .replace(/^ *"([^"\n]*)":/gm, "$1:");
  if (step_kind === "question") return "asks a person";
  if (step_kind === "wait") return name === "sleep" ? "sleeps" : "waits for a signal";
  if (step_kind === "agent") return `by the agent ${name}`;
  return name === step ? "" : `runs ${name}`;
}

/**
 * @param {Call} call
 * @param {string} log
 */
function detailsOf(call, log) {
  /** @type {(heading: string, text: string) => HTMLElement[]} */
  const part = (heading, text) => [
    el("p", { class: "soft small" }, heading),
    el("pre", { class: "text" }, text),
  ];
  return el(
    "div",
    { class: "call-details" },
    part("Input", call.input),
    call.result !== null &&
      part(call.status === "recorded" ? "Its result from before the rewind" : "Result", call.result),
    el(
      "div",
      { class: "toolbar" },
      el("a", { class: "button", href: address("log", { id: log, event: call.seq }) }, "See it in the log"),
      call.child &&
        el(
          "a",
          { class: "button", href: address("log", { id: log, sub: call.child }) },
          "See the sub-agent's log",
        ),
    ),
  );
}

/** @param {Wait} wait */
function waitNode({ until, signal, error, is_for_a_client }) {
  const deadline = until && [timeNode(until), " (", timeNode(until, { relative: true }), ")"];
  /** @type {import("../../shared/dom.js").Child[]} */
  let words = ["Sleeps until ", deadline];
  if (error) words = ["It failed, and gets another try on ", deadline];
  else if (is_for_a_client)
    words = ["Waits for the user's browser to run it", deadline && ", until ", deadline];
  else if (signal)
    words = ["Waits for the signal ", el("code", {}, signal), deadline && ", until ", deadline];
  return el("p", { class: "wait" }, icon("clock"), el("span", {}, ...words, ". ", error));
}

/** @param {Progress} progress */
export function progressNodes({ message, done, total }) {
  const hasAScale = done !== null && total !== null && total > 0;
  const figures = done !== null && (hasAScale ? `${count(done)} of ${count(total)}` : count(done));
  return [
    el("progress", {
      value: hasAScale && done,
      max: hasAScale && total,
      "aria-label": message || "Progress",
    }),
    el("span", { class: "grow" }, message),
    el("span", { class: "figure" }, figures),
  ];
}
