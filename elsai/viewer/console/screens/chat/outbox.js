// The messages of one chat that were sent from this browser, and have yet to begin.
//
// The server keeps nothing of a message that is cancelled while it waits, or that cannot begin. So a copy stays
// here until its run has begun.

import { get } from "../../api.js";
import { storageKey } from "../../operator.js";

/** @import { Message } from "./composer.js" */
/** @typedef {Message & {lacksItsFiles?: boolean}} Copy */

export class Outbox {
  #log;
  #key;

  /** @param {string} log */
  constructor(log) {
    this.#log = log;
    this.#key = storageKey(`outbox ${log}`);
  }

  /**
   * If the browser has no room for its files, only its text is kept.
   * @param {string} order
   * @param {Copy} message
   */
  keep(order, message) {
    const copies = this.#read();
    try {
      this.#write(copies.set(order, message));
    } catch {
      this.#write(copies.set(order, { text: message.text, files: [], lacksItsFiles: true }));
    }
  }

  /**
   * Remove a message, and give it if it was here.
   * @param {string} order
   */
  take(order) {
    const copies = this.#read();
    const message = copies.get(order);
    if (copies.delete(order)) this.#write(copies);
    return message;
  }

  clear() {
    localStorage.removeItem(this.#key);
  }

  /**
   * Remove the messages that no longer wait, and yield those of them that never began, the last first.
   * @param {(string | null)[]} stillQueued The orders that need not be asked about.
   * @param {AbortSignal} signal
   */
  async *takeRefused(stillQueued, signal) {
    const missing = [...this.#read().keys()].filter((order) => !stillQueued.includes(order));
    for (const order of missing.toReversed()) {
      const { is_waiting, refusal } = await get("console/chat-order", { id: this.#log, order }, signal);
      if (is_waiting) continue;
      const message = this.take(order);
      if (message === undefined || refusal === null) continue;
      const aboutFiles = message.lacksItsFiles ? " Attach its files again." : "";
      yield {
        message,
        explanation: `The agent never got your message, so it is back here. ${refusal}${aboutFiles}`,
      };
    }
  }

  /** @returns {Map<string, Copy>} By their orders, as all the browser's tabs have left them. */
  #read() {
    return new Map(JSON.parse(localStorage.getItem(this.#key) ?? "[]"));
  }

  /** @param {Map<string, Copy>} copies */
  #write(copies) {
    if (copies.size === 0) this.clear();
    else localStorage.setItem(this.#key, JSON.stringify([...copies]));
  }
}
