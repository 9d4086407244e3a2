// Choosing which runs or logs are shown. Every choice is in the address.

import { el } from "../../../shared/dom.js";
import { icon } from "../../../shared/icons.js";
import { STATUSES, statusWords } from "../../../shared/status.js";
import { Refusal } from "../../api.js";
import { button, field, menu, openDialog, searchBox } from "../../components.js";
import { operator } from "../../operator.js";
import { addressWith, currentAddress, go } from "../../router.js";

const FILTERS = [
  "text",
  "depth",
  "status",
  "agent",
  "label",
  "tool",
  "errors",
  "max_score",
  "forks",
  "origin",
];
const NOT_LISTED = ["interrupt", "unfinished"];

/** @type {[string, string][]} */
const ORIGINS = [
  ["", "All logs"],
  ["fork", "Forks"],
  ["trial", "Trials of evals"],
];

/** @type {Record<string, (value: string) => string>} The words of each filter that has no menu in the bar. */
const CHIP_WORDS = {
  label: (pair) => pair.replace("=", ": "),
  tool: (name) => `Called ${name}`,
  errors: () => "Met an error",
  max_score: (score) => (Number(score) === 1 ? "Rated" : `Score at most ${score}`),
  forks: () => "With forks and trials",
};

/** @param {URLSearchParams} parameters */
export function hasFilters(parameters) {
  return FILTERS.some((name) => parameters.has(name));
}

export function withoutFilters() {
  return addressWith(Object.fromEntries(FILTERS.map((name) => [name, null])));
}

/**
 * Give the address that also filters by a label.
 * @param {string} key
 * @param {string} value
 */
export function withLabel(key, value) {
  const others = currentAddress()
    .parameters.getAll("label")
    .filter((pair) => !pair.startsWith(`${key}=`));
  return addressWith({ label: [...others, `${key}=${value}`], by: null });
}

/**
 * @param {URLSearchParams} parameters
 * @param {boolean} isOfLogs
 */
export function filterBar(parameters, isOfLogs) {
  /**
   * A value that is in the address is offered too, so that the menu never hides a filter.
   * @param {string} name
   * @param {string} label
   * @param {[string, string][]} choices
   */
  const menuFor = (name, label, choices) => {
    const chosen = parameters.get(name) ?? "";
    const isOffered = choices.some(([value]) => value === chosen);
    return menu(label, isOffered ? choices : [...choices, [chosen, chosen]], chosen, (value) =>
      go(addressWith({ [name]: value })),
    );
  };
  const statuses = [...STATUSES.keys()].filter(
    (status) => !NOT_LISTED.includes(status) && (isOfLogs || status !== "idle"),
  );
  const agents = operator.agents.map((agent) => agent.name);
  return [
    el(
      "div",
      { class: "runs-filters toolbar" },
      searchBox(isOfLogs ? "Search ids and labels" : "Search messages, ids and labels"),
      menuFor("status", "Status", [["", "Any status"], ...choicesOf(statuses, statusWords)]),
      menuFor("agent", "Agent", [["", "Any agent"], ...choicesOf(agents, String)]),
      isOfLogs && menuFor("origin", "Kind of log", ORIGINS),
      button("Filter", () => askForFilters(isOfLogs), { icon: "filter" }),
    ),
    chips(parameters),
  ];
}

/**
 * @param {string[]} values
 * @param {(value: string) => string} wordsOf
 * @returns {[string, string][]}
 */
function choicesOf(values, wordsOf) {
  return values.map((value) => [value, wordsOf(value)]);
}

/** @param {URLSearchParams} parameters */
function chips(parameters) {
  const links = Object.entries(CHIP_WORDS).flatMap(([name, wordsOf]) =>
    parameters.getAll(name).map((value) => {
      const href = addressWith({ [name]: parameters.getAll(name).filter((other) => other !== value) });
      const words = wordsOf(value);
      return el(
        "a",
        { class: "button filter", href, "aria-label": `Remove the filter ${words}` },
        el("span", {}, words),
        icon("close"),
      );
    }),
  );
  const clear = el("a", { class: "button quiet", href: withoutFilters() }, "Clear all");
  return links.length > 0 && el("div", { class: "toolbar" }, links, clear);
}

/** @param {boolean} isOfLogs */
function askForFilters(isOfLogs) {
  const { parameters } = currentAddress();
  const key = el("input", { placeholder: "tenant" });
  const value = el("input", { placeholder: "Acme, Inc." });
  const agent = el("input", { value: parameters.get("agent") });
  const tool = el("input", { value: parameters.get("tool") });
  const score = el("input", {
    type: "number",
    min: 0,
    max: 1,
    step: "any",
    value: parameters.get("max_score"),
  });
  const errors = el("input", { type: "checkbox", checked: parameters.has("errors") });
  const forks = el("input", { type: "checkbox", checked: parameters.has("forks") });

  const onSubmit = async () => {
    const labelKey = key.value.trim();
    if (Boolean(labelKey) !== Boolean(value.value.trim()))
      throw new Refusal("Give both the label and its value.");
    const kept = parameters.getAll("label").filter((pair) => !pair.startsWith(`${labelKey}=`));
    go(
      addressWith({
        label: labelKey ? [...kept, `${labelKey}=${value.value.trim()}`] : kept,
        agent: agent.value.trim(),
        tool: tool.value.trim(),
        max_score: score.value,
        errors: errors.checked ? "on" : null,
        forks: forks.checked ? "on" : null,
      }),
    );
  };
  const body = el(
    "div",
    { class: "runs-fields" },
    field("Label", key),
    field("Its value", value),
    field("Agent", agent),
    field("Called the tool", tool),
    !isOfLogs && field("Score at most", score, "From 0 to 1."),
    el("label", { class: "wide" }, errors, "Met an error, even one that it got over"),
    !isOfLogs && el("label", { class: "wide" }, forks, "Include forks, and the trials of evals"),
  );
  openDialog({ title: "Filter", body, submit: "Apply", onSubmit });
}
