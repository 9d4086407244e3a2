// The list of events, with its search and its filters.

import { el } from "../shared/dom.js";
import { count, duration } from "../shared/format.js";
import { callersOf, nameOf, openingsOf } from "./data.js";
import { FILTERS, MAIN_EVENTS } from "./place.js";
import { Rows } from "./rows.js";
import { excerptOf, markMatches, patternOf, searchableText } from "./search.js";

/** @import { Log, LogEvent } from "./data.js" */
/** @import { Place, Scene } from "./place.js" */

export class Timeline {
  /** @type {LogEvent[]} The events that pass the search and the filters. */
  shown = [];
  /** @type {LogEvent[]} Those, and the others that they were chosen from. */
  #candidates = [];
  /** @type {Log | undefined} The log whose runs the menu has. */
  #log;
  /** @type {Rows<{scene: Scene, event: LogEvent}>} */
  #rows = new Rows("Events", ({ scene, event }) => rowOf(scene, event));
  #search = el("input", { type: "search", placeholder: "Search", "aria-label": "Search the events" });
  #filter = el(
    "select",
    { "aria-label": "Which events" },
    Object.entries(FILTERS).map(([name, { label }]) => new Option(label, name)),
  );
  #runs = el("select", { "aria-label": "Which run" });
  #count = el("span", { role: "status" });
  #toTheEnd;

  /**
   * @param {(change: Partial<Place>) => void} go
   * @param {() => void} goToTheEnd
   */
  constructor(go, goToTheEnd) {
    this.#search.oninput = () => go({ search: this.#search.value });
    this.#filter.onchange = () => go({ filter: this.#filter.value });
    this.#runs.onchange = () => go({ onlyRun: Number(this.#runs.value) });
    this.#toTheEnd = el("button", { class: "to-the-end", hidden: true, onclick: goToTheEnd });
    this.scroller = this.#rows.element;
    this.element = el(
      "section",
      { class: "timeline", "aria-label": "Timeline" },
      el("div", { class: "controls" }, this.#search, this.#filter, this.#runs),
      this.#rows.element,
      this.#toTheEnd,
      el("div", { class: "foot" }, this.#count, el("span", { class: "keys" }, keysHint())),
    );
  }

  /**
   * @param {Scene} scene
   * @param {{keepsScroll?: boolean}} [options]
   */
  draw(scene, { keepsScroll = false } = {}) {
    this.#candidates = scene.search ? familyOf(scene).flatMap((log) => log.events) : scene.log.events;
    this.shown = this.#candidates.filter(testFor(scene));
    this.#drawControls(scene);
    const nearest = this.shown.includes(scene.event) ? scene.event : this.next(scene.event, -1);
    const index = keepsScroll ? -1 : Math.max(nearest ? this.shown.indexOf(nearest) : 0, 0);
    this.#rows.show(
      this.shown.map((event) => ({ scene, event })),
      index,
    );
  }

  /**
   * Give the nearest shown event after this one, or with -1 before it.
   * @param {LogEvent} event
   * @param {1 | -1} direction
   */
  next(event, direction) {
    const shown = new Set(this.shown);
    const position = this.#candidates.indexOf(event);
    if (direction < 0) return this.#candidates.slice(0, position).findLast((each) => shown.has(each));
    return this.#candidates.slice(position + 1).find((each) => shown.has(each));
  }

  focusSearch() {
    this.#search.select();
  }

  /** @param {EventTarget | null} target */
  isSearchBox(target) {
    return target === this.#search;
  }

  /** @param {boolean} hasNews Whether the log has gone on past where its reader is. */
  offerTheEnd(hasNews) {
    this.#toTheEnd.hidden = !hasNews;
    this.#toTheEnd.textContent = "New events ↓";
  }

  /** @param {Scene} scene */
  #drawControls({ log, search, filter, onlyRun }) {
    if (this.#search.value !== search) this.#search.value = search;
    this.#filter.value = filter;
    const openings = openingsOf(log);
    const hasTheseRuns = this.#log?.id === log.id && this.#runs.length === openings.length + 1;
    if (!hasTheseRuns) {
      const options = openings.map(({ run }) => new Option(`Run ${run}`, String(run)));
      this.#runs.replaceChildren(new Option("All runs", "0"), ...options);
      this.#runs.hidden = openings.length < 2;
      this.#log = log;
    }
    this.#runs.value = String(onlyRun);
    this.#count.textContent = search
      ? matchesInWords(this.shown)
      : `${count(this.shown.length)} of ${count(log.events.length)} events`;
  }
}

/**
 * List the top-level log and those of its sub-agents. A search goes through them all.
 * @param {Scene} scene
 */
function familyOf({ log, logs }) {
  const top = callersOf(log)[0] ?? log;
  return logs.filter((each) => each === top || callersOf(each)[0] === top);
}

/**
 * The main events leave out neither what was searched for nor what is selected.
 * @param {Scene} scene
 * @returns {(event: LogEvent) => boolean}
 */
function testFor({ log, event: selected, search, filter, onlyRun }) {
  const pattern = patternOf(search);
  return (event) => {
    const isWantedAnyway = filter === MAIN_EVENTS && (search !== "" || event === selected);
    const isInTheRun = !onlyRun || (event.log === log && event.run === onlyRun);
    const passes = isInTheRun && (isWantedAnyway || FILTERS[filter].passes(event));
    return passes && (!search || pattern.test(searchableText(event)));
  };
}

/** @param {LogEvent[]} events */
function matchesInWords(events) {
  const inSubAgents = events.filter((event) => event.log.caller).length;
  const matches = events.length === 1 ? "1 event matches" : `${count(events.length)} events match`;
  return inSubAgents ? `${matches}, ${count(inSubAgents)} in sub-agents` : matches;
}

/**
 * @param {Scene} scene
 * @param {LogEvent} event
 */
function rowOf(scene, event) {
  const isCopied = event.seq < (event.log.fork?.seq ?? 0);
  const classes = [
    `row event ${event.phase} is-${event.tone}`,
    event.isRoutine && "routine",
    event.isRewound && "rewound",
    isCopied && "copied",
    event.type === "BeforeInvocationEvent" && "opening",
  ];
  const milliseconds = event.fields.latency_ms ?? event.fields.duration_ms;
  const isOfASubAgent = scene.search !== "" && event.log.caller !== undefined;
  const row = el(
    "a",
    {
      class: classes.filter(Boolean).join(" "),
      href: scene.href({ event }),
      tabindex: -1,
      "aria-current": String(event === scene.event),
    },
    el("span", { class: "figure" }, event.seq),
    el("span", { class: "title" }, event.title),
    el(
      "span",
      { class: "summary" },
      isOfASubAgent && el("b", { class: "of" }, nameOf(event.log)),
      summaryOf(event, scene.search),
    ),
    el("span", { class: "figure took" }, milliseconds >= 1 && duration(milliseconds / 1000)),
  );
  markMatches(row, scene.search);
  return row;
}

/**
 * In a search, a row shows why it matches.
 * @param {LogEvent} event
 * @param {string} search
 */
function summaryOf(event, search) {
  const pattern = patternOf(search);
  if (pattern.test(event.title)) return event.summary;
  return excerptOf(pattern.test(event.summary) ? event.summary : searchableText(event), pattern);
}

function keysHint() {
  const key = (/** @type {string} */ name) => el("kbd", {}, name);
  return [key("↑"), key("↓"), " step ", key("/"), " search ", key("e"), " next error"];
}
