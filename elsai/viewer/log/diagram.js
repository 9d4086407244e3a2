// The five states, with the one that an event has led to lit.

import { svg } from "../shared/dom.js";

/** @import { Edge, LogEvent } from "./data.js" */

/** @type {Record<string, {label: string, x: number, y: number}>} */
const STATES = {
  Done: { label: "Done", x: 28, y: 15 },
  AwaitingModel: { label: "Awaiting model", x: 138, y: 15 },
  ExecutingTools: { label: "Running tools", x: 270, y: 15 },
  Trimming: { label: "Trimming", x: 84, y: 77 },
  Retrying: { label: "Retrying", x: 204, y: 77 },
};
const HALF_HEIGHT = 12;
const GAP = 3; // between an arrow and a state, and between an arrow and the line to its way back

/**
 * @param {Edge[]} edges
 * @param {LogEvent} event
 */
export function diagramOf(edges, event) {
  const before = event.log.events[event.seq - 2]?.phase ?? "Done";
  const arrows = edges.map(([from, to]) => {
    const hasAWayBack = edges.some(([start, end]) => start === to && end === from);
    return arrowOf(from, to, hasAWayBack, from === before && to === event.phase);
  });
  const states = Object.keys(STATES).map((phase) => stateOf(phase, phase === event.phase));
  const label = `The state after this event: ${STATES[event.phase].label}`;
  return svg(
    "svg",
    { class: "diagram", viewBox: "0 0 324 92", role: "img", "aria-label": label },
    arrows,
    states,
  );
}

/** @param {string} phase */
function halfWidthOf(phase) {
  return STATES[phase].label.length * 3 + 12;
}

/**
 * @param {string} phase
 * @param {boolean} isLit
 */
function stateOf(phase, isLit) {
  const { label, x, y } = STATES[phase];
  const halfWidth = halfWidthOf(phase);
  const box = { x: x - halfWidth, y: y - HALF_HEIGHT, width: 2 * halfWidth, height: 2 * HALF_HEIGHT };
  return svg(
    "g",
    { class: `state ${phase} ${isLit ? "lit" : ""}` },
    svg("rect", { ...box, rx: HALF_HEIGHT }),
    svg("text", { x, y: y + 4 }, label),
  );
}

/**
 * @param {string} from
 * @param {string} to
 * @param {boolean} hasAWayBack
 * @param {boolean} isLit
 */
function arrowOf(from, to, hasAWayBack, isLit) {
  const { x, y } = STATES[from];
  const dx = STATES[to].x - x;
  const dy = STATES[to].y - y;
  const aside = hasAWayBack ? GAP / Math.hypot(dx, dy) : 0;
  /** The part of the line between two centres that lies within a state. */
  const within = (/** @type {string} */ phase) =>
    Math.min((halfWidthOf(phase) + GAP) / Math.abs(dx), (HALF_HEIGHT + GAP) / Math.abs(dy));
  const pointAt = (/** @type {number} */ part) => [x + dx * part + dy * aside, y + dy * part - dx * aside];
  const start = pointAt(within(from));
  const end = pointAt(1 - within(to));
  const degrees = (Math.atan2(dy, dx) * 180) / Math.PI;
  return svg(
    "g",
    { class: isLit ? "edge lit" : "edge", "data-edge": `${from} ${to}` },
    svg("path", { d: `M${start} L${end}` }),
    svg("polygon", { points: "0,0 -5,-2.5 -5,2.5", transform: `translate(${end}) rotate(${degrees})` }),
  );
}
