// A list of any length, of which only the rows in view exist.

import { el } from "../shared/dom.js";

const SPARE_ROWS = 6; // above and below those in view

/** @template Item */
export class Rows {
  /** @type {Item[]} */
  #items = [];
  #inner = el("div");
  #drawRow;

  /**
   * @param {string} label
   * @param {(item: Item) => HTMLElement} drawRow
   */
  constructor(label, drawRow) {
    this.#drawRow = drawRow;
    this.element = el("div", { class: "rows", role: "group", "aria-label": label, tabindex: 0 }, this.#inner);
    this.element.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /**
   * Show these items. The list must be in the page by now.
   * @param {Item[]} items
   * @param {number} [index] That of an item to bring into view.
   */
  show(items, index = -1) {
    this.#items = items;
    this.#draw();
    const { element } = this;
    const height = this.#rowHeight();
    const top = index * height;
    const isInView = top >= element.scrollTop && top + height <= element.scrollTop + element.clientHeight;
    if (index >= 0 && !isInView) {
      element.scrollTop = top - element.clientHeight / 2;
      this.#draw();
    }
  }

  /** The style sheet says, since rows are taller for a finger. */
  #rowHeight() {
    return Number.parseFloat(getComputedStyle(this.element).getPropertyValue("--row-height"));
  }

  #draw() {
    if (!this.element.isConnected) return;
    const height = this.#rowHeight();
    const count = Math.ceil(this.element.clientHeight / height) + 2 * SPARE_ROWS;
    const scrolledPast = Math.floor(this.element.scrollTop / height) - SPARE_ROWS;
    const first = Math.max(Math.min(scrolledPast, this.#items.length - count), 0);
    const hadFocus = this.#inner.contains(document.activeElement);
    this.#inner.style.height = `${this.#items.length * height}px`;
    this.#inner.style.paddingTop = `${first * height}px`;
    this.#inner.replaceChildren(...this.#items.slice(first, first + count).map(this.#drawRow));
    if (hadFocus) this.element.focus({ preventScroll: true });
  }
}
