// Reading a JSON schema, as far as a form needs to. The server checks an answer against all of it.

/** @typedef {Record<string, any>} Schema */

const MAX_REFERENCES = 20;

/**
 * Give a schema without its reference, and with "or null" taken out into `isNullable`.
 * @param {Schema | boolean | undefined} given
 * @param {Schema} root What its references are relative to.
 * @returns {Schema}
 */
export function simplified(given, root) {
  let schema = isObject(given) ? given : {};
  for (let step = 0; step < MAX_REFERENCES; step++) {
    const { $ref, allOf, anyOf, oneOf, ...own } = schema;
    const options = /** @type {Schema[]} */ (anyOf ?? oneOf ?? []);
    const others = options.filter((option) => option.type !== "null");
    const isNullable = own.isNullable || others.length < options.length;
    if (typeof $ref === "string") schema = { ...targetOf($ref, root), ...own };
    else if (allOf?.length === 1) schema = { ...allOf[0], ...own };
    else if (others.length === 1) schema = { ...others[0], ...own, isNullable };
    else if (others.length > 1 && others.every(choicesOf))
      schema = { ...own, enum: others.flatMap(choicesOf), isNullable };
    else break;
  }
  if (!Array.isArray(schema.type)) return schema;
  const types = schema.type.filter((type) => type !== "null");
  const isNullable = schema.isNullable || types.length < schema.type.length;
  return { ...schema, type: types.length === 1 ? types[0] : undefined, isNullable };
}

/**
 * @param {string} reference
 * @param {Schema} root
 */
function targetOf(reference, root) {
  let target = root;
  for (const part of reference.split("/").slice(1)) {
    target = target?.[part.replaceAll("~1", "/").replaceAll("~0", "~")];
  }
  return target;
}

/**
 * List the only values that a schema allows, if it has such a list.
 * @param {Schema} schema
 * @returns {unknown[] | undefined}
 */
export function choicesOf(schema) {
  if ("const" in schema) return [schema.const];
  return schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
}

/**
 * Give a value's type, as a schema names it.
 * @param {unknown} value
 */
export function typeOf(value) {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return /** @type {any} */ (JSON).isRawJSON?.(value) ? "number" : typeof value;
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
export function isObject(value) {
  return typeOf(value) === "object";
}

/**
 * Give such as "Order id" for the property `order_id`.
 * @param {string} name
 */
export function inWords(name) {
  const spaced = name.replaceAll("_", " ").trim() || name;
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}
