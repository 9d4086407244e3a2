// Trying a run again in a copy of its log, with another prompt, system prompt or model.

import { topLevelEventOf } from "../../../log/data.js";
import { el, fill } from "../../../shared/dom.js";
import { get, request } from "../../api.js";
import { field, notice, openDialog } from "../../components.js";
import { operator } from "../../operator.js";
import { address, go } from "../../router.js";

/** @import { Viewer } from "../../../log/viewer.js" */

/**
 * @typedef {object} Prompt That of the run, with where a fork begins that edits it.
 * @property {string} text
 * @property {number} run
 * @property {number} at
 * @property {string[]} may_repeat
 *
 * @typedef {object} Plan What the server proposes for a fork from an event.
 * @property {number} at How many events it keeps.
 * @property {"model call" | "tool call" | "run" | "next step"} first
 * @property {string[]} may_repeat The tools that the source has run past that point, unless they only read.
 * @property {Prompt | null} prompt
 * @property {string | null} system_prompt Null for a workflow, which has none.
 * @property {boolean} is_the_agents_system_prompt Whether the fork has it anyway.
 * @property {string} model The source's, if it is itself a fork with another model.
 */

/** @param {Viewer} viewer */
export async function askAboutFork(viewer) {
  const { log, seq } = topLevelEventOf(viewer.selected);
  /** @type {Plan} */
  const plan = await get("console/log/fork-plan", { id: log.id, event: seq });
  const prompt = el("textarea", { rows: 3, oninput: explain }, plan.prompt?.text);
  const systemPrompt = el("textarea", { rows: 6, placeholder: "As the agent has it" }, plan.system_prompt);
  const model = el("input", { value: plan.model, placeholder: "As the agent has it, or such as openai:ID" });
  const beginning = el("p", { role: "status" });
  const warning = el("span", { "aria-live": "polite" });
  const callsAModel = plan.system_prompt !== null;
  const keys = new Map(); // so that the same fork is made once, however often it is asked for

  function editedPrompt() {
    return plan.prompt && isEdited(prompt, plan.prompt.text) ? plan.prompt : null;
  }

  function ownSystemPrompt() {
    if (plan.system_prompt === null) return null;
    const isTheAgents = plan.is_the_agents_system_prompt && !isEdited(systemPrompt, plan.system_prompt);
    return isTheAgents ? null : systemPrompt.value;
  }

  function explain() {
    const edited = editedPrompt();
    beginning.textContent = edited
      ? `It begins run ${edited.run} afresh, with your prompt.`
      : beginningOf(plan);
    fill(warning, warningAbout((edited ?? plan).may_repeat));
  }

  async function onSubmit() {
    const edited = editedPrompt();
    const body = JSON.stringify({
      log: log.id,
      at: (edited ?? plan).at,
      prompt: edited && prompt.value,
      system_prompt: ownSystemPrompt(),
      model: (operator.has_the_token && model.value.trim()) || null,
    });
    if (!keys.has(body)) keys.set(body, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    const headers = { "Idempotency-Key": keys.get(body) };
    const response = await request("console/fork", { method: "POST", body, headers });
    go(address("log", { id: (await response.json()).log, view: "comparison" }));
  }

  explain();
  openDialog({
    title: `Fork from event ${seq}`,
    body: [
      beginning,
      plan.prompt && field("Prompt", prompt),
      callsAModel && field("System prompt", systemPrompt),
      callsAModel && operator.has_the_token && field("Model", model),
      notice("warn", warning),
    ],
    submit: "Fork and run",
    onSubmit,
  });
}

/**
 * A text area has one kind of line ending, whatever it was given.
 * @param {HTMLTextAreaElement} box
 * @param {string} original
 */
function isEdited(box, original) {
  return box.value !== original.replace(/\r\n?/g, "\n");
}

/** @param {string[]} tools */
function warningAbout(tools) {
  const repeats = [" These have run already, and may act a second time: ", el("b", {}, tools.join(", "))];
  return [
    "The fork is a new log, and this one stays as it is. Its tools really run.",
    tools.length > 0 && repeats,
  ];
}

/** @param {Plan} plan */
function beginningOf({ at, first }) {
  const doing = {
    "model call": "makes the model call again",
    "tool call": "makes the failed tool call again",
    run: "does the run again from its prompt",
    "next step": "goes on from there",
  };
  return `It keeps the log up to event ${at}, and ${doing[first]}.`;
}
