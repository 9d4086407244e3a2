// A form made from a JSON schema. Whatever has no control of its own gets a box for JSON.

import { el, parseJson } from "../../shared/dom.js";
import { button, iconButton } from "../components.js";
import { choicesOf, inWords, isObject, simplified, typeOf } from "./schemas.js";

/** @import { Schema } from "./schemas.js" */
/**
 * `read` gives undefined for a field that was left blank, and throws for one that is filled in wrongly.
 * @typedef {{node: HTMLElement, read: () => unknown}} Field
 */
/**
 * One place in a form, and the `value` that it begins with.
 * @typedef {{schema: Schema, root: Schema, label: string, value: any, isRequired: boolean, depth: number}} Place
 */

const MAX_DEPTH = 6;
const MAX_ITEMS = 50;
const MAX_RADIO_BUTTONS = 4;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;

let idsMade = 0;
const newId = () => `field-${++idsMade}`;

/**
 * Give a form. Its `read` gives the value, or throws an error that says which field is wrong, and focuses that.
 * @param {Schema | null} schema With none, the form goes by the shape of `value`.
 * @param {{label: string, value?: unknown}} options
 * @returns {Field}
 */
export function schemaForm(schema, { label, value }) {
  const root = schema ?? {};
  const field = fieldFor({ schema: root, root, label, value, isRequired: true, depth: 0 });
  const node = el("div", { class: "schema-form" }, field.node);
  node.addEventListener("input", () => node.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid"));
  return { node, read: field.read };
}

/**
 * @param {Place} given
 * @returns {Field}
 */
function fieldFor(given) {
  const schema = simplified(given.schema, given.root);
  const isRequired = given.isRequired && !schema.isNullable;
  const value = given.value === undefined ? schema.default : given.value;
  const field = controlFor({ ...given, schema, isRequired, value: value ?? undefined });
  const read = () => {
    const filled = field.read();
    if (filled !== undefined) return filled;
    if (isRequired && value !== null) throw fault(field.node, `${given.label} needs a value.`);
    const isBlankNull = given.isRequired || value === null || (schema.isNullable && value !== undefined);
    return isBlankNull ? null : undefined;
  };
  return { node: field.node, read };
}

/**
 * @param {Place} place
 * @returns {Field}
 */
function controlFor(place) {
  const { schema, value, depth } = place;
  const isUnknown = Object.keys(schema).length === 0;
  const type = isUnknown ? typeOf(value) : schema.type;
  const choices = choicesOf({ ...schema, type });
  const fits = value === undefined || typeOf(value) === (type === "integer" ? "number" : type);
  if (choices) return choiceField(place, choices);
  if (!fits || depth > MAX_DEPTH) return jsonField(place);
  if (type === "string") return textField(place);
  if (type === "number" || type === "integer") return numberField(place);
  if (type === "object" && (schema.properties || (depth === 0 && value))) {
    return place.isRequired ? objectField(place) : optionalObjectField(place);
  }
  const isAList = type === "array" && isObject(schema.items) && !schema.prefixItems;
  return isAList && (value?.length ?? 0) <= MAX_ITEMS ? listField(place) : jsonField(place);
}

/**
 * Give an error about a field, and take the keyboard there.
 * @param {HTMLElement} node
 * @param {string} message
 */
function fault(node, message) {
  const control = /** @type {HTMLElement | null} */ (node.querySelector("input, select, textarea, button"));
  if (control?.matches("input:not([type=radio]), select, textarea")) control.ariaInvalid = "true";
  control?.focus();
  return new Error(message);
}

/** @param {Place} place */
function captionOf({ label, isRequired }) {
  return [label, !isRequired && el("span", { class: "optional" }, " (optional)")];
}

/**
 * @param {Place} place
 * @param {HTMLElement} control
 * @param {string} [rule]
 */
function labelled(place, control, rule) {
  const words = [place.schema.description, rule].filter(Boolean).join(" ");
  const hint = words && el("p", { id: newId(), class: "soft small" }, words);
  if (hint) control.setAttribute("aria-describedby", hint.id);
  control.id = newId();
  return el(
    "div",
    { class: "schema-field" },
    el("label", { for: control.id }, captionOf(place)),
    control,
    hint,
  );
}

/**
 * @param {Place} place
 * @param {string} kind
 * @param {HTMLElement[]} children
 */
function grouped(place, kind, ...children) {
  const { description } = place.schema;
  const hint = description && el("p", { class: "soft small" }, description);
  return el("fieldset", { class: kind }, el("legend", {}, captionOf(place)), children, hint);
}

/** @param {Place} place */
function textField(place) {
  const text = place.value ?? "";
  const datePicker = el("input", { type: "date", value: text });
  const isADate = place.schema.format === "date" && datePicker.value === text; // it hides any other text
  const control = isADate ? datePicker : el("textarea", { rows: 1, dir: "auto" }, text);
  const asFirstShown = control.value; // a browser changes line endings
  const read = () => (control.value === asFirstShown ? place.value : control.value || undefined);
  const rule = place.schema.format === "date-time" ? "Such as 2030-01-31T09:00:00Z." : undefined;
  return { node: labelled(place, control, rule), read };
}

/** @param {Place} place */
function numberField(place) {
  const { type, minimum, maximum } = place.schema;
  const control = el("input", { class: "number", autocomplete: "off" });
  control.value = place.value === undefined ? "" : JSON.stringify(place.value);
  const bounds = [
    minimum !== undefined && `at least ${minimum}`,
    maximum !== undefined && `at most ${maximum}`,
  ];
  const range = bounds.filter(Boolean).join(" and ");
  const wanted = `${type === "integer" ? "whole number" : "number"}${range && `, ${range}`}`;
  const node = labelled(place, control, range && `A ${wanted}.`);
  const read = () => {
    const text = control.value.trim();
    if (!text) return undefined;
    const isOfItsType = NUMBER.test(text) && (type !== "integer" || Number.isInteger(Number(text)));
    const isOutOfRange = Number(text) < minimum || Number(text) > maximum || !Number.isFinite(Number(text));
    if (!isOfItsType || isOutOfRange) throw fault(node, `${place.label} must be a ${wanted}.`);
    return parseJson(`[${text}]`)[0]; // in a list, a long integer keeps its digits
  };
  return { node, read };
}

/**
 * @param {Place} place
 * @param {unknown[]} choices
 */
function choiceField(place, choices) {
  const chosen = choices.findIndex((choice) => JSON.stringify(choice) === JSON.stringify(place.value));
  if (place.isRequired && choices.length <= MAX_RADIO_BUTTONS) {
    const name = newId();
    const radios = choices.map((_, index) => el("input", { type: "radio", name, checked: index === chosen }));
    const labels = radios.map((radio, index) => el("label", {}, radio, choiceInWords(choices[index])));
    const node = grouped(place, "choices", el("div", { class: "toolbar" }, labels));
    return { node, read: () => choices[radios.findIndex((radio) => radio.checked)] };
  }
  const options = choices.map((choice, index) =>
    el("option", { selected: index === chosen }, choiceInWords(choice)),
  );
  const menu = el("select", {}, el("option", {}, place.isRequired ? "Choose…" : "None"), options);
  return { node: labelled(place, menu), read: () => choices[menu.selectedIndex - 1] };
}

/** @param {unknown} choice */
function choiceInWords(choice) {
  if (typeof choice === "boolean") return choice ? "Yes" : "No";
  return typeof choice === "string" && choice ? choice : JSON.stringify(choice);
}

/** @param {Place} place */
function jsonField(place) {
  const control = el("textarea", { rows: 2, class: "mono", spellcheck: "false" });
  control.value = JSON.stringify(place.value, null, 2) ?? "";
  const node = labelled(place, control, "As JSON.");
  const read = () => {
    if (!control.value.trim()) return undefined;
    try {
      JSON.parse(control.value);
    } catch (error) {
      throw fault(node, `${place.label} is not JSON: ${/** @type {Error} */ (error).message}`);
    }
    return parseJson(`[${control.value}]`)[0];
  };
  return { node, read };
}

/** @param {Place} place */
function objectField(place) {
  const properties = new Map(Object.entries(place.schema.properties ?? {}));
  const values = new Map(Object.entries(place.value ?? {}));
  const fields = [...new Set([...properties.keys(), ...values.keys()])].map((name) => {
    const field = fieldFor({
      schema: properties.get(name) ?? {},
      root: place.root,
      label: properties.get(name)?.title ?? inWords(name),
      value: values.get(name),
      isRequired: !properties.has(name) || Boolean(place.schema.required?.includes(name)),
      depth: place.depth + 1,
    });
    return { name, ...field };
  });
  const read = () => {
    const entries = fields.map((field) => [field.name, field.read()]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  };
  const kind = place.depth === 0 ? "properties outermost" : "properties";
  return { node: grouped(place, kind, ...fields.map((field) => field.node)), read };
}

/** @param {Place} place */
function listField(place) {
  const list = repeated(place, place.schema.items, place.value ?? [], place.schema.maxItems ?? Infinity);
  const read = () => {
    const items = list.read();
    const isLeftBlank = items.length === 0 && !place.isRequired && place.value === undefined;
    return isLeftBlank ? undefined : items;
  };
  return { node: list.node, read };
}

/**
 * Its fields come only when they are asked for, since a schema may contain itself.
 * @param {Place} place
 */
function optionalObjectField(place) {
  const schema = { ...place.schema, isNullable: false, default: undefined, description: undefined };
  const list = repeated(place, schema, place.value === undefined ? [] : [place.value], 1);
  return { node: list.node, read: () => list.read()[0] };
}

/**
 * Give fields of one schema, which can be added and removed.
 * @param {Place} place
 * @param {Schema} schema
 * @param {unknown[]} values
 * @param {number} most
 */
function repeated(place, schema, values, most) {
  /** @type {Set<Field>} */
  const fields = new Set();
  let made = 0;
  const rows = el("div", { class: "items" });
  /** @param {unknown} value */
  const addRow = (value) => {
    const label = most === 1 ? place.label : `${place.label} ${++made}`;
    const field = fieldFor({
      schema,
      root: place.root,
      label,
      value,
      isRequired: true,
      depth: place.depth + 1,
    });
    const remove = () => {
      fields.delete(field);
      row.remove();
      add.hidden = false;
      add.focus();
    };
    const row = el("div", { class: "item" }, field.node, iconButton("close", `Remove ${label}`, remove));
    fields.add(field);
    rows.append(row);
    add.hidden = fields.size >= most;
    return row;
  };
  const addBlankRow = () =>
    /** @type {HTMLElement} */ (addRow(undefined).querySelector("input, select, textarea, button")).focus();
  const add = button("Add", addBlankRow, { icon: "plus" });
  add.ariaLabel = `Add to ${place.label}`;
  for (const value of values) addRow(value);
  return { node: grouped(place, "list", rows, add), read: () => [...fields].map((field) => field.read()) };
}
