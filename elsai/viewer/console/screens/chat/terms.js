import { get } from "../../api.js";

/** @typedef {{labels: {key: string, reason: string}[], max_body_bytes: number}} Terms */

/**
 * Ask which labels a chat with an agent needs, and how large a message may be.
 * @param {string} agent
 * @param {AbortSignal} signal
 * @returns {Promise<Terms>}
 */
export function termsOf(agent, signal) {
  return get(`console/chat-terms/${encodeURIComponent(agent)}`, {}, signal);
}
