import { el } from "../../shared/dom.js";
import { drawLog } from "../legacy.js";

/** @param {import("../router.js").Visit} visit */
export function show({ root, parameters, signal }) {
  drawLog(root.appendChild(el("div", { class: "legacy" })), parameters, signal);
}
