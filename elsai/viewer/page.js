// The timeline and what is selected. The address holds the selection: #12, #2.12 in log 2, or #12/Request.
// In the console the page has no data of its own, and is given each new version through `showLogs`.

const FILTERS = {
  All: () => true,
  Model: (event) => /ModelCall|Retry/.test(event.type),
  Tools: (event) => /Tool|Interrupt|Answer|Steps|Handoff|Wait|Signal|SubAgent|Files/.test(event.type),
  Trims: (event) => /Trim|HistoryReplaced|Rewound/.test(event.type),
  Verdicts: (event) => /Verdict|Interrupt|Answer/.test(event.type),
  Errors: (event) => event.tone === "error",
};
const TABS = {
  Steps: drawSteps,
  Conversation: drawConversation,
  Request: drawRequest,
  Files: drawFiles,
  Waterfall: drawWaterfall,
  Event: drawEvent,
};

// Each log keeps its own `place`, so that going into a sub-agent and back loses nothing.
const view = { logs: [], edges: [], log: null, shown: [] };
const timeline = new Rows(byId("timeline"), drawRow);
const shortName = (event) => event.type.replace(/Event$/, "");
const firstTab = (log) => (log.steps.length ? "Steps" : "Conversation");
const logNamed = (id) => view.logs.find((log) => log.id === id);

// Where a fork of the selection would begin. From an invocation's end there is nothing to run, so that is its start.
function forkPoint() {
  const { id, events, place } = view.log;
  const { phase, invocation } = events[place.seq - 1];
  const opening = events.find((event) => event.type === "BeforeInvocationEvent" && event.invocation === Math.max(invocation, 1));
  return { log: id, seq: phase === "Done" && opening ? opening.seq : place.seq };
}

function showLogs(text) {
  const data = parse(text);
  const { logs, edges } = withPayloads(data);
  for (const log of logs) {
    log.events = log.events.map(([type, seconds, phase, invocation, summary, tone, fields], index) => (
      { seq: index + 1, type, seconds, phase, invocation, summary, tone, fields }
    ));
    for (const seq of log.rewound) log.events[seq - 1].isRewound = true;
    const before = logNamed(log.id);
    log.place = before?.place ?? { seq: firstSeq(log), tab: firstTab(log), filter: "All", search: "", invocation: "" };
    const followsTheEnd = before && before.place.seq === before.events.length;
    if (followsTheEnd) log.place.seq = log.events.length;
  }
  dealOutChanges(logs, data.changes);
  const open = view.log;
  Object.assign(view, { logs, edges });
  byId("logs").replaceChildren(...logs.map((log) => new Option(log.name ? `${log.name} · ${log.id}` : log.id)));
  if (!open) return followAddress();
  const seq = open.place.seq;
  openLog(logNamed(open.id) ?? logs[0]);
  draw({ keepsPanel: seq < open.events.length });
}

function firstSeq(log) {
  const failure = log.status === "error" && log.events.findLast((event) => event.tone === "error");
  return log.waiting[0]?.seq ?? log.sleeping[0]?.[0] ?? (failure || log.events.at(-1)).seq;
}

function hashOf(seq, log = view.log, tab = log.place.tab) {
  const index = view.logs.indexOf(log);
  return `#${index ? `${index + 1}.` : ""}${seq}${tab === firstTab(log) ? "" : `/${tab}`}`;
}

function linkTo(seq) {
  return el("a", { href: hashOf(seq) }, `#${seq}`);
}

// A step replaces the address. A jump adds to the history, so that Back undoes it.
function go(hash, { isJump = false } = {}) {
  history[isJump ? "pushState" : "replaceState"](null, "", hash);
  followAddress();
}

function followAddress() {
  if (!view.logs.length) return;
  const [, logNumber = 1, seq, tab] = location.hash.match(/^#(?:(\d+)\.)?(\d+)(?:\/(\w+))?$/) ?? [];
  const log = view.logs[logNumber - 1] ?? view.logs[0];
  const isFound = log === view.logs[logNumber - 1] && Boolean(log.events[seq - 1]);
  log.place.seq = isFound ? Number(seq) : firstSeq(log);
  log.place.tab = Object.hasOwn(TABS, tab) ? tab : firstTab(log);
  if (log !== view.log) openLog(log);
  if (!view.shown.includes(log.events[log.place.seq - 1])) clearFilters();
  const lost = location.hash.length > 1 && !isFound && `There is no ${location.hash}. This log has events 1 to ${log.events.length}.`;
  const fault = [log.fault, lost].filter(Boolean).join(" ");
  Object.assign(byId("fault"), { textContent: fault, hidden: !fault });
  draw();
}

function openLog(log) {
  view.log = log;
  const unused = [log.steps.length ? "Request" : "Steps", !log.changes.length && "Files"];
  for (const button of byId("tabs").children) button.hidden = unused.includes(button.textContent);
  document.title = `${log.name ?? log.id} · elsai`;
  byId("logs").selectedIndex = view.logs.indexOf(log);
  drawHeader(log);
  drawCallers(log);
  drawWaiting(log);
  const invocations = [...new Set(log.events.map((event) => event.invocation))].filter(Boolean);
  byId("invocation").hidden = invocations.length < 2;
  byId("invocation").replaceChildren(new Option("All invocations", ""), ...invocations.map((n) => new Option(`Invocation ${n}`, n)));
  applyFilters();
}

function drawHeader(log) {
  const tone = { error: "error", end_turn: "good" }[log.status] ?? "warning";
  Object.assign(byId("status"), { textContent: log.status, className: `badge ${tone}` });
  const totals = Object.entries(log.totals).map(([name, count]) => el("span", {}, `${name} `, el("b", {}, number(count))));
  if (log.cost) totals.push(el("span", {}, "cost ", el("b", {}, log.cost)));
  for (const [key, value] of Object.entries(log.labels)) totals.push(el("span", { class: "badge Done" }, `${key}=${value}`));
  byId("totals").replaceChildren(...totals, el("span", {}, new Date(log.began).toLocaleString()));
  const errors = log.events.filter(FILTERS.Errors).length;
  Object.assign(byId("next-error"), { textContent: `Next error (${errors})`, hidden: !errors });
}

function drawCallers(log) {
  const callerOf = (child) => logNamed(child.events.find((event) => event.fields.parent)?.fields.parent.session_id);
  const callers = [];
  for (let caller = callerOf(log); caller && !callers.includes(caller); caller = callerOf(caller)) callers.unshift(caller);
  const crumb = (caller) => [el("a", { href: hashOf(caller.place.seq, caller) }, caller.name ?? caller.id), " › "];
  byId("crumbs").replaceChildren(...callers.flatMap(crumb), log.name ?? log.id);
  byId("crumbs").hidden = !callers.length;
}

function drawWaiting({ waiting, sleeping, held, waker }) {
  const question = ({ seq, id, reason, call, expires }) =>
    el("div", {}, el("a", { href: hashOf(seq) }, id), ` ${reason} `, el("code", {}, call), expires && ` It expires at ${expires}.`);
  const line = ([seq, text]) => el("div", {}, linkTo(seq), ` ${text}`);
  const part = (heading, lines) => (lines.length ? [el("b", {}, heading), ...lines] : []);
  const parts = [
    ...part(`Waiting for ${waiting.length === 1 ? "an answer" : `${waiting.length} answers`}`, waiting.map(question)),
    ...part("Sleeping", sleeping.map(line)),
    ...part("Signals that no wait has taken yet", held.map(line)),
    ...(waker ? [el("div", {}, waker)] : []),
  ];
  byId("waiting").replaceChildren(...parts);
  byId("waiting").hidden = !parts.length;
}

// Searching

function* textsIn(value) {
  if (typeof value === "string") yield value;
  else if (value && typeof value === "object") for (const item of Object.values(value)) yield* textsIn(item);
}

// As it stands in JSON, and also as it was said, where JSON has escaped something.
function textOf(event) {
  if (event.text === undefined) {
    const json = JSON.stringify(event.fields);
    const unescaped = json.includes("\\") ? [...textsIn(event.fields)].join(" ") : "";
    event.text = `${event.summary} ${event.type} ${json} ${unescaped}`;
    event.lowerText = event.text.toLowerCase();
  }
  return event.lowerText;
}

function applyFilters() {
  const { filter, search, invocation } = view.log.place;
  const words = search.toLowerCase();
  view.shown = view.log.events.filter(
    (event) =>
      FILTERS[filter](event) &&
      (invocation === "" || event.invocation === Number(invocation)) &&
      (!words || textOf(event).includes(words)),
  );
  if (byId("search").value !== search) byId("search").value = search;
  byId("invocation").value = invocation;
  byId("count").textContent = `${number(view.shown.length)} of ${number(view.log.events.length)} events`;
}

function refilter(change) {
  Object.assign(view.log.place, change);
  applyFilters();
  draw();
}

function clearFilters() {
  Object.assign(view.log.place, { filter: "All", search: "", invocation: "" });
  applyFilters();
}

// Drawing

function draw({ keepsPanel = false } = {}) {
  const { events, place } = view.log;
  const event = events[place.seq - 1];
  timeline.show(view.shown, keepsPanel ? -1 : view.shown.findLastIndex((each) => each.seq <= place.seq));
  drawDiagram(view.edges, event, events[place.seq - 2]?.phase ?? "Done");
  for (const button of byId("filters").children) button.ariaPressed = button.textContent === place.filter;
  for (const button of byId("tabs").children) button.ariaSelected = button.textContent === place.tab;
  if (keepsPanel) return;
  drawCard(event);
  const panel = byId("panel");
  panel.replaceChildren();
  panel.scrollTop = 0;
  panel.className = place.tab.toLowerCase();
  TABS[place.tab](panel, view.log, place.seq);
}

function drawRow(event) {
  const { seq, search } = view.log.place;
  const words = search.toLowerCase();
  const isInTheSummary = !words || `${event.summary} ${event.type}`.toLowerCase().includes(words);
  return el(
    "a",
    { class: `row event ${event.tone} ${event.phase}${event.isRewound ? " rewound" : ""}`, href: hashOf(event.seq), tabindex: -1, "aria-current": event.seq === seq },
    el("span", { class: "figure" }, event.seq),
    el("span", { class: "name" }, marked(shortName(event), words)),
    el("span", { class: "summary" }, marked(isInTheSummary ? event.summary : event.text, words)),
  );
}

function drawCard(event) {
  const { child, idempotency_key: key, parent, subject, received, error, result } = event.fields;
  const logLink = (log, seq, text) => log && el("a", { href: hashOf(seq ?? log.place.seq, log) }, text);
  const failure = error ? `${error.type}: ${error.message}` : result?.status === "error" && result.content[0]?.text;
  byId("card").replaceChildren(
    el("h2", { class: event.tone }, linkTo(event.seq), " ", shortName(event), event.isRewound && [" ", el("span", { class: "badge warning" }, "rewound")]),
    el(
      "p",
      { class: "lead" },
      el("span", {}, `+${duration(event.seconds)}`),
      el("span", {}, `invocation ${event.invocation}`),
      subject && el("span", {}, "on ", linkTo(subject)),
      received && el("span", {}, "received at ", linkTo(received)),
      changesAt(view.log, event.seq).length > 0 && el("a", { href: hashOf(event.seq, view.log, "Files") }, "Show the diff"),
      logLink(logNamed(child ?? key), 1, "Open the sub-agent's log"),
      parent && logLink(logNamed(parent.session_id), null, "Back to the caller"),
    ),
    failure && event.summary.includes("…") ? longText(failure, "p") : el("p", { class: "text" }, event.summary),
  );
}

function drawEvent(panel, log, seq) {
  const { type, phase, invocation, fields } = log.events[seq - 1];
  panel.append(jsonText({ seq, type, phase, invocation, ...fields }, 20000));
}

// Moving

function nextError() {
  const errors = view.log.events.filter(FILTERS.Errors);
  const error = errors.find((event) => event.seq > view.log.place.seq) ?? errors[0];
  if (error) go(hashOf(error.seq), { isJump: true });
}

function onKey(key) {
  const typing = key.target.matches("input");
  if (!view.log || key.ctrlKey || key.metaKey || key.altKey || key.target.matches("select, #panel, #card")) return;
  if (typing && !["ArrowDown", "ArrowUp", "Enter"].includes(key.key)) return;
  const { seq } = view.log.place;
  const visit = (event) => event && go(hashOf(event.seq));
  const following = view.shown.find((event) => event.seq > seq);
  const next = () => visit(following ?? view.shown.at(-1));
  const previous = () => visit(view.shown.findLast((event) => event.seq < seq) ?? view.shown[0]);
  const action = {
    ArrowDown: next,
    ArrowRight: next,
    ArrowUp: previous,
    ArrowLeft: previous,
    Home: () => visit(view.shown[0]),
    End: () => visit(view.shown.at(-1)),
    Enter: typing && (() => visit(following ?? view.shown[0])),
    e: nextError,
    "/": () => byId("search").focus(),
  }[key.key];
  if (action) {
    key.preventDefault();
    action();
  }
}

function chooseTab(tab) {
  const { place } = view.log;
  place.tab = tab;
  history.replaceState(null, "", hashOf(place.seq));
  draw();
}

byId("filters").append(...Object.keys(FILTERS).map((filter) => el("button", { onclick: () => refilter({ filter }) }, filter)));
byId("tabs").append(...Object.keys(TABS).map((tab) => el("button", { onclick: () => chooseTab(tab), role: "tab" }, tab)));
byId("logs").onchange = ({ target }) => {
  const log = view.logs[target.selectedIndex];
  go(hashOf(log.place.seq, log), { isJump: true });
};
byId("search").oninput = ({ target }) => refilter({ search: target.value });
byId("invocation").onchange = ({ target }) => refilter({ invocation: target.value });
byId("next-error").onclick = nextError;
byId("theme").onclick = toggleTheme;
addEventListener("hashchange", followAddress);
addEventListener("keydown", onKey);
if (byId("data").textContent) showLogs(byId("data").textContent);
else document.body.classList.add("embedded");
