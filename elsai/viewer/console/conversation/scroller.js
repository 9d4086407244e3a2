// A box that follows the end of what grows in it, until the reader scrolls back.

import { el } from "../../shared/dom.js";
import { iconButton } from "../components.js";

const NEAR_PIXELS = 40;

export class Scroller {
  /** While it is held, nothing moves by itself. */
  isHeld = false;
  #isFollowing = true;
  #lastTop = 0;
  #box;
  #toEnd = iconButton("down", "Go to the end", () => this.goToEnd());

  /**
   * @param {string} label
   * @param {HTMLElement} content
   * @param {AbortSignal} signal
   */
  constructor(label, content, signal) {
    const attributes = { class: "scroller", role: "log", tabindex: 0, "aria-label": label };
    this.#box = el("div", { ...attributes, onscroll: () => this.#notePlace() }, content);
    this.#toEnd.className = "icon-only to-end";
    this.#toEnd.hidden = true;
    this.node = el("div", { class: "conversation" }, this.#box, this.#toEnd);
    const observer = new ResizeObserver(() => this.#keepUp());
    observer.observe(content);
    observer.observe(this.#box);
    signal.addEventListener("abort", () => observer.disconnect());
    content.addEventListener("click", (click) => {
      const opensSomething = click.target instanceof Element && click.target.closest("summary");
      if (opensSomething) this.#isFollowing = false; // or what is opened would be pushed out of view
    });
  }

  goToEnd() {
    this.#isFollowing = true;
    this.#box.scrollTop = this.#box.scrollHeight;
  }

  /**
   * Add to the top, and leave what is in view where it is.
   * @param {() => void} change
   */
  growUpwards(change) {
    const fromTheEnd = this.#box.scrollHeight - this.#box.scrollTop;
    change();
    this.#box.scrollTop = this.#box.scrollHeight - fromTheEnd;
  }

  get #isAtTheEnd() {
    return this.#box.scrollHeight - this.#box.scrollTop - this.#box.clientHeight < NEAR_PIXELS;
  }

  #keepUp() {
    if (this.#isAtTheEnd) this.#isFollowing = true;
    if (this.#isFollowing && !this.isHeld) this.goToEnd();
    this.#toEnd.hidden = this.#isAtTheEnd;
  }

  #notePlace() {
    if (this.#isAtTheEnd) this.#isFollowing = true;
    else if (this.#box.scrollTop < this.#lastTop) this.#isFollowing = false;
    this.#lastTop = this.#box.scrollTop;
    this.#toEnd.hidden = this.#isAtTheEnd;
  }
}
