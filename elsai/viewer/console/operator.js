// Who is signed in, and what is served to them.

import { get, keepToken } from "./api.js";

/**
 * @typedef {object} Operator
 * @property {string | null} name A tenant's operator has one.
 * @property {Record<string, string>} labels They see only the logs that were begun with these.
 * @property {boolean} has_the_token
 * @property {boolean} may_answer_anything
 * @property {{name: string, description: string | null}[]} agents
 */

const STORAGE_PREFIX = `elsai kept ${location.pathname} `;

/** @type {Operator} */
export const operator = {
  name: null,
  labels: {},
  has_the_token: false,
  may_answer_anything: false,
  agents: [],
};

/** Ask the server who this is. */
export async function identify() {
  Object.assign(operator, await get("console/operator"));
}

/** Forget the token, and all that was kept in this browser under a `storageKey`. */
export function forgetOperator() {
  keepToken(null);
  for (const storage of [localStorage, sessionStorage]) {
    for (const key of Object.keys(storage)) {
      if (key.startsWith(STORAGE_PREFIX)) storage.removeItem(key);
    }
  }
}

/**
 * Give a key for the browser's storage, which no other operator or server shares.
 * @param {string} name
 */
export function storageKey(name) {
  return STORAGE_PREFIX + JSON.stringify([operator.name, operator.labels, name]);
}

/** @param {string | null} name */
export function agentNamed(name) {
  return operator.agents.find((agent) => agent.name === name);
}
