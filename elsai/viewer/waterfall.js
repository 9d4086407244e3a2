// Where one invocation's time and tokens went.

function drawWaterfall(panel, log, seq) {
  const { invocation } = log.events[seq - 1];
  const spans = log.spans.filter((span) => span.invocation === invocation);
  if (!spans.length) return panel.append(el("p", { class: "empty" }, "Nothing ran in this invocation."));
  const start = spans[0].start;
  const length = spans.reduce((end, span) => Math.max(end, span.end), start) - start || 1;
  const mostTokens = spans.reduce((most, { tokens }) => Math.max(most, tokens ? tokens[0] + tokens[1] : 0), 1);
  const percent = (part, whole) => `${(100 * part) / whole}%`;

  const drawRow = (span) => {
    const seconds = span.end - span.start;
    const [read, written] = span.tokens ?? [0, 0];
    const place = `left:${percent(span.start - start, length)};width:${percent(seconds, length)}`;
    return el(
      "a",
      { class: "row span", href: hashOf(span.to), "aria-current": span.from <= seq && seq <= span.to },
      el("span", { class: span.failed ? "error" : "" }, span.label),
      el("span", { class: "track" }, el("i", { class: `bar ${span.failed ? "failed" : span.kind}`, style: place })),
      el("span", { class: "figure" }, span.unfinished ? "cut off" : duration(seconds)),
      el(
        "span",
        { class: "tokens" },
        el("i", { class: "read", style: `width:${percent(read, mostTokens)}` }),
        el("i", { class: "written", style: `width:${percent(written, mostTokens)}` }),
      ),
      el("span", { class: "figure" }, read + written > 0 && `${number(read)} + ${number(written)}`),
    );
  };

  const total = (kind) => spans.reduce((sum, span) => sum + (span.kind === kind ? span.end - span.start : 0), 0);
  const key = (kind) => el("span", {}, el("i", { class: `key ${kind}` }), `${kind} ${duration(total(kind))}`);
  const box = el("div", { class: "rows" });
  panel.append(
    el("p", { class: "lead" }, ["model", "tool", "backoff"].map(key), el("span", { class: "right" }, "tokens in + out")),
    box,
  );
  new Rows(box, drawRow).show(spans, spans.findLastIndex((span) => span.from <= seq));
}
