// The controls that answer a question. Each gives `send` a function for the answer, which may throw.

import { el, fill } from "../../shared/dom.js";
import { button, openDialog } from "../components.js";
import { operator } from "../operator.js";
import { schemaForm } from "./schema_form.js";
import { valueNode } from "./values.js";

/** @import { Question } from "./outcomes.js" */
/** @typedef {(answerOf: () => unknown) => Promise<void>} Send */

/**
 * @param {Question} question
 * @param {Send} send
 */
export function answerForm(question, send) {
  if (question.kind !== "question") return approvalForm(question, send);
  if (question.schema === null) {
    const yes = button("Yes", () => send(() => true), { kind: "primary" });
    return el(
      "div",
      { class: "toolbar" },
      yes,
      button("No", () => send(() => false)),
    );
  }
  const fields = schemaForm(question.schema, { label: "Your answer" });
  const answer = el("button", { class: "primary" }, "Answer");
  const onsubmit = submitting(send, () => ({ respond: fields.read() }));
  const form = el("form", { onsubmit }, fields.node, el("div", { class: "toolbar" }, answer));
  return el("div", { class: "answer-form" }, form, denialForm("Decline", send));
}

/**
 * @param {Question} question
 * @param {Send} send
 */
function approvalForm(question, send) {
  const { input } = question.tool_use;
  const form = el("form");
  const asAsked = valueNode(input);
  const mayEdit = operator.may_answer_anything;
  const mayStand = operator.may_answer_anything && question.can_stand;

  const showAsAsked = () => {
    const approve = el(
      "button",
      { class: "primary" },
      question.kind === "crash" ? "Run it again" : "Approve",
    );
    const edit = mayEdit && button("Edit", showEditor, { icon: "edit" });
    const always = mayStand && button("Always…", () => askForTheScope(question, send));
    form.onsubmit = submitting(send, () => true);
    fill(form, asAsked, el("div", { class: "toolbar" }, approve, edit, always));
    return edit;
  };
  const showEditor = () => {
    const fields = schemaForm(question.schema, { label: "The call's input", value: input });
    const approve = el("button", { class: "primary" }, "Approve as edited");
    const discard = button("Discard the edit", () => (showAsAsked() || form).focus());
    form.onsubmit = submitting(send, () => ({ replace: fields.read() }));
    fill(form, fields.node, el("div", { class: "toolbar" }, approve, discard));
    /** @type {HTMLElement | null} */ (form.querySelector("input, select, textarea, button"))?.focus();
  };
  showAsAsked();
  return el("div", { class: "answer-form" }, form, denialForm("Deny", send));
}

/**
 * @param {string} verb
 * @param {Send} send
 */
function denialForm(verb, send) {
  const reason = el("input", {
    class: "grow",
    placeholder: "Why not? The agent is told.",
    "aria-label": "The reason for a no",
  });
  const onsubmit = submitting(send, () => (reason.value.trim() ? { deny: reason.value } : false));
  return el("form", { class: "toolbar denial", onsubmit }, reason, el("button", { class: "danger" }, verb));
}

/**
 * @param {Question} question
 * @param {Send} send
 */
function askForTheScope(question, send) {
  const thisInput = el("input", { type: "radio", name: "scope", checked: true });
  const anyInput = el("input", { type: "radio", name: "scope" });
  openDialog({
    title: `Always approve ${question.tool_use.name}?`,
    body: [
      el("p", { class: "soft" }, "It holds for the rest of this conversation. A guard can still ask."),
      el(
        "div",
        { class: "scopes" },
        el("label", {}, thisInput, "Only with this input"),
        el("label", {}, anyInput, "With any input"),
      ),
    ],
    submit: "Approve always",
    onSubmit: () => send(() => ({ always: anyInput.checked ? "tool" : "input" })),
  });
}

/**
 * @param {Send} send
 * @param {() => unknown} answerOf
 * @returns {(event: SubmitEvent) => void}
 */
function submitting(send, answerOf) {
  return (event) => {
    event.preventDefault();
    send(answerOf);
  };
}
