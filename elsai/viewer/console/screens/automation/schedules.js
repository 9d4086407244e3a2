import { el } from "../../../shared/dom.js";
import { dateTime, timeNode } from "../../../shared/format.js";
import { badge, statusBadge } from "../../../shared/status.js";
import { address } from "../../router.js";
import { details, when } from "./cells.js";

/**
 * @typedef {object} Schedule
 * @property {string} name
 * @property {string} agent
 * @property {string} cron
 * @property {string} timezone
 * @property {Record<string, string>} labels
 * @property {string | null} next It is past if no worker has fired it.
 * @property {{due: string, log: string | null, status: string | null} | null} last
 * @property {string | null} skipped_from
 */

const OVERDUE_MILLISECONDS = 120_000;

/** @type {import("../automation.js").List<Schedule>} */
export const schedules = {
  name: "schedules",
  title: "Schedules",
  about: "Prompts that agents get at set times. Choose one to see all its runs.",
  empty: [
    "No schedules",
    "Give an agent schedules, each with a cron line and a prompt, and they are listed here.",
  ],
  columns: () => [
    { heading: "Schedule", class: "lead", cell: lead },
    {
      heading: "Fires",
      cell: (each) =>
        el(
          "span",
          { class: "when" },
          el("code", {}, each.cron),
          el("span", { class: "soft small" }, each.timezone),
        ),
    },
    { heading: "Next", cell: nextFiring },
    { heading: "Last", cell: lastFiring },
    {
      heading: "Its run",
      cell: ({ last }) => last?.status && statusBadge(last.status === "idle" ? "queued" : last.status),
    },
  ],
};

/** @param {Schedule} schedule */
function lead({ name, agent, labels, skipped_from: skippedFrom }) {
  const href = address("runs", { label: `schedule=${name}`, agent, range: "all" });
  return [
    el("a", { class: "row-link", href }, name),
    details(agent, labels),
    skippedFrom && el("p", { class: "soft small" }, `It has skipped firings since ${dateTime(skippedFrom)}.`),
  ];
}

/** @param {Schedule} schedule */
function nextFiring({ next }) {
  if (next === null) return "Never";
  const isOverdue = Date.now() - Date.parse(next) > OVERDUE_MILLISECONDS;
  return isOverdue ? el("span", { class: "when" }, timeNode(next), badge("Overdue", "bad")) : when(next);
}

/** @param {Schedule} schedule */
function lastFiring({ last }) {
  if (last === null) return el("span", { class: "soft" }, "Not yet");
  return last.log === null
    ? when(last.due)
    : el("a", { href: address("log", { id: last.log }) }, when(last.due));
}
