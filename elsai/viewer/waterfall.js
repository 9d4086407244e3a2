// Where the time and the tokens went, in the invocations that the menu has chosen.

function drawWaterfall(panel, log, seq) {
  const { invocation } = log.place;
  const spans = log.spans.filter((span) => invocation === "" || span.invocation === Number(invocation));
  const range = invocation === "" ? "All invocations" : `Invocation ${invocation}`;
  if (!spans.length) return panel.append(el("p", { class: "empty" }, `${range}: nothing ran.`));
  const start = spans[0].start;
  const length = spans.reduce((end, span) => Math.max(end, span.end), start) - start || 1;
  const tokensOf = (span) => span.tokens ?? [0, 0];
  const mostTokens = spans.reduce((most, span) => Math.max(most, tokensOf(span)[0] + tokensOf(span)[1]), 1);
  const work = (span) => (span.kind === "wait" ? -1 : span.seconds);
  const slowest = spans.reduce((found, span) => (work(span) > work(found) ? span : found));
  const percent = (part, whole) => `${(100 * part) / whole}%`;

  const drawRow = (span) => {
    const [read, written] = tokensOf(span);
    const place = `left:${percent(span.start - start, length)};width:${percent(span.end - span.start, length)}`;
    return el(
      "a",
      {
        class: span === slowest ? "row span slowest" : "row span",
        href: hashOf(span.to),
        tabindex: -1,
        "aria-current": span.from <= seq && seq <= span.to,
      },
      el("span", { class: "figure" }, span.from),
      el("span", { class: span.failed ? "error" : "" }, span.label, " ", el("span", { class: "summary" }, span.detail)),
      el("span", { class: "track" }, el("i", { class: `bar ${span.failed ? "failed" : span.kind}`, style: place })),
      el("span", { class: "figure took" }, span.note ?? duration(span.seconds)),
      el(
        "span",
        { class: "tokens" },
        el("i", { class: "read", style: `width:${percent(read, mostTokens)}` }),
        el("i", { class: "written", style: `width:${percent(written, mostTokens)}` }),
      ),
      el("span", { class: "figure" }, read + written > 0 && `${number(read)} + ${number(written)}`),
    );
  };

  const sum = (valueOf) => spans.reduce((total, span) => total + valueOf(span), 0);
  const key = (kind) =>
    el("span", {}, el("i", { class: `key ${kind}` }), `${kind} ${duration(sum((span) => (span.kind === kind ? span.seconds : 0)))}`);
  const tokens = [0, 1].map((index) => number(sum((span) => tokensOf(span)[index])));
  const box = el("div", { class: "rows" });
  panel.append(
    el(
      "p",
      { class: "lead" },
      el("b", {}, range),
      ["model", "tool", "backoff"].map(key),
      spans.some((span) => span.kind === "wait") && key("wait"),
      el("span", {}, "slowest ", linkTo(slowest.to)),
      el("span", { class: "right" }, `tokens: ${tokens[0]} in + ${tokens[1]} out`),
    ),
    box,
  );
  new Rows(box, drawRow).show(spans, spans.findLastIndex((span) => span.from <= seq));
}
