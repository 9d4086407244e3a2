// What surrounds every screen: the navigation, who is signed in, and whether the server can be reached.

import { el } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { icon } from "../shared/icons.js";
import { labelChips } from "../shared/status.js";
import { connection } from "./changes.js";
import { iconButton } from "./components.js";
import { operator } from "./operator.js";
import { countInTitle } from "./router.js";

/** @type {{text: string, icon: import("../shared/icons.js").IconName, screens: string[]}[]} */
const PLACES = [
  { text: "Runs", icon: "runs", screens: ["runs", "log"] },
  { text: "Inbox", icon: "inbox", screens: ["inbox"] },
  { text: "Chat", icon: "chat", screens: ["chat"] },
  { text: "Automation", icon: "clock", screens: ["automation"] },
];
const THEME_KEY = "elsai theme";

export function restoreTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
}

function toggleTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const current = localStorage.getItem(THEME_KEY) ?? preferred;
  localStorage.setItem(THEME_KEY, current === "dark" ? "light" : "dark");
  restoreTheme();
}

export function brand() {
  return el("span", { class: "brand" }, "elsai");
}

/**
 * @param {() => void} signOut
 * @param {AbortSignal} signal
 */
export function drawFrame(signOut, signal) {
  const unanswered = el("span", { id: "unanswered", class: "badge tone-warn", hidden: true });
  const links = PLACES.map((place) =>
    el(
      "a",
      { href: `#${place.screens[0]}` },
      icon(place.icon),
      el("span", {}, place.text),
      place.text === "Inbox" && unanswered,
    ),
  );
  let root = el("main");
  const node = el(
    "div",
    { class: "frame" },
    el("header", { class: "frame-top" }, brand(), account(signOut)),
    el("nav", { class: "frame-places", "aria-label": "Console" }, links),
    root,
    connectionBanner(signal),
  );

  return {
    node,

    /** @param {string} screen */
    rootFor(screen) {
      for (const [index, link] of links.entries()) {
        link.ariaCurrent = PLACES[index]?.screens.includes(screen) ? "page" : null;
      }
      for (const dialog of document.querySelectorAll("dialog")) dialog.close();
      const fresh = el("main", { tabindex: -1 });
      root.replaceWith(fresh);
      root = fresh;
      root.focus();
      return root;
    },

    /** @param {number} questions */
    showUnanswered(questions) {
      unanswered.textContent = count(questions);
      unanswered.hidden = questions === 0;
      countInTitle(questions);
    },
  };
}

/** @param {() => void} signOut */
function account(signOut) {
  const scope = operator.has_the_token
    ? el("span", { class: "soft small" }, "All logs")
    : labelChips(operator.labels);
  return el(
    "div",
    { class: "frame-account" },
    el("div", { id: "operator" }, el("b", {}, operator.name ?? "Operator"), " ", scope),
    iconButton("theme", "Light or dark", toggleTheme),
    iconButton("leave", "Sign out", signOut),
  );
}

/** @param {AbortSignal} signal */
function connectionBanner(signal) {
  const text = "The server cannot be reached, so what you see may be out of date. Trying again…";
  const banner = el("p", { id: "connection", class: "notice tone-warn", role: "alert", hidden: true }, text);
  connection.addEventListener("lost", () => banner.toggleAttribute("hidden", false), { signal });
  connection.addEventListener("found", () => banner.toggleAttribute("hidden", true), { signal });
  return banner;
}
