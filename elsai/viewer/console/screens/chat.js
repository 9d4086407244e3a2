// Chats with the served agents. `#chat?id=LOG` is one that has begun, and `#chat?agent=NAME` a new one.
// A bare `#chat` goes back to the last of the operator's own, and never to one that they only looked at.

import { el } from "../../shared/dom.js";
import { icon } from "../../shared/icons.js";
import { emptyState, iconButton } from "../components.js";
import { agentNamed, operator, storageKey } from "../operator.js";
import { address, remember } from "../router.js";
import { ChatList } from "./chat/list.js";
import { showNewChat } from "./chat/new_chat.js";
import { OpenChat } from "./chat/open_chat.js";

/** @typedef {{heading: HTMLElement, body: HTMLElement, signal: AbortSignal}} Pane Where one chat is shown. */

/** @param {import("../router.js").Visit} visit */
export function show({ root, parameters, signal }) {
  const lastKey = storageKey("last chat");
  const list = new ChatList(signal);
  const heading = el("div", { class: "chat-heading" });
  const body = el("div", { class: "chat-body" });
  const newChat = el(
    "a",
    { class: "button", hidden: operator.agents.length === 0 },
    icon("plus"),
    "New chat",
  );
  let leaving = new AbortController();

  /** @param {URLSearchParams} given */
  const update = (given) => {
    leaving.abort();
    leaving = new AbortController();
    const pane = { heading, body, signal: AbortSignal.any([signal, leaving.signal]) };
    const wanted = given.size > 0 ? given : new URLSearchParams(localStorage.getItem(lastKey) ?? "");
    const log = wanted.get("id");
    const agent = agentNamed(wanted.get("agent")) ?? operator.agents[0];
    remember(wanted);
    const comeBackHere = () => localStorage.setItem(lastKey, String(wanted));
    if (!log) comeBackHere();
    newChat.href = address("chat", { agent: agent?.name });
    list.mark(log);
    if (log) new OpenChat(pane, log, { onOwn: comeBackHere, onGone: forget });
    else if (agent) showNewChat(pane, agent, (id) => update(new URLSearchParams({ id })));
    else body.replaceChildren(emptyState("No agent is served here", "Give elsai serve an agent's file."));
  };
  /** @param {boolean} wasDeletedHere */
  const forget = (wasDeletedHere) => {
    localStorage.removeItem(lastKey);
    list.refresh();
    if (wasDeletedHere) update(new URLSearchParams());
  };

  // On a phone, the list and the chat take turns.
  const toList = iconButton("left", "Your chats", () => {
    screen.classList.add("shows-the-list");
    newChat.focus();
  });
  toList.classList.add("to-list");
  /** @param {MouseEvent & {target: Element}} click */
  const onclick = ({ target }) => target.closest("a") && screen.classList.remove("shows-the-list");
  const side = el(
    "div",
    { class: "chat-side", onclick },
    el("div", { class: "toolbar" }, el("h1", { class: "grow" }, "Chat"), newChat),
    list.node,
  );
  const main = el("div", { class: "chat-main" }, el("div", { class: "chat-top" }, toList, heading), body);
  /** @type {HTMLElement} */
  const screen = el("div", { class: "chat" }, side, main);
  root.append(screen);
  update(parameters);
  return { update };
}
