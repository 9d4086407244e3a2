// A workflow's steps, as they stood at one event.

const STEP_STATES = {
  StepsRequestedEvent: ["asked for", ""],
  StepsSetAsideEvent: ["set aside", "warning"],
  ToolStartedEvent: ["running", "model"],
  InterruptEvent: ["waiting", "warning"],
  AnswerEvent: ["answered", "model"],
  WaitStartedEvent: ["sleeping", "warning"],
  WaitEndedEvent: ["woken", "model"],
  SubAgentPausedEvent: ["waiting", "warning"],
};

function stateOfStep({ type, fields }) {
  if (fields.expired) return ["expired", "error"];
  if (type !== "AfterToolCallEvent") return STEP_STATES[type];
  if (fields.result.status !== "error") return ["done", "good"];
  return [fields.outcome ?? "failed", "error"];
}

function drawSteps(panel, log, seq) {
  const steps = log.steps.filter((step) => step.events[0] <= seq);
  if (!steps.length) return panel.append(el("p", { class: "empty" }, "No step has been asked for yet."));

  const drawRow = (step) => {
    const events = step.events.filter((each) => each <= seq).map((each) => log.events[each - 1]);
    const last = events.at(-1);
    const [words, tone] = stateOfStep(last);
    const childId = events.findLast((event) => event.fields.child)?.fields.child;
    const child = logNamed(childId);
    const block = last.fields.result?.content[0];
    const value = block ? (block.text ?? JSON.stringify(block.json)) : (last.fields.reason ?? (last.type === "WaitStartedEvent" ? last.summary : ""));
    return el(
      "div",
      { class: "row step", "aria-current": last.seq === seq },
      el("span", {}, el("a", { class: "name", href: hashOf(last.seq) }, step.name)),
      el("span", {}, child ? el("a", { class: "child", href: hashOf(child.place.seq, child) }, `${step.target} ↗`) : step.target),
      el("span", {}, el("span", { class: `badge ${tone || "Done"}` }, words)),
      el("span", { class: "summary" }, value?.slice(0, 300)),
    );
  };
  const box = el("div", { class: "rows" });
  panel.append(box);
  new Rows(box, drawRow).show(steps, steps.findLastIndex((step) => step.events.includes(seq)));
}
