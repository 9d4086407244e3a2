// Requests that count once, however often they are sent.

import { parseJson } from "../shared/dom.js";
import { request } from "./api.js";

/** Make up an idempotency key. `crypto.randomUUID` would need HTTPS. */
export function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/**
 * @param {string} path
 * @param {unknown} body
 * @param {string} key
 */
export async function postOnce(path, body, key) {
  const response = await request(path, { method: "POST", body, headers: { "Idempotency-Key": key } });
  return parseJson(await response.text());
}
