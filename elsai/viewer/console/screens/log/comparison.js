// A fork beside its source, from their first difference on.

import { totalsOf } from "../../../log/heading.js";
import { el, fill, redraw } from "../../../shared/dom.js";
import { plural } from "../../../shared/format.js";
import { statusBadge } from "../../../shared/status.js";
import { get } from "../../api.js";
import { keepFresh } from "../../changes.js";
import { emptyState, loadingState, notice, pageHeader, problemBox } from "../../components.js";
import { address, setTitle } from "../../router.js";

/** @import { Totals } from "../../../log/data.js" */

/**
 * @typedef {{id: string, status: string, totals: Totals}} Side
 * @typedef {[text: string, differs: boolean]} Part
 * @typedef {{seq: number, title: string, parts: Part[], is_error: boolean, is_cut_short: boolean}} Cell
 * @typedef {{source: Cell | null, fork: Cell | null, is_same: boolean}} Row
 *
 * @typedef {object} Comparison
 * @property {Side} source
 * @property {Side} fork
 * @property {number} shared_events
 * @property {number} alike How many steps both took after the fork, before they first differed.
 * @property {Row[]} rows
 * @property {boolean} is_cut_short
 * @property {number} later_runs Those of the source that the fork has not come to.
 */

const SIDES = /** @type {const} */ (["source", "fork"]);
const WAITING = ["paused", "sleeping", "stuck"];
const NAMES = { source: "Source", fork: "Fork" };

/**
 * @param {HTMLElement} root
 * @param {string} id The fork's.
 * @param {AbortSignal} signal
 */
export function showComparison(root, id, signal) {
  const problem = problemBox();
  const body = el("div", { class: "comparison" }, loadingState());
  const openFork = el("a", { class: "button", href: address("log", { id }) }, "Open the fork");
  fill(
    root,
    el("div", { class: "page" }, pageHeader("A fork beside its source", openFork), problem.node, body),
  );
  setTitle("A fork beside its source");

  let sourceId = "";
  keepFresh({
    signal,
    logs: [id],
    when: (change) => change.id === sourceId,
    async load() {
      /** @type {Comparison} */
      const comparison = await get("console/log/comparison", { id }, signal);
      sourceId = comparison.source.id;
      redraw(body, partsOf(comparison));
    },
    onError(error) {
      problem.show(error);
      if (error && !sourceId) fill(body);
    },
  })();
}

/** @param {Comparison} comparison */
function partsOf(comparison) {
  const { rows, shared_events: shared, alike, later_runs: laterRuns } = comparison;
  const common = [
    shared ? `They share their first ${plural(shared, "event")}.` : "They part at the very start.",
    alike > 0 && ` After that, both took the same ${plural(alike, "step")}.`,
    " The figures are for what came after the fork.",
  ];
  const notes = [
    comparison.is_cut_short && "Both go on, and their logs have the rest.",
    laterRuns > 0 && `The source has ${plural(laterRuns, "later run")}, which the fork has not come to.`,
  ];
  const sides = SIDES.map((side) => sideNode(NAMES[side], comparison[side]));
  const list = el(
    "ol",
    { class: "card" },
    rows.map((row) => rowNode(comparison, row)),
  );
  return [
    el("div", { class: "pair sides" }, sides),
    WAITING.includes(comparison.fork.status) && notice("warn", "The fork waits. Open it to see for what."),
    el("p", { class: "soft" }, common),
    rows.length > 0
      ? [el("h2", {}, "From the first difference on"), list]
      : emptyState("No difference", "The fork has said and done just what its source did."),
    notes.map((note) => note && el("p", { class: "soft" }, note)),
  ];
}

/**
 * @param {string} name
 * @param {Side} side
 */
function sideNode(name, { id, status, totals }) {
  return el(
    "section",
    { class: "card", "aria-label": name },
    el("div", { class: "toolbar" }, el("h2", {}, name), statusBadge(status)),
    el("a", { class: "mono", href: address("log", { id }) }, id),
    el("p", { class: "totals soft" }, totalsOf(totals)),
  );
}

/**
 * @param {Comparison} comparison
 * @param {Row} row
 */
function rowNode(comparison, row) {
  const cells = SIDES.map((side) => cellNode(side, comparison[side].id, row[side]));
  return el("li", { class: row.is_same ? "pair same" : "pair differs" }, cells);
}

/**
 * @param {"source" | "fork"} side
 * @param {string} id
 * @param {Cell | null} cell
 */
function cellNode(side, id, cell) {
  if (!cell) return el("div", { class: "absent" });
  const tagOfADifference = side === "source" ? "del" : "ins";
  const parts = cell.parts.map(([text, differs]) => (differs ? el(tagOfADifference, {}, text) : text));
  const href = address("log", { id, event: cell.seq });
  return el(
    "div",
    { class: cell.is_error ? `${side} failed` : side },
    el(
      "a",
      { href, "data-key": `${href} ${cell.title}` },
      el("span", { class: "side" }, `${NAMES[side]}: `),
      el("b", {}, cell.title),
      ` #${cell.seq}`,
    ),
    el("p", { class: "text" }, parts, cell.is_cut_short && "… (The log has the rest.)"),
  );
}
