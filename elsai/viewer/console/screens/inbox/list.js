// The questions that wait, or those that are over, kept fresh.

import { el, redraw } from "../../../shared/dom.js";
import { plural } from "../../../shared/format.js";
import { get } from "../../api.js";
import { keepFresh } from "../../changes.js";
import { action, emptyState, loadingState, problemBox } from "../../components.js";
import { address } from "../../router.js";
import { rowNode } from "./rows.js";

/** @import { Change } from "../../changes.js" */
/** @import { Question } from "../../questions/outcomes.js" */
/** @import { Row } from "./rows.js" */
/** @typedef {{view: string | null, past: string | null}} View With the view "answered", `past` names a page. */
/** @typedef {{log: string, question: string}} Choice */

const PAGE = 30;
const MOST_WATCHED = 900; // a page may watch 1,000 logs in all
const ABOUT_QUESTIONS = ["InterruptEvent", "AnswerEvent", "CancelRequestedEvent", "ForkedEvent"];

/**
 * Whether a change may open or close a question, or tell what came of one that is listed.
 * @param {Change} change
 * @param {Row[]} rows
 */
export function concernsTheInbox({ id, parents, events }, rows) {
  /** @param {Row} row */
  const mayYetChange = (row) => row.is_open || row.answer?.is_waiting || row.effect?.kind === "running";
  const isListed = rows.some((row) => mayYetChange(row) && (row.log === id || parents.includes(row.log)));
  return isListed || events.some((type) => ABOUT_QUESTIONS.includes(type));
}

export class InboxList {
  /** @type {Row[]} */
  rows = [];
  /** @type {Choice | null} */
  #chosen = null;
  /** @type {{more?: number, next?: string | null} | null} */
  #rest = null;
  #limit = PAGE;
  #box = el("div", {}, loadingState());
  #problem = problemBox();
  #view;

  /**
   * @param {View} view
   * @param {AbortSignal} signal
   * @param {() => void} onLoad
   */
  constructor(view, signal, onLoad) {
    this.#view = view;
    this.node = el("nav", { class: "inbox-list", "aria-label": "Questions" }, this.#problem.node, this.#box);
    const load = async () => {
      const { questions, ...rest } = await (view.view === "answered"
        ? get("console/answered", { past: view.past }, signal)
        : get("console/inbox", { limit: this.#limit }, signal));
      this.rows = this.#withTheChosenLog(questions);
      this.#rest = rest;
      this.#draw();
      onLoad();
    };
    const when = (/** @type {Change} */ change) => concernsTheInbox(change, this.rows);
    const listed = () => this.rows.slice(0, MOST_WATCHED).map((row) => row.log);
    this.refresh = keepFresh({ signal, load, when, listed, onError: this.#problem.show });
  }

  /** @param {Row} row */
  addressOf(row) {
    return address("inbox", { ...this.#view, log: row.log, question: row.id });
  }

  /** @param {Choice | null} chosen */
  mark(chosen) {
    this.#chosen = chosen;
    this.#draw();
  }

  /**
   * Take the news of the chosen log's questions, or with null that it is gone.
   * @param {Question[] | null} questions
   */
  takeNews(questions) {
    const isOfTheChosenLog = (/** @type {Row} */ row) => row.log === this.#chosen?.log;
    if (questions === null) this.rows = this.rows.filter((row) => !isOfTheChosenLog(row));
    for (const row of this.rows.filter(isOfTheChosenLog)) {
      const latest = questions?.find((question) => question.id === row.id);
      if (latest)
        Object.assign(row, { is_open: latest.is_open, answer: latest.answer, effect: latest.effect });
    }
    this.#draw();
  }

  /**
   * What is being looked at keeps its place, even once it is answered.
   * @param {Row[]} fresh
   */
  #withTheChosenLog(fresh) {
    const rows = [...fresh];
    for (const [index, row] of this.rows.entries()) {
      const isStillListed = fresh.some(({ log, id }) => log === row.log && id === row.id);
      if (row.log === this.#chosen?.log && !isStillListed) rows.splice(index, 0, row);
    }
    return rows;
  }

  #draw() {
    if (this.#rest === null) return;
    const { more, next } = this.#rest;
    const showMore = () => {
      this.#limit += PAGE;
      return this.refresh();
    };
    const isChosen = (/** @type {Row} */ { log, id }) =>
      log === this.#chosen?.log && id === this.#chosen.question;
    redraw(
      this.#box,
      this.rows.length === 0 && this.#emptyState(),
      this.rows.map((row) => rowNode(row, this.addressOf(row), isChosen(row))),
      more ? action(`Show more, from ${plural(more, "log")}`, showMore) : null,
      next && el("a", { class: "button", href: address("inbox", { view: "answered", past: next }) }, "Older"),
    );
  }

  #emptyState() {
    if (this.#view.view !== "answered") {
      return emptyState(
        "Nothing is waiting",
        "When a run needs an approval or an answer, its question comes here.",
      );
    }
    if (this.#view.past) return emptyState("There are no older questions");
    return emptyState(
      "Nothing has been answered yet",
      "Each question is kept here with who answered it, and what came of that.",
    );
  }
}
