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

  const [problem, welcome, status] = [problemNode(), loading(), el("span")];
  const timeline = el("div"); // messages and questions, in the order that they came
  const queued = el("div");
  const pieces = el("div", { class: "text" });
  const reply = el("article", { class: "message assistant", hidden: true }, el("div", { class: "who" }, agent.name), pieces);
  const content = el("div", {}, welcome, timeline, reply, queued);
  const said = el("div", { class: "said", role: "log", tabindex: 0, "aria-label": "The conversation" }, content);
  const input = el("textarea", { rows: 2, placeholder: `Message ${agent.name}`, "aria-label": "Your message" });
  const send = el("button", { class: "main" }, "Send");
  const stop = el("button", { type: "button", hidden: true }, "Stop");
  const link = el("a", { href: logHash(log), hidden: true }, "Open its log");
  let session = { status: "idle", seq: 0, messages: [], queued: [], interrupts: [] };
  let sessionAskedAt = 0;
  let isFollowing = false;
  let isAnswering = false; // from when a question is shown until the person next writes
  const cards = new QuestionCards(timeline, () => update(), signal);
  const showMessages = messageDrawer(timeline, agent.name);

  const isInView = (card) => card.node.getBoundingClientRect().bottom > said.getBoundingClientRect().top;
  // Scrolling while a question is answered would bring the next one under the pointer.
  const keepingTheEnd = (change) => {
    const wasAtTheEnd = said.scrollHeight - said.scrollTop - said.clientHeight < 60;
    const mustStayStill = isAnswering && cards.all.some(isInView);
    change();
    if (wasAtTheEnd && !mustStayStill) said.scrollTop = said.scrollHeight;
  };
  // So that what follows an answer can be seen without scrolling.
  const leaveRoomBelow = () => {
    const used = timeline.offsetHeight + reply.offsetHeight + queued.offsetHeight;
    content.style.minHeight = `${used + said.clientHeight / 3}px`;
  };
  const showPieces = (text) => keepingTheEnd(() => ([pieces.textContent, reply.hidden] = [text, !text]));
  const isRunning = () => ["running", "abandoned"].includes(session.status);

  const latestSession = async () => {
    try {
      return await get(path, signal);
    } catch (error) {
      if (error.status !== 404) throw error;
      return { ...session, status: "idle", seq: 0, queued: [], interrupts: [], waits: [], needs_resume: false }; // it has not begun, or was erased
    }
  };
  const refresh = async () => {
    const askedAt = performance.now();
    const latest = await latestSession();
    if (askedAt < sessionAskedAt) return; // a later request was answered first
    sessionAskedAt = askedAt;
    session = latest;
    const answerable = session.interrupts.filter((question) => question.kind); // of any other, there is only the id
    const waiting = answerable.map((question) => ({ ...question, log: { session_id: log, agent: agent.name } }));
    keepingTheEnd(() => {
      welcome.textContent = agent.description ?? "Say something.";
      welcome.hidden = session.messages.length > 0;
      showMessages(session.messages);
      redraw(queued, waitNodes(session), session.queued.map((message) => messageNode({ message, by: "you, waiting for its turn" }, 0)), session.error && el("p", { class: "problem" }, session.error));
      if (cards.add(waiting)) leaveRoomBelow();
    });
    if (cards.hasOpen()) isAnswering = true;
    status.replaceChildren(session.seq ? statusNode(session.status) : "");
    link.hidden = !session.seq;
    stop.hidden = !isRunning() && !["paused", "sleeping", "stuck"].includes(session.status);
    await cards.settleAllBut(waiting);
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

  // A tenant's operator names no log, so the server does.
  const beginUnderANewName = async (prompt) => {
    const begun = await (await call("console/chat", { body: { agent: agent.name, prompt } })).json();
    location.replace(chatHash({ agent: agent.name, id: begun.log }));
  };
  const failure = problemNode();
  const onsubmit = (event) => {
    event.preventDefault();
    const prompt = input.value;
    if (!prompt.trim() || send.disabled) return;
    attempt(send, failure, async () => {
      try {
        await call(`${path}/${stop.hidden ? "runs" : "messages"}`, { body: { prompt } });
      } catch (error) {
        if (error.status !== 404) throw error;
        return beginUnderANewName(prompt);
      }
      if (input.value === prompt) input.value = "";
      isAnswering = false;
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
  place.append(el("div", { class: "sheet narrow chat" }, bar, said, problem, failure, form));
  input.focus();
  keepDoing(signal, 2, problem, update);
}

// Gives a function that shows a conversation in a box. New messages go last, and the others stay as they are.
function messageDrawer(box, agentName) {
  const drawn = [];
  return (messages) => {
    for (const { node } of drawn.splice(messages.length)) node.remove();
    for (const [index, message] of messages.entries()) {
      const text = JSON.stringify(message);
      const old = drawn[index];
      if (old?.text === text) continue;
      const node = messageNode({ message, by: message.role === "user" ? "you" : agentName }, 0);
      if (old) old.node.replaceWith(node);
      else box.append(node);
      drawn[index] = { text, node };
    }
  };
}
