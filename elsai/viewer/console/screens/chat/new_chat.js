// A chat that has yet to begin: with which agent, and under which labels.

import { el, fill } from "../../../shared/dom.js";
import { field } from "../../components.js";
import { postOnce } from "../../once.js";
import { operator } from "../../operator.js";
import { address, go, setTitle } from "../../router.js";
import { Composer } from "./composer.js";
import { labelFields } from "./labels.js";
import { Outbox } from "./outbox.js";
import { termsOf } from "./terms.js";

/** @import { Pane } from "../chat.js" */

/**
 * @param {Pane} pane
 * @param {{name: string, description: string | null}} agent
 * @param {(log: string) => void} onBegun
 */
export function showNewChat({ heading, body, signal }, agent, onBegun) {
  const labelsBox = el("div");
  const terms = termsOf(agent.name, signal);
  const labels = terms.then((given) => labelFields(agent.name, given.labels));
  const composer = new Composer({
    place: `new ${agent.name}`,
    agent: agent.name,
    maxBytes: async () => (await terms).max_body_bytes,
    send: async (message, key) => {
      const chosen = (await labels).read();
      return postOnce("console/chat", { agent: agent.name, labels: chosen, ...message }, key);
    },
    onSent: (message, { log, order }) => {
      if (order !== null) new Outbox(log).keep(order, message);
      if (signal.aborted) return;
      composer.moveTo(log); // with whatever was written meanwhile
      onBegun(log);
    },
  });
  labels.then(({ node }) => fill(labelsBox, node), composer.problem.show);

  const options = operator.agents.map(({ name }) =>
    el("option", { value: name, selected: name === agent.name }, name),
  );
  /** @type {HTMLSelectElement} */
  const menu = el(
    "select",
    { id: "chat-agent", onchange: () => go(address("chat", { agent: menu.value })) },
    options,
  );
  const welcome = el(
    "div",
    { class: "welcome" },
    el("h3", {}, `Talk to ${agent.name}`),
    agent.description && el("p", { class: "soft text" }, agent.description),
    operator.agents.length > 1 && field("Agent", menu),
    labelsBox,
  );
  const wasChoosing = document.activeElement?.id === menu.id;
  setTitle("New chat");
  fill(heading, el("h2", { class: "grow" }, "New chat"));
  fill(body, el("div", { class: "welcome-box" }, welcome), composer.node);
  (wasChoosing ? menu : composer).focus();
}
