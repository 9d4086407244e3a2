// Keeping what is shown up to date. One stream says what has changed, and whoever shows that loads it again.

import { itemsOf, Refusal, request, Unreachable } from "./api.js";

/**
 * A log that has got events. `parents` are the logs that called it, and `events` are names of classes.
 * @typedef {{id: string, status: string, parents: string[], events: string[]}} Change
 */
/**
 * @typedef {object} Watch
 * @property {AbortSignal} signal Ends it.
 * @property {() => unknown} load Loads and draws. It may be async, and never runs twice at once.
 * @property {string[]} [logs] Any change to these counts, and so does any event of their sub-agents.
 * @property {() => string[]} [listed] Gives the logs that a list now shows, which then count as `logs` do.
 *   Erasing a log adds no event, and nor does the death of its writer, so `when` would not hear of those.
 * @property {(change: Change) => boolean} [when] Says whether the new events of any other log count.
 * @property {string[]} [topics] What is kept beside the logs, such as "deliveries".
 * @property {(error: unknown) => void} [onError] Is given what `load` throws, or null when it has succeeded.
 */

const RETRY_MILLISECONDS = 1500;
const LEAST_REST_MILLISECONDS = 250;
const LEAST_LIST_REST_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 300;
const BUSY = [429, 503];

/** Fires "lost" and "found". */
export const connection = new EventTarget();

/** @type {Map<Watch, Loader>} */
const watches = new Map();
let stream = { subject: "", isReady: false, closing: new AbortController() };

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Load something now, and again whenever it may have changed.
 * @param {Watch} watch
 * @returns {() => Promise<void>} Loads it again at once, as after the operator has changed it.
 */
export function keepFresh(watch) {
  const loader = new Loader(watch);
  if (watch.signal.aborted) return () => loader.now();
  watches.set(watch, loader);
  watch.signal.addEventListener("abort", () => {
    watches.delete(watch);
    queueMicrotask(connect);
  });
  queueMicrotask(async () => {
    connect();
    // A new stream has everything loaded when it is ready. That may be never, behind a proxy that buffers.
    if (!stream.isReady) await sleep(PATIENCE_MILLISECONDS);
    if (!loader.hasBegun) loader.now();
  });
  return () => loader.now();
}

/** Wait until all that is watched now has been loaded once, or has failed to be, or is no longer wanted. */
export async function firstLoads() {
  await Promise.all([...watches.values()].map((loader) => loader.firstLoad.promise));
}

/** Runs a watch's loads one after another, and makes one of any that pile up. */
class Loader {
  hasBegun = false;
  firstLoad = Promise.withResolvers();
  #isResting = false;
  #restEnds = 0;
  #latest = Promise.resolve();
  /** @type {Promise<void> | null} */
  #next = null;

  /** @param {Watch} watch */
  constructor(watch) {
    this.watch = watch;
  }

  /** Load after a rest, which is longer the more the last load took, so that a busy store is not swamped. */
  async soon() {
    if (this.#isResting) return;
    this.#isResting = true;
    await this.#latest;
    await sleep(this.#restEnds - performance.now());
    this.#isResting = false;
    await this.now();
  }

  now() {
    this.hasBegun = true;
    this.#next ??= this.#latest.then(() => {
      this.#next = null;
      return this.#load();
    });
    this.#latest = this.#next;
    this.#latest.then(this.firstLoad.resolve);
    return this.#next;
  }

  async #load() {
    const { signal, load, onError } = this.watch;
    if (signal.aborted) return;
    const began = performance.now();
    try {
      await load();
      onError?.(null);
      connect();
    } catch (error) {
      if (signal.aborted) return;
      onError?.(error);
      const mayPass =
        error instanceof Unreachable || (error instanceof Refusal && BUSY.includes(error.status));
      if (mayPass) sleep(RETRY_MILLISECONDS).then(() => this.soon());
      else if (!(error instanceof Refusal)) reportError(error);
    }
    const ended = performance.now();
    const leastRest = this.watch.when ? LEAST_LIST_REST_MILLISECONDS : LEAST_REST_MILLISECONDS;
    this.#restEnds = ended + Math.max(leastRest, 3 * (ended - began));
  }
}

/** @param {Watch} watch */
function logsOf(watch) {
  return [...(watch.logs ?? []), ...(watch.listed?.() ?? [])];
}

/** Have the stream be about what is watched. A hidden tab has none, as a browser allows only six in all. */
function connect() {
  const all = [...watches.keys()];
  const logs = [...new Set(all.flatMap((watch) => logsOf(watch)))].sort();
  const topics = [...new Set(all.flatMap((watch) => watch.topics ?? []))].sort();
  const isWanted = all.length > 0 && !document.hidden;
  const subject = isWanted ? JSON.stringify({ logs, topics }) : "";
  if (subject === stream.subject) return;
  stream.closing.abort();
  stream = { subject, isReady: false, closing: new AbortController() };
  if (isWanted) listen(stream);
}

/** @param {typeof stream} own */
async function listen(own) {
  const { signal } = own.closing;
  while (!signal.aborted) {
    try {
      const response = await request("console/changes", { method: "POST", body: own.subject, signal });
      for await (const news of itemsOf(response)) {
        if (news.is_first) connection.dispatchEvent(new Event("found"));
        own.isReady = true;
        tell(news);
      }
    } catch (error) {
      const isBusy = error instanceof Refusal && BUSY.includes(error.status);
      if (!signal.aborted && !isBusy) connection.dispatchEvent(new Event("lost"));
    }
    const hasWorked = own.isReady;
    own.isReady = false;
    await sleep(hasWorked ? LEAST_REST_MILLISECONDS : RETRY_MILLISECONDS);
  }
}

/** @param {{is_first: boolean, changes: Change[], logs: string[], topics: string[]}} news */
function tell(news) {
  const touched = new Set([
    ...news.logs,
    ...news.changes.flatMap((change) => [change.id, ...change.parents]),
  ]);
  for (const [watch, loader] of watches) {
    const isConcerned =
      news.is_first || // anything may have happened while there was no stream
      logsOf(watch).some((log) => touched.has(log)) ||
      watch.topics?.some((topic) => news.topics.includes(topic)) ||
      news.changes.some((change) => watch.when?.(change));
    if (isConcerned) loader.soon();
  }
}

document.addEventListener("visibilitychange", connect);
