import { el } from "../../shared/dom.js";
import { get } from "../api.js";
import { keepFresh } from "../changes.js";
import { drawInbox } from "../legacy.js";

/** @param {import("../router.js").Visit} visit */
export function show({ root, parameters, signal }) {
  drawInbox(root.appendChild(el("div", { class: "legacy" })), parameters, signal);
}

/**
 * Keep count of the questions that wait.
 * @param {AbortSignal} signal
 * @param {(questions: number) => void} onCount
 */
export function watchUnanswered(signal, onCount) {
  const load = async () => {
    const { questions, more } = await get("console/inbox", {}, signal);
    onCount(questions.length + more);
  };
  keepFresh({ signal, load, when: () => true });
}
