// Whose the runs are: their figures by agent, or by the values of a label.

import { el, redraw } from "../../../shared/dom.js";
import { count } from "../../../shared/format.js";
import { menu } from "../../components.js";
import { addressWith, go } from "../../router.js";
import { withLabel } from "./filters.js";
import { costWords } from "./report.js";

const BY_LABEL = "label:";

/** Give the card. Its menu is drawn apart from its rows, so that new figures do not close it. */
export function breakdownCard() {
  const corner = el("th", { scope: "col" });
  const headings = ["Runs", "Failed", "Cost"].map((text) =>
    el("th", { scope: "col", class: "figure" }, text),
  );
  const body = el("tbody");
  const table = el("table", {}, el("thead", {}, el("tr", {}, corner, headings)), body);

  /** @param {import("./report.js").Report} report */
  const show = ({ breakdown: { by, groups, rest }, runs }) => {
    const key = by.startsWith(BY_LABEL) ? by.slice(BY_LABEL.length) : null;
    const keys = new Set([...(key === null ? [] : [key]), ...runs.flatMap((run) => Object.keys(run.labels))]);
    /** @type {[string, string][]} */
    const choices = [...keys].sort().map((each) => [BY_LABEL + each, `By ${each}`]);
    redraw(
      corner,
      menu("Group by", [["agent", "By agent"], ...choices], by, (choice) => go(addressWith({ by: choice }))),
    );
    redraw(
      body,
      groups.map((group) => rowOf(nameOf(key, group.name), group.figures)),
      rest.count > 0 && rowOf(el("span", { class: "soft" }, `${count(rest.count)} others`), rest.figures),
    );
  };
  return { node: el("section", { class: "card runs-breakdown", "aria-label": "Breakdown" }, table), show };
}

/**
 * @param {string | null} key The label that the groups go by, if they do not go by agent.
 * @param {string} name
 */
function nameOf(key, name) {
  if (!name.trim()) return el("span", { class: "soft" }, `No ${key ?? "name"}`);
  return el("a", { href: key === null ? addressWith({ agent: name }) : withLabel(key, name) }, name);
}

/**
 * @param {HTMLElement} name
 * @param {import("./report.js").Figures} figures
 */
function rowOf(name, { runs, failed, cost, unpriced }) {
  return el(
    "tr",
    {},
    el("th", { scope: "row" }, name),
    el("td", { class: "figure" }, count(runs)),
    el("td", { class: `figure ${failed ? "failure" : "soft"}` }, count(failed)),
    el("td", { class: "figure" }, costWords(cost, unpriced > 0)),
  );
}
