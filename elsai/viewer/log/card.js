// The selected event, in words.

import { el } from "../shared/dom.js";
import { count, duration, money, personName, timeNode } from "../shared/format.js";
import { badge } from "../shared/status.js";
import { tellingEvent } from "./data.js";
import { diagramOf } from "./diagram.js";
import { changesAt } from "./files.js";
import { linkTo } from "./place.js";
import { excerptOf, patternOf, searchableText } from "./search.js";
import { labelled, longText } from "./text.js";

/** @import { Edge, Json, LogEvent } from "./data.js" */
/** @import { Scene } from "./place.js" */

const SIGNATURE = "elsai.by"; // the key under which a server logs who has asked or answered
const LONGEST_WHOLE_ERROR = 100_000;

/**
 * @param {Scene} scene
 * @param {Edge[]} edges
 */
export function cardOf(scene, edges) {
  const { event } = scene;
  const heading = el(
    "h2",
    { class: `is-${event.tone}` },
    el("span", { class: "seq" }, `#${event.seq}`),
    " ",
    event.title,
    event.isRewound && [" ", badge("rewound", "warn")],
  );
  const facts = factsOf(event).map((fact) => el("span", {}, fact));
  const about = el(
    "div",
    { class: "about" },
    heading,
    el("p", { class: "facts" }, facts),
    el("p", { class: "facts links" }, linksOf(scene)),
  );
  const body = bodyOf(event);
  const isMatchInSight = patternOf(scene.search).test(`${heading.textContent} ${body.textContent}`);
  return [diagramOf(edges, event), about, body, ...(isMatchInSight ? [] : matchOf(scene))];
}

/** @param {LogEvent} event */
function factsOf({ log, seconds, run, type, fields }) {
  const time = new Date(new Date(log.began).getTime() + seconds * 1000);
  const milliseconds = fields.latency_ms ?? fields.duration_ms;
  const { inputTokens = 0, outputTokens = 0 } = fields.usage ?? {};
  const deadline = fields.until ?? fields.expires;
  const facts = [
    timeNode(time),
    `+${duration(seconds)}`,
    run > 0 && `run ${run}`,
    fields.metadata?.[SIGNATURE] && `by ${personName(String(fields.metadata[SIGNATURE]))}`,
    deadline && el("span", {}, "until ", timeNode(deadline)),
    fields.model_id,
    milliseconds !== undefined && `took ${duration(milliseconds / 1000)}`,
    fields.usage && `${count(inputTokens)} tokens in, ${count(outputTokens)} out`,
    fields.cost > 0 && money(fields.cost),
    el("code", {}, type),
  ];
  return facts.filter(Boolean);
}

/** @param {Scene} scene */
function linksOf(scene) {
  const { event, logs } = scene;
  const { child, idempotency_key: key, subject, received } = event.fields;
  const subAgent = logs.find((log) => log.id === (child ?? key));
  const hasChanges = changesAt(event).length > 0;
  return [
    subject && linkTo(scene, subject, `About event ${subject}`),
    received && linkTo(scene, received, `It came at event ${received}`),
    hasChanges && el("a", { href: scene.href({ tab: "Files" }) }, "Show the diff"),
    subAgent && el("a", { href: scene.href({ event: tellingEvent(subAgent) }) }, "Open the sub-agent's log"),
  ];
}

/**
 * An error is shown whole. Anything else has its summary, and the tabs for the rest.
 * @param {LogEvent} event
 */
function bodyOf({ fields, summary }) {
  const { error, result, tool_use: call } = fields;
  if (!error && result?.status !== "error") return el("p", { class: "text said" }, summary);
  const failure = error ? `${error.type}: ${error.message}` : result.content.map(textOfBlock).join("\n");
  return el(
    "div",
    { class: "said" },
    call && labelled("call", call.step ?? call.name, longText(JSON.stringify(call.input), "code", 300)),
    fields.failed_hook && el("p", {}, `The hook ${fields.failed_hook} has failed.`),
    el("div", { class: "failure" }, longText(failure, "pre", LONGEST_WHOLE_ERROR)),
  );
}

/** @param {Json} block */
function textOfBlock(block) {
  return block.text ?? JSON.stringify(block.json ?? "(a file)");
}

/**
 * Show where in its data an event has what was searched for.
 * @param {Scene} scene
 */
function matchOf({ event, search }) {
  const pattern = patternOf(search);
  const text = searchableText(event);
  return pattern.test(text)
    ? [labelled("", "found", el("code", { class: "excerpt" }, excerptOf(text, pattern)))]
    : [];
}
