// Runs: what ran and what failed, for whom, when and at what cost. Its other view lists logs.

import { el, redraw } from "../../shared/dom.js";
import { timeZone } from "../../shared/format.js";
import { get } from "../api.js";
import { keepFresh } from "../changes.js";
import { problemBox, tabs } from "../components.js";
import { address } from "../router.js";
import { filterBar } from "./runs/filters.js";
import { periodMenu, periodOf } from "./runs/period.js";
import { Results } from "./runs/results.js";

/** @param {import("../router.js").Visit} visit */
export function show({ root, parameters, signal }) {
  const problem = problemBox();
  const controls = el("div", { class: "runs-controls" });
  const results = new Results();
  root.append(el("div", { class: "page runs" }, controls, problem.node, results.node));
  let view = new AbortController();
  /** @type {{session_id: string}[]} */
  let rows = [];
  const listed = () => rows.map((row) => row.session_id);

  /** @param {URLSearchParams} latest */
  const update = (latest) => {
    view.abort();
    view = new AbortController();
    const viewSignal = AbortSignal.any([signal, view.signal]);
    const isOfLogs = latest.get("view") === "logs";
    redraw(controls, heading(latest, isOfLogs), filterBar(latest, isOfLogs));
    let isDrawn = false;
    results.node.ariaBusy = "true";

    const load = async () => {
      const found = await (isOfLogs
        ? get("console/logs", latest, viewSignal)
        : get("console/runs", queryFor(latest), viewSignal));
      if (isDrawn) await results.whenThePointerRests();
      if (viewSignal.aborted) return;
      if (isOfLogs) results.showLogs(found, latest);
      else results.showRuns(found, latest);
      if (latest.get("page") !== parameters.get("page")) results.scrollToTheRows();
      parameters = latest;
      rows = isOfLogs ? found.logs : found.runs;
      isDrawn = true;
    };
    /** @param {unknown} error */
    const onError = (error) => {
      problem.show(error);
      results.node.ariaBusy = null;
      results.node.hidden = !isDrawn; // or another view's rows would pass for this one's
    };
    // A search reads logs, which is too much to do again at every event.
    keepFresh({ signal: viewSignal, load, onError, listed, when: () => !latest.has("text") });
  };
  update(parameters);
  return { update };
}

/**
 * @param {URLSearchParams} parameters
 * @param {boolean} isOfLogs
 */
function heading(parameters, isOfLogs) {
  const shared = { label: parameters.getAll("label"), agent: parameters.get("agent") };
  return el(
    "div",
    { class: "runs-heading toolbar" },
    el("h1", { class: "visually-hidden" }, isOfLogs ? "Logs" : "Runs"),
    tabs("Runs or logs", [
      { text: "Runs", href: address("runs", shared), isCurrent: !isOfLogs },
      { text: "Logs", href: address("runs", { view: "logs", ...shared }), isCurrent: isOfLogs },
    ]),
    el("span", { class: "zone grow soft small" }, `Times in ${timeZone.replaceAll("_", " ")}`),
    !isOfLogs && periodMenu(parameters),
  );
}

/** @param {URLSearchParams} parameters */
function queryFor(parameters) {
  const query = new URLSearchParams(parameters);
  query.delete("range");
  query.set("zone", timeZone);
  for (const [name, moment] of Object.entries(periodOf(parameters))) query.set(name, moment);
  return query;
}
