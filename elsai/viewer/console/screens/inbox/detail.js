// The chosen question, with any others of its log that are open, beside their conversation.

import { el, fill, redraw } from "../../../shared/dom.js";
import { icon } from "../../../shared/icons.js";
import { badge, labelChips } from "../../../shared/status.js";
import { emptyState, notice } from "../../components.js";
import { ConversationView } from "../../conversation/view.js";
import { questionForms } from "../../questions/forms.js";
import { headingFor, verdictOn } from "../../questions/outcomes.js";
import { revealed } from "../../questions/values.js";
import { address } from "../../router.js";

/** @import { Asking } from "../../questions/forms.js" */
/** @import { Question } from "../../questions/outcomes.js" */
/** @import { Choice } from "./list.js" */

export class InboxDetail {
  /** For the ways out: back to the list, and on to the next question. */
  ways = el("div", { class: "ways toolbar" });
  #about = el("div", { class: "about" });
  #beside = el("section", { class: "inbox-conversation", "aria-label": "Its conversation" });
  #hasLoaded = false;
  #choice;
  #signal;
  #forms;

  /**
   * @param {Choice} choice
   * @param {AbortSignal} signal
   * @param {(questions: Question[] | null) => void} onLoad
   */
  constructor(choice, signal, onLoad) {
    this.log = choice.log;
    this.#choice = choice;
    this.#signal = signal;
    this.#forms = questionForms(choice.log, signal, {
      question: choice.question,
      withPrompts: true,
      onLoad: (asking) => {
        this.#show(asking);
        onLoad(asking?.questions ?? null);
      },
    });
    const asked = el(
      "section",
      { class: "inbox-question", "aria-label": "The question" },
      this.ways,
      this.#about,
      this.#forms,
    );
    this.node = el("div", { class: "inbox-detail" }, asked, this.#beside);
  }

  /**
   * Go to another question, if it is shown already, and say whether it is.
   * @param {Choice} choice
   */
  goTo({ log, question }) {
    const card = this.#forms.querySelector(`[data-question="${CSS.escape(question)}"]`);
    if (log !== this.#choice.log || !(card instanceof HTMLElement)) return false;
    card.focus();
    return true;
  }

  /** @param {Asking | null} asking */
  #show(asking) {
    const { log, question } = this.#choice;
    this.#beside.hidden = asking === null;
    if (asking === null) {
      fill(this.#about, emptyState("There is no such log", "It may have been erased, with its questions."));
      return;
    }
    const chosen = asking.questions.find((each) => each.id === question);
    redraw(
      this.#about,
      el("h2", {}, "From ", asking.agent ?? "an agent"),
      el("p", { class: "labels" }, labelChips(asking.labels)),
      !chosen && notice("warn", "This log has not asked that question."),
    );
    if (this.#hasLoaded) return;
    this.#hasLoaded = true;
    const isFirst = chosen === asking.questions[0];
    if (!isFirst) this.goTo(this.#choice);

    const isHistory = chosen !== undefined && !chosen.is_open;
    const conversation = new ConversationView(log, this.#signal, {
      before: isHistory ? chosen.seq : undefined,
      questionNode: questionLine,
    });
    const heading = el(
      "div",
      { class: "toolbar" },
      el("h2", { class: "grow" }, isHistory ? "The conversation until then" : "The conversation"),
      el("a", { class: "button quiet", href: address("chat", { id: log }) }, icon("chat"), "Chat"),
      el(
        "a",
        { class: "button quiet", href: address("log", { id: log, event: chosen?.seq }) },
        icon("log"),
        "Log",
      ),
    );
    fill(this.#beside, heading, conversation.node);
  }
}

/** @param {Question} question */
function questionLine(question) {
  const heading = headingFor(question.kind, question.tool_use.name, question.reason);
  return el(
    "p",
    { class: "question-line" },
    icon("inbox"),
    el("span", { class: "grow" }, revealed(heading)),
    !question.is_open && badge(...verdictOn(question)), // its call's line has one while it is open
  );
}
