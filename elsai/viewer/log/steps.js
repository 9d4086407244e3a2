// A workflow's steps, as they stood at one event.

import { el } from "../shared/dom.js";
import { badge } from "../shared/status.js";
import { tellingEvent } from "./data.js";
import { linkTo } from "./place.js";
import { Rows } from "./rows.js";
import { markMatches } from "./search.js";
import { nothingHere } from "./text.js";

/** @import { Tone } from "../shared/status.js" */
/** @import { LogEvent, Step } from "./data.js" */
/** @import { Scene } from "./place.js" */

/** @type {Record<string, [words: string, tone: Tone]>} By the type of a step's latest event. */
const STATES = {
  StepsRequestedEvent: ["asked for", "plain"],
  StepsSetAsideEvent: ["set aside", "warn"],
  ToolStartedEvent: ["running", "info"],
  InterruptEvent: ["waiting", "warn"],
  AnswerEvent: ["answered", "info"],
  WaitStartedEvent: ["sleeping", "warn"],
  WaitEndedEvent: ["woken", "info"],
  SubAgentPausedEvent: ["waiting", "warn"],
};

/**
 * @param {HTMLElement} panel
 * @param {Scene} scene
 * @returns {(scene: Scene) => void} Draws them again, since a step's sub-agent may have begun its log.
 */
export function drawSteps(panel, scene) {
  const { seq } = scene.event;
  const steps = scene.log.steps.filter((step) => step.events[0] <= seq);
  /** @type {Rows<{scene: Scene, step: Step}>} */
  const rows = new Rows("Steps", (item) => rowOf(item.scene, item.step));
  const itemsIn = (/** @type {Scene} */ scene) => steps.map((step) => ({ scene, step }));
  const selected = steps.findLastIndex((step) => step.events.includes(seq));
  panel.append(steps.length ? rows.element : nothingHere("No step has been asked for yet."));
  rows.show(itemsIn(scene), selected < 0 ? steps.length - 1 : selected);
  return (later) => rows.show(itemsIn(later));
}

/**
 * @param {Scene} scene
 * @param {Step} step
 */
function rowOf(scene, step) {
  const events = step.events.filter((seq) => seq <= scene.event.seq).map((seq) => scene.log.events[seq - 1]);
  const latest = events[events.length - 1];
  const [words, tone] = stateAfter(latest);
  const childId = events.findLast((event) => event.fields.child)?.fields.child;
  const child = scene.logs.find((log) => log.id === childId);
  const target = child
    ? el("a", { class: "child", href: scene.href({ event: tellingEvent(child) }) }, `${step.target} ↗`)
    : step.target;
  const row = el(
    "div",
    { class: "row step", "aria-current": String(latest === scene.event) },
    el("span", { class: "title" }, linkTo(scene, latest.seq, step.name)),
    el("span", {}, target),
    el("span", {}, badge(words, tone)),
    el("span", { class: "summary" }, outcomeOf(latest).slice(0, 300)),
  );
  markMatches(row, scene.search);
  return row;
}

/**
 * @param {LogEvent} event
 * @returns {[words: string, tone: Tone]}
 */
function stateAfter({ type, fields }) {
  if (fields.expired) return ["expired", "bad"];
  if (type !== "AfterToolCallEvent") return STATES[type];
  return fields.result.status === "error" ? [fields.outcome ?? "failed", "bad"] : ["done", "good"];
}

/**
 * Say what a step has given, or what it waits for.
 * @param {LogEvent} event
 * @returns {string}
 */
function outcomeOf({ type, fields, summary }) {
  const block = fields.result?.content[0];
  if (block) return block.text ?? JSON.stringify(block.json ?? "(a file)");
  return type === "WaitStartedEvent" ? summary : (fields.reason ?? "");
}
