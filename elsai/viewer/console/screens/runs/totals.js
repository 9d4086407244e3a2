// The figures of all the runs that pass the filters.

import { el } from "../../../shared/dom.js";
import { count, duration, plural } from "../../../shared/format.js";
import { addressWith } from "../../router.js";
import { costWords } from "./report.js";

const PERCENT = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });

/** @param {import("./report.js").Figures} total */
export function totals(total) {
  const costNote = total.unpriced
    ? `${plural(total.unpriced, "run")} with no price`
    : plural(total.tokens, "token");
  const meanTime = total.ended ? duration(total.seconds / total.ended) : "–";
  const meanScore = total.scored ? (total.score / total.scored).toFixed(2) : "–";
  const failed = tile(
    "Failed",
    count(total.failed),
    `${PERCENT.format(total.failed / total.runs)} of runs`,
    total.failed > 0 && addressWith({ status: "error" }),
  );
  failed.classList.toggle("has-failed", total.failed > 0);
  return el(
    "section",
    { class: "runs-totals card", "aria-label": "Totals" },
    tile("Runs", count(total.runs), `${count(total.done)} done`),
    failed,
    tile("Cost", costWords(total.cost, total.unpriced > 0), costNote),
    tile("Mean time", meanTime, "without pauses"),
    tile(
      "Mean score",
      meanScore,
      `${count(total.scored)} rated`,
      total.scored > 0 && addressWith({ max_score: 1, sort: "score", order: "ascending" }),
    ),
  );
}

/**
 * @param {string} name
 * @param {string} value
 * @param {string} note
 * @param {string | false} [href]
 */
function tile(name, value, note, href) {
  return el(
    href ? "a" : "div",
    { class: "tile", href, "data-key": name },
    el("span", { class: "soft small" }, name),
    el("b", {}, value),
    el("span", { class: "soft small" }, note),
  );
}
