// Talking to the server. The token goes only in a header, which no other site can set and no access log keeps.

import { parseJson } from "../shared/dom.js";

/** @typedef {URLSearchParams | Record<string, string | number | string[] | null | undefined>} Query */

const TOKEN_KEY = `elsai token ${location.pathname}`;
const PROXY_FAILURES = [502, 504];

/** Fires "unauthorised" when the server no longer knows who this is. */
export const server = new EventTarget();

/** The server's no, with its reason. Any other error of a request means that the server was not reached. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} [status]
   */
  constructor(message, status = 400) {
    super(message);
    this.status = status;
  }
}

export class Unreachable extends Error {}

/** @param {string | null} token What this tab is to send, until it is closed. */
export function keepToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

/**
 * Give parameters without those that have no value. A list is repeated.
 * @param {Query} query
 */
export function parametersOf(query) {
  const given = query instanceof URLSearchParams ? [...query] : Object.entries(query);
  const parameters = new URLSearchParams();
  for (const [name, values] of given) {
    for (const value of [values].flat()) {
      if (value || value === 0) parameters.append(name, String(value));
    }
  }
  return parameters;
}

/**
 * Make a request, to a path that is relative to the page. A body that is a string goes as it is.
 * @param {string} path
 * @param {{method?: string, query?: Query, body?: unknown, headers?: Record<string, string>, signal?: AbortSignal}} [options]
 * @throws {Refusal | Unreachable}
 */
export async function request(path, { method = "GET", query = {}, body, headers = {}, signal } = {}) {
  const allHeaders = new Headers({ "Content-Type": "application/json", ...headers });
  // With no token, a cookie or a proxy may say who this is.
  if (hasToken()) allHeaders.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  const parameters = parametersOf(query);
  const url = parameters.size ? `${path}?${parameters}` : path;
  const text = typeof body === "string" ? body : JSON.stringify(body);

  const response = await fetch(url, { method, headers: allHeaders, body: text, signal }).catch(() => null);
  signal?.throwIfAborted();
  if (response === null || PROXY_FAILURES.includes(response.status)) {
    const doubt = method === "GET" ? "" : " It may or may not have got that.";
    throw new Unreachable(`The server could not be reached.${doubt}`);
  }
  if (response.ok) return response;
  if (response.status === 401) server.dispatchEvent(new Event("unauthorised"));
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(error ?? `The server gave ${response.status}.`, response.status);
}

/**
 * @param {string} path
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 */
export async function get(path, query, signal) {
  return jsonOf(await request(path, { query, signal }));
}

/**
 * @param {string} path
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 */
export async function post(path, body = {}, signal = undefined) {
  return jsonOf(await request(path, { method: "POST", body, signal }));
}

/**
 * @param {Response} response
 * @returns {Promise<any>} Null if it has no body.
 */
async function jsonOf(response) {
  const text = await response.text();
  return text ? parseJson(text) : null;
}

/**
 * Give the data of each server-sent event.
 * @param {Response} response
 * @returns {AsyncGenerator<any>}
 */
export async function* itemsOf(response) {
  if (response.body === null) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data: ")) yield parseJson(line.slice("data: ".length));
    }
  }
}

/**
 * @param {string} agent
 * @param {string} log
 */
export function sessionPath(agent, log) {
  return `agents/${encodeURIComponent(agent)}/sessions/${encodeURIComponent(log)}`;
}
