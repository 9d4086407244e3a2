// The inbox's list: each question in brief.

import { el } from "../../../shared/dom.js";
import { timeNode } from "../../../shared/format.js";
import { badge } from "../../../shared/status.js";
import { authorOf, headingFor, verdictOn } from "../../questions/outcomes.js";
import { revealed } from "../../questions/values.js";

/**
 * As in elsai/server/_transcripts/inbox.py.
 * @typedef {object} Brief
 * @property {string} log
 * @property {string | null} agent
 * @property {Record<string, string>} labels
 * @property {boolean} is_in_a_fork
 * @property {string} prompt
 * @property {string} id
 * @property {string} name
 * @property {string} gist
 * @typedef {Brief & import("../../questions/outcomes.js").Standing} Row
 */

/**
 * @param {Row} row
 * @param {string} href
 * @param {boolean} isCurrent
 */
export function rowNode(row, href, isCurrent) {
  const { kind, answer, expires } = row;
  const wasAnswered = answer !== null && answer.kind !== "expired";
  const whose = [row.agent, row.labels.tenant, row.labels.caller].filter(Boolean).join(" · ");
  return el(
    "a",
    { class: "inbox-row", href, "aria-current": isCurrent && "true" },
    el(
      "span",
      { class: "line" },
      el("b", { class: "grow" }, revealed(headingFor(kind, row.name, row.gist))),
      el("span", { class: "soft small" }, timeNode(answer?.time ?? row.time, { relative: true })),
    ),
    kind !== "question" && row.gist && el("code", {}, revealed(row.gist)),
    row.prompt && el("q", { class: "soft", dir: "auto" }, row.prompt),
    el(
      "span",
      { class: "line small" },
      el("span", { class: "soft grow" }, whose),
      row.is_in_a_fork && badge("Fork", "accent"),
      row.is_open &&
        expires &&
        el(
          "span",
          { class: "badge tone-warn" },
          el("span", {}, "Expires ", timeNode(expires, { relative: true })),
        ),
    ),
    !row.is_open &&
      el(
        "span",
        { class: "line small" },
        badge(...verdictOn(row)),
        wasAnswered && el("span", { class: "soft grow" }, `answered by ${authorOf(answer)}`),
      ),
  );
}
