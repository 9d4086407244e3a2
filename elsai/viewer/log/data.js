// The logs of a page, as `_layout.py` lays them out.

import { parseJson } from "../shared/dom.js";

/**
 * @typedef {Record<string, any>} Json Logged data, whose shape depends on its event or block.
 * @typedef {{role: string, content: Json[]}} Message
 *
 * @typedef {object} LogEvent
 * @property {Log} log
 * @property {number} seq
 * @property {string} type
 * @property {number} seconds Since the log began.
 * @property {string} phase
 * @property {number} run
 * @property {string} title
 * @property {string} summary
 * @property {string} tone
 * @property {boolean} isRoutine
 * @property {boolean} isRewound
 * @property {Json} fields
 *
 * @typedef {{from: number, to?: number}} Lifetime The events between which something was current.
 * @typedef {Lifetime & {message: Message, fate?: string, by?: string}} Entry
 * @typedef {Lifetime & {key: string, value: unknown}} StateValue
 * @typedef {{name: string, target: string, events: number[]}} Step
 * @typedef {{turns: number, tool_calls: number, retries: number, tokens: number, cost: number | null}} Totals
 *
 * @typedef {object} Span A bar of the waterfall.
 * @property {string} kind
 * @property {string} label
 * @property {string} [detail]
 * @property {number} invocation
 * @property {number} from
 * @property {number} to
 * @property {number} start
 * @property {number} end
 * @property {number} seconds
 * @property {string | null} note What stands in place of its time.
 * @property {boolean} [failed]
 * @property {[number, number]} [tokens]
 *
 * @typedef {object} Request
 * @property {number} seq
 * @property {string} model
 * @property {number} system Its place in `shared`, as for `tools`.
 * @property {number} tools
 * @property {Message[] | null} messages Unless they are the history.
 * @property {number} held
 * @property {string | null} choice
 *
 * @typedef {{seq: number, id: string, reason: string, call: string | null, expires: string | null}} Question
 * @typedef {{kind: string, text: string, due: string | null}} Queued
 *
 * @typedef {object} Wait
 * @property {number} seq
 * @property {string} name
 * @property {string | null} until
 * @property {string | null} [signal]
 * @property {boolean} is_backoff
 * @property {boolean} [is_clients]
 *
 * @typedef {object} Standing
 * @property {string} status
 * @property {Question[]} questions
 * @property {Wait[]} waits
 * @property {[number, string][]} held The signals that no wait has taken yet.
 * @property {Queued[]} queued
 * @property {string | null} waker
 * @property {string | null} obstacle
 *
 * @typedef {[path: string, status: string, notes: string[], lines: string]} FileDiff
 *
 * @typedef {object} Change What has changed in a workspace at one time.
 * @property {string} log
 * @property {number} seq
 * @property {string | null} key The idempotency key of the call that made it.
 * @property {"call" | "rewind" | "outside"} cause
 * @property {string | null} tool
 * @property {string[]} paths
 * @property {FileDiff[]} files
 * @property {string | null} note
 * @property {LogEvent} [call] The start of that call.
 *
 * @typedef {object} Log
 * @property {string} id
 * @property {string | null} name Its agent's.
 * @property {string} began
 * @property {Record<string, string>} labels
 * @property {{seq: number, source: string} | null} fork
 * @property {Totals} totals
 * @property {Standing} standing
 * @property {number[]} feedback The events whose scores count.
 * @property {string | null} fault Why it cannot be read any further.
 * @property {LogEvent[]} events
 * @property {Entry[]} messages
 * @property {StateValue[]} values
 * @property {Step[]} steps
 * @property {Span[]} spans
 * @property {Map<number, Request>} requests By their `seq`.
 * @property {any[]} shared
 * @property {Change[]} changes
 * @property {{id: string, seq: number} | null} calledBy For a sub-agent's, the log and event that began it.
 * @property {Log | undefined} caller That log, if the page has it.
 *
 * @typedef {[from: string, to: string, name: string]} Edge
 *
 * @typedef {object} Page
 * @property {Log[]} logs
 * @property {Edge[]} edges
 * @property {Change[]} changes
 * @property {Map<string, Json>} laidOut Each log as the server has given it, for its news to be added to.
 */

const REFERENCE_MARK = "§";

/**
 * Read what the server has sent, or what the file holds.
 * @param {string} text
 * @param {Page} [earlier] What it had sent before, which it does not repeat.
 * @returns {Page}
 */
export function readPage(text, earlier) {
  const data = parseJson(text);
  /** @type {Json[]} */
  const news = data.payloads.length ? withPayloads(data.logs, data.payloads) : data.logs;
  const laidOut = news.map((log) => withWhatIsKept(log, earlier?.laidOut.get(log.id)));
  const { changes } = withWhatIsKept(data, earlier);
  const logs = laidOut.map(logOf);
  const logsById = new Map(logs.map((log) => [log.id, log]));
  for (const log of logs.slice(1)) {
    log.caller = log.calledBy ? logsById.get(log.calledBy.id) : undefined;
  }
  dealOutChanges(logsById, changes);
  return { logs, edges: data.edges, changes, laidOut: new Map(laidOut.map((log) => [log.id, log])) };
}

/**
 * Make lists whole again. `kept` says how many items each has left out at its start.
 * @param {Json} news
 * @param {Json} [earlier]
 * @returns {Json}
 */
function withWhatIsKept(news, earlier = {}) {
  const whole = { ...news };
  for (const [name, count] of Object.entries(news.kept)) {
    if (count > 0) whole[name] = earlier[name].slice(0, count).concat(news[name]);
  }
  return whole;
}

/**
 * A large value is in the page once. Wherever it belongs stand a mark and its place in `payloads`.
 * @param {Json[]} logs
 * @param {any[]} payloads
 */
function withPayloads(logs, payloads) {
  /** @param {any} value */
  function expand(value) {
    if (typeof value === "string") {
      return value.startsWith(REFERENCE_MARK) ? payloads[Number(value.slice(1))] : value;
    }
    if (value === null || typeof value !== "object" || Object.isFrozen(value)) return value;
    for (const key of Object.keys(value)) value[key] = expand(value[key]);
    return value;
  }

  for (const payload of payloads) {
    if (typeof payload !== "string") expand(payload);
  }
  return expand(logs);
}

/**
 * @param {any} laidOut
 * @returns {Log}
 */
function logOf(laidOut) {
  /** @type {Log} */
  const log = { ...laidOut, changes: [] };
  log.requests = new Map(laidOut.requests.map((/** @type {Request} */ request) => [request.seq, request]));
  const rewound = new Set(laidOut.rewound);
  log.events = laidOut.events.map((/** @type {any[]} */ row, /** @type {number} */ index) => {
    const [type, seconds, phase, run, title, summary, tone, isRoutine, fields] = row;
    const seq = index + 1;
    const isRewound = rewound.has(seq);
    return { log, seq, type, seconds, phase, run, title, summary, tone, isRoutine, isRewound, fields };
  });
  const parent = log.events.find((event) => event.type === "BeforeInvocationEvent")?.fields.parent;
  log.calledBy = parent ? { id: parent.session_id, seq: parent.seq } : null;
  return log;
}

/**
 * Give each log its changes. The top-level log has them all, and names each one's call by its key.
 * @param {Map<string, Log>} logsById
 * @param {Change[]} changes
 */
function dealOutChanges(logsById, changes) {
  if (!changes.length) return;
  const starts = [...logsById.values()].flatMap((log) => log.events.filter(isToolStart));
  const startsByKey = new Map(starts.map((start) => [start.fields.idempotency_key, start]));
  for (const change of changes) {
    change.call = startsByKey.get(change.key);
    for (const log of new Set([logsById.get(change.log), change.call?.log])) log?.changes.push(change);
  }
}

/** @param {LogEvent} event */
export function isToolStart(event) {
  return event.type === "ToolStartedEvent";
}

/** @param {LogEvent} event */
export function isError(event) {
  return event.tone === "error";
}

/**
 * @param {Lifetime} thing
 * @param {number} seq
 */
export function isCurrent(thing, seq) {
  return thing.from <= seq && seq < (thing.to ?? Infinity);
}

/** @param {Log} log */
export function nameOf(log) {
  return log.name ?? log.id;
}

/**
 * List the logs that have led to a sub-agent's, the outermost first.
 * @param {Log} log
 */
export function callersOf(log) {
  /** @type {Log[]} */
  const callers = [];
  for (let caller = log.caller; caller && !callers.includes(caller); caller = caller.caller) {
    callers.unshift(caller);
  }
  return callers;
}

/**
 * List the events that begin a log's runs.
 * @param {Log} log
 */
export function openingsOf(log) {
  return log.events.filter((event) => event.type === "BeforeInvocationEvent");
}

/**
 * Give the event that says most about how a log stands, or how one of its runs has ended.
 * @param {Log} log
 * @param {number} [run]
 * @returns {LogEvent}
 */
export function tellingEvent(log, run) {
  const last = log.events[log.events.length - 1];
  const wanted = run ?? last.run;
  const ending = log.events.findLast(
    (event) => event.run === wanted && event.type === "AfterInvocationEvent",
  );
  if (ending && (run || isError(ending)) && !(ending.isRewound && !run)) return ending;
  const open = log.standing.questions[0] ?? log.standing.waits[0];
  return open ? log.events[open.seq - 1] : last;
}

/**
 * Give an event itself, or for one of a sub-agent's, the call in the top-level log that has led to it.
 * @param {LogEvent} event
 * @returns {LogEvent}
 */
export function topLevelEventOf(event) {
  const [top, calledByTop = event.log] = callersOf(event.log);
  return top ? (top.events[(calledByTop.calledBy?.seq ?? 0) - 1] ?? tellingEvent(top)) : event;
}
