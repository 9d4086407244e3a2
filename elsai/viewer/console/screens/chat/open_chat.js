// A conversation that has begun, with the means to go on with it.

import { el, fill, redraw } from "../../../shared/dom.js";
import { icon } from "../../../shared/icons.js";
import { labelChips, statusBadge } from "../../../shared/status.js";
import { post, Refusal, request, sessionPath } from "../../api.js";
import { keepFresh } from "../../changes.js";
import { action, attempt, confirmed, emptyState, iconButton } from "../../components.js";
import { ConversationView } from "../../conversation/view.js";
import { postOnce } from "../../once.js";
import { agentNamed } from "../../operator.js";
import { QuestionCards } from "../../questions/card.js";
import { address, setTitle } from "../../router.js";
import { ownSignature } from "../../signature.js";
import { ChatActions } from "./actions.js";
import { Composer } from "./composer.js";
import { Outbox } from "./outbox.js";
import { termsOf } from "./terms.js";

/** @import { Ending, Prompt, Queued } from "../../conversation/entries.js" */
/** @import { Standing } from "../../conversation/transcript.js" */
/** @import { Question } from "../../questions/outcomes.js" */
/** @import { Pane } from "../chat.js" */

const UNFINISHED = ["running", "paused", "sleeping", "stuck", "abandoned"];
const CHAT_LABEL = "chat_by";
const CHANGES_TO_THE_SUMMARY = ["FeedbackEvent", "RewoundEvent", "BeforeInvocationEvent"];

export class OpenChat {
  #cards = new QuestionCards();
  #stop = action("Stop", () => this.#stopTheRun(), { icon: "stop" });
  /** @type {Composer | null} */
  #composer = null;
  #hasLoaded = false;
  #pane;
  #log;
  #listeners;
  #outbox;
  #view;
  #actions;

  /**
   * @param {Pane} pane
   * @param {string} log
   * @param {{onOwn: () => void, onGone: (wasDeletedHere: boolean) => void}} listeners
   */
  constructor(pane, log, listeners) {
    const { signal } = pane;
    this.#pane = pane;
    this.#log = log;
    this.#listeners = listeners;
    this.#outbox = new Outbox(log);
    this.#view = new ConversationView(log, signal, {
      questionNode: (question, standing) => this.#questionNode(question, standing),
      actionsFor: (entry) => this.#actionsFor(entry),
      onLoad: (standing) => (standing === null ? this.#showThatItIsGone() : this.#showStanding(standing)),
    });
    this.#actions = new ChatActions(log, this.#view, () => this.#composer?.focus());
    keepFresh({
      signal,
      load: () => this.#actions.loadSummary(signal).then(() => this.#drawHeading()),
      when: ({ id, events }) => id === log && events.some((type) => CHANGES_TO_THE_SUMMARY.includes(type)),
    });
    fill(pane.heading);
    fill(pane.body, this.#view.node);
  }

  get #standing() {
    return this.#view.transcript.standing;
  }

  get #agent() {
    return this.#standing?.agent ?? "";
  }

  get #canGoOn() {
    return agentNamed(this.#agent) !== undefined && !this.#standing?.is_a_sub_agents;
  }

  /** @param {Standing} standing */
  #showStanding(standing) {
    if (!this.#hasLoaded) this.#addTheFoot(standing);
    this.#hasLoaded = true;
    const isOver = !UNFINISHED.includes(standing.status);
    if (isOver && this.#stop === document.activeElement) this.#composer?.focus();
    this.#stop.hidden = isOver;
    this.#drawHeading();
    if (this.#composer) this.#restoreWhatWasRefused(this.#composer, standing);
  }

  /**
   * @param {Composer} composer
   * @param {Standing} standing
   */
  async #restoreWhatWasRefused(composer, { queued }) {
    const { signal } = this.#pane;
    const stillQueued = queued.map((each) => each.order);
    try {
      for await (const { message, explanation } of this.#outbox.takeRefused(stillQueued, signal)) {
        composer.restore(message);
        composer.problem.show(explanation);
      }
    } catch (error) {
      if (!signal.aborted) composer.problem.show(error);
    }
  }

  /** @param {Standing} standing */
  #addTheFoot(standing) {
    const { body } = this.#pane;
    if (!body.contains(this.#view.node)) fill(body, this.#view.node);
    body.append(this.#canGoOn ? this.#newComposer() : excuseFor(standing));
    if (standing.labels[CHAT_LABEL] === ownSignature()) {
      this.#listeners.onOwn();
      this.#composer?.focus();
    } else {
      const warning =
        "This is not your own chat. Whoever it is with may see the replies, and lose what you edit.";
      this.#composer?.node.prepend(el("p", { class: "soft small" }, warning));
    }
  }

  #showThatItIsGone() {
    this.#hasLoaded = false;
    fill(this.#pane.heading);
    fill(this.#pane.body, emptyState("There is no such conversation", "It may have been deleted."));
    this.#listeners.onGone(false);
  }

  #drawHeading() {
    if (this.#standing === null || !this.#hasLoaded) return;
    const { status, labels } = this.#standing;
    const { [CHAT_LABEL]: _, ...otherLabels } = labels;
    const title = this.#actions.summary?.title ?? "Chat";
    const logLink = { class: "button quiet icon-only", title: "Open its log", "aria-label": "Open its log" };
    const remove = iconButton("trash", "Delete this conversation", () =>
      attempt(remove, () => this.#delete()),
    );
    setTitle(title);
    redraw(
      this.#pane.heading,
      el(
        "div",
        { class: "grow" },
        el("h2", { dir: "auto" }, title),
        el("p", { class: "facts soft small" }, this.#agent, labelChips(otherLabels)),
      ),
      UNFINISHED.includes(status) && statusBadge(status),
      el("a", { ...logLink, href: address("log", { id: this.#log }) }, icon("log")),
      this.#canGoOn && remove,
    );
  }

  #newComposer() {
    const composer = new Composer({
      place: this.#log,
      agent: this.#agent,
      maxBytes: async () => (await termsOf(this.#agent, this.#pane.signal)).max_body_bytes,
      send: (message, key) =>
        postOnce("console/chat", { agent: this.#agent, log: this.#log, ...message }, key),
      onSent: async (message, { order }) => {
        if (order !== null) this.#outbox.keep(order, message);
        await this.#view.refresh();
        this.#view.scroller.goToEnd();
      },
    });
    composer.extras.append(this.#stop);
    this.#composer = composer;
    return composer.node;
  }

  /**
   * @param {Question} question
   * @param {Standing} standing
   */
  #questionNode(question, standing) {
    const home = {
      log: this.#log,
      agent: standing.agent,
      isAFork: standing.is_a_fork,
      refresh: this.#view.refresh,
    };
    return this.#cards.show(question, home, this.#hasLoaded);
  }

  /** @param {Prompt | Ending | Queued} entry */
  #actionsFor(entry) {
    if (!this.#canGoOn) return null;
    if ("type" in entry)
      return entry.type === "prompt" ? this.#actions.forPrompt(entry) : this.#actions.forEnding(entry);
    const { order } = entry;
    if (order === null) return null;
    const takeBack = async () => {
      await this.#takeBack(order);
      this.#composer?.focus();
      await this.#view.refresh();
    };
    return action("Take back", takeBack, { kind: "quiet" });
  }

  /** @param {string} order */
  async #takeBack(order) {
    const kept = this.#outbox.take(order); // first, or it would also come back as one that was refused
    try {
      const message = await post("console/chat-withdrawal", { agent: this.#agent, log: this.#log, order });
      this.#composer?.restore(message);
    } catch (error) {
      if (kept) this.#outbox.keep(order, kept);
      throw error;
    }
  }

  /** A cancel drops the prompts that are due, so they go back to where they were written. */
  async #stopTheRun() {
    await this.#view.refresh();
    const isDue = (/** @type {Queued} */ { not_before }) =>
      not_before === null || Date.parse(not_before) <= Date.now();
    const due = this.#standing?.queued.filter(isDue) ?? [];
    for (const { order } of due.toReversed()) {
      if (order === null) continue; // a sent message, which a cancel leaves for the next run
      await this.#takeBack(order).catch((error) => {
        if (!(error instanceof Refusal)) throw error; // else it has begun meanwhile, and is stopped next
      });
    }
    await post(`${sessionPath(this.#agent, this.#log)}/cancel`);
    await this.#view.refresh();
  }

  async #delete() {
    const text = "Its log is erased for good, with those of its sub-agents and its forks.";
    if (!(await confirmed({ title: "Delete this conversation?", text, submit: "Delete" }))) return;
    await request(sessionPath(this.#agent, this.#log), { method: "DELETE" });
    this.#composer?.clear();
    this.#outbox.clear();
    this.#listeners.onGone(true);
  }
}

/** @param {Standing} standing */
function excuseFor({ is_a_sub_agents }) {
  const words = is_a_sub_agents
    ? "This is a sub-agent's conversation, so only the agent that called it can go on with it."
    : "Its agent is not served here, so it can only be read.";
  return el("p", { class: "excuse soft" }, words);
}
