// Building the page. Text only ever enters it as text nodes.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly Leaf[] | readonly (Leaf | readonly (Leaf | readonly Leaf[])[])[]} Child */
/**
 * Attributes by name. One that is false, null or undefined is left out. `onclick` and its like are listeners,
 * and `style` is an object, since the page's policy forbids the attribute.
 * @typedef {{[name: string]: string | number | boolean | null | undefined | ((event: any) => unknown) | Style}} Attributes
 */
/** @typedef {{[property: string]: string | number}} Style */

/**
 * Make an HTML element.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  setAttributes(node, attributes);
  return fill(node, ...children);
}

/**
 * Make an SVG element.
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 * @returns {SVGElementTagNameMap[Tag]}
 */
export function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(node, attributes);
  return fill(node, ...children);
}

/**
 * @param {HTMLElement | SVGElement} node
 * @param {Attributes} attributes
 */
function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) continue;
    if (typeof value === "function") {
      node.addEventListener(name.slice("on".length), value);
    } else if (typeof value === "object") {
      for (const [property, setting] of Object.entries(value))
        node.style.setProperty(property, String(setting));
    } else {
      node.setAttribute(name, String(value));
    }
  }
}

/**
 * Replace a node's children.
 * @template {Element} Parent
 * @param {Parent} node
 * @param {Child[]} children
 */
export function fill(node, ...children) {
  node.replaceChildren();
  appendAll(node, children);
  return node;
}

/**
 * @param {Element} node
 * @param {readonly unknown[]} children
 */
function appendAll(node, children) {
  for (const child of children) {
    if (Array.isArray(child)) appendAll(node, child);
    else if (child instanceof Node) node.append(child);
    else if (child || child === 0) node.append(String(child));
  }
}

/**
 * Replace a node's children only if the new ones differ, and leave the keyboard where it was.
 * Listeners are not compared, so what one acts on must show in the markup.
 * @param {HTMLElement} node
 * @param {Child[]} children
 */
export function redraw(node, ...children) {
  const fresh = fill(/** @type {HTMLElement} */ (node.cloneNode()), ...children);
  if (fresh.isEqualNode(node)) return;
  const focused = node.contains(document.activeElement) ? document.activeElement : null;
  fill(node, [...fresh.childNodes]);
  if (focused === null) return;
  const candidates = /** @type {HTMLElement[]} */ ([...node.querySelectorAll(focused.tagName)]);
  candidates.find((each) => identityOf(each) === identityOf(focused))?.focus({ preventScroll: true });
}

/**
 * Give what tells a control from the others, across a redraw.
 * @param {Element} node
 */
function identityOf(node) {
  const naming = ["data-key", "href", "aria-label"].find((name) => node.hasAttribute(name));
  return naming ? node.getAttribute(naming) : node.textContent;
}

/**
 * Fill a node with HTML that the server has made from Markdown. Nothing else may come this way.
 * @template {Element} Parent
 * @param {Parent} node
 * @param {string} html
 */
export function sanitisedHtml(node, html) {
  node.innerHTML = html;
  return node;
}

/**
 * Parse JSON. An integer too long for a JavaScript number keeps its digits, where the browser allows.
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  const { rawJSON } = /** @type {any} */ (JSON);
  const mayHaveALongInteger = /[:,[]\s*-?\d{16,}\s*[,}\]]/.test(text);
  if (!rawJSON || !mayHaveALongInteger) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(context?.source) : value;
  return JSON.parse(text, exact);
}
