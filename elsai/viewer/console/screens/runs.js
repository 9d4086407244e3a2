// Runs: what ran and what failed, for whom, when and at what cost. Its other view lists logs.

import { el, fill, redraw } from "../../shared/dom.js";
import { count, plural, timeZone } from "../../shared/format.js";
import { get } from "../api.js";
import { keepFresh } from "../changes.js";
import { emptyState, loadingState, notice, pager, problemBox, tabs } from "../components.js";
import { address, addressWith } from "../router.js";
import { breakdownCard } from "./runs/breakdown.js";
import { costChart, runsChart } from "./runs/charts.js";
import { filterBar, hasFilters, withoutFilters } from "./runs/filters.js";
import { periodMenu, periodOf } from "./runs/period.js";
import { logsTable, runsTable, sortMenu } from "./runs/tables.js";
import { totals } from "./runs/totals.js";

/** @import { Report } from "./runs/report.js" */

/** @param {import("../router.js").Visit} visit */
export function show({ root, parameters, signal }) {
  const problem = problemBox();
  const controls = el("div", { class: "runs-controls" });
  const results = el("div", { class: "runs-results" }, loadingState());
  root.append(el("div", { class: "page runs" }, controls, problem.node, results));
  let view = new AbortController();

  /** @param {URLSearchParams} latest */
  const update = (latest) => {
    view.abort();
    view = new AbortController();
    const viewSignal = AbortSignal.any([signal, view.signal]);
    const isOfLogs = latest.get("view") === "logs";
    redraw(controls, heading(latest, isOfLogs), filterBar(latest, isOfLogs));
    results.ariaBusy = "true";
    if (latest.get("page") !== parameters.get("page")) root.scrollTop = 0;
    parameters = latest;

    const load = async () => {
      redraw(results, isOfLogs ? await logsView(latest, viewSignal) : await runsView(latest, viewSignal));
      results.ariaBusy = null;
    };
    /** @param {unknown} error */
    const onError = (error) => {
      problem.show(error);
      const showsAnotherView = results.ariaBusy === "true";
      if (error !== null && showsAnotherView) fill(results);
    };
    // A search reads logs, which is too much to do again at every event.
    keepFresh({ signal: viewSignal, load, onError, when: () => !latest.has("text") });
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

/**
 * @param {URLSearchParams} parameters
 * @param {AbortSignal} signal
 */
async function runsView(parameters, signal) {
  const query = new URLSearchParams(parameters);
  query.delete("range");
  query.set("zone", timeZone);
  for (const [name, moment] of Object.entries(periodOf(parameters))) query.set(name, moment);
  /** @type {Report} */
  const report = await get("console/runs", query, signal);
  const partialSearch = report.searched_only !== null && searchDepth(report.searched_only, parameters);
  if (report.total.runs === 0) return [partialSearch, noRuns(parameters)];

  const before = (Number(parameters.get("page") ?? 1) - 1) * report.page_size;
  const through = before + report.runs.length;
  const summary = `${count(before + 1)}–${count(through)} of ${plural(report.total.runs, "run")}`;
  return [
    partialSearch,
    totals(report.total),
    el("div", { class: "runs-cards" }, runsChart(report), costChart(report), breakdownCard(report)),
    sortMenu(parameters),
    report.runs.length ? runsTable(report.runs, parameters) : pastTheEnd(),
    report.runs.length > 0 && pager(through < report.total.runs, summary),
  ];
}

/**
 * @param {number} depth
 * @param {URLSearchParams} parameters
 */
function searchDepth(depth, parameters) {
  const further = el(
    "a",
    { href: addressWith({ depth: depth * 10 }) },
    `Search the latest ${count(depth * 10)}`,
  );
  const byName = el(
    "a",
    { href: address("runs", { view: "logs", text: parameters.get("text") }) },
    "look for a log with this id",
  );
  return notice(
    "info",
    el("p", {}, `Only the latest ${plural(depth, "run")} were searched. `, further, ", or ", byName, "."),
  );
}

/** @param {URLSearchParams} parameters */
function noRuns(parameters) {
  const isAllTime = Object.keys(periodOf(parameters)).length === 0;
  const allTime =
    !isAllTime && linkButton("Show all time", addressWith({ range: "all", since: null, before: null }));
  if (hasFilters(parameters)) {
    const ways = el("div", { class: "toolbar" }, linkButton("Clear the filters", withoutFilters()), allTime);
    return card(emptyState("No run passes these filters", null, ways));
  }
  const text = "A run is one prompt, and all that an agent does about it. Each appears here as it starts.";
  const ways = el("div", { class: "toolbar" }, linkButton("Start a chat", address("chat")), allTime);
  return card(emptyState(isAllTime ? "No runs yet" : "No runs in this period", text, ways));
}

/**
 * @param {URLSearchParams} parameters
 * @param {AbortSignal} signal
 */
async function logsView(parameters, signal) {
  const { logs, more } = await get("console/logs", parameters, signal);
  if (logs.length)
    return [logsTable(logs), pager(more, "A fork's figures include what it copied from its source.")];
  if (parameters.has("page")) return pastTheEnd();
  if (hasFilters(parameters))
    return card(
      emptyState("No log passes these filters", null, linkButton("Clear the filters", withoutFilters())),
    );
  return card(
    emptyState("No logs yet", "A log is one conversation, with all its runs. Forks and trials are here too."),
  );
}

function pastTheEnd() {
  return card(emptyState("There is no such page", null, linkButton("Go to the first", addressWith({}))));
}

/** @param {HTMLElement} content */
function card(content) {
  return el("div", { class: "card" }, content);
}

/**
 * @param {string} text
 * @param {string} href
 */
function linkButton(text, href) {
  return el("a", { class: "button", href }, text);
}
