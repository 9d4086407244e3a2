// A chat with an agent. Its log's name is in the address, so a reload picks up in mid-sentence.

function drawChat(place, parameters, signal) {
  if (!served.length) return place.append(el("p", { class: "empty" }, "No agent is served here. Give elsai serve an agent's file."));
  if (!parameters.size) parameters = new URLSearchParams(sessionStorage.getItem("elsai chat") ?? "");
  const agent = agentNamed(parameters.get("agent")) ?? served[0];
  const log = parameters.get("id") ?? `console-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
  const chatHash = (values) => `#chat?${new URLSearchParams(values)}`;
  history.replaceState(null, "", chatHash({ agent: agent.name, id: log }));
  sessionStorage.setItem("elsai chat", new URLSearchParams({ agent: agent.name, id: log }));
  const path = sessionPath(agent.name, log);

  const [problem, messages, questions, status] = [problemNode(), el("div", {}, loading()), el("div"), el("span")];
  const queued = el("div");
  const pieces = el("div", { class: "text" });
  const reply = el("article", { class: "message assistant", hidden: true }, el("div", { class: "who" }, agent.name), pieces);
  const said = el("div", { class: "said", role: "log", tabindex: 0, "aria-label": "The conversation" }, messages, reply, questions, queued);
  const input = el("textarea", { rows: 2, placeholder: `Message ${agent.name}`, "aria-label": "Your message" });
  const send = el("button", { class: "main" }, "Send");
  const stop = el("button", { type: "button", hidden: true }, "Stop");
  const link = el("a", { href: logHash(log), hidden: true }, "Open its log");
  let session = { status: "idle", seq: 0, messages: [], queued: [], interrupts: [] };
  let isFollowing = false;

  const keepingTheEnd = (change) => {
    const wasAtTheEnd = said.scrollHeight - said.scrollTop - said.clientHeight < 60;
    change();
    if (wasAtTheEnd) said.scrollTop = said.scrollHeight;
  };
  const showPieces = (text) => keepingTheEnd(() => ([pieces.textContent, reply.hidden] = [text, !text]));
  const isRunning = () => ["running", "abandoned"].includes(session.status);

  const refresh = async () => {
    session = await get(path, signal).catch((error) => (error.status === 404 ? session : Promise.reject(error)));
    const entry = (message) => messageNode({ message, by: message.role === "user" ? "you" : agent.name }, 0);
    const waiting = session.interrupts.map((question) => ({ ...question, log: { session_id: log, agent: agent.name } }));
    keepingTheEnd(() => {
      redraw(messages, session.messages.length ? session.messages.map(entry) : el("p", { class: "empty" }, agent.description ?? "Say something."));
      showQuestions(questions, waiting, update);
      redraw(queued, session.queued.map((message) => messageNode({ message, by: "you, waiting for its turn" }, 0)), session.error && el("p", { class: "problem" }, session.error));
    });
    status.replaceChildren(session.seq ? statusNode(session.status) : "");
    link.hidden = !session.seq;
    stop.hidden = !isRunning() && session.status !== "paused";
  };

  // The stream brings the reply in flight. Whatever has joined the conversation is read from the session.
  const follow = async () => {
    let seq = session.seq;
    for await (const item of itemsOf(await call(`${path}/stream?after=${seq}`, { signal }))) {
      seq = item.event?.seq ?? seq;
      if (item.data && seq >= session.seq) showPieces(pieces.textContent + item.data);
      if ((item.message && seq > session.seq) || item.result) await refresh();
      if (item.message || item.reset) showPieces("");
    }
  };
  const update = async () => {
    await refresh();
    if (isFollowing || !isRunning()) return;
    isFollowing = true;
    follow()
      .catch(() => {}) // the next update says so, and follows again
      .finally(() => {
        isFollowing = false;
        showPieces("");
      });
  };

  const failure = problemNode();
  const onsubmit = (event) => {
    event.preventDefault();
    const prompt = input.value;
    if (!prompt.trim() || send.disabled) return;
    attempt(send, failure, async () => {
      await call(`${path}/${stop.hidden ? "runs" : "messages"}`, { body: { prompt } });
      if (input.value === prompt) input.value = "";
      await update();
      said.scrollTop = said.scrollHeight;
    });
  };
  const form = el("form", { class: "toolbar", onsubmit }, input, send, stop);
  input.onkeydown = (key) => {
    if (key.key === "Enter" && !key.shiftKey && !key.isComposing) onsubmit(key);
  };
  stop.onclick = () => attempt(stop, failure, () => call(`${path}/cancel`, { body: {} }).then(update));

  const onchange = ({ target }) => (location.hash = chatHash({ agent: target.value }));
  const options = served.map(({ name }) => el("option", { value: name, selected: name === agent.name }, name));
  const menu = el("select", { "aria-label": "Agent", onchange }, options);
  const bar = el("div", { class: "toolbar" }, menu, status, el("span", { class: "grow" }), link, el("a", { href: chatHash({ agent: agent.name }) }, "New chat"));
  place.append(el("div", { class: "sheet narrow chat" }, bar, problem, said, failure, form));
  input.focus();
  keepDoing(signal, 2, problem, update);
}
