// Going from screen to screen. The address says which, and all that it shows: #runs?status=error.

import { parametersOf } from "./api.js";

/** @import { Query } from "./api.js" */
/**
 * What a screen is given. `signal` aborts when the operator leaves it.
 * @typedef {{root: HTMLElement, parameters: URLSearchParams, signal: AbortSignal}} Visit
 */
/**
 * A screen that gives an `update` gets new parameters there. Any other is drawn afresh.
 * @typedef {{update: (parameters: URLSearchParams) => void}} Shown
 */
/** @typedef {(visit: Visit) => Shown | void} Screen */

const title = { text: "", unanswered: 0 };

/**
 * Give the address of a screen.
 * @param {string} screen
 * @param {Query} [query]
 */
export function address(screen, query = {}) {
  const parameters = parametersOf(query);
  return parameters.size ? `#${screen}?${parameters}` : `#${screen}`;
}

export function currentAddress() {
  const [screen = "", ...rest] = location.hash.slice(1).split("?");
  return { screen, parameters: new URLSearchParams(rest.join("?")) };
}

/**
 * Give the present address with some parameters changed. Null takes one out. It goes back to the first page.
 * @param {Record<string, string | number | string[] | null>} changes
 */
export function addressWith(changes) {
  const { screen, parameters } = currentAddress();
  for (const name of ["page", ...Object.keys(changes)]) parameters.delete(name);
  return address(screen, new URLSearchParams([...parameters, ...parametersOf(changes)]));
}

/** @param {string} destination An address. */
export function go(destination) {
  location.hash = destination;
}

/**
 * Put a screen's parameters in the address, and draw nothing. With `push`, Back undoes it.
 * @param {Query} query
 * @param {{push?: boolean}} [options]
 */
export function remember(query, { push = false } = {}) {
  const destination = address(currentAddress().screen, query);
  if (push && destination !== location.hash) history.pushState(null, "", destination);
  else history.replaceState(null, "", destination);
}

/** @param {string} text What the tab is to be called. */
export function setTitle(text) {
  title.text = text;
  const waiting = title.unanswered ? `(${title.unanswered}) ` : "";
  document.title = `${waiting}${text} · elsai`;
}

/** @param {number} unanswered */
export function countInTitle(unanswered) {
  title.unanswered = unanswered;
  setTitle(title.text);
}

/**
 * Show the screen that the address names, now and whenever it changes. The first screen is the default.
 * @param {Map<string, {title: string, show: Screen}>} screens
 * @param {(screen: string) => HTMLElement} rootFor Gives an empty element for a screen to fill.
 * @param {AbortSignal} signal
 */
export function route(screens, rootFor, signal) {
  /** @type {{screen: string, leaving: AbortController, shown: ReturnType<Screen>} | null} */
  let open = null;

  const follow = () => {
    if (!screens.has(currentAddress().screen)) history.replaceState(null, "", `#${[...screens.keys()][0]}`);
    const { screen, parameters } = currentAddress();
    if (open?.screen === screen && open.shown) return open.shown.update(parameters);

    open?.leaving.abort();
    const leaving = new AbortController();
    const chosen = screens.get(screen);
    setTitle(chosen?.title ?? "");
    const visit = { root: rootFor(screen), parameters, signal: AbortSignal.any([signal, leaving.signal]) };
    open = { screen, leaving, shown: chosen?.show(visit) };
  };
  addEventListener("hashchange", follow, { signal });
  follow();
}
