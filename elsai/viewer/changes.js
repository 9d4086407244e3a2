// What has changed in a workspace: under the results of the calls that did it, and in a tab of its own.

const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };
const LINES_AT_FIRST = 40;

// Gives each log its `changes`. The top-level log has them all, and names each one's call by its key.
function dealOutChanges(logs, changes) {
  const calls = new Map();
  for (const log of logs) {
    log.changes = [];
    for (const event of log.events) if (event.type === "ToolStartedEvent") calls.set(event.fields.idempotency_key, { log, seq: event.seq });
  }
  for (const change of changes) {
    change.call = calls.get(change.key);
    const top = logs.find((log) => log.id === change.log);
    for (const log of new Set([top, change.call?.log])) log?.changes.push(change);
  }
}

// The starts of the calls in the batch that an event is in, or has ended.
function startsOfBatch(log, seq) {
  const starts = [];
  for (let at = seq; at > 0 && !/BeforeTools|StepsRequested/.test(log.events[at - 1].type); at -= 1) {
    if (log.events[at - 1].type === "ToolStartedEvent") starts.push(log.events[at - 1]);
  }
  return starts;
}

function changesBy(log, starts) {
  const keys = new Set(starts.map((start) => start.fields.idempotency_key));
  return log.changes.filter((change) => keys.has(change.key));
}

// The changes that an event tells of, or that its call has made.
function changesAt(log, seq) {
  const { type, fields } = log.events[seq - 1];
  if (type === "FilesChangedEvent") return log.changes.filter((change) => change.log === log.id && change.seq === seq);
  if (fields.call === undefined || !log.changes.length) return [];
  return changesBy(log, startsOfBatch(log, seq).filter((start) => start.fields.call === fields.call));
}

function changesInResults(log, entry) {
  const wasAddedThen = log.changes.length > 0 && log.events[entry.from - 1]?.type === "MessageAddedEvent";
  return wasAddedThen ? changesBy(log, startsOfBatch(log, entry.from)).map(changeNode) : [];
}

function linesNode(lines, count = LINES_AT_FIRST) {
  const showAll = () => node.replaceWith(linesNode(lines, lines.length));
  const node = el(
    "pre",
    { class: "text" },
    lines.slice(0, count).map((line) => el("div", { class: LINE_KINDS[line[0]] }, line)),
    lines.length > count && el("button", { onclick: showAll }, `Show all ${number(lines.length)} lines`),
  );
  return node;
}

function fileNode([path, status, notes, text]) {
  const heading = el("div", { class: "lead" }, el("b", {}, path), [status, ...notes].map((words) => el("span", {}, words)));
  return el("div", { class: "file" }, heading, text && linesNode(text.split("\n")));
}

function changeNode({ files, note }) {
  return el("div", { class: "diff" }, files.map(fileNode), note && el("p", { class: "lead" }, note));
}

function drawFiles(panel, log, seq) {
  const selected = changesAt(log, seq);
  for (const change of log.changes) {
    const { cause, tool, call, paths } = change;
    const who = { call: tool, rewind: "a rewind", outside: "somebody else" }[cause];
    const where = call ? el("a", { href: hashOf(call.seq, call.log, "Files") }, call.log === log ? `#${call.seq}` : call.log.name ?? "a sub-agent") : linkTo(change.seq);
    const details = el("details", {}, el("summary", {}, where, " ", el("b", {}, who), " ", paths.join(", ")));
    details.ontoggle = () => details.children.length === 1 && details.append(changeNode(change));
    details.open = selected.length ? selected.includes(change) : change === log.changes.at(-1);
    panel.append(details);
  }
  panel.scrollTop = (panel.querySelector("[open]")?.offsetTop ?? 0) - panel.offsetTop;
}
