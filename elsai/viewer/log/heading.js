// What a log is: whose, how it stands, and what it has used.

import { el } from "../shared/dom.js";
import { count, money, timeNode } from "../shared/format.js";
import { labelChips, statusBadge } from "../shared/status.js";
import { callersOf, nameOf, tellingEvent } from "./data.js";
import { linkTo } from "./place.js";

/** @import { Log, Totals } from "./data.js" */
/** @import { Scene } from "./place.js" */

/** @param {Scene} scene */
export function titleOf(scene) {
  const { log } = scene;
  return [
    el("h1", {}, crumbsOf(scene), nameOf(log)),
    statusBadge(log.standing.status),
    el("code", { class: "log-id" }, log.name !== null && log.id),
  ];
}

/**
 * Each caller's link leads to the call that began the next log.
 * @param {Scene} scene
 */
function crumbsOf(scene) {
  const line = [...callersOf(scene.log), scene.log];
  const crumbs = line.slice(1).map((called, index) => {
    const caller = line[index];
    const call = caller.events[(called.calledBy?.seq ?? 0) - 1] ?? tellingEvent(caller);
    return el("a", { href: scene.href({ event: call }) }, nameOf(caller));
  });
  const { calledBy } = line[0];
  if (calledBy && scene.hrefOfLog) {
    crumbs.unshift(el("a", { href: scene.hrefOfLog(calledBy.id, calledBy.seq) }, "Its caller"));
  }
  return crumbs.flatMap((crumb) => [crumb, " › "]);
}

/** @param {Scene} scene */
export function factsOf(scene) {
  const { log } = scene;
  const { fork_of: _, ...labels } = log.labels;
  return [
    timeNode(log.began),
    ...(log.fork ? [forkNode(scene, log.fork), el("span", {}, "Since then:")] : []),
    ...totalsOf(log.totals),
    ...labelChips(log.fork ? labels : log.labels),
  ];
}

/**
 * @param {Scene} scene
 * @param {NonNullable<Log["fork"]>} fork
 */
function forkNode(scene, { seq, source }) {
  const name = scene.hrefOfLog ? el("a", { href: scene.hrefOfLog(source, seq - 1) }, source) : source;
  return el("span", {}, "A fork of ", name, " at ", linkTo(scene, seq));
}

/** @param {Totals} totals */
export function totalsOf({ turns, tool_calls: toolCalls, retries, tokens, cost }) {
  const counts = [
    countNode(turns, "turn", "turns"),
    countNode(toolCalls, "tool call", "tool calls"),
    ...(retries ? [countNode(retries, "retry", "retries")] : []),
    countNode(tokens, "token", "tokens"),
  ];
  return cost ? [...counts, el("b", { class: "cost" }, money(cost))] : counts;
}

/**
 * @param {number} value
 * @param {string} one
 * @param {string} many
 */
function countNode(value, one, many) {
  return el("span", {}, el("b", {}, count(value)), ` ${value === 1 ? one : many}`);
}
