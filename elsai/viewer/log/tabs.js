// The tabs under the selected event, and the panel that shows one of them.

import { el } from "../shared/dom.js";
import { drawConversation } from "./conversation.js";
import { drawFiles } from "./files.js";
import { tabsOf } from "./place.js";
import { drawRequest } from "./request.js";
import { markMatches } from "./search.js";
import { drawSteps } from "./steps.js";
import { jsonText } from "./text.js";
import { drawWaterfall } from "./waterfall.js";

/** @import { Scene } from "./place.js" */

/**
 * A tab that also shows what came after the selected event gives a function that brings it up to date.
 * @type {Record<string, (panel: HTMLElement, scene: Scene) => ((scene: Scene) => void) | void>}
 */
const DRAW = {
  Steps: drawSteps,
  Conversation: drawConversation,
  Request: drawRequest,
  Files: drawFiles,
  Waterfall: drawWaterfall,
  Event: drawEvent,
};

export class Tabs {
  /** @type {((scene: Scene) => void) | void} */
  #refresh = undefined;
  /** @type {HTMLButtonElement[]} */
  #buttons;
  #panel = el("div", { role: "tabpanel", tabindex: 0 });

  /** @param {(tab: string) => void} choose */
  constructor(choose) {
    this.#buttons = Object.keys(DRAW).map((tab) =>
      el("button", { role: "tab", value: tab, onclick: () => choose(tab) }, tab),
    );
    const list = el("div", { class: "tab-list", role: "tablist" }, this.#buttons);
    list.addEventListener("keydown", (key) => this.#moveSideways(key));
    this.elements = [list, this.#panel];
  }

  /** What scrolls in the tab that is open. */
  get scroller() {
    return this.#panel.querySelector(".rows") ?? this.#panel;
  }

  /** @param {Scene} scene */
  draw(scene) {
    const panel = this.#panel;
    const hadFocus = panel.contains(document.activeElement);
    this.#drawButtons(scene);
    panel.replaceChildren();
    panel.scrollTop = 0;
    panel.className = `tab-panel of-${scene.tab.toLowerCase()}`;
    panel.ariaLabel = scene.tab;
    this.#refresh = DRAW[scene.tab](panel, scene);
    markMatches(panel, scene.search);
    this.#showAMatch();
    if (hadFocus) panel.focus({ preventScroll: true });
  }

  /**
   * Take in a later state of the log, and leave alone what is being read.
   * @param {Scene} scene
   */
  refresh(scene) {
    this.#drawButtons(scene);
    if (this.#refresh) this.#refresh(scene);
  }

  /** @param {Scene} scene */
  #drawButtons({ log, tab }) {
    for (const button of this.#buttons) {
      button.hidden = !tabsOf(log).includes(button.value);
      button.ariaSelected = String(button.value === tab);
      button.tabIndex = button.value === tab ? 0 : -1;
    }
  }

  /** Scroll to the first match in the latest message that has one, or else to the first of all. */
  #showAMatch() {
    const panel = this.#panel;
    const latest = [...panel.querySelectorAll(".message:has(mark)")].at(-1);
    const mark = (latest ?? panel).querySelector("mark");
    if (!mark) return;
    const offset = mark.getBoundingClientRect().top - panel.getBoundingClientRect().top;
    panel.scrollTop += offset - panel.clientHeight / 3;
  }

  /** @param {KeyboardEvent} key */
  #moveSideways(key) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key.key];
    if (!step) return;
    const shown = this.#buttons.filter((button) => !button.hidden);
    const current = shown.findIndex((button) => button.ariaSelected === "true");
    const next = shown.at((current + step) % shown.length);
    next?.click();
    next?.focus();
    key.preventDefault();
  }
}

/**
 * @param {HTMLElement} panel
 * @param {Scene} scene
 */
function drawEvent(panel, { event }) {
  const { seq, type, phase, run, fields } = event;
  panel.append(jsonText({ seq, type, phase, invocation: run, ...fields }, 20_000));
}
