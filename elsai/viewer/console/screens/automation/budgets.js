import { el } from "../../../shared/dom.js";
import { money } from "../../../shared/format.js";
import { badge } from "../../../shared/status.js";
import { address } from "../../router.js";
import { details, when } from "./cells.js";

/**
 * @typedef {object} Budget
 * @property {string} name
 * @property {string | null} per
 * @property {string | null} value
 * @property {Record<string, string>} labels Those of the logs that it counts.
 * @property {"day" | "month" | "total"} period
 * @property {string | null} ends
 * @property {number} spent
 * @property {number | null} limit
 * @property {boolean} is_limit_known
 */

const PERIODS = { day: "each day", month: "each month", total: "for all time" };
const NEARLY_SPENT = 0.8;

/** @type {import("../automation.js").List<Budget>} */
export const budgets = {
  name: "budgets",
  title: "Budgets",
  about: "What has been spent in each budget's current period, the most first.",
  search: "Search budgets",
  empty: ["No budgets", "A budget caps what an agent spends in a day or a month, in all or for each tenant."],
  columns: () => [
    { heading: "Budget", class: "lead", cell: lead },
    { heading: "Used", class: "lead", cell: meter },
    { heading: "Spent", class: "figure", cell: (each) => money(each.spent) },
    { heading: "Limit", class: "figure", cell: limitWords },
    { heading: "Renews", cell: (each) => (each.ends ? when(each.ends) : "Never") },
  ],
};

/** @param {Budget} budget */
function lead({ name, per, value, labels, period }) {
  const kind = `${name} · ${PERIODS[period]}`;
  if (per === null) return ["All runs", details(kind)];
  if (value === null) return [`Each ${per}`, details(kind)];
  const label = Object.entries(labels).map((pair) => pair.join("="));
  return [
    el("a", { class: "row-link", href: address("runs", { label }) }, value),
    details(`${kind}, per ${per}`),
  ];
}

/** @param {Budget} budget */
function limitWords({ limit, is_limit_known: isKnown }) {
  if (limit !== null) return money(limit);
  return el("span", { class: "soft" }, isKnown ? "None" : "Unknown");
}

/** @param {Budget} budget */
function meter({ spent, limit }) {
  if (limit === null) return null;
  const isSpent = spent >= limit;
  const share = isSpent ? 1 : spent / limit;
  let tone = share >= NEARLY_SPENT ? "warn" : "info";
  if (isSpent) tone = "bad";
  return el(
    "div",
    { class: `budget-meter tone-${tone}` },
    el("span", { class: "track" }, el("i", { style: { width: `${100 * share}%` } })),
    el("span", { class: "share figure" }, isSpent ? badge("Spent", "bad") : `${Math.floor(100 * share)}%`),
  );
}
