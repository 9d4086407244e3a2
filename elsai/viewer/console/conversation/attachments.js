// The files of a message. A page of a conversation only names them, and their bytes come when they are wanted.

import { el } from "../../shared/dom.js";
import { icon } from "../../shared/icons.js";
import { get } from "../api.js";
import { attempt } from "../components.js";

/** @typedef {{name: string, is_an_image: boolean}} Attachment */
/** @typedef {{name: string, type: string, data: string}} Upload A file, with its bytes in base64. */

/**
 * Give a button that saves a file, and that shows it if it is an image.
 * @param {Attachment} attachment
 * @param {{id: string, seq: number, index: number}} place
 */
export function attachmentNode({ name, is_an_image }, place) {
  /** @returns {Promise<Upload>} */
  const fetchFile = () => get("console/attachment", place);
  const onclick = () => attempt(node, async () => save(name, await fetchFile()));
  /** @type {HTMLElement} */
  const node = el(
    "button",
    { type: "button", class: "attachment", title: `Save ${name}`, onclick },
    fileName(name),
  );
  if (is_an_image) {
    whenSeen(node, async () => {
      const file = await fetchFile().catch(() => null); // the button says why, if it is pressed
      if (file) node.prepend(thumbnail(file));
    });
  }
  return node;
}

/** @param {string} name */
export function fileName(name) {
  return el("span", { class: "file-name" }, icon("attach"), el("span", {}, name));
}

/** @param {Upload} file */
export function thumbnail({ type, data }) {
  return el("img", { alt: "", src: `data:${type};base64,${data}` });
}

/**
 * @param {Element} node
 * @param {() => unknown} work
 */
function whenSeen(node, work) {
  const observer = new IntersectionObserver((sightings) => {
    if (!sightings.some((sighting) => sighting.isIntersecting)) return;
    observer.disconnect();
    work();
  });
  observer.observe(node);
}

/**
 * Its type is left out, so that the browser never opens a stranger's HTML as a page of this site.
 * @param {string} name
 * @param {Upload} file
 */
function save(name, { data }) {
  const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
