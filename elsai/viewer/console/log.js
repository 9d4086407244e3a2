// The viewer on one log, live, and perhaps on its fork beside it.

function drawLog(place, parameters, signal) {
  const names = [parameters.get("id") ?? "", parameters.get("beside")].filter((name) => name !== null);
  place.append(el("div", { class: "panes" }, names.map((name) => pane(name, signal))));
}

function pane(name, signal) {
  const [problem, status, waiting] = [problemNode(), el("span"), loading()];
  const frame = el("iframe", { src: "console/viewer", title: `The log ${name}`, hidden: true });
  const stop = el("button", { hidden: true }, "Cancel the run");
  const fork = el("button", { hidden: true, onclick: () => askAboutFork(name, frame.contentWindow.forkPoint()) }, "Fork from here…");
  const answer = el("a", { href: "#inbox", hidden: true }, "Answer in the inbox");
  const resume = el("button", { hidden: true }, "Resume");
  resume.onclick = () => attempt(resume, problem, () => call("console/resume", { body: { log: name } }));
  const obstacle = problemNode();
  const waits = el("div", { class: "waits" });
  const query = new URLSearchParams({ id: name });
  let seq = 0;

  const update = async () => {
    const info = await get(`console/info?${query}`, signal);
    const isServed = Boolean(agentNamed(info.agent));
    status.replaceChildren(statusNode(info.status));
    obstacle.hidden = info.status !== "stuck";
    obstacle.textContent = `It cannot go on. ${info.obstacle}`;
    stop.hidden = !isServed || info.parent !== null || !["running", "paused", "sleeping", "abandoned", "stuck"].includes(info.status);
    const cancel = () => call(`${sessionPath(info.agent, name)}/cancel`, { body: {} });
    stop.onclick = () => confirm("End this run? Questions that wait are dropped.") && attempt(stop, problem, cancel);
    fork.hidden = !isServed || !operator.may_answer_anything;
    resume.hidden = !isServed || !info.can_resume;
    redraw(waits, waitNodes(info));
    answer.hidden = info.status !== "paused";
    const response = await call(`console/log?${query}&seq=${seq}`, { signal });
    if (response.status === 204) return;
    const text = await response.text();
    const isFirst = frame.hidden;
    frame.hidden = false;
    frame.contentWindow.showLogs(text);
    if (isFirst) frame.contentWindow.focus(); // so that the arrow keys step at once
    seq = response.headers.get("X-Elsai-Seq");
  };
  frame.onload = () => {
    shareTheme();
    keepDoing(signal, 0.7, problem, () => update().finally(() => waiting.remove()));
  };
  return el("section", { class: "pane" }, el("div", { class: "toolbar" }, el("h2", {}, name), status, answer, resume, stop, fork), problem, obstacle, waits, waiting, frame);
}

function askAboutFork(name, selection) {
  const problem = problemNode();
  const prompt = el("textarea", { rows: 5, placeholder: "As the agent has it" });
  const model = el("input", { placeholder: "As the agent has it, or such as openai:ID" });
  const start = el("button", { class: "main" }, "Fork and run");
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(start, problem, async () => {
      if (selection?.log !== name) throw new Refusal("Choose an event of this log, and not of a sub-agent's.");
      const body = { log: name, at: selection.seq, system_prompt: prompt.value, model: model.value.trim() };
      const { log } = await (await call("console/fork", { body })).json();
      dialog.close();
      location.hash = logHash(name, log);
    });
  };
  const dialog = el(
    "dialog",
    { onclose: () => dialog.remove(), "aria-label": "Fork" },
    el(
      "form",
      { onsubmit },
      el("h2", {}, `Fork after event ${selection?.seq}`),
      el("p", { class: "soft" }, "The fork goes on live from there, beside the original. Its tools really run. A fork of a sleeping run waits until you resume it."),
      el("label", {}, "System prompt", prompt),
      operator.has_the_token && el("label", {}, "Model", model),
      problem,
      el("div", { class: "toolbar" }, start, el("button", { type: "button", onclick: () => dialog.close() }, "Cancel")),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
