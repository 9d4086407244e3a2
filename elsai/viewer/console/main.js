// Signing in and out, and which screens there are.

import { el, fill } from "../shared/dom.js";
import { refreshRelativeTimes } from "../shared/format.js";
import { hasToken, keepToken, Refusal, server } from "./api.js";
import { firstLoads } from "./changes.js";
import { attempt, field, problemBox, toasts } from "./components.js";
import { brand, drawFrame, restoreTheme } from "./frame.js";
import { forgetOperator, identify } from "./operator.js";
import { countInTitle, route, setTitle } from "./router.js";
import * as automation from "./screens/automation.js";
import * as chat from "./screens/chat.js";
import * as inbox from "./screens/inbox.js";
import * as log from "./screens/log.js";
import * as runs from "./screens/runs.js";

/** @type {Map<string, {title: string, show: import("./router.js").Screen}>} */
const SCREENS = new Map([
  ["runs", { title: "Runs", show: runs.show }],
  ["log", { title: "Log", show: log.show }],
  ["inbox", { title: "Inbox", show: inbox.show }],
  ["chat", { title: "Chat", show: chat.show }],
  ["automation", { title: "Automation", show: automation.show }],
]);
const TOKEN_LINK = "#token=";
const REFUSED = "That token was refused. One that elsai serve makes lasts until it stops.";
const STILL_KNOWN = "Your site's own login lets you in here. To sign out for good, sign out there.";

/** @type {AbortController | null} Aborts when the operator is no longer signed in. */
let signedIn = null;

async function signIn() {
  await identify();
  signedIn?.abort();
  signedIn = new AbortController();
  const { signal } = signedIn;
  const frame = drawFrame(signOut, signal);
  fill(document.body, frame.node, toasts);
  route(SCREENS, frame.rootFor, signal);
  // The screen goes first, since the server would work on both at once.
  firstLoads().then(() => inbox.watchUnanswered(signal, frame.showUnanswered));
}

function signOut() {
  const message = hasToken() ? null : STILL_KNOWN;
  forgetOperator();
  history.replaceState(null, "", "#runs");
  showSignIn(message);
}

/**
 * Say why signing in has failed, unless nobody has tried yet.
 * @param {unknown} error
 */
function reasonFor(error) {
  const isUnknown = error instanceof Refusal && error.status === 401;
  if (!isUnknown) return error;
  return hasToken() ? REFUSED : null;
}

/** @param {unknown} reason */
function showSignIn(reason) {
  signedIn?.abort();
  signedIn = null;
  countInTitle(0);
  setTitle("Sign in");
  const problem = problemBox();
  problem.show(reason);
  const token = el("input", {
    id: "token",
    type: "password",
    autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*",
    required: true,
  });
  const submit = el("button", { class: "primary" }, "Sign in");
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(token.value.trim());
    attempt(submit, () => signIn().catch((error) => problem.show(reasonFor(error))), problem);
  };
  const hint = "It is in the link that elsai serve printed. This tab keeps it until it is closed.";
  const form = el(
    "form",
    { class: "card", onsubmit },
    brand(),
    el("h1", {}, "Sign in"),
    problem.node,
    field("Token", token, hint),
    submit,
  );
  fill(document.body, el("main", { class: "sign-in" }, form));
  token.focus();
}

/** Sign in with the token of a link, which then leaves the address, or with whatever this tab has. */
function start() {
  if (location.hash.startsWith(TOKEN_LINK)) {
    keepToken(location.hash.slice(TOKEN_LINK.length));
    history.replaceState(null, "", "#runs");
  }
  signIn().catch((error) => showSignIn(reasonFor(error)));
}

addEventListener("hashchange", () => location.hash.startsWith(TOKEN_LINK) && start());
server.addEventListener("unauthorised", () => signedIn && showSignIn("You are no longer signed in."));
setInterval(refreshRelativeTimes, 20_000);
restoreTheme();
start();
