// A log and its sub-agents' logs: the whole of the page that `elsai view` writes, and most of the console's.

import { el, redraw } from "../shared/dom.js";
import { cardOf } from "./card.js";
import { isError, readPage, tellingEvent } from "./data.js";
import { factsOf, titleOf } from "./heading.js";
import { MAIN_EVENTS, parametersOf, placeAfter, placeIn } from "./place.js";
import { markMatches } from "./search.js";
import { standingOf } from "./standing.js";
import { Tabs } from "./tabs.js";
import { Timeline } from "./timeline.js";

/** @import { LogEvent } from "./data.js" */
/** @import { Address, Place, Scene } from "./place.js" */

const SLACK = 4; // pixels within which a list counts as not having been scrolled

export class Viewer {
  /** For the buttons of the page that has the viewer. */
  actions = el("div", { class: "actions" });
  /** For whatever else that page has to say about the log. */
  notices = el("div", { class: "notices" });

  #address;
  #page;
  #place;
  #missing;
  /** @type {Map<Element, number>} Where the viewer has last scrolled each list to. */
  #scrolledTo = new Map();
  #title = el("div", { class: "name" });
  #facts = el("p", { class: "facts totals" });
  #nextError = el("button", { class: "next-error danger", onclick: () => this.#goToNextError() });
  #fault = el("p", { class: "fault tone-bad", role: "alert" });
  #standing = el("dl", { class: "standing" });
  #card = el("div", { class: "event-card" });
  #tabs = new Tabs((tab) => this.#go({ tab }));
  #timeline = new Timeline(
    (change) => this.#refilter(change),
    () => this.#goToTheEnd(),
  );

  /**
   * Nothing is drawn until `followAddress` is called, with `element` in the page.
   * @param {string} data
   * @param {Address} address
   */
  constructor(data, address) {
    this.#address = address;
    this.#page = readPage(data);
    ({ place: this.#place, missing: this.#missing } = placeIn(address.read(), this.#page.logs));
    const buttons = el("div", { class: "actions" }, this.#nextError, this.actions);
    const detail = el("section", { class: "detail", "aria-label": "Event" }, this.#card, this.#tabs.elements);
    this.element = el(
      "div",
      { class: "viewer" },
      el("div", { class: "heading" }, this.#title, buttons, this.#facts),
      this.#fault,
      this.#standing,
      this.notices,
      el("div", { class: "columns" }, this.#timeline.element, detail),
    );
  }

  /** The page's own log, whichever is open. */
  get topLog() {
    return this.#page.logs[0];
  }

  get selected() {
    return this.#place.event;
  }

  /** Go to where the address says. A filter that would hide that event gives way. */
  followAddress() {
    const before = this.#place;
    ({ place: this.#place, missing: this.#missing } = placeIn(this.#address.read(), this.#page.logs));
    this.#draw();
    const isHidden = !this.#timeline.shown.includes(this.selected) && !this.#place.search;
    if (isHidden && this.selected !== before.event) this.#go({ filter: MAIN_EVENTS, onlyRun: 0 });
  }

  /**
   * Show a later state of the logs. Somebody who is at the end is taken along, and anybody else left alone.
   * @param {string} data
   */
  update(data) {
    const was = this.selected;
    const isTakenAlong = this.#isAtTheEnd();
    this.#page = readPage(data, this.#page);
    const log = this.#page.logs.find((each) => each.id === was.log.id) ?? this.topLog;
    const hasGrown = log.events.length > was.log.events.length;
    const same = log.id === was.log.id ? log.events[was.seq - 1] : undefined;
    const event = same && !(isTakenAlong && hasGrown) ? same : tellingEvent(log);
    this.#place = { ...this.#place, event };

    if (event === same) {
      this.#refresh();
      if (hasGrown && !isTakenAlong) this.#timeline.offerTheEnd(true);
    } else {
      this.#draw();
    }
    const isAtAnUnnamedEnd = isTakenAlong && !this.#address.read().has("event");
    if (hasGrown && !isAtAnUnnamedEnd) this.#writeAddress(false);
  }

  /**
   * Take a key, wherever in the page it was pressed, unless it is for something else.
   * @param {KeyboardEvent} key
   */
  onKey(key) {
    const isSearching = this.#timeline.isSearchBox(key.target);
    const isTyping = key.target instanceof Element && key.target.closest("input, select, textarea, dialog");
    const isForAnother = key.defaultPrevented || key.ctrlKey || key.metaKey || key.altKey;
    if (isForAnother || (isTyping && !isSearching) || !this.element.checkVisibility()) return;

    const { shown } = this.#timeline;
    const next = () => this.#timeline.next(this.selected, 1);
    const previous = () => this.#timeline.next(this.selected, -1);
    /** @type {Record<string, () => void>} */
    const whileSearching = {
      ArrowDown: () => this.#visit(next() ?? shown[0]),
      ArrowUp: () => this.#visit(previous() ?? shown.at(-1)),
      Enter: () => whileSearching[key.shiftKey ? "ArrowUp" : "ArrowDown"](),
    };
    /** @type {Record<string, () => void>} */
    const otherwise = {
      ArrowDown: () => this.#visit(next()),
      ArrowRight: () => this.#visit(next()),
      ArrowUp: () => this.#visit(previous()),
      ArrowLeft: () => this.#visit(previous()),
      Home: () => this.#visit(shown[0]),
      End: () => this.#visit(shown.at(-1)),
      e: () => this.#goToNextError(),
      "/": () => this.#timeline.focusSearch(),
    };
    const action = (isSearching ? whileSearching : otherwise)[key.key];
    if (action) {
      key.preventDefault();
      action();
    }
  }

  // Moving

  /** @param {Partial<Place>} change */
  #go(change, isJump = false) {
    this.#place = placeAfter(this.#place, change);
    this.#missing = "";
    this.#writeAddress(isJump);
    this.#draw();
  }

  /** @param {LogEvent | undefined} event */
  #visit(event) {
    if (event) this.#go({ event });
  }

  /**
   * If the selected event does not pass, the first that does takes its place.
   * @param {Partial<Place>} change
   */
  #refilter(change) {
    this.#go(change);
    const { shown } = this.#timeline;
    if (!shown.includes(this.selected)) this.#visit(shown[0]);
  }

  #goToNextError() {
    const errors = this.selected.log.events.filter(isError);
    const event = errors.find(({ seq }) => seq > this.selected.seq) ?? errors[0];
    const filter = this.#timeline.shown.includes(event)
      ? {}
      : { filter: MAIN_EVENTS, search: "", onlyRun: 0 };
    if (event) this.#go({ event, ...filter }, true);
  }

  #goToTheEnd() {
    this.#go({ event: tellingEvent(this.selected.log), filter: MAIN_EVENTS, search: "", onlyRun: 0 }, true);
  }

  /** @param {boolean} isJump */
  #writeAddress(isJump) {
    this.#address.write(parametersOf(this.#place, this.#page.logs), isJump);
  }

  /** Whether the reader is at the latest event, and has neither scrolled back nor selected any text. */
  #isAtTheEnd() {
    const { event, search, onlyRun } = this.#place;
    const isLatest = event === event.log.events.at(-1) || event === tellingEvent(event.log);
    const hasScrolledBack = [...this.#scrolledTo].some(([list, top]) => {
      const isAtItsEnd = list.scrollTop + list.clientHeight >= list.scrollHeight - SLACK;
      return !isAtItsEnd && Math.abs(list.scrollTop - top) > SLACK;
    });
    const hasSelectedText = document.getSelection()?.isCollapsed === false;
    return isLatest && !search && !onlyRun && !hasScrolledBack && !hasSelectedText;
  }

  // Drawing

  /** @returns {Scene} */
  #scene() {
    const place = this.#place;
    const { logs } = this.#page;
    return {
      ...place,
      log: place.event.log,
      logs,
      href: (change) => this.#address.href(parametersOf(placeAfter(place, change), logs)),
      hrefOfLog: this.#address.hrefOfLog,
    };
  }

  #draw() {
    const scene = this.#scene();
    this.#drawHeading(scene);
    this.#drawCard(scene);
    this.#timeline.draw(scene);
    this.#tabs.draw(scene);
    if (scene.event === tellingEvent(scene.log)) this.#timeline.offerTheEnd(false);
    const lists = [this.#timeline.scroller, this.#tabs.scroller];
    this.#scrolledTo = new Map(lists.map((list) => [list, list.scrollTop]));
  }

  /** Draw only what later events can change, and scroll nothing. */
  #refresh() {
    const scene = this.#scene();
    this.#drawHeading(scene);
    this.#drawCard(scene); // which may have gained a link, as to a sub-agent's log
    this.#timeline.draw(scene, { keepsScroll: true });
    this.#tabs.refresh(scene);
  }

  /** @param {Scene} scene */
  #drawCard(scene) {
    const fresh = el("div", {}, cardOf(scene, this.#page.edges));
    markMatches(fresh, scene.search);
    redraw(this.#card, [...fresh.childNodes]);
  }

  /** @param {Scene} scene */
  #drawHeading(scene) {
    const { log } = scene;
    const errors = log.events.filter(isError).length;
    this.#nextError.hidden = errors === 0;
    this.#nextError.textContent = `Next error (${errors})`;
    redraw(this.#title, titleOf(scene));
    redraw(this.#facts, factsOf(scene));
    const unfolded = [...this.#standing.querySelectorAll("details")].map((details) => details.open);
    redraw(this.#standing, standingOf(scene));
    for (const [index, details] of this.#standing.querySelectorAll("details").entries()) {
      details.open = unfolded[index] ?? false;
    }
    redraw(this.#fault, [log.fault, this.#missing].filter(Boolean).join(" "));
    this.#fault.hidden = !this.#fault.textContent;
  }
}
