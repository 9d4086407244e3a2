// One question, as a form while it is open, and from then on as the record of how it ended.
//
// No click may land on a question that it was not meant for. So a card that appears by itself takes no answer
// for a moment, and one that has open questions below it never gets smaller.

import { el, fill, redraw } from "../../shared/dom.js";
import { timeNode } from "../../shared/format.js";
import { badge } from "../../shared/status.js";
import { Refusal, sessionPath } from "../api.js";
import { notice, problemBox } from "../components.js";
import { newKey, postOnce } from "../once.js";
import { agentNamed, storageKey } from "../operator.js";
import { answerForm } from "./answer_form.js";
import { authorOf, headingFor, recordOf, verdictOn } from "./outcomes.js";
import { revealed, valueNode } from "./values.js";

/** @import { Question } from "./outcomes.js" */
/**
 * Where a card is shown. `refresh` loads its question again.
 * @typedef {{log: string, agent: string | null, isAFork: boolean, refresh: () => Promise<void>}} Home
 */

const ARMING_MILLISECONDS = 800;
const LONGEST_TIMER_MILLISECONDS = 2 ** 31 - 1;

/**
 * The cards that somebody has typed in or answered, which are kept while they look at other screens.
 * @type {Map<string, QuestionCard>}
 */
const touched = new Map();

/** The cards of one place. */
export class QuestionCards {
  /** @type {Map<string, QuestionCard>} */
  #cards = new Map();

  /**
   * Give a question's card, up to date.
   * @param {Question} question
   * @param {Home} home
   * @param {boolean} isUnbidden Whether a new card would appear without the operator having gone to it.
   */
  show(question, home, isUnbidden) {
    const key = storageKey(JSON.stringify([home.log, question.id, question.time]));
    const card =
      this.#cards.get(key) ?? touched.get(key) ?? new QuestionCard(key, question, home, isUnbidden);
    this.#cards.set(key, card);
    card.update(question, home);
    return card.node;
  }
}

class QuestionCard {
  #header = el("div", { class: "question-header" });
  #body = el("div", { class: "question-body" });
  #record = el("div", { class: "question-record", role: "status" });
  #problem = problemBox();
  /** @type {HTMLElement | null} */
  #form = null;
  /** @type {{key: string, body: string, isAccepted: boolean} | null} The answer that was last sent from here. */
  #sent = null;
  #isSending = false;
  #isArmed;
  #expiryTimer = 0;
  #key;
  #question;
  #home;

  /**
   * @param {string} key
   * @param {Question} question
   * @param {Home} home
   * @param {boolean} isUnbidden
   */
  constructor(key, question, home, isUnbidden) {
    this.#key = key;
    this.#question = question;
    this.#home = home;
    const attributes = { class: "question card", tabindex: -1, "data-question": question.id };
    this.node = el("article", attributes, this.#header, this.#body, this.#problem.node, this.#record);
    this.node.addEventListener("input", () => touched.set(key, this));
    this.#isArmed = !isUnbidden;
    if (isUnbidden) setTimeout(() => this.#arm(), ARMING_MILLISECONDS);
  }

  /**
   * @param {Question} question
   * @param {Home} home
   */
  update(question, home) {
    this.#question = question;
    this.#home = home;
    if (!question.is_open && this.node.classList.contains("open")) this.#close();
    this.node.classList.toggle("open", question.is_open);
    redraw(this.#header, headerOf(question, home));
    this.#drawBody();
    redraw(this.#record, question.is_open ? null : this.#recordNodes());
    this.#watchTheDeadline();
    if (question.is_open && this.#sent?.isAccepted) this.#explainTheRefusal(this.#sent);
  }

  #drawBody() {
    const question = this.#question;
    const isServed = agentNamed(this.#home.agent) !== undefined;
    if (question.is_open && question.may_answer && isServed) {
      this.#form ??= answerForm(question, (answerOf) => this.#send(answerOf));
      if (this.#form.parentNode !== this.#body) fill(this.#body, this.#form);
      this.#body.ariaDisabled = this.#isArmed ? null : "true";
      return;
    }
    const excuse = isServed
      ? "It waits for somebody else's answer."
      : "Its agent is not served here. Answer with elsai resume, or serve its file.";
    const input = question.kind !== "question" && valueNode(question.tool_use.input);
    this.#body.ariaDisabled = null;
    redraw(this.#body, input, question.is_open && el("p", { class: "soft" }, excuse));
  }

  #arm() {
    this.#isArmed = true;
    this.#body.ariaDisabled = null;
  }

  #close() {
    const lastOpen = [...document.querySelectorAll(".question.open")].at(-1);
    if (this.node.isConnected && lastOpen !== this.node)
      this.node.style.minHeight = `${this.node.getBoundingClientRect().height}px`;
    if (this.node.contains(document.activeElement)) this.node.focus({ preventScroll: true });
    this.#problem.show(null);
  }

  #recordNodes() {
    const { answer } = this.#question;
    const isOwn = this.#sent !== null && answer?.key === this.#sent.key;
    const hasLost = this.#sent !== null && !isOwn;
    const wasOutrun = answer !== null && answer.kind !== "expired";
    const cause = wasOutrun
      ? `another came first, from ${authorOf(answer)}`
      : "the question was already over";
    return [
      hasLost && notice("warn", `Your answer did not count: ${cause}.`),
      el("ol", {}, recordOf(this.#question, isOwn)),
    ];
  }

  /** No event need come at a deadline, if no worker serves the log. */
  #watchTheDeadline() {
    const { is_open, expires } = this.#question;
    clearTimeout(this.#expiryTimer);
    const left = expires === null ? Infinity : Date.parse(expires) - Date.now();
    if (is_open && left > 0 && left < LONGEST_TIMER_MILLISECONDS) {
      this.#expiryTimer = setTimeout(() => this.#home.refresh(), left + 100);
    }
  }

  /** @param {() => unknown} answerOf */
  async #send(answerOf) {
    if (this.#isSending || !this.#isArmed) return;
    this.#isSending = true;
    this.#body.ariaBusy = "true";
    this.#problem.show(null);
    try {
      await this.#deliver(JSON.stringify({ answers: { [this.#question.id]: answerOf() } }));
    } catch (error) {
      if (this.#question.is_open) this.#problem.show(error);
    } finally {
      this.#isSending = false;
      this.#body.ariaBusy = null;
    }
  }

  /**
   * Send an answer, and then read what has come of it. Even one that is accepted may lose a race.
   * @param {string} body
   */
  async #deliver(body) {
    const sent = this.#sent?.body === body ? this.#sent : { key: newKey(), body, isAccepted: false };
    this.#sent = sent;
    touched.set(this.#key, this);
    try {
      await this.#post(sent);
    } catch (error) {
      await this.#home.refresh();
      if (error instanceof Refusal && this.#question.is_open) this.#sent = null;
      throw error;
    }
    await this.#home.refresh();
    sent.isAccepted = true;
  }

  /** @param {{key: string, body: string}} sent */
  #post({ key, body }) {
    return postOnce(`${sessionPath(this.#home.agent ?? "", this.#home.log)}/runs`, body, key);
  }

  /**
   * A busy run checks an answer only when it takes it. To send that again under its key gives the reason.
   * @param {{key: string, body: string}} sent
   */
  #explainTheRefusal(sent) {
    this.#sent = null;
    this.#post(sent).catch((error) => this.#problem.show(error));
  }
}

/**
 * @param {Question} question
 * @param {Home} home
 */
function headerOf(question, home) {
  const { kind, reason, expires, is_open } = question;
  const tool = question.tool_use.name;
  const hasAReasonOfItsOwn = kind !== "question" && reason !== `${tool} needs approval.`;
  const deadline = is_open &&
    expires && ["Expires ", timeNode(expires, { relative: true }), ", on ", timeNode(expires)];
  return [
    el("h3", { class: "text" }, revealed(headingFor(kind, tool, reason))),
    el("span", { class: "verdict" }, badge(...verdictOn(question))),
    el(
      "p",
      { class: "facts small" },
      el(
        "span",
        {},
        question.child ? "Asked by a sub-agent " : "Asked ",
        timeNode(question.time, { relative: true }),
      ),
      deadline && el("span", { class: "deadline" }, deadline),
      home.isAFork && badge("In a fork", "accent"),
    ),
    hasAReasonOfItsOwn && reason && el("p", { class: "reason text" }, revealed(reason)),
  ];
}
