// biome-ignore-all lint: it is being replaced, screen by screen
// biome-ignore-all format: it is being replaced, screen by screen
// @ts-nocheck

import { Refusal, request } from "./api.js";
import { agentNamed, operator } from "./operator.js";

// Building blocks. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const labelled = (kind, label, ...body) => el("div", { class: `block ${kind}` }, el("b", {}, label), ...body);

// An integer too long for a JavaScript number keeps its digits, where the browser allows.
function parse(text) {
  if (!JSON.rawJSON || !/[:,[]-?\d{16,}[,}\]]/.test(text)) return JSON.parse(text);
  const exact = (key, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;
  return JSON.parse(text, exact);
}

// A large value is in the page once, and wherever it belongs stands "§" and its place in `payloads`.
function withPayloads({ logs, edges, payloads }) {
  const expand = (value) => {
    if (typeof value === "string") return value.startsWith("§") ? payloads[value.slice(1)] : value;
    if (value === null || typeof value !== "object" || JSON.isRawJSON?.(value)) return value;
    for (const key of Object.keys(value)) value[key] = expand(value[key]);
    return value;
  };
  for (const payload of payloads) if (typeof payload !== "string") expand(payload);
  return { logs: expand(logs), edges };
}

const number = (count) => Number(count.rawJSON ?? count).toLocaleString("en");

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  if (seconds >= 172800) return `${(seconds / 86400).toFixed(1)} d`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function longText(text, tag = "div", limit = 1200) {
  const node = el(tag, { class: "text" }, text.slice(0, limit));
  const showAll = () => node.replaceChildren(text);
  if (text.length > limit) node.append("… ", el("button", { onclick: showAll }, `Show all ${number(text.length)} characters`));
  return node;
}

const jsonText = (value, limit) => longText(JSON.stringify(value, null, 2), "pre", limit);

// Gives text as nodes, with the first match of some lower-case words marked. A late match is brought into view.
function marked(text, words) {
  const first = words ? text.toLowerCase().indexOf(words) : -1;
  if (first < 0) return [text];
  const before = first > 24 ? `…${text.slice(first - 12, first)}` : text.slice(0, first);
  const end = first + words.length;
  return [before, el("mark", {}, text.slice(first, end)), text.slice(end, end + 200)];
}

function toggleTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

// A list of any length, of which only the rows in view exist.
class Rows {
  static HEIGHT = 26;

  constructor(box, drawRow) {
    Object.assign(this, { box, drawRow, items: [], inner: el("div") });
    box.replaceChildren(this.inner);
    box.onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(box);
  }

  show(items, index) {
    this.items = items;
    this.inner.style.paddingTop = 0; // or the old padding would keep a shorter list long
    this.inner.style.height = `${items.length * Rows.HEIGHT}px`;
    const { box } = this;
    const top = index * Rows.HEIGHT;
    if (index >= 0 && (top < box.scrollTop || top + Rows.HEIGHT > box.scrollTop + box.clientHeight)) {
      box.scrollTop = top - box.clientHeight / 2;
    }
    this.draw();
  }

  draw() {
    const count = Math.ceil(this.box.clientHeight / Rows.HEIGHT) + 10;
    const first = Math.max(Math.min(Math.floor(this.box.scrollTop / Rows.HEIGHT) - 5, this.items.length - count), 0);
    const hadFocus = this.inner.contains(document.activeElement);
    this.inner.style.paddingTop = `${first * Rows.HEIGHT}px`;
    this.inner.replaceChildren(...this.items.slice(first, first + count).map(this.drawRow));
    if (hadFocus) this.box.focus({ preventScroll: true });
  }
}
// What a model's service did by itself: its own tools, and the sources that a text cites.

const isServiceCall = (type) => /(_tool_use|_call)$/.test(type);
const isServiceResult = (type) => /(_tool_result|_output)$/.test(type);
const BOOKKEEPING = ["type", "id", "name", "tool_use_id", "call_id", "caller"];

// Only a web address becomes a link.
function sourceNode({ url, title, document_title, filename, file_id }) {
  const name = String(title || document_title || filename || url || file_id || "a source");
  if (!/^https?:\/\//i.test(url ?? "")) return el("div", {}, name);
  const link = el("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, name);
  return el("div", {}, link, name !== url && el("span", { class: "address" }, ` ${url}`));
}

function citationsNode(block) {
  const data = block.provider?.data;
  const citations = data?.citations ?? data?.annotations;
  if (!Array.isArray(citations)) return null;
  const citationNode = (citation) => [sourceNode(citation), citation.cited_text && longText(String(citation.cited_text), "q")];
  return labelled("citations", "cites", citations.filter(Boolean).flatMap(citationNode));
}

// Gives the node of a call or a result of the service's own tool, or null for any other block.
function serviceToolNode(block) {
  const data = block.provider?.data;
  const type = String(data?.type);
  if (!isServiceCall(type) && !isServiceResult(type)) return null;
  const name = data.name ?? type.replace(/_(tool_result|call)$/, "");
  const label = `${name} (the service's)`;
  const foundPages = Array.isArray(data.content) && data.content.length > 0 && data.content.every((page) => page?.url);
  if (foundPages) return labelled("service", label, data.content.map(sourceNode));

  const details = Object.fromEntries(Object.entries(data).filter(([key]) => !BOOKKEEPING.includes(key)));
  return labelled("service", label, longText(JSON.stringify(data.input ?? data.content ?? details), "code"));
}
// Messages, as they stood at one event and as one request held them.

const PAGE = 40;
const isCurrent = (entry, seq) => entry.from <= seq && !(entry.to <= seq);

function blockNode(block) {
  if (typeof block.text === "string") {
    const citations = citationsNode(block);
    return citations ? el("div", {}, longText(block.text), citations) : longText(block.text);
  }
  if (typeof block.reasoning === "string") return labelled("reasoning", "reasoning", longText(block.reasoning || "(hidden)"));
  if (block.toolUse) {
    const { name, input, invalidInput } = block.toolUse;
    return labelled("call", name, longText(String(invalidInput ?? JSON.stringify(input)), "code"));
  }
  if (block.toolResult) {
    const failed = block.toolResult.status === "error";
    return labelled(failed ? "result failed" : "result", failed ? "error" : "result", block.toolResult.content.map(blockNode));
  }
  if (block.image && /^(png|jpe?g|gif|webp)$/.test(block.image.format)) {
    return el("img", { src: `data:image/${block.image.format};base64,${block.image.source.bytes}`, alt: "An image" });
  }
  const media = block.image ?? block.document;
  if (media) return labelled("", "attachment", `${media.name ?? ""} (${media.format})`);
  return serviceToolNode(block) ?? jsonText(block);
}

// `belowResults` gives what is to follow a message that has the results of calls.
function messageNode(entry, seq, belowResults = () => []) {
  const { role, content } = entry.message;
  const gone = entry.to <= seq;
  const isResult = content.some((block) => block.toolResult);
  const heading = el(
    "div",
    { class: "who" },
    isResult ? "tools" : (entry.by ?? role),
    entry.from && linkTo(entry.from),
    gone && el("span", { class: "badge warning" }, `${entry.fate} by `, linkTo(entry.to)),
  );
  const classes = ["message", isResult ? "tools" : role, gone && "gone", entry.from === seq && "new"];
  return el("article", { class: classes.filter(Boolean).join(" ") }, heading, el("div", {}, content.map(blockNode), isResult && belowResults()));
}

function messageList(entries, seq, count = PAGE) {
  const hidden = entries.length - count;
  const more = () => {
    const panel = byId("panel");
    const fromTheEnd = panel.scrollHeight - panel.scrollTop;
    list.replaceWith(messageList(entries, seq, count * 4));
    panel.scrollTop = panel.scrollHeight - fromTheEnd;
    panel.focus({ preventScroll: true });
  };
  const list = el(
    "div",
    {},
    hidden > 0 && el("button", { class: "more", onclick: more }, `Show earlier messages (${number(hidden)})`),
    entries.slice(-count).map((entry) => messageNode(entry, seq, () => changesInResults(view.log, entry))),
  );
  return list;
}

function drawConversation(panel, log, seq) {
  const entries = log.messages.filter((entry) => entry.from <= seq);
  const values = log.values.filter((entry) => isCurrent(entry, seq));
  fill(panel, {}, [
    entries.length ? messageList(entries, seq) : el("p", { class: "empty" }, "No messages yet."),
    values.length > 0 && el("h3", {}, "State"),
    values.map(({ key, value }) => el("div", { class: "block" }, el("b", {}, key), longText(JSON.stringify(value), "code"))),
  ]);
  panel.scrollTop = panel.scrollHeight;
}

function requestAt(log, seq) {
  const request = log.requests[seq];
  const messages = request.messages ?? log.messages.filter((entry) => isCurrent(entry, seq)).map((entry) => entry.message);
  return { system_prompt: log.shared[request.system], tools: log.shared[request.tools], messages };
}

function drawRequest(panel, log, seq) {
  const wasStopped = log.events[seq - 1].type === "BeforeModelCallEvent" && !log.requests[seq];
  if (wasStopped) return panel.append(el("p", { class: "empty" }, "This request was not sent: a hook stopped it."));
  while (seq > 0 && !log.requests[seq]) seq -= 1;
  if (!seq) return panel.append(el("p", { class: "empty" }, "No request has been sent yet."));
  const { model, held, choice } = log.requests[seq];
  const request = requestAt(log, seq);
  const asJson = () => body.replaceChildren(jsonText(request, 200000));
  const body = el(
    "div",
    {},
    request.system_prompt && [el("h3", {}, "System prompt"), longText(request.system_prompt)],
    request.tools.length > 0 && el("h3", {}, choice ? `Tools (choice: ${choice})` : "Tools"),
    request.tools.map((tool) =>
      el(
        "details",
        {},
        el("summary", {}, el("b", {}, tool.name), " ", tool.description),
        longText(tool.description),
        jsonText(tool.input_schema),
      ),
    ),
    el("h3", {}, `Messages (${number(request.messages.length)}${held ? `, of which the server held ${held}` : ""})`),
    messageList(request.messages.map((message) => ({ message })), seq),
  );
  const heading = ["Sent to ", el("b", {}, model), " at ", linkTo(seq), el("button", { id: "as-json", onclick: asJson }, "As JSON")];
  panel.append(el("p", { class: "lead" }, heading), body);
}
// Talking to the server. The token goes only in a header, which no other site can set and no access log keeps.

const TOKEN_KEY = `elsai token ${location.pathname}`;
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const sessionPath = (agent, log) => `agents/${encodeURIComponent(agent)}/sessions/${encodeURIComponent(log)}`;
const logHash = (log, beside) => `#log?${new URLSearchParams(beside ? { id: log, beside } : { id: log })}`;


// Gives the response, or throws: a Refusal with the server's reason, or anything else if it was not reached.

const get = async (path, signal) => parse(await (await call(path, { signal })).text());

// Does something again and again while a place is open, and rests in step with how long that takes.
async function keepDoing(signal, seconds, problem, work) {
  while (!signal.aborted) {
    const began = performance.now();
    try {
      await work();
      problem.hidden = true;
    } catch (error) {
      if (error instanceof Refusal) showProblem(problem, error);
    }
    await sleep(Math.max(1000 * seconds, 4 * (performance.now() - began)));
    while (document.hidden && !signal.aborted) await sleep(500);
  }
}

async function* itemsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

// Parts of every place

const problemNode = () => el("p", { class: "problem", role: "alert", hidden: true });
const loading = () => el("p", { class: "empty" }, "Loading…");
const labelNodes = (labels) => Object.entries(labels).map(([key, value]) => el("span", { class: "badge plain" }, `${key}=${value}`));
const dollars = (amount) => `$${amount.toFixed(amount && amount < 1 ? 4 : 2)}`;

function showProblem(node, error) {
  const text = error instanceof Refusal ? error.message : "The server could not be reached. It may or may not have got that.";
  Object.assign(node, { textContent: text, hidden: false });
}

// Runs what a button does, and says so if it fails.
async function attempt(button, problem, work) {
  const hadFocus = document.activeElement === button;
  button.disabled = true;
  problem.hidden = true;
  try {
    await work();
  } catch (error) {
    showProblem(problem, error);
  }
  button.disabled = false;
  if (hadFocus && document.activeElement === document.body) button.focus();
}

function statusNode(status) {
  const tone = { end_turn: "good", error: "error", stuck: "error", running: "model", sleeping: "Done", idle: "Done", cancelled: "Done" }[status] ?? "warning";
  return el("span", { class: `badge ${tone}` }, status);
}

// One line for each thing that a log waits for, other than an answer.
function waitNodes({ waits = [], needs_resume: needsResume }) {
  const lines = waits.map(({ name, signal, until, error }) => {
    const time = until && new Date(until).toLocaleString();
    if (error) return `${name} is tried again at ${time}. ${error}`;
    if (signal) return `${name} waits for the signal ${signal}${time ? `, until ${time}` : ""}.`;
    return `${name} sleeps until ${time}.`;
  });
  if (needsResume) lines.push("No worker will wake it until it is resumed.");
  return lines.map((line) => el("p", { class: "soft" }, line));
}

function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60000);
  if (minutes < 60) return minutes < 1 ? "just now" : `${minutes} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : new Date(time).toLocaleDateString();
}

// Puts new content in a box only if it differs, and leaves the keyboard where it was.
function redraw(box, ...children) {
  const fresh = el("div", {}, ...children);
  if (fresh.innerHTML === box.innerHTML) return;
  const focused = box.contains(document.activeElement) && document.activeElement;
  box.replaceChildren(...fresh.childNodes);
  const isItsLike = (node) => node.tagName === focused.tagName && node.href === focused.href;
  if (focused) [...box.querySelectorAll("a, button")].find(isItsLike)?.focus({ preventScroll: true });
}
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
// Questions as cards, to approve, edit or deny.
//
// No card may slide under a pointer that is about to approve another. So a new card goes last, no card ever
// gets smaller, and one whose question is over stays where it is, and says how that ended.

const keyOfQuestion = (question) => JSON.stringify([question.log.session_id, question.id]);

// The cards in one box, which may hold other things too.
class QuestionCards {
  constructor(box, onAnswered, signal) {
    this.box = box;
    this.onAnswered = onAnswered;
    this.signal = signal;
    this.byKey = new Map();
  }

  get all() {
    return [...this.byKey.values()];
  }

  hasOpen() {
    return this.all.some((card) => !card.isSettled);
  }

  hasSettled() {
    return this.all.some((card) => card.isSettled);
  }

  // Gives a card to each question that has none, and says whether there was such a question.
  add(questions) {
    const fresh = questions.filter((question) => !this.byKey.has(keyOfQuestion(question)));
    for (const question of fresh) {
      const card = new QuestionCard(question, this.onAnswered, this.signal);
      this.byKey.set(keyOfQuestion(question), card);
      this.box.append(card.node);
    }
    return fresh.length > 0;
  }

  // Finds out what has become of the questions that are no longer listed.
  async settleAllBut(listed) {
    const listedKeys = new Set(listed.map(keyOfQuestion));
    for (const [key, card] of this.byKey) {
      const isMissing = !listedKeys.has(key) && !card.isSettled;
      if (isMissing && !card.isSending) await card.settleIfOver();
    }
  }

  removeSettled() {
    for (const [key, card] of this.byKey) {
      if (!card.isSettled) continue;
      card.node.remove();
      this.byKey.delete(key);
    }
  }
}

class QuestionCard {
  isSettled = false;
  isSending = false;
  wasAnsweredHere = false;

  constructor(question, onAnswered, signal) {
    this.question = question;
    this.onAnswered = onAnswered;
    this.signal = signal;
    this.form = answerForm(question, (answerOf) => this.send(answerOf));
    this.problem = problemNode();
    this.outcome = el("p", { class: "outcome", role: "status" });
    this.node = el(
      "article",
      { class: "question", tabindex: -1 },
      questionHeading(question),
      longText(question.reason),
      this.form.shown,
      this.form.editor,
      el("div", { class: "answer" }, this.form.controls, this.outcome),
      this.problem,
    );
    keepFromShrinking(this.node);
  }

  // `answerOf` gives the answer as JSON text, or throws a Refusal.
  async send(answerOf) {
    if (this.isSending || this.isSettled) return;
    const { log, id } = this.question;
    let failure = null;
    this.showSending(true);
    try {
      const body = `{"answers":{${JSON.stringify(id)}:${answerOf()}}}`;
      await call(`${sessionPath(log.agent, log.session_id)}/runs`, { body });
      this.wasAnsweredHere = true;
    } catch (error) {
      failure = error;
    }

    // If the answer was refused, someone else may have been quicker. If these fail, the next update says so.
    await this.settleIfOver().catch(() => {});
    this.showSending(false);
    if (failure && !this.isSettled) showProblem(this.problem, failure);
    await this.onAnswered().catch(() => {});
  }

  showSending(isSending) {
    this.isSending = isSending;
    this.node.ariaBusy = isSending;
    if (isSending) this.problem.hidden = true;
  }

  // A question that is not listed may still wait, as it does while its run is busy with another answer.
  async settleIfOver() {
    const query = new URLSearchParams({ id: this.question.log.session_id, question: this.question.id });
    const ending = await get(`console/outcome?${query}`, this.signal);
    if (ending.outcome === "waiting" || this.isSettled) return;

    this.isSettled = true;
    if (this.node.contains(document.activeElement)) this.node.focus({ preventScroll: true });
    this.form.close();
    this.problem.hidden = true;
    this.node.classList.add("settled", ending.outcome);
    this.outcome.textContent = outcomeText(ending, this.question, this.wasAnsweredHere);
    this.outcome.title = this.outcome.textContent;
  }
}

function keepFromShrinking(node) {
  const keepHeight = () => (node.style.minHeight = `${node.getBoundingClientRect().height}px`);
  new ResizeObserver(keepHeight).observe(node);
}

function questionHeading({ log, kind, name, expires }) {
  const forkBadge = log.labels?.fork_of && el("span", { class: "badge warning" }, "in a fork");
  return [
    el("h2", {}, kind === "question" ? "A question" : name, " ", forkBadge),
    el(
      "p",
      { class: "lead" },
      el("span", {}, log.agent),
      el("a", { href: logHash(log.session_id) }, log.session_id),
      labelNodes(log.labels ?? {}),
      log.last_active && el("span", {}, `since ${new Date(log.last_active).toLocaleString()}`),
      expires && el("span", {}, `expires ${new Date(expires).toLocaleString()}`),
    ),
  ];
}

// What is asked, the box to edit it or to answer in, and the buttons. `close` ends their use.
function answerForm({ log, kind, input }, send) {
  const isACall = kind !== "question";
  const wantsValue = !isACall && input.schema !== undefined;
  const shown = isACall ? jsonText(input, 5000) : wantsValue && jsonText(input.schema);
  const editor = el("textarea", { rows: 6, hidden: !wantsValue, spellcheck: "false", "aria-label": wantsValue ? "Your answer" : "The call's input" });
  editor.value = wantsValue ? "" : JSON.stringify(input, null, 2);
  const why = el("input", { placeholder: "Why not? The model is told.", "aria-label": "The reason for denying it" });

  // The text goes as it was typed, since JavaScript would round a long number.
  const typedJson = () => {
    if (wantsValue && input.schema.type === "string") return JSON.stringify(editor.value);
    try {
      JSON.parse(editor.value);
    } catch (error) {
      throw new Refusal(`That is not JSON: ${error.message}`);
    }
    return editor.value;
  };
  const yes = () => (editor.hidden ? "true" : `{"${wantsValue ? "respond" : "replace"}":${typedJson()}}`);
  const no = () => JSON.stringify(why.value ? { deny: why.value } : false);

  const approveAsAsked = { crash: "Run it again", question: wantsValue ? "Answer" : "Yes" }[kind] ?? "Approve";
  const approve = el("button", { class: "main", onclick: () => send(yes) }, approveAsAsked);
  const deny = el("button", { onclick: () => send(no) }, isACall ? "Deny" : "No");
  const edit = el("button", { hidden: !isACall || !operator.may_answer_anything }, "Edit");
  const always = (scope, text) =>
    el("button", { title: "For the rest of this session", onclick: () => send(() => JSON.stringify({ always: scope })) }, text);
  const mayStand = kind === "approval" && operator.may_answer_anything;
  const standing = mayStand ? [always("input", "Always this input"), always("tool", "Always this tool")] : [];
  const showEditor = (isEditing) => {
    editor.hidden = !isEditing;
    shown.hidden = isEditing;
    for (const button of standing) button.hidden = isEditing;
    approve.textContent = isEditing ? "Approve as edited" : approveAsAsked;
    edit.textContent = isEditing ? "Undo the edit" : "Edit";
    if (isEditing) editor.focus({ preventScroll: true });
  };
  edit.onclick = () => showEditor(editor.hidden);
  why.onkeydown = (key) => {
    if (key.key === "Enter" && why.value) deny.click();
  };

  const controls = agentNamed(log.agent)
    ? el("div", { class: "toolbar" }, approve, edit, isACall && why, deny, ...standing)
    : el("p", { class: "soft" }, "Its agent is not served here. Answer with elsai resume, or serve its file.");
  const close = () => {
    if (isACall) showEditor(false); // or an edit that was never sent would look approved
    editor.disabled = true;
    for (const control of controls.children) control.disabled = true;
  };
  return { shown, editor, controls, close };
}

function outcomeText({ outcome, by, detail }, { kind }, wasAnsweredHere) {
  if (outcome === "erased") return "Its log was erased.";
  if (outcome === "expired") return "Expired, with no answer.";
  if (outcome === "cancelled") return "Cancelled, with no answer.";
  const isACall = kind !== "question";
  const what = {
    approved: isACall ? "Approved" : "Answered yes",
    denied: isACall ? "Denied" : "Answered no",
    edited: "Approved as edited",
    answered: "Answered",
  }[outcome];
  const who = wasAnsweredHere ? "by you" : byWhom(by);
  return detail ? `${what} ${who}: ${detail}` : `${what} ${who}.`;
}

function byWhom(signature) {
  if (signature === "operator") return "by an operator";
  const name = signature?.match(/^(?:caller|operator):(.*)$/s)?.[1];
  return name ? `by ${name}` : "elsewhere";
}
// A chat with an agent. Its log's name is in the address, so a reload picks up in mid-sentence.

function drawChat(place, parameters, signal) {
  if (!operator.agents.length) return place.append(el("p", { class: "empty" }, "No agent is served here. Give elsai serve an agent's file."));
  if (!parameters.size) parameters = new URLSearchParams(sessionStorage.getItem("elsai chat") ?? "");
  const agent = agentNamed(parameters.get("agent")) ?? operator.agents[0];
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
  const options = operator.agents.map(({ name }) => el("option", { value: name, selected: name === agent.name }, name));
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
// Every question that waits, the oldest first.

function drawInbox(place, _, signal) {
  const problem = problemNode();
  const list = el("div");
  const note = loading();
  const clear = el("button", { disabled: true }, "Clear the answered");
  place.append(el("div", { class: "sheet narrow inbox" }, el("div", { class: "toolbar" }, clear), list, note, problem));

  const update = async () => {
    const { questions, more } = await get("console/inbox", signal);
    cards.add(questions);
    await cards.settleAllBut(questions);
    clear.disabled = !cards.hasSettled();
    if (more) note.textContent = `${number(more)} newer logs wait behind these.`;
    else note.textContent = cards.hasOpen() ? "" : "Nothing is waiting for an answer.";
  };
  const cards = new QuestionCards(list, update, signal);
  clear.onclick = () => {
    cards.removeSettled();
    clear.disabled = true;
  };
  keepDoing(signal, 1.5, problem, update);
}

function shareTheme() {
  const { colorScheme } = document.documentElement.style;
  for (const frame of document.querySelectorAll("iframe")) {
    const root = frame.contentDocument?.documentElement; // one that is still loading has none
    if (root) root.style.colorScheme = colorScheme;
  }
}
const call = (path, { body, signal } = {}) => request(path, { method: body ? "POST" : "GET", body, signal });

export { drawChat, drawInbox, drawLog };
