// Automation: what goes on with nobody there. Each tab is one list.

import { el, fill, redraw } from "../../shared/dom.js";
import { get } from "../api.js";
import { keepFresh } from "../changes.js";
import {
  emptyState,
  loadingState,
  pageHeader,
  pager,
  problemBox,
  searchBox,
  table,
  tabs,
} from "../components.js";
import { address, setTitle } from "../router.js";
import { budgets } from "./automation/budgets.js";
import { deliveries } from "./automation/deliveries.js";
import { notes } from "./automation/notes.js";
import { schedules } from "./automation/schedules.js";
import { sleeping, stuck } from "./automation/waiting.js";

/**
 * One tab. Its `name` is also that of its route, and of its topic in the stream of changes.
 * @template Row
 * @typedef {object} List
 * @property {string} name
 * @property {string} title
 * @property {string} about
 * @property {string} [search] The label of its search box, if it has one.
 * @property {[title: string, text: string]} empty
 * @property {(refresh: () => Promise<void>) => import("../components.js").Column<Row>[]} columns
 */

/** @type {List<any>[]} */
const LISTS = [schedules, sleeping, stuck, deliveries, budgets, notes];

/** @param {import("../router.js").Visit} visit */
export function show({ root, parameters, signal }) {
  const navigation = el("div");
  const lead = el("div", { class: "toolbar automation-lead" });
  const problem = problemBox();
  const content = el("div", { class: "automation-list" });
  root.append(
    el(
      "div",
      { class: "page automation" },
      pageHeader("Automation"),
      navigation,
      lead,
      problem.node,
      content,
    ),
  );

  let view = new AbortController();
  /** @type {List<any>} */
  let list = schedules;
  /** @type {Record<string, number>} How many are in trouble, by list. */
  let trouble = {};

  const drawTabs = () => {
    const views = LISTS.map((each) => ({
      text: each.title,
      href: address("automation", { tab: each.name }),
      isCurrent: each === list,
      count: trouble[each.name],
      isAtLeast: trouble[each.name] === trouble.most,
      tone: /** @type {const} */ ("bad"),
    }));
    redraw(navigation, tabs("Lists", views));
  };

  /** @param {URLSearchParams} latest */
  const update = (latest) => {
    view.abort();
    view = new AbortController();
    const viewSignal = AbortSignal.any([signal, view.signal]);
    list = LISTS.find((each) => each.name === latest.get("tab")) ?? schedules;
    setTitle(list.title);
    drawTabs();
    redraw(lead, el("p", { class: "soft" }, list.about), list.search && searchBox(list.search));
    problem.show(null);
    fill(content, loadingState());

    const load = async () => {
      const { rows, more } = await get(
        `console/${list.name}`,
        { page: latest.get("page"), text: latest.get("text") },
        viewSignal,
      );
      const shown = rows.length
        ? table({ label: list.title, columns: list.columns(refresh), rows })
        : nothingIn(list, latest);
      redraw(content, shown, pager(more));
    };
    /** @param {unknown} error */
    const onError = (error) => {
      problem.show(error);
      content.querySelector(".loading-state")?.remove();
    };
    const refresh = keepFresh({ signal: viewSignal, load, onError, topics: [list.name] });
  };

  const countTrouble = async () => {
    trouble = await get("console/trouble", {}, signal);
    drawTabs();
  };
  keepFresh({ signal, load: countTrouble, topics: ["trouble"] });
  update(parameters);
  return { update };
}

/**
 * @param {List<any>} list
 * @param {URLSearchParams} parameters
 */
function nothingIn(list, parameters) {
  let state = emptyState(...list.empty);
  if (parameters.has("text")) state = emptyState("Nothing matches that search");
  if (parameters.has("page")) state = emptyState("There are no more");
  return el("div", { class: "card" }, state);
}
