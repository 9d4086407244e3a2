// One log, live, with what an operator can do about it. A fork can also be seen beside its source.

import { nameOf } from "../../log/data.js";
import { Viewer } from "../../log/viewer.js";
import { el, fill, redraw } from "../../shared/dom.js";
import { get, Refusal, request } from "../api.js";
import { keepFresh } from "../changes.js";
import { emptyState, loadingState, problemBox } from "../components.js";
import { address, currentAddress, remember, setTitle } from "../router.js";
import { Actions } from "./log/actions.js";
import { showComparison } from "./log/comparison.js";
import { forkList } from "./log/fork-list.js";

/** @import { Address } from "../../log/place.js" */
/** @import { Shown, Visit } from "../router.js" */

const NOT_FOUND = 404;
const NOT_BEGUN = 204;

/**
 * @param {Visit} visit
 * @returns {Shown}
 */
export function show({ root, parameters, signal }) {
  let open = { subject: "", leaving: new AbortController(), followAddress() {} };

  /** @param {URLSearchParams} parameters */
  function update(parameters) {
    const id = parameters.get("id") ?? "";
    const isCompared = parameters.get("view") === "comparison";
    const subject = JSON.stringify([id, isCompared]);
    if (subject === open.subject) {
      open.followAddress();
      return;
    }
    open.leaving.abort();
    open = { subject, leaving: new AbortController(), followAddress() {} };
    const whileOpen = AbortSignal.any([signal, open.leaving.signal]);
    if (isCompared) showComparison(root, id, whileOpen);
    else open.followAddress = showLog(root, id, whileOpen);
  }

  update(parameters);
  return { update };
}

/**
 * @param {HTMLElement} root
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {() => void} Goes to where the address says.
 */
function showLog(root, id, signal) {
  /** @type {Viewer | null} */
  let viewer = null;
  let receipt = ""; // for what the viewer has, so that the server sends only the news
  const problem = problemBox();
  const actions = new Actions(id, () => refresh());
  const forks = forkList(id, signal);

  async function load() {
    const response = await request("console/log", { query: { id, receipt }, signal });
    const data = await response.text();
    signal.throwIfAborted();
    if (response.status === NOT_BEGUN) {
      showInstead("This log has not begun", "Its first prompt waits for a worker, or for its time.");
      return;
    }
    const shown = showData(data);
    receipt = response.headers.get("X-Elsai-Receipt") ?? "";
    actions.draw(shown, await get("console/log/offer", { id }, signal).catch(nothingIfUnreadable));
  }

  /** @param {string} data */
  function showData(data) {
    if (viewer) {
      viewer.update(data);
      return viewer;
    }
    viewer = new Viewer(data, addressOf(id));
    viewer.actions.append(actions.buttons);
    viewer.notices.append(forks, problem.node, actions.outcome);
    fill(root, viewer.element);
    setTitle(nameOf(viewer.topLog));
    viewer.followAddress();
    return viewer;
  }

  /**
   * @param {string} title
   * @param {string} text
   */
  function showInstead(title, text) {
    viewer = null;
    receipt = "";
    fill(actions.buttons); // which act on that viewer
    const back = el("a", { class: "button", href: address("runs") }, "See all runs");
    redraw(
      root,
      el("div", { class: "page" }, el("h1", { class: "text" }, id), emptyState(title, text, back)),
    );
  }

  /** @param {unknown} error */
  function onError(error) {
    const isGone = error instanceof Refusal && error.status === NOT_FOUND;
    if (isGone) showInstead("There is no such log", "It may have been erased.");
    else problem.show(error);
    if (error && !isGone && !viewer)
      fill(root, el("div", { class: "page" }, el("h1", {}, "Log"), problem.node));
  }

  fill(root, loadingState());
  const refresh = keepFresh({ signal, load, logs: [id], onError });
  refresh();
  addEventListener("keydown", (key) => viewer?.onKey(key), { signal });
  return () => viewer?.followAddress();
}

/**
 * A damaged log is shown as far as it goes, though nothing can be done about it.
 * @param {unknown} error
 */
function nothingIfUnreadable(error) {
  if (error instanceof Refusal) return { actions: [], signals: [], hindrance: error.message };
  throw error;
}

/**
 * @param {string} id
 * @returns {Address}
 */
function addressOf(id) {
  const withId = (/** @type {URLSearchParams} */ place) => new URLSearchParams([["id", id], ...place]);
  return {
    read: () => currentAddress().parameters,
    href: (place) => address("log", withId(place)),
    write: (place, isJump) => remember(withId(place), { push: isJump }),
    hrefOfLog: (other, seq) => address("log", { id: other, event: seq || null }),
  };
}
