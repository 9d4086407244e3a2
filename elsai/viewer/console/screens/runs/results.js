// What was found: the figures and the rows, or why there are none.

import { el, redraw } from "../../../shared/dom.js";
import { count, plural } from "../../../shared/format.js";
import { emptyState, loadingState, notice, pager } from "../../components.js";
import { address, addressWith } from "../../router.js";
import { breakdownCard } from "./breakdown.js";
import { costChart, runsChart } from "./charts.js";
import { hasFilters, withoutFilters } from "./filters.js";
import { periodOf } from "./period.js";
import { logsTable, runsTable, sortMenu } from "./tables.js";
import { totals } from "./totals.js";

/** @import { Log, Report } from "./report.js" */

const AIMING_MILLISECONDS = 1500;

/** Each part is drawn by itself, so that new figures disturb no menu and no scrolling. */
export class Results {
  #notice = el("div");
  #totals = el("div");
  #runsChart = el("div");
  #costChart = el("div");
  #breakdown = breakdownCard();
  #order = el("div", { class: "runs-order" });
  #summary = el(
    "div",
    { class: "runs-summary", hidden: true },
    this.#totals,
    el("div", { class: "runs-cards" }, this.#runsChart, this.#costChart, this.#breakdown.node),
    this.#order,
  );
  #rows = el("div", { class: "runs-rows" }, loadingState());
  #aimingUntil = 0;
  node = el("div", { class: "runs-results" }, this.#notice, this.#summary, this.#rows);

  constructor() {
    this.#rows.addEventListener("pointermove", () => {
      this.#aimingUntil = performance.now() + AIMING_MILLISECONDS;
    });
  }

  /** New rows push the others down, which must not happen under a click. */
  async whenThePointerRests() {
    while (performance.now() < this.#aimingUntil) {
      await new Promise((resolve) => setTimeout(resolve, this.#aimingUntil - performance.now()));
    }
  }

  scrollToTheRows() {
    this.#rows.scrollIntoView();
  }

  /**
   * @param {Report} report
   * @param {URLSearchParams} parameters
   */
  showRuns(report, parameters) {
    redraw(this.#notice, report.searched_only !== null && searchDepth(report.searched_only, parameters));
    this.#summary.hidden = report.total.runs === 0;
    if (report.total.runs === 0) return redraw(this.#rows, noRuns(parameters));

    redraw(this.#totals, totals(report.total));
    redraw(this.#runsChart, runsChart(report));
    redraw(this.#costChart, costChart(report));
    this.#breakdown.show(report);
    redraw(this.#order, sortMenu(parameters));
    if (report.runs.length === 0) return redraw(this.#rows, pastTheEnd());

    const before = (Number(parameters.get("page") ?? 1) - 1) * report.page_size;
    const through = before + report.runs.length;
    const place = `${count(before + 1)}–${count(through)} of ${plural(report.total.runs, "run")}`;
    redraw(this.#rows, runsTable(report.runs, parameters), pager(through < report.total.runs, place));
  }

  /**
   * @param {{logs: Log[], more: boolean}} found
   * @param {URLSearchParams} parameters
   */
  showLogs({ logs, more }, parameters) {
    redraw(this.#notice);
    this.#summary.hidden = true;
    if (logs.length === 0) return redraw(this.#rows, noLogs(parameters));
    redraw(
      this.#rows,
      logsTable(logs),
      pager(more, "A fork's figures include what it copied from its source."),
    );
  }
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

/** @param {URLSearchParams} parameters */
function noLogs(parameters) {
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
