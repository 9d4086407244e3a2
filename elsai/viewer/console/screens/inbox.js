// The questions that wait for an answer, and with `view=answered` the record of those that are over.
// `log` and `question` choose one.

import { el, fill, redraw } from "../../shared/dom.js";
import { icon } from "../../shared/icons.js";
import { get } from "../api.js";
import { keepFresh } from "../changes.js";
import { tabs } from "../components.js";
import { address, remember } from "../router.js";
import { InboxDetail } from "./inbox/detail.js";
import { concernsTheInbox, InboxList } from "./inbox/list.js";

/** @import { Choice, View } from "./inbox/list.js" */
/** @import { Row } from "./inbox/rows.js" */

const hasRoomForBoth = () => matchMedia("(min-width: 761px)").matches;

/** Counts the questions again, after a change that logs no event, such as an erase. */
let recount = async () => {};

/**
 * Keep count of the questions that wait. Past the first few, each log counts as one.
 * @param {AbortSignal} signal
 * @param {(questions: number) => void} onCount
 */
export function watchUnanswered(signal, onCount) {
  /** @type {Row[]} */
  let rows = [];
  const load = async () => {
    const { questions, more } = await get("console/inbox", {}, signal);
    rows = questions;
    onCount(questions.length + more);
  };
  const listed = () => rows.map((row) => row.log);
  recount = keepFresh({ signal, load, listed, when: (change) => concernsTheInbox(change, rows) });
}

/** @param {import("../router.js").Visit} visit */
export function show({ root, parameters, signal }) {
  let leaving = new AbortController();
  /** @type {Inbox | null} */
  let inbox = null;
  /** @param {URLSearchParams} given */
  const update = (given) => {
    const view = { view: given.get("view") === "answered" ? "answered" : null, past: given.get("past") };
    if (inbox === null || JSON.stringify(inbox.view) !== JSON.stringify(view)) {
      const hadTheFocus = root.contains(document.activeElement) && document.activeElement !== root;
      leaving.abort();
      leaving = new AbortController();
      inbox = new Inbox(view, AbortSignal.any([signal, leaving.signal]));
      fill(root, inbox.node);
      if (hadTheFocus) /** @type {HTMLElement} */ (root.querySelector(".tabs [aria-current]")).focus();
    }
    const log = given.get("log");
    inbox.choose(log ? { log, question: given.get("question") ?? "" } : null);
  };
  update(parameters);
  return { update };
}

/** One view's list, and the question that is chosen in it. */
class Inbox {
  #place = el("div", { class: "inbox-place", tabindex: -1 });
  /** @type {InboxDetail | null} */
  #detail = null;
  #leaving = new AbortController();
  #signal;
  #list;

  /**
   * @param {View} view
   * @param {AbortSignal} signal
   */
  constructor(view, signal) {
    this.view = view;
    this.#signal = signal;
    this.#list = new InboxList(view, signal, () => this.#takeTheList());
    const views = tabs("Which questions", [
      { text: "Waiting", href: address("inbox"), isCurrent: view.view === null },
      { text: "Answered", href: address("inbox", { view: "answered" }), isCurrent: view.view !== null },
    ]);
    const side = el("div", { class: "inbox-side" }, el("h1", {}, "Inbox"), views, this.#list.node);
    this.node = el("div", { class: "inbox" }, side, this.#place);
  }

  /** @param {Choice | null} choice */
  choose(choice) {
    const wasInUse = this.node.querySelector(".inbox-list:focus-within, .inbox-place:focus-within") !== null;
    this.#list.mark(choice);
    if (choice && this.#detail?.goTo(choice)) return;
    this.#leaving.abort();
    this.#leaving = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#leaving.signal]);
    this.#detail = choice && new InboxDetail(choice, signal, (questions) => this.#takeNews(questions));
    fill(this.#place, this.#detail?.node);
    this.node.classList.toggle("has-a-choice", choice !== null);
    if (wasInUse && choice) this.#place.focus();
    this.#takeTheList();
  }

  /** @param {import("../questions/outcomes.js").Question[] | null} questions */
  #takeNews(questions) {
    const countOpen = () => this.#list.rows.filter((row) => row.is_open).length;
    const openBefore = countOpen();
    this.#list.takeNews(questions);
    if (countOpen() !== openBefore) recount();
    this.#drawTheWays();
  }

  #takeTheList() {
    const [first] = this.#list.rows;
    if (this.#detail === null && first && hasRoomForBoth()) {
      const choice = { log: first.log, question: first.id };
      remember({ ...this.view, ...choice });
      this.choose(choice);
    }
    this.#drawTheWays();
  }

  #drawTheWays() {
    if (this.#detail === null) return;
    const next = this.#list.rows.find((row) => row.is_open && row.log !== this.#detail?.log);
    redraw(
      this.#detail.ways,
      el("a", { class: "button quiet to-list", href: address("inbox", this.view) }, icon("left"), "Inbox"),
      next &&
        el(
          "a",
          { class: "button", href: this.#list.addressOf(next), "data-key": "next" },
          "Next question",
          icon("right"),
        ),
    );
  }
}
