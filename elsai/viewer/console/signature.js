import { operator } from "./operator.js";

/** Give the name by which logs know whoever is signed in. */
export function ownSignature() {
  return operator.name === null ? "operator" : `operator:${operator.name}`;
}
