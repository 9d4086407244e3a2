// The rows: of runs, which can be sorted, and of logs.

import { el } from "../../../shared/dom.js";
import { count, duration, money, timeNode } from "../../../shared/format.js";
import { badge, labelChips, statusBadge } from "../../../shared/status.js";
import { menu, table } from "../../components.js";
import { operator } from "../../operator.js";
import { address, addressWith, go } from "../../router.js";
import { withLabel } from "./filters.js";
import { costWords } from "./report.js";

/** @import { Column } from "../../components.js" */
/** @import { Log, Row, Run } from "./report.js" */

const LOW_SCORE = 0.5;

/** @type {[string, string][]} For a phone, whose rows have no headings to sort by. */
const ORDERS = [
  ["started descending", "Latest first"],
  ["started ascending", "Earliest first"],
  ["cost descending", "Dearest first"],
  ["seconds descending", "Slowest first"],
  ["tokens descending", "Most tokens first"],
  ["score ascending", "Lowest score first"],
];

/** @param {URLSearchParams} parameters */
function orderIn(parameters) {
  const order = parameters.get("order") === "ascending" ? "ascending" : "descending";
  return {
    sort: parameters.get("sort") ?? "started",
    order: /** @type {"ascending" | "descending"} */ (order),
  };
}

/** @param {URLSearchParams} parameters */
export function sortMenu(parameters) {
  const current = orderIn(parameters);
  return menu("Order", ORDERS, `${current.sort} ${current.order}`, (choice) => {
    const [sort = null, order = null] = choice.split(" ");
    go(addressWith({ sort, order }));
  });
}

/**
 * @param {Run[]} runs
 * @param {URLSearchParams} parameters
 */
export function runsTable(runs, parameters) {
  const current = orderIn(parameters);
  /**
   * A first click brings up what an operator looks for: the highest, but of scores the lowest.
   * @param {string} sort
   */
  const by = (sort) => {
    const order = current.sort === sort ? current.order : null;
    const isNextAscending = order === null ? sort === "score" : order === "descending";
    return { order, href: addressWith({ sort, order: isNextAscending ? "ascending" : "descending" }) };
  };
  /** @type {Column<Run>[]} */
  const columns = [
    { heading: "Run", class: "lead", cell: runLead },
    { heading: "Status", cell: (run) => statusBadge(run.status) },
    { heading: "Agent", class: "agent", cell: (run) => run.agent },
    { heading: "Started", class: "figure", sort: by("started"), cell: (run) => timeNode(run.started) },
    { heading: "Time", class: "figure", sort: by("seconds"), cell: (run) => duration(run.seconds) },
    { heading: "Turns", class: "figure minor", sort: by("turns"), cell: (run) => count(run.turns) },
    { heading: "Tokens", class: "figure minor", sort: by("tokens"), cell: (run) => count(run.tokens) },
    {
      heading: "Cost",
      class: "figure",
      sort: by("cost"),
      cell: (run) => costWords(run.known_cost, run.cost === null),
    },
    { heading: "Score", class: "figure", sort: by("score"), cell: scoreOf },
  ];
  return table({ label: "Runs", columns, rows: runs });
}

/** @param {Run} run */
function runLead(run) {
  const href = address("log", { id: run.session_id, run: run.invocation });
  const place = run.invocation > 1 ? `${run.session_id} · run ${run.invocation}` : run.session_id;
  return [
    el("a", { class: "row-link", href }, run.prompt ?? el("span", { class: "soft" }, "No new prompt")),
    run.error && el("p", { class: "failure small" }, run.error),
    details(run, el("span", { class: "log-name soft" }, place)),
  ];
}

/** @param {Log[]} logs */
export function logsTable(logs) {
  /** @type {Column<Log>[]} */
  const columns = [
    { heading: "Log", class: "lead", cell: logLead },
    { heading: "Status", cell: (log) => statusBadge(log.status) },
    { heading: "Agent", class: "agent", cell: (log) => log.agent },
    { heading: "Last active", class: "figure", cell: (log) => timeNode(log.last_active) },
    { heading: "Turns", class: "figure minor", cell: (log) => count(log.turns) },
    { heading: "Tokens", class: "figure minor", cell: (log) => count(log.tokens) },
    { heading: "Cost", class: "figure", cell: (log) => money(log.cost) },
    { heading: "Score", class: "figure", cell: scoreOf },
  ];
  return table({ label: "Logs", columns, rows: logs });
}

/** @param {Log} log */
function logLead(log) {
  const source =
    log.source &&
    el("span", { class: "soft" }, "from ", el("a", { href: address("log", { id: log.source }) }, log.source));
  return [
    el("a", { class: "row-link", href: address("log", { id: log.session_id }) }, log.session_id),
    details(log, source),
  ];
}

/**
 * The labels that all of an operator's logs have would say nothing.
 * @param {Row} row
 * @param {import("../../../shared/dom.js").Child} first
 */
function details(row, first) {
  const telling = Object.entries(row.labels).filter(([key]) => !Object.hasOwn(operator.labels, key));
  const origin = row.origin && badge(row.origin === "fork" ? "Fork" : "Trial", "accent");
  return el(
    "div",
    { class: "row-details small" },
    origin,
    first,
    labelChips(Object.fromEntries(telling), withLabel),
  );
}

/** @param {Row} row */
function scoreOf({ score }) {
  return score !== null && el("span", { class: score < LOW_SCORE && "failure" }, score.toFixed(2));
}
