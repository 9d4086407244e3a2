// The blocks of a message: text, calls, results, files, and what a model's service did by itself.

import { el } from "../shared/dom.js";
import { jsonText, labelled, longText } from "./text.js";

/** @import { Json } from "./data.js" */

const SHOWN_IMAGES = /^(png|jpe?g|gif|webp)$/;
const SERVICES_TOOL = /(_tool_use|_call|_tool_result|_output)$/;
const BOOKKEEPING = ["type", "id", "name", "tool_use_id", "call_id", "caller"];

/**
 * @param {Json} block
 * @param {string} [toolName] For a result, the tool that gave it.
 * @returns {HTMLElement}
 */
export function blockNode(block, toolName) {
  if (typeof block.text === "string") return el("div", {}, longText(block.text), citationsNode(block));
  if (typeof block.reasoning === "string") {
    return labelled("reasoning", "reasoning", longText(block.reasoning || "(hidden)"));
  }
  if (block.toolUse) {
    const { name, input, invalidInput } = block.toolUse;
    return labelled("call", name, longText(String(invalidInput ?? JSON.stringify(input)), "code"));
  }
  if (block.toolResult) return resultNode(block.toolResult, toolName);
  if (block.image && SHOWN_IMAGES.test(block.image.format)) {
    const { format, source } = block.image;
    return el("img", { src: `data:image/${format};base64,${source.bytes}`, alt: "An image in the message" });
  }
  const file = block.image ?? block.document;
  if (file) return labelled("", "attachment", `${file.name ?? ""} (${file.format})`);
  if (SERVICES_TOOL.test(block.provider?.data?.type)) return serviceToolNode(block.provider.data);
  return "json" in block ? longText(JSON.stringify(block.json), "code") : jsonText(block);
}

/**
 * @param {Json} result
 * @param {string} [toolName]
 */
function resultNode({ status, content }, toolName = "tool") {
  const blocks = content.map((/** @type {Json} */ block) => blockNode(block));
  if (status === "error") return labelled("result failed", `${toolName} failed`, ...blocks);
  return labelled("result", toolName, ...blocks);
}

/**
 * Only a web address becomes a link.
 * @param {Json} source
 */
function sourceNode({ url, title, document_title, filename, file_id }) {
  const name = String(title || document_title || filename || url || file_id || "a source");
  if (!/^https?:\/\//i.test(url ?? "")) return el("div", { class: "source" }, name);
  const link = el("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, name);
  return el("div", { class: "source" }, link, name !== url && el("span", { class: "address" }, ` ${url}`));
}

/** @param {Json} block */
function citationsNode(block) {
  const data = block.provider?.data;
  const citations = data?.citations ?? data?.annotations;
  if (!Array.isArray(citations)) return null;
  const nodes = citations.filter(Boolean).flatMap((citation) => {
    const quotation = citation.cited_text ? [longText(String(citation.cited_text), "q")] : [];
    return [sourceNode(citation), ...quotation];
  });
  return labelled("citations", "cites", ...nodes);
}

/**
 * A call or a result of the service's own tool.
 * @param {Json} data
 */
function serviceToolNode(data) {
  const name = data.name ?? String(data.type).replace(/_(tool_result|call)$/, "");
  const label = `${name} (the service's)`;
  const pages = Array.isArray(data.content) ? data.content : [];
  if (pages.length > 0 && pages.every((page) => page?.url)) {
    return labelled("service", label, ...pages.map(sourceNode));
  }
  const details = Object.fromEntries(Object.entries(data).filter(([key]) => !BOOKKEEPING.includes(key)));
  return labelled("service", label, longText(JSON.stringify(data.input ?? data.content ?? details), "code"));
}
