// Where the time and the tokens went, in the runs that the timeline's menu has chosen.

import { el } from "../shared/dom.js";
import { count, duration } from "../shared/format.js";
import { linkTo } from "./place.js";
import { Rows } from "./rows.js";
import { markMatches } from "./search.js";

/** @import { Span } from "./data.js" */
/** @import { Scene } from "./place.js" */

/**
 * @typedef {object} Scale What the bars are drawn against.
 * @property {number} start
 * @property {number} length
 * @property {number} mostTokens
 * @property {Span | undefined} slowest A wait is no work, and so is never that.
 */

/**
 * @param {HTMLElement} panel
 * @param {Scene} scene
 * @returns {(scene: Scene) => void} Draws it anew where it is scrolled to.
 */
export function drawWaterfall(panel, scene) {
  const legend = el("p", { class: "facts" });
  /** @type {Rows<{scene: Scene, span: Span, scale: Scale}>} */
  const rows = new Rows("Calls and waits", (item) => rowOf(item.scene, item.span, item.scale));
  panel.append(legend, rows.element);

  /**
   * @param {Scene} scene
   * @param {number} [seq] An event whose bar is to be brought into view.
   */
  function draw(scene, seq = 0) {
    const spans = spansOf(scene);
    const scale = scaleOf(spans);
    legend.replaceChildren(...legendOf(scene, spans, scale));
    const items = spans.map((span) => ({ scene, span, scale }));
    const selected = spans.findLastIndex((span) => span.from <= seq);
    rows.show(items, selected);
  }

  draw(scene, scene.event.seq);
  return draw;
}

/** @param {Scene} scene */
function spansOf({ log, onlyRun }) {
  return log.spans.filter((span) => !onlyRun || span.invocation === onlyRun);
}

/**
 * Whether a bar is one that a fork has copied from its source, and so is not to count.
 * @param {Scene} scene
 * @param {Span} span
 */
function isCopied({ log }, span) {
  return span.from < (log.fork?.seq ?? 0);
}

/**
 * @param {Span[]} spans
 * @returns {Scale}
 */
function scaleOf(spans) {
  const start = spans[0]?.start ?? 0;
  let end = start;
  let mostTokens = 1;
  /** @type {Span | undefined} */
  let slowest;
  for (const span of spans) {
    const [read, written] = tokensOf(span);
    end = Math.max(end, span.end);
    mostTokens = Math.max(mostTokens, read + written);
    if (span.kind !== "wait" && span.seconds > (slowest?.seconds ?? -1)) slowest = span;
  }
  return { start, length: end - start || 1, mostTokens, slowest };
}

/** @param {Span} span */
function tokensOf(span) {
  return span.tokens ?? [0, 0];
}

/**
 * @param {Scene} scene
 * @param {Span[]} spans
 * @param {Scale} scale
 */
function legendOf(scene, spans, { slowest }) {
  const runs = scene.onlyRun ? `Run ${scene.onlyRun}` : "All runs";
  const range = el("b", {}, scene.log.fork ? `${runs}, since the fork` : runs);
  if (!spans.length) return [range, el("span", {}, "Nothing ran.")];
  const own = spans.filter((span) => !isCopied(scene, span));
  const sum = (/** @type {(span: Span) => number} */ amountOf) =>
    own.reduce((total, span) => total + amountOf(span), 0);
  const kinds = [...new Set(spans.map((span) => span.kind))].map((kind) => {
    const seconds = sum((span) => (span.kind === kind ? span.seconds : 0));
    return el("span", {}, el("i", { class: `swatch ${kind}` }), `${kind} ${duration(seconds)}`);
  });
  const [read, written] = [0, 1].map((index) => count(sum((span) => tokensOf(span)[index])));
  return [
    range,
    ...kinds,
    el("span", {}, slowest && linkTo(scene, slowest.to, "The slowest")),
    el("span", { class: "last" }, `tokens: ${read} in + ${written} out`),
  ];
}

/**
 * @param {Scene} scene
 * @param {Span} span
 * @param {Scale} scale
 */
function rowOf(scene, span, { start, length, mostTokens, slowest }) {
  const [read, written] = tokensOf(span);
  const { seq } = scene.event;
  const kind = span.failed ? "failed" : span.kind;
  const classes = ["row span", span === slowest && "slowest", isCopied(scene, span) && "copied"];
  const row = el(
    "a",
    {
      class: classes.filter(Boolean).join(" "),
      href: scene.href({ event: scene.log.events[span.to - 1] }),
      tabindex: -1,
      "aria-current": String(span.from <= seq && seq <= span.to),
    },
    el(
      "span",
      { class: span.failed ? "is-error" : "" },
      el("span", { class: "title" }, span.label),
      " ",
      el("span", { class: "summary" }, span.detail),
    ),
    el(
      "span",
      { class: "track" },
      barOf(kind, (span.start - start) / length, (span.end - span.start) / length),
    ),
    el("span", { class: "figure took" }, span.note ?? duration(span.seconds)),
    el(
      "span",
      { class: "tokens" },
      read > 0 && barOf("read", 0, read / mostTokens),
      written > 0 && barOf("written", read / mostTokens, written / mostTokens),
    ),
    el("span", { class: "figure" }, read + written > 0 && `${count(read)} + ${count(written)}`),
  );
  markMatches(row, scene.search);
  return row;
}

/**
 * @param {string} kind
 * @param {number} left A share of its track, as `width` is.
 * @param {number} width
 */
function barOf(kind, left, width) {
  return el("i", { class: `bar ${kind}`, style: { left: `${100 * left}%`, width: `${100 * width}%` } });
}
