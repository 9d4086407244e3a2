// Where a reader is in the logs of a page. The address holds all of it, so a link or a reload comes back here.

import { el } from "../shared/dom.js";
import { isError, tellingEvent } from "./data.js";

/** @import { Log, LogEvent } from "./data.js" */

/**
 * @typedef {object} Place
 * @property {LogEvent} event
 * @property {string} tab
 * @property {string} search
 * @property {string} filter
 * @property {number} onlyRun The run that the timeline and the waterfall keep to, or 0.
 *
 * @typedef {object} Address How the page that has the viewer keeps a place.
 * @property {() => URLSearchParams} read
 * @property {(parameters: URLSearchParams) => string} href
 * @property {(parameters: URLSearchParams, isJump: boolean) => void} write A jump is one that Back undoes.
 * @property {(id: string, seq?: number) => string} [hrefOfLog] Leads to a log that is not in the page.
 *
 * @typedef {object} Surroundings
 * @property {Log} log
 * @property {Log[]} logs
 * @property {(change: Partial<Place>) => string} href Gives the address of a place near this one.
 * @property {Address["hrefOfLog"]} hrefOfLog
 *
 * @typedef {Place & Surroundings} Scene All that a part of the viewer needs to draw itself.
 */

export const MAIN_EVENTS = "main";
export const ALL_EVENTS = "all";

/** @type {Record<string, {label: string, passes: (event: LogEvent) => boolean}>} */
export const FILTERS = {
  [MAIN_EVENTS]: { label: "Main events", passes: (event) => !event.isRoutine },
  [ALL_EVENTS]: { label: "All events", passes: () => true },
  model: { label: "Model calls", passes: ofType(/ModelCall|Retry/) },
  tools: { label: "Tools", passes: ofType(/Tool|Interrupt|Answer|Steps|Handoff|Wait|Signal|SubAgent|Files/) },
  trims: { label: "Trims and rewinds", passes: ofType(/Trim|HistoryReplaced|Rewound/) },
  verdicts: { label: "Hooks and approvals", passes: ofType(/Verdict|Interrupt|Answer/) },
  errors: { label: "Errors", passes: isError },
};

/** @param {RegExp} pattern */
function ofType(pattern) {
  return (/** @type {LogEvent} */ event) => pattern.test(event.type);
}

/**
 * Name the tabs that a log has something for. It opens on the first.
 * @param {Log} log
 */
export function tabsOf(log) {
  const about = log.steps.length ? ["Steps", "Conversation"] : ["Conversation", "Request"];
  return [...about, ...(log.changes.length ? ["Files"] : []), "Waterfall", "Event"];
}

/**
 * Read an address. For a log or an event that is not there, `missing` says so.
 * @param {URLSearchParams} parameters
 * @param {Log[]} logs
 * @returns {{place: Place, missing: string}}
 */
export function placeIn(parameters, logs) {
  const logId = parameters.get("sub") ?? logs[0].id;
  const namedLog = logs.find((log) => log.id === logId);
  const log = namedLog ?? logs[0];
  const seq = parameters.get("event");
  const namedEvent = namedLog?.events[Number(seq) - 1];
  const tab = parameters.get("tab") ?? "";
  const filter = parameters.get("show") ?? "";
  const place = {
    event: namedEvent ?? tellingEvent(log, Number(parameters.get("run")) || undefined),
    tab: tabsOf(log).includes(tab) ? tab : tabsOf(log)[0],
    search: parameters.get("search") ?? "",
    filter: Object.hasOwn(FILTERS, filter) ? filter : MAIN_EVENTS,
    onlyRun: Number(parameters.get("only")) || 0,
  };
  let missing = "";
  if (!namedLog) missing = `There is no log ${logId} here.`;
  else if (seq && !namedEvent) missing = `There is no event ${seq}. This log has 1 to ${log.events.length}.`;
  return { place, missing };
}

/**
 * Write a place, without what goes without saying.
 * @param {Place} place
 * @param {Log[]} logs
 */
export function parametersOf({ event, tab, search, filter, onlyRun }, logs) {
  const parameters = new URLSearchParams();
  if (event.log !== logs[0]) parameters.set("sub", event.log.id);
  parameters.set("event", String(event.seq));
  if (tabsOf(event.log).indexOf(tab) > 0) parameters.set("tab", tab);
  if (search) parameters.set("search", search);
  if (filter !== MAIN_EVENTS) parameters.set("show", filter);
  if (onlyRun) parameters.set("only", String(onlyRun));
  return parameters;
}

/**
 * Give the place that a change leads to. Another log has other runs, and opens on its own first tab.
 * @param {Place} place
 * @param {Partial<Place>} change
 * @returns {Place}
 */
export function placeAfter(place, change) {
  const log = (change.event ?? place.event).log;
  if (log === place.event.log) return { ...place, ...change };
  return { ...place, onlyRun: 0, tab: tabsOf(log)[0], ...change };
}

/**
 * Link to an event of the log that is open.
 * @param {Scene} scene
 * @param {number} seq
 * @param {string} [text]
 */
export function linkTo(scene, seq, text = `#${seq}`) {
  return el("a", { href: scene.href({ event: scene.log.events[seq - 1] }) }, text);
}
