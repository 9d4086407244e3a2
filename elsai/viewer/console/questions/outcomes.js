// What has become of a question, in words. What came of an answer counts for more than the answer itself.

import { el } from "../../shared/dom.js";
import { personName, timeNode } from "../../shared/format.js";
import { operator } from "../operator.js";
import { ownSignature } from "../signature.js";
import { valueNode } from "./values.js";

/** @import { Tone } from "../../shared/status.js" */
/** @import { Schema } from "./schemas.js" */
/**
 * These three are as in elsai/server/_transcripts/questions.py.
 * @typedef {object} Answer
 * @property {"approved" | "always" | "covered" | "edited" | "denied" | "responded" | "expired"} kind
 * @property {string} time
 * @property {any} detail
 * @property {string | null} by
 * @property {string | null} key
 * @property {boolean} is_waiting
 */
/**
 * @typedef {object} Effect
 * @property {"running" | "ran" | "failed" | "overruled" | "asked_again" | "not_run" | "unknown"} kind
 * @property {string} text
 * @property {string | null} guard
 * @property {unknown} input
 */
/**
 * @typedef {object} Standing
 * @property {"approval" | "crash" | "question"} kind
 * @property {boolean} is_open
 * @property {string} time
 * @property {string | null} expires
 * @property {Answer | null} answer
 * @property {Effect | null} effect
 */
/**
 * @typedef {object} Asked
 * @property {"question"} type
 * @property {string} id
 * @property {number} seq
 * @property {number} run
 * @property {{name: string, input: Record<string, any>}} tool_use
 * @property {string} reason
 * @property {boolean} can_stand
 * @property {string | null} child
 * @property {Schema | null} schema
 * @property {string} prompt
 * @property {boolean} may_answer
 * @typedef {Asked & Standing} Question
 */

/** @type {Partial<Record<Effect["kind"], [string, Tone]>>} */
const SETBACKS = {
  overruled: ["Overruled by a guard", "bad"],
  asked_again: ["Asked again", "warn"],
  not_run: ["Did not run", "warn"],
  failed: ["Approved, and failed", "bad"],
  unknown: ["Outcome unknown", "warn"],
};

/**
 * Sum a question up, for a badge.
 * @param {Standing} question
 * @returns {[words: string, tone: Tone]}
 */
export function verdictOn({ kind, is_open, answer, effect }) {
  if (is_open) return ["Needs an answer", "warn"];
  if (answer === null) return ["Cancelled", "plain"];
  if (answer.kind === "expired") return ["Expired", "warn"];
  const setback = effect && SETBACKS[effect.kind];
  if (setback) return setback;
  if (answer.is_waiting) return ["Answer received", "info"];
  if (answer.kind === "denied") return [kind === "question" ? "Answered no" : "Denied", "plain"];
  if (answer.kind === "responded") return ["Answered", "good"];
  if (kind === "question") return ["Answered yes", "good"];
  if (effect?.input) return ["Changed by a guard", "warn"];
  return [answer.kind === "edited" ? "Approved as edited" : "Approved", "good"];
}

/**
 * Name whoever gave an answer.
 * @param {Answer} answer
 */
export function authorOf({ kind, by }) {
  if (kind === "covered") return "a standing approval";
  if (by === null) return "a program";
  const isSurelyTheirs = by === ownSignature() && !operator.has_the_token; // several may share the token
  return isSurelyTheirs ? "you" : personName(by);
}

/**
 * Tell who answered a question that is over, with what, and what came of that.
 * @param {Question} question
 * @param {boolean} isOwn Whether its answer is the one that was given on this page.
 */
export function recordOf(question, isOwn) {
  const { answer, effect } = question;
  if (answer === null) return step("Cancelled, with no answer.");
  if (answer.kind === "expired") {
    const consequence = question.kind === "question" ? "" : " That denied the call.";
    return step(`Nobody answered in time.${consequence}`, answer.time);
  }
  const original = answer.kind === "responded" ? undefined : question.tool_use.input;
  const author = isOwn ? "you" : authorOf(answer);
  const hasADetail =
    ["denied", "edited", "responded"].includes(answer.kind) && answer.detail !== null && answer.detail !== "";
  return [
    step(
      answerInWords(question, answer, author),
      answer.time,
      hasADetail && valueNode(answer.detail, original),
    ),
    answer.is_waiting && step("The run takes this answer as soon as it can."),
    effect?.input
      ? step(`${guardIn(effect)} changed the input to:`, null, valueNode(effect.input, original))
      : null,
    effect &&
      step(effectInWords(question, effect), null, effect.text && el("pre", { class: "text" }, effect.text)),
  ];
}

/**
 * @param {string} words
 * @param {string | null} [time]
 * @param {Node | string | false} [detail]
 */
function step(words, time, detail) {
  return el("li", {}, el("p", {}, el("span", {}, words), " ", time && timeNode(time)), detail);
}

/**
 * @param {Question} question
 * @param {Answer} answer
 * @param {string} author
 */
function answerInWords({ kind }, answer, author) {
  if (answer.kind === "responded") return `Answered by ${author}.`;
  if (answer.kind === "edited") return `Edited by ${author}.`;
  if (answer.kind === "denied") return `${kind === "question" ? "Answered no" : "Denied"} by ${author}.`;
  if (answer.kind === "always") {
    const inputs = answer.detail === "tool" ? "any input" : "this input";
    return `Approved by ${author}, and from now on with ${inputs}.`;
  }
  return `${kind === "question" ? "Answered yes" : "Approved"} by ${author}.`;
}

/**
 * @param {Question} question
 * @param {Effect} effect
 */
function effectInWords({ kind }, effect) {
  const overruling = `${guardIn(effect)} overruled that${kind === "question" ? "" : ", and the call did not run"}.`;
  return {
    running: "The call is under way.",
    ran: "The call ran.",
    failed: "The call ran, and failed.",
    overruled: overruling,
    asked_again: "That did not settle it, and it was asked again.",
    not_run: "The call did not run.",
    unknown: "The call began, and nobody knows whether it took effect.",
  }[effect.kind];
}

/** @param {Effect} effect */
function guardIn({ guard }) {
  return guard ? `The guard ${guard}` : "A guard";
}

/**
 * Give such as "Approve refund?".
 * @param {Standing["kind"]} kind
 * @param {string} tool
 * @param {string} reason
 */
export function headingFor(kind, tool, reason) {
  if (kind === "question") return reason || "A question";
  return kind === "crash" ? `Run ${tool} again?` : `Approve ${tool}?`;
}
