// What the page knows of a conversation: its latest entries, and as many earlier ones as were asked for.

import { get } from "../api.js";

/** @import { Entry, Queued } from "./entries.js" */
/** @typedef {{start: number, has_earlier: boolean, entries: Entry[]}} Page */
/**
 * @typedef {object} Standing
 * @property {string | null} agent
 * @property {Record<string, string>} labels
 * @property {boolean} is_a_fork
 * @property {boolean} is_a_sub_agents
 * @property {number} seq
 * @property {string} version
 * @property {string} status
 * @property {string | null} obstacle
 * @property {boolean} needs_resume
 * @property {Queued[]} queued
 * @property {Page} page
 */

export class Transcript {
  /** @type {Standing | null} */
  standing = null;
  /** @type {Page} */
  known = { start: 1, has_earlier: false, entries: [] };
  #query;
  #signal;

  /**
   * @param {string} log
   * @param {AbortSignal} signal
   * @param {number} [before] Has it end with the turn of this event, and not with the log.
   */
  constructor(log, signal, before) {
    this.#query = { id: log, before };
    this.#signal = signal;
  }

  /** Load what has changed. */
  async catchUp() {
    const seen = this.#query.before ? null : this.standing;
    let latest = await this.#load({ seq: seen?.seq });
    const stillHolds = this.standing?.version === latest.version;
    if (seen && !stillHolds) latest = await this.#load({});
    const joinsOn =
      stillHolds &&
      latest.page.start > this.known.start &&
      latest.page.start <= (this.standing?.seq ?? 0) + 1;
    this.known = joinsOn ? joined(this.known, latest.page) : latest.page;
    this.standing = latest;
  }

  async loadEarlier() {
    const { start } = this.known;
    const earlier = await this.#load({ before: start });
    const joinsOn = earlier.version === this.standing?.version && this.known.start === start;
    if (joinsOn) this.known = joined(earlier.page, this.known);
  }

  /**
   * @param {{seq?: number, before?: number}} query
   * @returns {Promise<Standing>}
   */
  #load(query) {
    return get("console/conversation", { ...this.#query, ...query }, this.#signal);
  }
}

/**
 * @param {Page} earlier
 * @param {Page} later
 */
function joined(earlier, later) {
  const unchanged = earlier.entries.filter((entry) => entry.seq < later.start);
  return { ...earlier, entries: [...unchanged, ...later.entries] };
}
