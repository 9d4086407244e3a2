// Logging in, and going from place to place. The address says which: #logs, #log?id=…, #inbox, #deliveries or #chat.

const PLACES = { logs: drawLogs, log: drawLog, inbox: drawInbox, deliveries: drawDeliveries, chat: drawChat };
let served = null;
let operator = null;
let visit = new AbortController();

function agentNamed(name) {
  return served.find((agent) => agent.name === name);
}

// Ends whatever the last place kept doing, and gives the signal that will end the next one's.
function leavePlace() {
  visit.abort();
  visit = new AbortController();
  byId("place").replaceChildren();
  return visit.signal;
}

function showLogin() {
  if (byId("token")) return;
  leavePlace();
  served = null;
  byId("operator").replaceChildren();
  const wasRefused = Boolean(sessionStorage.getItem(TOKEN_KEY));
  const token = el("input", { id: "token", type: "password", autocomplete: "current-password", "aria-label": "The operator's token", placeholder: "Token", pattern: "\\s*[!-~]+\\s*", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem(TOKEN_KEY, token.value.trim());
    followAddress();
  };
  byId("place").append(
    el(
      "div",
      { class: "sheet narrow" },
      el("h2", {}, "Log in"),
      el("p", { class: "soft" }, "Open the link that elsai serve printed, or give your token. This tab keeps it until it is closed."),
      wasRefused && el("p", { class: "problem", role: "alert" }, "That token was refused. One that elsai serve makes lasts until it stops."),
      el("form", { class: "toolbar", onsubmit }, token, el("button", { class: "main" }, "Log in")),
    ),
  );
  token.focus();
}

async function logIn(signal) {
  operator = await get("console/operator", signal);
  served = await get("console/agents", signal);
  redraw(byId("operator"), operator.name, labelNodes(operator.labels));
}

async function followAddress() {
  if (location.hash.startsWith("#token=")) {
    sessionStorage.setItem(TOKEN_KEY, location.hash.slice("#token=".length));
    history.replaceState(null, "", "#logs");
    served = null;
  }
  const signal = leavePlace();
  const place = byId("place");
  const [, name, query] = location.hash.match(/^#(logs|log|inbox|deliveries|chat)(?:\?(.*))?$/) ?? [, "logs"];
  for (const link of byId("places").children) link.ariaCurrent = link.hash.startsWith(`#${name}`) ? "page" : null;

  place.append(loading());
  while (!served && !signal.aborted) await logIn(signal).catch(() => sleep(1000));
  if (signal.aborted) return;
  place.replaceChildren();
  PLACES[name](place, new URLSearchParams(query), signal);
  if (name !== "inbox") keepDoing(signal, 5, problemNode(), () => countQuestions(signal));
}

async function countQuestions(signal) {
  const { questions, more } = await get("console/inbox", signal);
  showUnanswered(questions.length + more);
}

function shareTheme() {
  const { colorScheme } = document.documentElement.style;
  for (const frame of document.querySelectorAll("iframe")) {
    const root = frame.contentDocument?.documentElement; // one that is still loading has none
    if (root) root.style.colorScheme = colorScheme;
  }
}

document.documentElement.style.colorScheme = localStorage.getItem("elsai theme") ?? "";
byId("theme").onclick = () => {
  toggleTheme();
  localStorage.setItem("elsai theme", document.documentElement.style.colorScheme);
  shareTheme();
};
addEventListener("hashchange", followAddress);
followAddress();
