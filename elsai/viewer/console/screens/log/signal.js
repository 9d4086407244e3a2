// Sending a signal that a run waits for.

import { el, fill } from "../../../shared/dom.js";
import { post } from "../../api.js";
import { field, openDialog } from "../../components.js";
import { schemaForm } from "../../questions/schema_form.js";

/** @import { AwaitedSignal, Subject } from "./actions.js" */

/**
 * @param {Subject} subject
 * @param {AwaitedSignal[]} signals
 */
export function askForSignal({ log, run, onDone }, signals) {
  const options = signals.map(({ name }) => new Option(name));
  const choice = el("select", { onchange: drawForm }, options);
  const place = el("div");
  let form = formFor(signals[0]);

  function drawForm() {
    form = formFor(signals[choice.selectedIndex]);
    fill(place, form.node);
  }

  drawForm();
  openDialog({
    title: signals.length > 1 ? "Send a signal" : `Send the signal “${signals[0].name}”`,
    body: [signals.length > 1 && field("Signal", choice), place],
    submit: "Send",
    async onSubmit() {
      const { wait, name } = signals[choice.selectedIndex];
      await post("console/log/signal", { log, run, wait, value: form.read() });
      onDone(`The signal “${name}” was sent.`);
    },
  });
}

/**
 * A signal of no particular type may be sent with no value.
 * @param {AwaitedSignal} signal
 */
function formFor({ schema }) {
  return schemaForm(schema, { label: "Value", value: schema ? undefined : null });
}
