// The logs, with filters and a chart by day. The filters are in the address, so a search can be shared.

const STATUSES = ["running", "paused", "sleeping", "abandoned", "stuck", "end_turn", "error", "cancelled", "stopped", "limit_turns", "limit_cost", "limit_budget"];
const PERIODS = [["", "Any time"], ["1", "Last day"], ["7", "Last 7 days"], ["30", "Last 30 days"]];
const CHART_DAYS = 30;

function drawLogs(place, filters, signal) {
  const [problem, charts, list] = [problemNode(), el("div", { class: "charts" }), el("div", { id: "list" }, loading())];
  let limit = 50;
  let search;

  const showList = async (current) => {
    const { logs, more } = await get(`console/logs?${filters}&limit=${limit}`, current);
    const showMore = () => {
      limit *= 2;
      showList(current).catch((error) => showProblem(problem, error));
    };
    const nothing = filters.size ? "No log passes these filters." : "There are no logs yet. They appear here as agents run.";
    const headings = ["Status", "Log", "Agent", "Turns", "Tokens", "Cost", "Last active"];
    redraw(
      list,
      logs.length > 0 && el("div", { class: "log headings" }, headings.map((text, index) => el("span", { class: index > 2 && "figure" }, text))),
      logs.length ? logs.map(logRow) : el("p", { class: "empty" }, nothing),
      more && el("button", { class: "more", onclick: showMore }, "Show more"),
    );
  };
  const begin = () => {
    search?.abort();
    search = new AbortController();
    const current = AbortSignal.any([signal, search.signal]);
    const pause = filters.has("text") ? 60 : 2; // that filter reads every log
    keepDoing(current, pause, problem, () => showList(current));
    keepDoing(current, Math.max(pause, 10), problem, async () => redraw(charts, chartsOf(await get(`console/days?${filters}`, current))));
  };
  const form = filterForm(filters, () => {
    const filledIn = [...new FormData(form)].filter(([, value]) => value.trim());
    filters = new URLSearchParams(filledIn);
    history.replaceState(null, "", `#logs${filters.size ? `?${filters}` : ""}`);
    list.replaceChildren(loading());
    charts.replaceChildren();
    begin();
  });
  place.append(el("div", { class: "sheet" }, form, problem, charts, list));
  begin();
}

function filterForm(filters, onchange) {
  const field = (name, label) => el("input", { name, type: "search", placeholder: label, "aria-label": label, value: filters.get(name) });
  const menu = (name, label, options) =>
    el("select", { name, "aria-label": label }, options.map(([value, text]) => el("option", { value, selected: filters.get(name) === value }, text)));
  return el(
    "form",
    { class: "toolbar", role: "search", onchange, onsubmit: (event) => event.preventDefault() },
    field("text", "What was said"),
    field("labels", "Labels: key=value"),
    field("agent", "Agent's name"),
    field("tool", "Tool's name"),
    menu("status", "Status", [["", "Any status"], ...STATUSES.map((status) => [status, status])]),
    menu("days", "Last active", PERIODS),
    el("label", {}, el("input", { name: "errors", type: "checkbox", checked: filters.has("errors") }), " With errors"),
  );
}

function logRow(log) {
  return el(
    "a",
    { class: "log", href: logHash(log.session_id) },
    el("span", {}, statusNode(log.status)),
    el("span", { title: log.session_id }, log.session_id, labelNodes(log.labels)),
    el("span", {}, log.agent),
    el("span", { class: "figure" }, number(log.turns)),
    el("span", { class: "figure" }, number(log.tokens)),
    el("span", { class: "figure" }, log.cost === null ? "unknown" : dollars(log.cost)),
    el("span", { class: "figure", title: new Date(log.last_active).toLocaleString() }, ago(log.last_active)),
  );
}

// The days up to the last that has a run, with those between that have none.
function chartsOf(found) {
  if (!found.length) return [];
  const last = new Date(found.at(-1).day);
  const days = Array.from({ length: CHART_DAYS }, (_, index) => {
    const day = new Date(last - (CHART_DAYS - 1 - index) * 86400000).toISOString().slice(0, 10);
    return found.find((each) => each.day === day) ?? { day, runs: 0, failures: 0, known_cost: 0, cost: 0 };
  });
  const total = (key) => days.reduce((sum, day) => sum + day[key], 0);
  const chart = (id, caption, partsOf, titleOf) => {
    const most = Math.max(...days.map((day) => partsOf(day).reduce((sum, [, size]) => sum + size, 0)));
    const bar = ([kind, size]) => size > 0 && el("i", { class: kind, style: `height:${(100 * size) / most}%` });
    const titles = days.filter((day) => day.runs).map((day) => `${day.day}: ${titleOf(day)}`);
    return el(
      "figure",
      { class: "chart", id },
      el("figcaption", {}, caption),
      el(
        "div",
        { class: "days", role: "img", "aria-label": titles.join(". ") },
        days.map((day) => el("div", { class: "day", title: `${day.day}: ${titleOf(day)}` }, partsOf(day).map(bar))),
      ),
      el("div", { class: "axis" }, el("span", {}, days[0].day), el("span", {}, `${days.at(-1).day}, UTC`)),
    );
  };
  const isPartial = days.some((day) => day.cost === null);
  const cost = isPartial && !total("known_cost") ? "unknown" : dollars(total("known_cost"));
  return [
    chart(
      "runs",
      [el("b", {}, number(total("runs"))), total("runs") === 1 ? " run, of which " : " runs, of which ", el("b", { class: total("failures") > 0 && "failures" }, number(total("failures"))), " failed"],
      (day) => [["failed", day.failures], ["model", day.runs - day.failures]],
      (day) => `${day.runs} runs, ${day.failures} failed`,
    ),
    chart(
      "cost",
      [el("b", {}, cost), isPartial ? " cost, without the calls whose cost is unknown" : " cost"],
      (day) => [["tool", day.known_cost]],
      (day) => `${day.cost === null ? "over " : ""}${dollars(day.known_cost)}`,
    ),
  ];
}
