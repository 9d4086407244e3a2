// Answering a log's questions without leaving it.

import { el } from "../../../shared/dom.js";
import { iconButton } from "../../components.js";
import { questionForms } from "../../questions/forms.js";

/** @param {string} id */
export function showQuestions(id) {
  const closing = new AbortController();
  const title = "Questions";
  const close = iconButton("close", "Close", () => dialog.close());
  const heading = el("div", { class: "toolbar" }, el("h2", { class: "grow" }, title), close);
  const forms = questionForms(id, closing.signal, { withPrompts: true });
  const dialog = el("dialog", { class: "dialog card log-questions", "aria-label": title }, heading, forms);
  dialog.addEventListener("close", () => {
    closing.abort();
    dialog.remove();
  });
  document.body.append(dialog);
  dialog.showModal();
}
