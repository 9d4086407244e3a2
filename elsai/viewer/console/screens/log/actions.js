// What an operator can do about a log. The server says what can work, and only that is offered.

import { el, fill, redraw } from "../../../shared/dom.js";
import { post } from "../../api.js";
import { action, button, iconButton, notice, openDialog } from "../../components.js";
import { address } from "../../router.js";
import { askAboutFork } from "./fork.js";
import { showQuestions } from "./questions.js";
import { askAboutRewind } from "./rewind.js";
import { askForSignal } from "./signal.js";

/** @import { Viewer } from "../../../log/viewer.js" */
/** @import { Tone } from "../../../shared/status.js" */

/**
 * @typedef {{wait: string, name: string, schema: Record<string, any> | null}} AwaitedSignal
 * @typedef {{actions: string[], signals: AwaitedSignal[], hindrance: string | null}} Offer
 *
 * @typedef {object} Subject A log as the operator saw it when they began to act.
 * @property {string} log
 * @property {number} run Its latest. The server refuses to act if another has begun since.
 * @property {(outcome: string) => void} onDone
 */

export class Actions {
  buttons = el("div", { class: "actions" });
  /** Says what has come of the last action, until that is dismissed. */
  outcome = el("div", { class: "log-outcome", role: "status" });

  #id;
  #refresh;
  #run = 0;
  /** @type {AwaitedSignal[]} */
  #signals = [];
  #problem = {
    node: this.outcome,
    show: (/** @type {unknown} */ error) => {
      if (error instanceof Error) this.#report(error.message, "bad");
      else fill(this.outcome);
    },
  };

  /**
   * @param {string} id
   * @param {() => unknown} refresh
   */
  constructor(id, refresh) {
    this.#id = id;
    this.#refresh = refresh;
  }

  /**
   * @param {Viewer} viewer
   * @param {Offer} offer
   */
  draw(viewer, { actions, signals, hindrance }) {
    this.#run = viewer.topLog.events.at(-1)?.run ?? 0;
    this.#signals = signals;
    const problem = this.#problem;
    const { fork, standing } = viewer.topLog;
    /** @type {Record<string, () => HTMLElement>} */
    const buttonFor = {
      resume: () => action("Resume", () => this.#resume(), { kind: "primary", icon: "play", problem }),
      retry: () => action("Retry", () => this.#retry(), { kind: "primary", icon: "retry", problem }),
      signal: () =>
        button("Send a signal…", () => askForSignal(this.#subject(), this.#signals), { icon: "send" }),
      cancel: () => button("Cancel the run…", () => this.#askAboutCancel(), { icon: "stop" }),
      rewind: () => button("Rewind…", () => askAboutRewind(this.#subject(), viewer), { icon: "rewind" }),
      fork: () => action("Fork from here…", () => askAboutFork(viewer), { icon: "fork", problem }),
    };
    const comparison = address("log", { id: this.#id, view: "comparison" });
    const hasQuestions = !hindrance && standing.questions.length > 0;
    redraw(
      this.buttons,
      hindrance && el("span", { class: "log-hindrance soft small" }, hindrance),
      hasQuestions && button("Answer…", () => showQuestions(this.#id), { kind: "primary" }),
      fork && el("a", { class: "button", href: comparison }, "Compare with its source"),
      actions.map((name) => buttonFor[name]()),
    );
  }

  /** @returns {Subject} */
  #subject() {
    return { log: this.#id, run: this.#run, onDone: (outcome) => this.#report(outcome, "good") };
  }

  async #resume() {
    const { log, run, onDone } = this.#subject();
    await post("console/log/resume", { log, run });
    onDone(`Run ${run} is with the workers again.`);
  }

  async #retry() {
    const { log, run, onDone } = this.#subject();
    await post("console/log/retry", { log, run });
    onDone(`Run ${run} was retried, as run ${run + 1}.`);
  }

  #askAboutCancel() {
    const { log, run, onDone } = this.#subject();
    const text = "What it has finished is kept, and its questions and waits end. Queued prompts then go on.";
    const dialog = openDialog({
      title: `Cancel run ${run}?`,
      body: el("p", {}, text),
      submit: "Cancel the run",
      kind: "danger",
      async onSubmit() {
        await post("console/log/cancel", { log, run });
        onDone(`Run ${run} was told to stop. Any tool that is running may finish first.`);
      },
    });
    dialog.querySelector("button[type=button]")?.replaceChildren("Let it go on");
  }

  /**
   * @param {string} text
   * @param {Tone} tone
   */
  #report(text, tone) {
    const dismiss = iconButton("close", "Dismiss", () => fill(this.outcome));
    fill(this.outcome, notice(tone, el("span", { class: "grow" }, text), dismiss));
    this.#refresh();
  }
}
