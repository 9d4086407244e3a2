// The timeline, the diagram and what is selected. The address holds the selection: #12, or #2.12 in log 2.

const DATA = withPayloads(parse(byId("data").textContent));
const FILTERS = {
  All: () => true,
  Model: (event) => /ModelCall|Retry/.test(event.type),
  Tools: (event) => /Tool|Interrupt|Answer|Steps|Handoff/.test(event.type),
  Trims: (event) => /Trim|HistoryReplaced/.test(event.type),
  Verdicts: (event) => /Verdict|Interrupt|Answer/.test(event.type),
  Errors: (event) => event.tone === "error",
};
const TABS = {
  Steps: drawSteps,
  Conversation: drawConversation,
  Request: drawRequest,
  Waterfall: drawWaterfall,
  Event: drawEvent,
};
const PLACES = {
  Done: [52, 32],
  AwaitingModel: [200, 32],
  ExecutingTools: [366, 32],
  Trimming: [118, 120],
  Retrying: [282, 120],
};

for (const log of DATA.logs) {
  log.events = log.events.map(([type, seconds, phase, invocation, summary, tone, fields], index) => (
    { seq: index + 1, type, seconds, phase, invocation, summary, tone, fields }
  ));
}

const view = { log: null, seq: 1, filter: "All", tab: "Conversation", shown: [] };
const timeline = new Rows(byId("timeline"), drawRow);
const shortName = (event) => event.type.replace(/Event$/, "");

function hashOf(seq, log = view.log) {
  const index = DATA.logs.indexOf(log);
  return index ? `#${index + 1}.${seq}` : `#${seq}`;
}

function linkTo(seq) {
  return el("a", { href: hashOf(seq) }, `#${seq}`);
}

function go(seq) {
  history.replaceState(null, "", hashOf(seq));
  followAddress();
}

function followAddress() {
  const numbers = location.hash.slice(1).split(".").map(Number);
  const log = (numbers.length > 1 && DATA.logs[numbers[0] - 1]) || DATA.logs[0];
  if (log !== view.log) openLog(log);
  const failure = log.status === "error" && log.events.findLast((event) => event.tone === "error");
  view.seq = (log.events[numbers.at(-1) - 1] || failure || log.events.at(-1)).seq;
  draw();
}

function openLog(log) {
  view.log = log;
  const isWorkflow = log.steps.length > 0;
  if (isWorkflow || view.tab === "Steps") view.tab = isWorkflow ? "Steps" : "Conversation";
  for (const button of byId("tabs").children) button.hidden = button.textContent === (isWorkflow ? "Request" : "Steps");
  document.title = `${log.name ?? log.id} · elsai`;
  byId("logs").selectedIndex = DATA.logs.indexOf(log);
  const tone = { error: "error", end_turn: "good" }[log.status] ?? "warning";
  Object.assign(byId("status"), { textContent: log.status, className: `badge ${tone}` });
  Object.assign(byId("fault"), { textContent: log.fault, hidden: !log.fault });
  const totals = Object.entries(log.totals).map(([name, count]) => el("span", {}, `${name} `, el("b", {}, number(count))));
  if (log.cost) totals.push(el("span", {}, "cost ", el("b", {}, log.cost)));
  for (const [key, value] of Object.entries(log.labels)) totals.push(el("span", { class: "badge" }, `${key}=${value}`));
  byId("totals").replaceChildren(...totals, el("span", {}, new Date(log.began).toLocaleString()));
  const errors = log.events.filter(FILTERS.Errors).length;
  Object.assign(byId("next-error"), { textContent: `Next error (${errors})`, hidden: !errors });
  const invocations = [...new Set(log.events.map((event) => event.invocation))];
  byId("invocation").hidden = invocations.length < 2;
  byId("invocation").replaceChildren(new Option("All invocations", ""));
  for (const n of invocations) byId("invocation").add(new Option(`Invocation ${n}`, n));
  applyFilters();
}

function applyFilters() {
  const words = byId("search").value.toLowerCase();
  const invocation = byId("invocation").value;
  const textOf = (event) => (event.text ??= `${event.type} ${event.summary} ${JSON.stringify(event.fields)}`.toLowerCase());
  view.shown = view.log.events.filter(
    (event) =>
      FILTERS[view.filter](event) &&
      (invocation === "" || event.invocation === Number(invocation)) &&
      (!words || textOf(event).includes(words)),
  );
  byId("count").textContent = `${number(view.shown.length)} of ${number(view.log.events.length)} events`;
}

function refilter() {
  applyFilters();
  draw();
}

function draw() {
  const event = view.log.events[view.seq - 1];
  timeline.show(view.shown, view.shown.indexOf(event));
  drawDiagram(event, view.log.events[view.seq - 2]?.phase ?? "Done");
  drawCard(event);
  for (const button of byId("filters").children) button.ariaPressed = button.textContent === view.filter;
  for (const button of byId("tabs").children) button.ariaSelected = button.textContent === view.tab;
  const panel = byId("panel");
  panel.replaceChildren();
  panel.className = view.tab.toLowerCase();
  TABS[view.tab](panel, view.log, view.seq);
}

function drawRow(event) {
  return el(
    "a",
    { class: `row event ${event.tone} ${event.phase}`, href: hashOf(event.seq), "aria-current": event.seq === view.seq },
    el("span", { class: "figure" }, event.seq),
    el("span", { class: "name" }, shortName(event)),
    el("span", { class: "summary" }, event.summary),
  );
}

function drawCard(event) {
  const { child, idempotency_key: key, parent, subject, received } = event.fields;
  const logLink = (id, seq, text) => {
    const log = DATA.logs.find((other) => other.id === id);
    return log && el("a", { href: hashOf(seq, log) }, text);
  };
  byId("card").replaceChildren(
    el("h2", { class: event.tone }, linkTo(event.seq), " ", shortName(event)),
    el(
      "p",
      { class: "lead" },
      el("span", {}, `+${duration(event.seconds)}`),
      el("span", {}, `invocation ${event.invocation}`),
      subject && el("span", {}, "on ", linkTo(subject)),
      received && el("span", {}, "received at ", linkTo(received)),
      logLink(child ?? key, 1, "Open the sub-agent's log"),
      parent && logLink(parent.session_id, parent.seq, "Back to the caller"),
    ),
    el("p", { class: "text" }, event.summary),
  );
}

function drawEvent(panel, log, seq) {
  const { type, phase, invocation, fields } = log.events[seq - 1];
  panel.append(jsonText({ seq, type, phase, invocation, ...fields }, 20000));
}

function drawDiagram(event, before) {
  const halfWidth = (phase) => phase.length * 3.4 + 12;
  const edge = ([from, to, name]) => {
    const [[x1, y1], [x2, y2]] = [PLACES[from], PLACES[to]];
    const [dx, dy] = [x2 - x1, y2 - y1];
    const length = Math.hypot(dx, dy);
    const aside = DATA.edges.some(([a, b]) => a === to && b === from) ? 5 / length : 0;
    const inset = (phase) => Math.min((halfWidth(phase) + 4) / Math.abs(dx), 19 / Math.abs(dy));
    const point = (part) => [x1 + dx * part + dy * aside, y1 + dy * part - dx * aside];
    const [start, end] = [point(inset(from)), point(1 - inset(to))];
    const turn = (Math.atan2(dy, dx) * 180) / Math.PI;
    return svg(
      "g",
      { class: from === before && to === event.phase ? "edge lit" : "edge", "data-edge": `${from} ${to}` },
      svg("title", {}, name),
      svg("path", { d: `M${start} L${end}` }),
      svg("polygon", { points: "1,0 -7,-3.5 -7,3.5", transform: `translate(${end}) rotate(${turn})` }),
    );
  };
  const node = ([phase, [x, y]]) =>
    svg(
      "g",
      { class: `state ${phase} ${phase === event.phase ? "lit" : ""}` },
      svg("rect", { x: x - halfWidth(phase), y: y - 14, width: 2 * halfWidth(phase), height: 28, rx: 14 }),
      svg("text", { x, y: y + 4 }, phase),
    );
  byId("diagram").replaceChildren(...DATA.edges.map(edge), ...Object.entries(PLACES).map(node));
}

function nextError() {
  const errors = view.log.events.filter(FILTERS.Errors);
  if (errors.length) go((errors.find((event) => event.seq > view.seq) ?? errors[0]).seq);
}

function onKey(key) {
  const typing = key.target.matches("input");
  if (key.ctrlKey || key.metaKey || key.altKey || key.target.matches("select")) return;
  if (typing && !["ArrowDown", "ArrowUp", "Enter"].includes(key.key)) return;
  const visit = (event) => event && (go(event.seq), event);
  const next = () => visit(view.shown.find((event) => event.seq > view.seq));
  const previous = () => visit(view.shown.findLast((event) => event.seq < view.seq));
  const action = {
    ArrowDown: next,
    ArrowRight: next,
    ArrowUp: previous,
    ArrowLeft: previous,
    Home: () => visit(view.shown[0]),
    End: () => visit(view.shown.at(-1)),
    Enter: typing && (() => next() ?? visit(view.shown[0])),
    e: nextError,
    "/": () => byId("search").focus(),
  }[key.key];
  if (action) {
    key.preventDefault();
    action();
  }
}

function chooser(id, names, field, then, role) {
  const choose = (name) => () => {
    view[field] = name;
    then();
  };
  byId(id).append(...Object.keys(names).map((name) => el("button", { onclick: choose(name), role }, name)));
}

chooser("filters", FILTERS, "filter", refilter);
chooser("tabs", TABS, "tab", draw, "tab");
byId("logs").append(...DATA.logs.map((log) => new Option(log.name ? `${log.name} · ${log.id}` : log.id)));
byId("logs").onchange = () => (location.hash = hashOf(0, DATA.logs[byId("logs").selectedIndex]));
byId("search").oninput = byId("invocation").onchange = refilter;
byId("next-error").onclick = nextError;
byId("theme").onclick = () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};
addEventListener("hashchange", followAddress);
addEventListener("keydown", onKey);
followAddress();
