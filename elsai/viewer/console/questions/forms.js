// The questions of one log, kept fresh.

import { el } from "../../shared/dom.js";
import { get, Refusal } from "../api.js";
import { arrange } from "../arranging.js";
import { keepFresh } from "../changes.js";
import { problemBox } from "../components.js";
import { QuestionCards } from "./card.js";

/** @import { Question } from "./outcomes.js" */
/** @typedef {{agent: string | null, labels: Record<string, string>, is_a_fork: boolean, questions: Question[]}} Asking */

const MAX_NAMED = 200; // so that the request's address stays short enough

/**
 * Give a form for each of a log's open questions. One that ends stays, as the record of how it did.
 * The element is hidden while it has nothing to show.
 * @param {string} log
 * @param {AbortSignal} signal
 * @param {object} [options]
 * @param {string} [options.question] The id of one to show, even if it is over.
 * @param {boolean} [options.withPrompts] Whether to say what began each question's run.
 * @param {(asking: Asking | null) => void} [options.onLoad] It is given null if there is no such log.
 */
export function questionForms(log, signal, { question, withPrompts = false, onLoad } = {}) {
  const problem = problemBox();
  const node = el("div", { class: "question-forms", hidden: true });
  const cards = new QuestionCards();
  const shown = new Set(question ? [question] : []);
  /** @type {Map<number, HTMLElement>} */
  const prompts = new Map();
  let hasLoaded = false;

  /** @param {Asking} asking */
  const nodesFor = (asking) => {
    const home = { log, agent: asking.agent, isAFork: asking.is_a_fork, refresh };
    /** @type {Set<HTMLElement>} */
    const nodes = new Set();
    for (const each of asking.questions) {
      shown.add(each.id);
      const prompt = prompts.get(each.run) ?? promptNode(each.prompt);
      prompts.set(each.run, prompt);
      if (withPrompts && each.prompt) nodes.add(prompt);
      nodes.add(cards.show(each, home, hasLoaded));
    }
    return [...nodes];
  };
  const load = async () => {
    const query = { id: log, question: [...shown].slice(-MAX_NAMED) };
    /** @type {Asking | null} */
    const asking = await get("console/questions", query, signal).catch(nullIfMissing);
    arrange(node, [...(asking ? nodesFor(asking) : []), problem.node]);
    hasLoaded = true;
    node.hidden = !asking?.questions.length;
    onLoad?.(asking);
  };
  /** @param {unknown} error */
  const onError = (error) => {
    problem.show(error);
    if (error === null) return;
    node.append(problem.node);
    node.hidden = false;
  };
  const refresh = keepFresh({ signal, load, logs: [log], onError });
  return node;
}

/** @param {string} prompt */
function promptNode(prompt) {
  const words = el("blockquote", { class: "text", dir: "auto" }, prompt);
  return el(
    "figure",
    { class: "asked-for" },
    el("figcaption", { class: "soft small" }, "The user asked"),
    words,
  );
}

/** @param {unknown} error */
export function nullIfMissing(error) {
  if (error instanceof Refusal && error.status === 404) return null;
  throw error;
}
