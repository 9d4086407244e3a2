// Taking a conversation back to before one of its runs.

import { isToolStart, openingsOf, topLevelEventOf } from "../../../log/data.js";
import { el, fill } from "../../../shared/dom.js";
import { post } from "../../api.js";
import { field, notice, openDialog } from "../../components.js";

/** @import { Log, LogEvent } from "../../../log/data.js" */
/** @import { Viewer } from "../../../log/viewer.js" */
/** @import { Subject } from "./actions.js" */

const LONGEST_OPTION = 60;

/**
 * @param {Subject} subject
 * @param {Viewer} viewer
 */
export function askAboutRewind({ log: id, run, onDone }, viewer) {
  const log = viewer.topLog;
  const prompts = openingsOf(log).filter((opening) => !opening.isRewound && !opening.fields.goes_on);
  const selectedRun = topLevelEventOf(viewer.selected).run;
  const choice = el("select", { onchange: explain }, prompts.map(optionOf));
  choice.selectedIndex = Math.max(
    prompts.findLastIndex((opening) => opening.run <= selectedRun),
    0,
  );
  const files = el("input", { type: "checkbox", checked: true });
  const consequences = el("div", { class: "log-consequences" });

  function explain() {
    fill(consequences, consequencesOf(log, prompts[choice.selectedIndex], run));
  }

  explain();
  openDialog({
    title: "Rewind the conversation",
    body: [
      field("Go back to before", choice),
      consequences,
      log.changes.length > 0 && el("label", {}, files, "Take the workspace's files back too"),
    ],
    submit: "Rewind",
    kind: "danger",
    async onSubmit() {
      const before = prompts[choice.selectedIndex].run;
      const { is_done: isDone } = await post("console/log/rewind", {
        log: id,
        run,
        before,
        files: files.checked,
      });
      const stillToCome = "The rewind waits for running tools or for a worker. The timeline will show it.";
      onDone(isDone ? `The conversation is as it was before run ${before}.` : stillToCome);
    },
  });
}

/** @param {LogEvent} opening */
function optionOf({ run, summary }) {
  const cut = summary.length > LONGEST_OPTION ? "…" : "";
  return new Option(`Run ${run}: ${summary.slice(0, LONGEST_OPTION)}${cut}`, String(run));
}

/**
 * @param {Log} log
 * @param {LogEvent} opening That of the first run to be discarded.
 * @param {number} latestRun
 */
function consequencesOf(log, opening, latestRun) {
  const runs =
    opening.run === latestRun ? `Run ${latestRun} leaves` : `Runs ${opening.run} to ${latestRun} leave`;
  const isUnfinished = log.events.at(-1)?.phase !== "Done";
  const calls = log.events.slice(opening.seq).filter((event) => isToolStart(event) && !event.isRewound);
  const lasting = calls.filter(({ fields }) => !fields.read_only && !fields.kit);
  const tools = [...new Set(lasting.map(({ fields }) => fields.tool_use.name))];
  return [
    el(
      "p",
      {},
      `${runs} the conversation, though not the log.`,
      isUnfinished && ` Run ${latestRun} is cancelled first.`,
      log.standing.queued.length > 0 && " Queued prompts that are due are dropped.",
    ),
    tools.length > 0 &&
      notice(
        "warn",
        "What these tools did is not undone, and the model is told so: ",
        el("b", {}, tools.join(", ")),
      ),
  ];
}
