// A conversation on the screen, kept fresh, with the reply that is being written.

import { el, redraw } from "../../shared/dom.js";
import { itemsOf, request } from "../api.js";
import { arrange } from "../arranging.js";
import { keepFresh } from "../changes.js";
import { action, loadingState, notice, problemBox } from "../components.js";
import { agentNamed } from "../operator.js";
import { nullIfMissing } from "../questions/forms.js";
import { callNode, progressNodes } from "./calls.js";
import {
  endingNode,
  failedTryNode,
  handoffNode,
  promptNode,
  queuedNode,
  replyNode,
  retryNode,
  speakerNode,
} from "./entries.js";
import { showMarkdown } from "./markdown.js";
import { Scroller } from "./scroller.js";
import { Transcript } from "./transcript.js";

/** @import { Child } from "../../shared/dom.js" */
/** @import { Question } from "../questions/outcomes.js" */
/** @import { Progress } from "./calls.js" */
/** @import { Ending, Entry, Prompt, Queued } from "./entries.js" */
/** @import { Standing } from "./transcript.js" */
/**
 * What a screen adds to a conversation. `actionsFor` is asked again whenever that may have changed.
 * @typedef {object} Options
 * @property {number} [before] Has it end with the turn of this event.
 * @property {(question: Question, standing: Standing) => HTMLElement} questionNode
 * @property {(entry: Prompt | Ending | Queued) => Child} [actionsFor]
 * @property {(standing: Standing | null) => void} [onLoad] It is given null if there is no such log.
 */
/** @typedef {{reply: {id: string, html: string, is_finished: boolean} | null, progress: Progress[]}} Draft */

/** @type {Draft} */
const NO_DRAFT = { reply: null, progress: [] };

export class ConversationView {
  #entries = el("div", { class: "entries" }, loadingState());
  #draftNode = el("div", { class: "reply draft", dir: "auto", "aria-busy": "true" });
  #workingNode = el("p", { class: "working soft" }, "Working…");
  #earlier = action("Show earlier messages", () => this.#showEarlier());
  #problem = problemBox();
  /** @type {Map<string, {text: string, node: HTMLElement, actions: HTMLElement}>} */
  #drawn = new Map();
  #draft = NO_DRAFT;
  #isStreaming = false;
  #log;
  #signal;
  #options;

  /**
   * @param {string} log
   * @param {AbortSignal} signal
   * @param {Options} options
   */
  constructor(log, signal, options) {
    this.#log = log;
    this.#signal = signal;
    this.#options = options;
    this.#earlier.classList.add("earlier");
    this.transcript = new Transcript(log, signal, options.before);
    this.scroller = new Scroller(
      "The conversation",
      el("div", { class: "sheet" }, this.#entries, this.#problem.node),
      signal,
    );
    this.node = this.scroller.node;
    this.refresh = keepFresh({ signal, logs: [log], load: () => this.#load(), onError: this.#problem.show });
  }

  async #load() {
    const isMissing = (await this.transcript.catchUp().catch(nullIfMissing)) === null;
    if (isMissing) arrange(this.#entries, []);
    else this.draw();
    this.#options.onLoad?.(isMissing ? null : this.transcript.standing);
    if (!isMissing) this.#streamIfRunning();
  }

  async #showEarlier() {
    await this.transcript.loadEarlier();
    this.scroller.growUpwards(() => this.draw());
  }

  /** The stream has only what is never logged. Whatever is, comes with the next load. */
  async #streamIfRunning() {
    const { standing } = this.transcript;
    const isRunning = standing?.status === "running" && !standing.is_a_sub_agents;
    if (this.#isStreaming || this.#options.before || !isRunning || !agentNamed(standing.agent)) return;
    this.#isStreaming = true;
    try {
      const path = `console/draft/${encodeURIComponent(standing.agent ?? "")}`;
      const response = await request(path, { query: { id: this.#log }, signal: this.#signal });
      for await (const draft of itemsOf(response)) this.#takeDraft(draft);
      await this.refresh();
    } catch {
      // The next change to the log begins another stream, and its load says what is wrong.
    }
    this.#isStreaming = false;
    this.#takeDraft(NO_DRAFT);
    const hasGoneOn = this.transcript.standing?.seq !== standing.seq;
    if (hasGoneOn && !this.#signal.aborted) this.#streamIfRunning(); // another run may have begun just now
  }

  /** @param {Draft} draft */
  #takeDraft(draft) {
    const before = this.#draft.reply;
    this.#draft = draft;
    if (draft.reply) showMarkdown(this.#draftNode, draft.reply.html);
    if (draft.reply?.id === before?.id) this.#showProgress();
    else this.draw();
    const hasJustFinished =
      draft.reply?.is_finished && !(before?.is_finished && before.id === draft.reply.id);
    if (hasJustFinished) this.refresh();
  }

  #showProgress() {
    const byCall = new Map(this.#draft.progress.map((progress) => [progress.toolUseId, progress]));
    for (const node of /** @type {NodeListOf<HTMLElement>} */ (this.#entries.querySelectorAll(".progress"))) {
      const progress = byCall.get(node.dataset.call ?? "");
      const isItsOwn = progress && progress.seq >= Number(node.dataset.seq); // a model may use an id again
      redraw(node, isItsOwn && progressNodes(progress));
    }
  }

  /** Draw what has changed, and leave the rest alone. */
  draw() {
    const { standing, known } = this.transcript;
    if (standing === null) return;
    const hadAQuestion = this.#hasAnOpenQuestion();
    const nodes = known.has_earlier ? [/** @type {HTMLElement} */ (this.#earlier)] : [];
    let needsASpeaker = true;
    for (const entry of known.entries) {
      const isTheAgents = entry.type === "reply" || entry.type === "call";
      if (isTheAgents && needsASpeaker) nodes.push(this.#speaker(`${entry.seq}`, entry.agent));
      if (isTheAgents) needsASpeaker = false;
      if (["prompt", "handoff", "retry"].includes(entry.type)) needsASpeaker = true;
      nodes.push(this.#nodeFor(entry, standing));
    }
    if (!this.#options.before) nodes.push(...this.#whatIsToCome(standing, needsASpeaker));
    arrange(this.#entries, nodes);
    this.#forgetWhatIsGone();
    this.#showProgress();
    this.scroller.isHeld = hadAQuestion && this.#hasAnOpenQuestion(); // or its buttons would move under the pointer
  }

  #hasAnOpenQuestion() {
    return this.#entries.querySelector(".question.open") !== null;
  }

  /**
   * @param {Entry} entry
   * @param {Standing} standing
   */
  #nodeFor(entry, standing) {
    if (entry.type === "question") return this.#options.questionNode(entry, standing);
    const hasActions = entry.type === "prompt" || entry.type === "ending";
    const actions = hasActions ? this.#options.actionsFor?.(entry) : null;
    return this.#kept(
      `${entry.type} ${entry.seq}`,
      entry,
      (slot) => entryNode(entry, this.#log, slot),
      actions,
    );
  }

  /**
   * Give the reply in flight, why the run does not go on, and the messages that wait.
   * @param {Standing} standing
   * @param {boolean} needsASpeaker
   */
  #whatIsToCome(standing, needsASpeaker) {
    const { entries } = this.transcript.known;
    const { reply } = this.#draft;
    const hasBegun = entries.length > 0 && entries.at(-1)?.type !== "ending";
    const isWriting =
      hasBegun && reply !== null && !entries.some((entry) => entry.type === "reply" && entry.id === reply.id);
    const hasABusyCall = entries.some((entry) => entry.type === "call" && entry.status === "running");
    const nodes = [];
    if (isWriting || (standing.status === "running" && hasBegun && !hasABusyCall)) {
      if (needsASpeaker) nodes.push(this.#speaker("next", nextSpeaker(entries) ?? standing.agent));
      nodes.push(isWriting ? this.#draftNode : this.#workingNode);
    }
    const hindrance = hindranceIn(standing);
    if (hindrance) nodes.push(this.#kept("hindrance", hindrance, () => notice("warn", hindrance)));
    for (const [index, queued] of standing.queued.entries()) {
      const actions = this.#options.actionsFor?.(queued);
      nodes.push(this.#kept(`queued ${index}`, queued, (slot) => queuedNode(queued, slot), actions));
    }
    return nodes;
  }

  /**
   * @param {string} place
   * @param {string | null} agent
   */
  #speaker(place, agent) {
    return this.#kept(`speaker ${place}`, agent, () => speakerNode(agent));
  }

  /**
   * Give the node that was made for this data, or else make one, with a slot for its actions.
   * @param {string} key
   * @param {unknown} data
   * @param {(slot: HTMLElement) => HTMLElement} make
   * @param {Child} [actions]
   */
  #kept(key, data, make, actions) {
    const text = JSON.stringify(data);
    let drawn = this.#drawn.get(key);
    if (drawn?.text !== text) {
      const slot = el("span", { class: "actions" });
      const node = make(slot);
      if (drawn) carryOver(drawn.node, node);
      drawn = { text, node, actions: slot };
      this.#drawn.set(key, drawn);
    }
    redraw(drawn.actions, actions);
    return drawn.node;
  }

  #forgetWhatIsGone() {
    for (const [key, { node }] of this.#drawn) {
      if (node.parentNode === null) this.#drawn.delete(key);
    }
  }
}

/**
 * @param {Exclude<Entry, Question>} entry
 * @param {string} log
 * @param {HTMLElement} actions
 */
function entryNode(entry, log, actions) {
  switch (entry.type) {
    case "prompt":
      return promptNode(entry, log, actions);
    case "reply":
      return replyNode(entry.html);
    case "call":
      return callNode(entry, log);
    case "handoff":
      return handoffNode(entry);
    case "failed_try":
      return failedTryNode(entry);
    case "retry":
      return retryNode();
    case "ending":
      return endingNode(entry, log, actions);
  }
}

/**
 * Have a call that is drawn anew stay open, and keep the keyboard.
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 */
function carryOver(old, fresh) {
  const hadTheFocus = old.contains(document.activeElement);
  fresh.querySelector("details")?.toggleAttribute("open", old.querySelector("details[open]") !== null);
  old.replaceWith(fresh);
  if (hadTheFocus) fresh.querySelector("summary")?.focus({ preventScroll: true });
}

/** @param {Entry[]} entries */
function nextSpeaker(entries) {
  const last = entries.findLast(
    (entry) => entry.type === "handoff" || entry.type === "reply" || entry.type === "call",
  );
  return last?.type === "handoff" ? last.to : last?.agent;
}

/** @param {Standing} standing */
function hindranceIn({ status, obstacle, needs_resume }) {
  if (status === "stuck") return `The run is stuck. ${obstacle}`;
  if (status === "abandoned")
    return "The run was cut off. It goes on when a worker takes it up, or somebody resumes it.";
  return needs_resume ? "No worker will wake this run until somebody resumes it." : null;
}
