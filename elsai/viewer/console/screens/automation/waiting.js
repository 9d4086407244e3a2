// Runs that sleep, and runs that are stuck.

import { el } from "../../../shared/dom.js";
import { badge } from "../../../shared/status.js";
import { post, sessionPath } from "../../api.js";
import { action, confirmed, toast } from "../../components.js";
import { agentNamed } from "../../operator.js";
import { details, logLink, when } from "./cells.js";

/** @typedef {{session_id: string, agent: string | null, labels: Record<string, string>, last_active: string}} Log */
/** @typedef {{name: string, signal: string | null, error: string | null}} Wait */
/** @typedef {Log & {waits: Wait[], wake_at: string | null, needs_resume: boolean}} Sleeper */

/** @type {import("../automation.js").List<Sleeper>} */
export const sleeping = {
  name: "sleeping",
  title: "Sleeping",
  about: "Runs that wait for a time or a signal. Open one to send its signal.",
  empty: ["No run is sleeping", "A run sleeps while a tool waits for a time or a signal, or between tries."],
  columns: (refresh) => [
    { heading: "Log", class: "lead", cell: lead },
    {
      heading: "Waits for",
      class: "lead",
      cell: (log) => (log.waits.length ? log.waits.map(waitLine) : "Another try of its model call"),
    },
    { heading: "Since", cell: (log) => when(log.last_active) },
    { heading: "Wakes", cell: waking },
    { heading: "Action", class: "figure", cell: (log) => cancelButton(log, refresh) },
  ],
};

/** @type {import("../automation.js").List<Log & {obstacle: string | null}>} */
export const stuck = {
  name: "stuck",
  title: "Stuck",
  about: "Runs that no worker can go on with. Each is tried again when a server or a worker starts.",
  empty: [
    "No run is stuck",
    "One gets stuck when its agent has changed so much that it cannot go on safely.",
  ],
  columns: (refresh) => [
    { heading: "Log", class: "lead", cell: lead },
    { heading: "Why", class: "lead", cell: (log) => log.obstacle },
    { heading: "Since", cell: (log) => when(log.last_active) },
    { heading: "Action", class: "figure", cell: (log) => cancelButton(log, refresh) },
  ],
};

/** @param {Log} log */
function lead(log) {
  return [logLink(log.session_id), details(log.agent, log.labels)];
}

/** @param {Wait} wait */
function waitLine({ name, signal, error }) {
  const tool = el("code", {}, name);
  if (error) return el("p", {}, "Another try of ", tool, ", after ", error);
  return signal
    ? el("p", {}, "The signal ", el("code", {}, signal), ", in ", tool)
    : el("p", {}, "A time, in ", tool);
}

/** @param {Sleeper} log */
function waking(log) {
  if (log.needs_resume) return badge("When resumed", "warn");
  return log.wake_at ? when(log.wake_at) : el("span", { class: "soft" }, "At no set time");
}

/**
 * @param {Log} log
 * @param {() => Promise<void>} refresh
 */
function cancelButton({ session_id: id, agent }, refresh) {
  if (agent === null || !agentNamed(agent)) return null;
  const cancel = async () => {
    const text = `The run in ${id} ends, and does not wake again. What it has done stays done.`;
    if (!(await confirmed({ title: "End this run?", text, submit: "End the run" }))) return;
    await post(`${sessionPath(agent, id)}/cancel`);
    toast("The run is being ended.");
    await refresh();
  };
  return action("End run", cancel);
}
