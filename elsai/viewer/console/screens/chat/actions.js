// What can be done to a message: edit it, have it answered again, retry its run, or rate it.

import { el } from "../../../shared/dom.js";
import { icon } from "../../../shared/icons.js";
import { get, post, sessionPath } from "../../api.js";
import { action, attempt, button, copyButton, field, iconButton, openDialog } from "../../components.js";
import { hasAnswered } from "../../conversation/entries.js";
import { address } from "../../router.js";
import { submitOnEnter } from "./composer.js";

/** @import { IconName } from "../../../shared/icons.js" */
/** @import { Ending, Prompt } from "../../conversation/entries.js" */
/** @import { ConversationView } from "../../conversation/view.js" */
/** @typedef {{title: string | null, rater: string, ratings: Record<number, number>}} Summary */

export class ChatActions {
  /** @type {Summary | null} */
  summary = null;
  #log;
  #view;
  #focusTheComposer;

  /**
   * @param {string} log
   * @param {ConversationView} view
   * @param {() => void} focusTheComposer For when the button that had the keyboard is gone.
   */
  constructor(log, view, focusTheComposer) {
    this.#focusTheComposer = focusTheComposer;
    this.#log = log;
    this.#view = view;
  }

  get #agent() {
    return this.#view.transcript.standing?.agent ?? "";
  }

  get #entries() {
    return this.#view.transcript.known.entries;
  }

  get #seen() {
    return this.#view.transcript.standing?.seq ?? 0;
  }

  /** To go back would cancel a run, and drop the messages that wait. */
  get #isAtRest() {
    const { standing } = this.#view.transcript;
    return (
      this.#entries.at(-1)?.type === "ending" &&
      standing?.status !== "running" &&
      !standing?.queued.some((each) => each.order)
    );
  }

  /** @param {AbortSignal} [signal] */
  async loadSummary(signal) {
    this.summary = await get("console/chat", { id: this.#log }, signal);
    this.#view.draw();
  }

  /** @param {Prompt} prompt */
  forPrompt(prompt) {
    return (
      !prompt.was_sent && this.#isAtRest && iconButton("edit", "Edit this message", () => this.#edit(prompt))
    );
  }

  /** @param {Ending} ending */
  forEnding(ending) {
    const isLast = this.#isAtRest && ending.seq === this.#entries.at(-1)?.seq;
    const regenerate = () => this.#giveAgain(ending.run, null, this.#seen);
    if (!hasAnswered(ending)) {
      const retry = () => this.#change(post(`${sessionPath(this.#agent, this.#log)}/runs`, { retry: true }));
      const verb = ending.stop_reason === "error" ? "Retry" : "Continue";
      return [
        isLast && ending.can_retry && action(verb, retry, { kind: "primary", icon: "play" }),
        isLast && action("Regenerate", regenerate, { icon: "retry" }),
      ];
    }
    const logLink = {
      class: "button quiet icon-only",
      title: "See the trace",
      "aria-label": "See the trace",
    };
    return [
      copyButton(() => this.#textOf(ending.run), "Copy the reply"),
      this.#ratingButton(ending.run, 1, "like", "Good reply"),
      this.#ratingButton(ending.run, 0, "dislike", "Bad reply"),
      isLast && iconAction("retry", "Regenerate", regenerate),
      el("a", { ...logLink, href: address("log", { id: this.#log, run: ending.run }) }, icon("log")),
      this.summary?.ratings[ending.run] !== undefined &&
        button("Add a comment", () => this.#comment(ending.run), { kind: "quiet" }),
    ];
  }

  /** @param {number} run */
  #textOf(run) {
    return this.#entries
      .flatMap((entry) => (entry.type === "reply" && entry.run === run ? [entry.text] : []))
      .join("\n\n");
  }

  /** @param {Prompt} prompt */
  #edit(prompt) {
    const seen = this.#seen; // since the dialog hides what comes later
    const text = el("textarea", { rows: 5, dir: "auto", onkeydown: submitOnEnter });
    text.value = prompt.text;
    const keepsFiles = prompt.files.length > 0 ? " Its files stay attached." : "";
    const hint = `All that followed it is taken back, and stays in the log. What tools have done is not undone, nor done twice.${keepsFiles}`;
    const dialog = openDialog({
      title: "Edit the message",
      body: field("Message", text, hint),
      submit: "Send",
      onSubmit: () => this.#giveAgain(prompt.run, text.value, seen),
    });
    dialog.addEventListener("close", this.#focusTheComposer);
  }

  /**
   * @param {number} run
   * @param {string | null} text
   * @param {number} seen The server refuses to take back a message that came after this event.
   */
  #giveAgain(run, text, seen) {
    return this.#change(post("console/chat-again", { agent: this.#agent, log: this.#log, run, text, seen }));
  }

  /** @param {Promise<unknown>} request */
  async #change(request) {
    await request;
    await this.#view.refresh();
    this.#view.scroller.goToEnd();
    this.#focusTheComposer();
  }

  /**
   * @param {number} run
   * @param {number} score
   * @param {IconName} name
   * @param {string} label
   */
  #ratingButton(run, score, name, label) {
    if (this.summary === null) return null;
    const isGiven = this.summary.ratings[run] === score;
    const node = iconAction(name, label, () => this.#rate(run, isGiven ? null : score, null));
    node.ariaPressed = String(isGiven);
    return node;
  }

  /** @param {number} run */
  #comment(run) {
    const text = el("textarea", { rows: 3, dir: "auto", required: true });
    openDialog({
      title: "Comment on your rating",
      body: field("Comment", text, "It is logged with the run's score."),
      submit: "Save",
      onSubmit: () => this.#rate(run, this.summary?.ratings[run] ?? null, text.value),
    });
  }

  /**
   * @param {number} invocation
   * @param {number | null} score
   * @param {string | null} comment
   */
  async #rate(invocation, score, comment) {
    await post(`${sessionPath(this.#agent, this.#log)}/feedback`, {
      invocation,
      score,
      comment,
      name: this.summary?.rater,
    });
    await this.loadSummary();
  }
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => Promise<unknown>} work
 */
function iconAction(name, label, work) {
  const node = iconButton(name, label, () => attempt(node, work));
  return node;
}
