import { el } from "../../shared/dom.js";
import { drawChat } from "../legacy.js";

/** @param {import("../router.js").Visit} visit */
export function show({ root, parameters, signal }) {
  drawChat(root.appendChild(el("div", { class: "legacy" })), parameters, signal);
}
