// The page that `elsai view` writes, which has its data with it.

import { el } from "../shared/dom.js";
import { icon } from "../shared/icons.js";
import { nameOf } from "./data.js";
import { Viewer } from "./viewer.js";

/** @import { Address } from "./place.js" */

/**
 * The address is short enough to type: `#12` is an event, and `#12/Request` a tab. The rest follows a `?`.
 * @type {Address}
 */
const address = {
  read() {
    const [, event, tab, rest] = location.hash.match(/^#([^/?]*)\/?([^?]*)\??(.*)/) ?? [];
    const parameters = new URLSearchParams(rest);
    if (event) parameters.set("event", event);
    if (tab) parameters.set("tab", tab);
    return parameters;
  },
  href(parameters) {
    const { event, tab, ...rest } = Object.fromEntries(parameters);
    const query = String(new URLSearchParams(rest));
    return `#${event}${tab ? `/${tab}` : ""}${query ? `?${query}` : ""}`;
  },
  write(parameters, isJump) {
    history[isJump ? "pushState" : "replaceState"](null, "", address.href(parameters));
  },
};

function switchTheme() {
  const { style } = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
}

const themeButton = el("button", { class: "quiet icon-only", "aria-label": "Light or dark" }, icon("theme"));
themeButton.addEventListener("click", switchTheme);

const viewer = new Viewer(document.getElementById("data")?.textContent ?? "", address);
viewer.actions.append(themeButton);
document.body.prepend(el("main", { class: "viewer-alone" }, viewer.element));
document.title = `${nameOf(viewer.selected.log)} · elsai`;
viewer.followAddress();
addEventListener("hashchange", () => viewer.followAddress());
addEventListener("keydown", (key) => viewer.onKey(key));
