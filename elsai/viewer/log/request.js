// Exactly what the model was sent.

import { el } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { messageList } from "./conversation.js";
import { isCurrent } from "./data.js";
import { linkTo } from "./place.js";
import { jsonText, longText, nothingHere } from "./text.js";

/** @import { Json } from "./data.js" */
/** @import { Scene } from "./place.js" */

const LONGEST_WHOLE_JSON = 200_000;

/**
 * Show the latest request up to the selected event.
 * @param {HTMLElement} panel
 * @param {Scene} scene
 */
export function drawRequest(panel, scene) {
  const { log, event } = scene;
  if (event.type === "BeforeModelCallEvent" && !log.requests.has(event.seq)) {
    panel.append(nothingHere("This request was not sent: a hook stopped it."));
    return;
  }
  const request = [...log.requests.values()].findLast((each) => each.seq <= event.seq);
  if (!request) {
    panel.append(nothingHere("No request has been sent yet."));
    return;
  }

  const { seq } = request;
  const history = log.messages.filter((entry) => isCurrent(entry, seq)).map((entry) => entry.message);
  const sent = {
    system_prompt: log.shared[request.system],
    tools: log.shared[request.tools],
    messages: request.messages ?? history,
  };
  const held = request.held ? `, of which the server held ${request.held}` : "";
  const entries = sent.messages.map((message) => ({ message, from: 0 }));
  const body = el(
    "div",
    {},
    sent.system_prompt && [el("h3", {}, "System prompt"), longText(sent.system_prompt)],
    sent.tools.length > 0 && el("h3", {}, request.choice ? `Tools (choice: ${request.choice})` : "Tools"),
    sent.tools.map(toolNode),
    el("h3", {}, `Messages (${count(entries.length)}${held})`),
    messageList(panel, scene, entries, seq),
  );
  const showJson = () => body.replaceChildren(jsonText(sent, LONGEST_WHOLE_JSON));
  const heading = el(
    "p",
    { class: "facts" },
    el("span", {}, "Sent to ", el("b", {}, request.model), " at ", linkTo(scene, seq)),
    el("button", { class: "last", onclick: showJson }, "As JSON"),
  );
  panel.append(heading, body);
}

/** @param {Json} tool */
function toolNode({ name, description, input_schema: schema }) {
  const summary = el("summary", {}, el("b", {}, name), " ", description);
  return el("details", {}, summary, longText(description), jsonText(schema));
}
