// The forks of a log, each with a way to it and to their differences.

import { partOf } from "../../../log/standing.js";
import { el, redraw } from "../../../shared/dom.js";
import { timeNode } from "../../../shared/format.js";
import { statusBadge } from "../../../shared/status.js";
import { get } from "../../api.js";
import { keepFresh } from "../../changes.js";
import { address } from "../../router.js";

/** @typedef {{id: string, status: string, created: string}} Fork */

/**
 * Give a list that keeps itself fresh. It needs the store's index, so the log does not wait for it.
 * @param {string} id
 * @param {AbortSignal} signal
 */
export function forkList(id, signal) {
  const node = el("dl", { class: "standing log-forks" });
  /** @type {Fork[]} */
  let forks = [];
  keepFresh({
    signal,
    when: (change) => change.events.includes("ForkedEvent") || forks.some((fork) => fork.id === change.id),
    async load() {
      forks = await get("console/log/forks", { id }, signal);
      redraw(node, partOf("Forks", "plain", forks.map(lineOf)));
    },
  });
  return node;
}

/** @param {Fork} fork */
function lineOf({ id, status, created }) {
  return el(
    "div",
    { class: "facts" },
    el("a", { href: address("log", { id }) }, id),
    statusBadge(status),
    timeNode(created),
    el("a", { href: address("log", { id, view: "comparison" }) }, "Compare"),
  );
}
