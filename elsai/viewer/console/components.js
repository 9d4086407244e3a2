// The parts that screens are made of.

import { el, fill } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { icon } from "../shared/icons.js";
import { addressWith, currentAddress, go } from "./router.js";

/** @import { Child } from "../shared/dom.js" */
/** @import { IconName } from "../shared/icons.js" */
/** @import { Tone } from "../shared/status.js" */
/** @typedef {{kind?: "primary" | "danger" | "quiet", icon?: IconName}} Look */
/** @typedef {{node: HTMLElement, show: (error: unknown) => void}} Problem */

const TOAST_MILLISECONDS = 6000;

/**
 * @param {string} text
 * @param {(event: MouseEvent) => unknown} onclick
 * @param {Look} [look]
 */
export function button(text, onclick, look = {}) {
  return el("button", { type: "button", class: look.kind, onclick }, look.icon && icon(look.icon), text);
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} onclick
 */
export function iconButton(name, label, onclick) {
  const attributes = { type: "button", class: "quiet icon-only", title: label, "aria-label": label, onclick };
  return el("button", attributes, icon(name));
}

/**
 * Give a button that is busy while its work goes on. A failure is shown in `problem`, or else in a toast.
 * @param {string} text
 * @param {() => Promise<unknown>} work
 * @param {Look & {problem?: Problem}} [options]
 */
export function action(text, work, options = {}) {
  const node = button(text, () => attempt(node, work, options.problem), options);
  return node;
}

/**
 * Do a control's work, unless it is busy with it already. It is not disabled, which would lose the focus.
 * @param {HTMLElement} control
 * @param {() => Promise<unknown>} work
 * @param {Problem} [problem]
 */
export async function attempt(control, work, problem) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  problem?.show(null);
  try {
    await work();
  } catch (error) {
    if (problem) problem.show(error);
    else toast(messageOf(error), "bad");
  } finally {
    control.ariaBusy = null;
  }
}

/**
 * @param {() => string} textOf
 * @param {string} [label]
 */
export function copyButton(textOf, label = "Copy") {
  const copy = async () => {
    if (!isSecureContext) throw new Error("The browser lets a page copy only over HTTPS, or on localhost.");
    await navigator.clipboard.writeText(textOf());
    toast("Copied.");
  };
  const node = iconButton("copy", label, () => attempt(node, copy));
  return node;
}

/**
 * @param {string} title
 * @param {Child[]} actions
 */
export function pageHeader(title, ...actions) {
  return el("div", { class: "page-header toolbar" }, el("h1", { class: "grow" }, title), ...actions);
}

/**
 * @param {string} title
 * @param {Child} [text]
 * @param {Child[]} actions
 */
export function emptyState(title, text, ...actions) {
  return el(
    "div",
    { class: "empty-state" },
    el("h2", {}, title),
    text && el("p", { class: "soft" }, text),
    ...actions,
  );
}

export function loadingState() {
  return el("p", { class: "loading-state soft", role: "status" }, "Loading…");
}

/**
 * @param {Tone} tone
 * @param {Child[]} children
 */
export function notice(tone, ...children) {
  return el("div", { class: `notice tone-${tone}` }, ...children);
}

/**
 * Give a place for an error, which is hidden while it shows null.
 * @returns {Problem}
 */
export function problemBox() {
  const node = el("div", { class: "notice tone-bad", role: "alert", hidden: true });
  /** @param {unknown} error */
  const show = (error) => {
    node.hidden = error === null;
    const message = error === null ? "" : messageOf(error);
    if (node.textContent !== message) node.textContent = message;
  };
  return { node, show };
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  return el(
    "div",
    { class: "field" },
    el("label", {}, el("span", {}, label), control),
    hint && el("p", { class: "soft small" }, hint),
  );
}

/**
 * Give links to the views of one screen.
 * @param {string} label
 * @param {{text: string, href: string, isCurrent: boolean, count?: number, isAtLeast?: boolean, tone?: Tone}[]} views
 */
export function tabs(label, views) {
  const links = views.map((view) =>
    el(
      "a",
      { href: view.href, "aria-current": view.isCurrent && "page", "data-key": view.text },
      view.text,
      view.count
        ? el(
            "span",
            { class: `badge tone-${view.tone ?? "plain"}` },
            count(view.count),
            view.isAtLeast && "+",
          )
        : null,
    ),
  );
  return el("nav", { class: "tabs", "aria-label": label }, links);
}

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} heading
 * @property {(row: Row) => Child} cell
 * @property {string} [class] "figure" for numbers. On a phone, "lead" has a line of its own and no heading.
 * @property {{href: string, order: "ascending" | "descending" | null}} [sort] Makes the heading a link.
 */

/**
 * Give a table, whose rows become cards on a phone. A click on a row follows its link of the class "row-link".
 * @template Row
 * @param {{label: string, columns: Column<Row>[], rows: Row[]}} contents
 */
export function table({ label, columns, rows }) {
  const headings = columns.map(({ heading, sort, class: kind }) =>
    el(
      "th",
      { scope: "col", class: kind, "aria-sort": sort?.order },
      sort
        ? el(
            "a",
            { href: sort.href, "data-key": heading },
            heading,
            sort.order && icon(sort.order === "ascending" ? "up" : "down"),
          )
        : heading,
    ),
  );
  /** @param {Row} row */
  const cellsOf = (row) =>
    columns.map((column) =>
      el("td", { class: column.class, "data-heading": column.heading }, column.cell(row)),
    );
  return el(
    "table",
    { class: "table card", "aria-label": label },
    el("thead", {}, el("tr", {}, headings)),
    el(
      "tbody",
      { onclick: followRowLink },
      rows.map((row) => el("tr", {}, cellsOf(row))),
    ),
  );
}

/** @param {MouseEvent & {target: Element}} click */
function followRowLink({ target }) {
  const isSelecting = getSelection()?.isCollapsed === false;
  if (isSelecting || target.closest("a, button")) return;
  const link = target.closest("tr")?.querySelector("a.row-link");
  if (link instanceof HTMLElement) link.click();
}

/**
 * Give links to the pages before and after the one in the address, if there are any.
 * @param {boolean} hasMore
 * @param {string} [summary]
 */
export function pager(hasMore, summary = "") {
  const page = Number(currentAddress().parameters.get("page") ?? 1);
  /**
   * @param {string} text
   * @param {number} target
   * @param {boolean} exists
   */
  const link = (text, target, exists) =>
    exists
      ? el(
          "a",
          { class: "button", href: addressWith({ page: target > 1 ? target : null }), "data-key": text },
          text,
        )
      : el("button", { disabled: true }, text);
  const links = (page > 1 || hasMore) && [
    link("Previous", page - 1, page > 1),
    link("Next", page + 1, hasMore),
  ];
  return el("div", { class: "toolbar pager" }, el("span", { class: "grow soft small" }, summary), links);
}

/**
 * Give a box whose words go in the address, as `text`.
 * @param {string} label
 */
export function searchBox(label) {
  const value = currentAddress().parameters.get("text");
  const input = el("input", { type: "search", placeholder: label, "aria-label": label, value });
  const search = () => go(addressWith({ text: input.value.trim(), depth: null }));
  input.addEventListener("input", () => input.value === "" && search());
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    search();
  };
  return el("form", { class: "search-box", role: "search", onsubmit }, icon("search"), input);
}

/**
 * Give a menu of choices.
 * @param {string} label
 * @param {[value: string, text: string][]} choices
 * @param {string} chosen
 * @param {(value: string) => void} [onChoice]
 */
export function menu(label, choices, chosen, onChoice) {
  const options = choices.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  const node = el("select", { "aria-label": label }, options);
  node.addEventListener("change", () => onChoice?.(node.value));
  return node;
}

/**
 * Open a form over the page. It closes when `onSubmit` has succeeded, and else says why that failed.
 * @param {{title: string, body: Child, submit: string, onSubmit: () => Promise<unknown>, kind?: Look["kind"]}} form
 */
export function openDialog({ title, body, submit, onSubmit, kind = "primary" }) {
  const problem = problemBox();
  const submitButton = el("button", { class: kind }, submit);
  const submitAndClose = async () => {
    await onSubmit();
    dialog.close();
  };
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(submitButton, submitAndClose, problem);
  };
  const buttons = el(
    "div",
    { class: "toolbar" },
    button("Cancel", () => dialog.close()),
    submitButton,
  );
  const form = el("form", { onsubmit }, el("h2", {}, title), body, problem.node, buttons);
  /** @type {HTMLDialogElement} */
  const dialog = el(
    "dialog",
    { class: "dialog card", "aria-label": title, onclose: () => dialog.remove() },
    form,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Ask before doing what cannot be undone.
 * @param {{title: string, text: Child, submit: string}} question
 * @returns {Promise<boolean>}
 */
export function confirmed({ title, text, submit }) {
  return new Promise((resolve) => {
    const body = el("p", { class: "text" }, text);
    const dialog = openDialog({ title, body, submit, kind: "danger", onSubmit: async () => resolve(true) });
    dialog.addEventListener("close", () => resolve(false));
  });
}

/** Where toasts appear. It is always in the page, so that a screen reader hears each. */
export const toasts = el("div", { class: "toasts", "aria-live": "polite" });

/**
 * Say for a moment what has happened.
 * @param {string} text
 * @param {Tone} [tone]
 */
export function toast(text, tone = "good") {
  const node = el(
    "p",
    { class: `toast card tone-${tone}` },
    icon(tone === "good" ? "check" : "warning"),
    text,
  );
  fill(toasts, node);
  setTimeout(() => node.remove(), TOAST_MILLISECONDS);
}
