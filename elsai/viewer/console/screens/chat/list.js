// The operator's own chats, by title.

import { el, redraw } from "../../../shared/dom.js";
import { timeNode } from "../../../shared/format.js";
import { statusBadge } from "../../../shared/status.js";
import { get } from "../../api.js";
import { keepFresh } from "../../changes.js";
import { action, loadingState, problemBox } from "../../components.js";
import { address } from "../../router.js";

/** @typedef {{id: string, agent: string | null, title: string | null, status: string, updated: string}} Chat */

const PAGE = 50;
const MOST_WATCHED = 900; // a page may watch 1,000 logs in all
const TURNING_POINTS = [
  "BeforeInvocationEvent",
  "AfterInvocationEvent",
  "InterruptEvent",
  "AnswerEvent",
  "WaitStartedEvent",
  "WaitEndedEvent",
];
const UNREMARKABLE = ["end_turn", "stop_sequence", "cancelled", "rewound"];

export class ChatList {
  #rows = el("div", {}, loadingState());
  #problem = problemBox();
  /** @type {{chats: Chat[], more: boolean} | null} */
  #found = null;
  /** @type {string | null} */
  #current = null;
  #limit = PAGE;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.node = el("nav", { class: "chat-list", "aria-label": "Your chats" }, this.#problem.node, this.#rows);
    const load = async () => {
      this.#found = await get("console/chats", { limit: this.#limit }, signal);
      this.#draw();
    };
    /** @param {import("../../changes.js").Change} change */
    const when = ({ id, events }) =>
      id.startsWith("console-") && events.some((type) => TURNING_POINTS.includes(type));
    const listed = () => this.#found?.chats.slice(0, MOST_WATCHED).map((chat) => chat.id) ?? [];
    this.refresh = keepFresh({ signal, load, when, listed, onError: this.#problem.show });
  }

  /** @param {string | null} log */
  mark(log) {
    this.#current = log;
    this.#draw();
  }

  #draw() {
    if (this.#found === null) return;
    const { chats, more } = this.#found;
    const showMore = () => {
      this.#limit += PAGE;
      return this.refresh();
    };
    redraw(
      this.#rows,
      chats.length === 0 && el("p", { class: "soft none" }, "Your chats will be listed here."),
      chats.map((chat) => this.#row(chat)),
      more && action("Show more", showMore, { kind: "quiet" }),
    );
  }

  /** @param {Chat} chat */
  #row({ id, agent, title, status, updated }) {
    return el(
      "a",
      { href: address("chat", { id }), "aria-current": id === this.#current && "page" },
      el("span", { class: "title", dir: "auto" }, title ?? "Untitled"),
      el(
        "span",
        { class: "facts soft small" },
        el("span", { class: "grow" }, agent, " · ", timeNode(updated, { relative: true })),
        !UNREMARKABLE.includes(status) && statusBadge(status),
      ),
    );
  }
}
