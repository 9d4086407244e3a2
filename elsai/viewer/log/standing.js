// What a log waits for, what waits for it, and what people have thought of it.

import { el } from "../shared/dom.js";
import { count, timeNode } from "../shared/format.js";
import { badge } from "../shared/status.js";
import { linkTo } from "./place.js";
import { longText } from "./text.js";

/** @import { Tone } from "../shared/status.js" */
/** @import { Queued, Question, Wait } from "./data.js" */
/** @import { Scene } from "./place.js" */

const LINES_AT_FIRST = 3;
const LOWEST_GOOD_SCORE = 0.5;

/** @param {Scene} scene */
export function standingOf(scene) {
  const { questions, waits, held, queued, waker, obstacle } = scene.log.standing;
  const wakerLines = waker ? [el("div", { class: "aside" }, waker)] : [];
  const questionLines = questions.map((question) => questionLine(scene, question));
  const waitLines = waits.map((wait) => waitLine(scene, wait));
  const heldLines = held.map(([seq, text]) => el("div", {}, linkTo(scene, seq, text)));
  const feedbackLines = scene.log.feedback.map((seq) => feedbackLine(scene, seq)).reverse();
  return [
    ...partOf("Cannot go on", "bad", obstacle ? [longText(obstacle)] : []),
    ...partOf("Waits for an answer", "warn", questionLines, waits.length ? [] : wakerLines),
    ...partOf("Sleeps", "accent", waitLines, wakerLines),
    ...partOf("Signals not yet taken", "plain", heldLines),
    ...partOf("Queued", "plain", queued.map(queuedLine)),
    ...partOf("Feedback", "plain", feedbackLines),
  ];
}

/**
 * Give some lines under a heading, or nothing if there are none.
 * @param {string} heading
 * @param {Tone} tone
 * @param {HTMLElement[]} lines
 * @param {HTMLElement[]} [below]
 */
export function partOf(heading, tone, lines, below = []) {
  if (!lines.length) return [];
  const rest = lines.slice(LINES_AT_FIRST);
  const folded = rest.length > 0 && el("details", {}, el("summary", {}, `${count(rest.length)} more`), rest);
  const body = el("dd", {}, lines.slice(0, LINES_AT_FIRST), folded, below);
  return [el("div", { class: `part tone-${tone}` }, el("dt", {}, heading), body)];
}

/**
 * @param {Scene} scene
 * @param {Question} question
 */
function questionLine(scene, { seq, reason, call, expires }) {
  return el(
    "div",
    {},
    linkTo(scene, seq, reason || "A call needs approval."),
    call && [" ", el("code", {}, call)],
    expires && [" It expires on ", timeNode(expires), "."],
  );
}

/**
 * @param {Scene} scene
 * @param {Wait} wait
 */
function waitLine(scene, wait) {
  const deadline = wait.until ? [" until ", timeNode(wait.until)] : [];
  return el("div", {}, linkTo(scene, wait.seq, wait.name), whatItAwaits(wait), deadline, ".");
}

/** @param {Wait} wait */
function whatItAwaits({ signal, is_backoff: isBackoff, is_clients: isClients }) {
  if (isBackoff) return " has failed, and its next try waits";
  if (isClients) return " waits for its client's result";
  return signal ? [" waits for the signal ", el("code", {}, signal)] : " sleeps";
}

/** @param {Queued} queued */
function queuedLine({ kind, text, due }) {
  return el("div", {}, el("b", {}, kind), due && [" for ", timeNode(due)], text && `: ${text}`);
}

/**
 * @param {Scene} scene
 * @param {number} seq
 */
function feedbackLine(scene, seq) {
  const { about, name, score, comment } = scene.log.events[seq - 1].fields;
  const ending = scene.log.events.findLast((event) => event.run === about && event.type !== "FeedbackEvent");
  return el(
    "div",
    {},
    badge(`${name} ${score}`, score < LOWEST_GOOD_SCORE ? "bad" : "good"),
    " for ",
    linkTo(scene, ending?.seq ?? seq, `run ${about}`),
    comment && [": ", longText(comment, "q", 300)],
  );
}
