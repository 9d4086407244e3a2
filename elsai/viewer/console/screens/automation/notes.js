import { el } from "../../../shared/dom.js";
import { post } from "../../api.js";
import { action, confirmed, toast } from "../../components.js";
import { address } from "../../router.js";
import { details, when } from "./cells.js";

/** @typedef {{id: string, text: string, session_id: string, seq: number, written: string, labels: Record<string, string>}} Note */

/** @type {import("../automation.js").List<Note>} */
export const notes = {
  name: "notes",
  title: "Notes",
  about: "What agents remember about people, the latest first. Choose one to see where it was written.",
  search: "Search notes and labels",
  empty: ["No notes", "An agent with the Notes tools keeps a small notebook on each person."],
  columns: (refresh) => [
    { heading: "Note", class: "lead", cell: lead },
    { heading: "Written", cell: (note) => when(note.written) },
    { heading: "Action", class: "figure", cell: (note) => forgetButton(note, refresh) },
  ],
};

/** @param {Note} note */
function lead({ text, session_id: id, seq, labels }) {
  return [
    el("a", { class: "row-link text", href: address("log", { id, event: seq }) }, text),
    details(null, labels),
  ];
}

/**
 * @param {Note} note
 * @param {() => Promise<void>} refresh
 */
function forgetButton({ id, session_id: log, text }, refresh) {
  const forget = async () => {
    const consequence = `“${text}”\n\nNo agent is shown it again, and this cannot be undone. The logs that have it keep it.`;
    if (!(await confirmed({ title: "Forget this note?", text: consequence, submit: "Forget it" }))) return;
    await post("console/forget", { log, id });
    toast("The note is forgotten.");
    await refresh();
  };
  return action("Forget", forget);
}
