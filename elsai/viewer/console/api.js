// Talking to the server. The token goes only in a header, which no other site can set and no access log keeps.

const TOKEN_KEY = `elsai token ${location.pathname}`;
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const sessionPath = (agent, log) => `agents/${encodeURIComponent(agent)}/sessions/${encodeURIComponent(log)}`;
const logHash = (log, beside) => `#log?${new URLSearchParams(beside ? { id: log, beside } : { id: log })}`;

class Refusal extends Error {}

// Gives the response, or throws: a Refusal with the server's reason, or anything else if it was not reached.
async function call(path, { body, signal } = {}) {
  const headers = { "Content-Type": "application/json" };
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (token) headers.Authorization = `Bearer ${token}`; // with none, a cookie or a proxy may say who this is
  let response;
  try {
    const text = typeof body === "string" ? body : JSON.stringify(body);
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body: text, signal });
    if ([502, 504].includes(response.status)) throw new Error("The proxy cannot reach the server.");
  } catch (error) {
    if (!signal?.aborted) byId("connection").hidden = false;
    throw error;
  }
  byId("connection").hidden = true;
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const isNoOperator = response.status === 403 && path.startsWith("console/") && !body;
  if (response.status === 401 || isNoOperator) showLogin();
  throw Object.assign(new Refusal(error ?? `The server gave ${response.status}.`), { status: response.status });
}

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
