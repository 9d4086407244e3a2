// Runs and their cost over time. Each bar is a link to its own period.

import { el } from "../../../shared/dom.js";
import { count, plural } from "../../../shared/format.js";
import { addressWith, currentAddress } from "../../router.js";
import { periodOf, periodWords } from "./period.js";
import { costWords } from "./report.js";

/** @import { Figures, Period, Report, Unit } from "./report.js" */
/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {{text: string, tone: string, of: (figures: Figures) => number}[]} series From the bottom up.
 * @property {(figures: Figures) => string} wordsOf
 * @property {(value: number) => string} tickOf
 * @property {number} leastStep Between two lines of the scale.
 */

const CLOCK = /** @type {const} */ ({ hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
/** @type {Record<Unit, Intl.DateTimeFormatOptions>} */
const AXIS_FORMATS = {
  minute: CLOCK,
  hour: CLOCK,
  day: { month: "short", day: "numeric" },
  week: { month: "short", day: "numeric" },
  month: { month: "short", year: "numeric" },
  year: { year: "numeric" },
};
const MOST_DATES = 5;
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {Report} report */
export function runsChart(report) {
  return chart(report, {
    title: `Runs by ${report.unit}`,
    series: [
      { text: "Failed", tone: "bad", of: ({ failed }) => failed },
      { text: "Other", tone: "plain", of: ({ runs, done, failed }) => runs - done - failed },
      { text: "Done", tone: "info", of: ({ done }) => done },
    ],
    wordsOf: ({ runs, failed }) => `${plural(runs, "run")}, ${count(failed)} failed`,
    tickOf: COMPACT.format,
    leastStep: 1,
  });
}

/** @param {Report} report */
export function costChart(report) {
  return chart(report, {
    title: `Cost by ${report.unit}`,
    series: [{ text: "Cost", tone: "good", of: ({ cost }) => cost }],
    wordsOf: ({ cost, unpriced }) => costWords(cost, unpriced > 0),
    tickOf: (dollars) => `$${COMPACT.format(dollars)}`,
    leastStep: report.total.cost ? 0.0001 : 1,
  });
}

/**
 * @param {Report} report
 * @param {Chart} kind
 */
function chart({ periods, unit }, kind) {
  /** @param {Period} period */
  const heightOf = ({ figures }) => kind.series.reduce((sum, series) => sum + series.of(figures), 0);
  const ticks = scaleFor(Math.max(...periods.map(heightOf)), kind.leastStep);
  const top = ticks.at(-1) ?? 1;
  const latest = periods.findLast((period) => period.figures.runs > 0);

  /** @param {Period} period */
  const wordsOf = (period) => `${periodWords(period.since, period.before)}: ${kind.wordsOf(period.figures)}`;
  const readout = el("p", { class: "readout soft small", "aria-hidden": "true" }, latest && wordsOf(latest));

  /** @param {Period} period */
  const barOf = (period) => {
    if (period.figures.runs === 0) return el("span");
    const parts = kind.series
      .filter((series) => series.of(period.figures) > 0)
      .map((series) =>
        el("i", {
          class: `tone-${series.tone}`,
          style: { height: `${(100 * series.of(period.figures)) / top}%` },
        }),
      );
    const readOut = () => readout.replaceChildren(wordsOf(period));
    const attributes = {
      class: "bar",
      href: addressOf(period),
      "aria-label": wordsOf(period),
      "data-key": `${kind.title} ${period.since}`,
      tabindex: period === latest ? 0 : -1,
      onpointerenter: readOut,
      onfocus: readOut,
    };
    return el("a", attributes, parts);
  };

  const legend =
    kind.series.length > 1 &&
    kind.series
      .toReversed()
      .map((series) => el("span", { class: `key small tone-${series.tone}` }, series.text));
  return el(
    "section",
    { class: "card runs-chart", "aria-label": kind.title },
    el("div", { class: "toolbar" }, el("h2", { class: "grow" }, kind.title), legend),
    readout,
    el(
      "div",
      { class: "plot" },
      el(
        "div",
        { class: "scale", "aria-hidden": "true" },
        ticks.map((tick) => el("span", {}, kind.tickOf(tick))),
      ),
      el(
        "div",
        { class: "bars", style: { "--steps": ticks.length - 1 }, onkeydown: moveAmongBars },
        periods.map(barOf),
      ),
      el("div", { class: "dates", "aria-hidden": "true" }, datesUnder(periods, unit)),
    ),
  );
}

/**
 * A bar at either end may reach past the period that is shown, and its link must not.
 * @param {Period} period
 */
function addressOf(period) {
  const shown = periodOf(currentAddress().parameters);
  const since = Math.max(Date.parse(period.since), Date.parse(shown.since ?? period.since));
  const before = Math.min(Date.parse(period.before), Date.parse(shown.before ?? period.before));
  return addressWith({
    range: null,
    since: new Date(since).toISOString(),
    before: new Date(before).toISOString(),
  });
}

/**
 * Give round numbers from 0 up to at least the highest value.
 * @param {number} highest
 * @param {number} leastStep
 */
function scaleFor(highest, leastStep) {
  const roughStep = Math.max(highest / 4, leastStep);
  const magnitude = 10 ** Math.floor(Math.log10(roughStep));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= roughStep) ?? 10);
  const steps = Math.max(Math.ceil(highest / step), 1);
  return Array.from({ length: steps + 1 }, (_, index) => index * step);
}

/**
 * Give a cell for each bar, a few of which have its date. Hours of several days have their weekday.
 * @param {Period[]} periods
 * @param {Unit} unit
 */
function datesUnder(periods, unit) {
  const every = Math.ceil(periods.length / MOST_DATES);
  return periods.map(({ since }, index) => {
    const isNamed = index % every === Math.floor(every / 2);
    const format =
      unit === "hour" && periods.length > 25
        ? { weekday: /** @type {const} */ ("short"), ...CLOCK }
        : AXIS_FORMATS[unit];
    return el("span", {}, isNamed && new Date(since).toLocaleString("en", format));
  });
}

/**
 * A chart is one stop for Tab, and the arrow keys go from bar to bar.
 * @param {KeyboardEvent & {currentTarget: HTMLElement, target: HTMLAnchorElement}} event
 */
function moveAmongBars(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step === undefined || event.altKey) return;
  event.preventDefault();
  const bars = [...event.currentTarget.querySelectorAll("a")];
  bars[bars.indexOf(event.target) + step]?.focus();
}
