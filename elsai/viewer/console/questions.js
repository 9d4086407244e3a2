// Questions as cards, to approve, edit or deny.
//
// No card may slide under a pointer that is about to approve another. So a new card goes last, no card ever
// gets smaller, and one whose question is over stays where it is, and says how that ended.

const keyOfQuestion = (question) => JSON.stringify([question.log.session_id, question.id]);

// The cards in one box, which may hold other things too.
class QuestionCards {
  constructor(box, onAnswered, signal) {
    this.box = box;
    this.onAnswered = onAnswered;
    this.signal = signal;
    this.byKey = new Map();
  }

  get all() {
    return [...this.byKey.values()];
  }

  hasOpen() {
    return this.all.some((card) => !card.isSettled);
  }

  hasSettled() {
    return this.all.some((card) => card.isSettled);
  }

  // Gives a card to each question that has none, and says whether there was such a question.
  add(questions) {
    const fresh = questions.filter((question) => !this.byKey.has(keyOfQuestion(question)));
    for (const question of fresh) {
      const card = new QuestionCard(question, this.onAnswered, this.signal);
      this.byKey.set(keyOfQuestion(question), card);
      this.box.append(card.node);
    }
    return fresh.length > 0;
  }

  // Finds out what has become of the questions that are no longer listed.
  async settleAllBut(listed) {
    const listedKeys = new Set(listed.map(keyOfQuestion));
    for (const [key, card] of this.byKey) {
      const isMissing = !listedKeys.has(key) && !card.isSettled;
      if (isMissing && !card.isSending) await card.settleIfOver();
    }
  }

  removeSettled() {
    for (const [key, card] of this.byKey) {
      if (!card.isSettled) continue;
      card.node.remove();
      this.byKey.delete(key);
    }
  }
}

class QuestionCard {
  isSettled = false;
  isSending = false;
  wasAnsweredHere = false;

  constructor(question, onAnswered, signal) {
    this.question = question;
    this.onAnswered = onAnswered;
    this.signal = signal;
    this.form = answerForm(question, (answerOf) => this.send(answerOf));
    this.problem = problemNode();
    this.outcome = el("p", { class: "outcome", role: "status" });
    this.node = el(
      "article",
      { class: "question", tabindex: -1 },
      questionHeading(question),
      longText(question.reason),
      this.form.shown,
      this.form.editor,
      el("div", { class: "answer" }, this.form.controls, this.outcome),
      this.problem,
    );
    keepFromShrinking(this.node);
  }

  // `answerOf` gives the answer as JSON text, or throws a Refusal.
  async send(answerOf) {
    if (this.isSending || this.isSettled) return;
    const { log, id } = this.question;
    let failure = null;
    this.showSending(true);
    try {
      const body = `{"answers":{${JSON.stringify(id)}:${answerOf()}}}`;
      await call(`${sessionPath(log.agent, log.session_id)}/runs`, { body });
      this.wasAnsweredHere = true;
    } catch (error) {
      failure = error;
    }

    // If the answer was refused, someone else may have been quicker. If these fail, the next update says so.
    await this.settleIfOver().catch(() => {});
    this.showSending(false);
    if (failure && !this.isSettled) showProblem(this.problem, failure);
    await this.onAnswered().catch(() => {});
  }

  showSending(isSending) {
    this.isSending = isSending;
    this.node.ariaBusy = isSending;
    if (isSending) this.problem.hidden = true;
  }

  // A question that is not listed may still wait, as it does while its run is busy with another answer.
  async settleIfOver() {
    const query = new URLSearchParams({ id: this.question.log.session_id, question: this.question.id });
    const ending = await get(`console/outcome?${query}`, this.signal);
    if (ending.outcome === "waiting" || this.isSettled) return;

    this.isSettled = true;
    if (this.node.contains(document.activeElement)) this.node.focus({ preventScroll: true });
    this.form.close();
    this.problem.hidden = true;
    this.node.classList.add("settled", ending.outcome);
    this.outcome.textContent = outcomeText(ending, this.question, this.wasAnsweredHere);
    this.outcome.title = this.outcome.textContent;
  }
}

function keepFromShrinking(node) {
  const keepHeight = () => (node.style.minHeight = `${node.getBoundingClientRect().height}px`);
  new ResizeObserver(keepHeight).observe(node);
}

function questionHeading({ log, kind, name, expires }) {
  const forkBadge = log.labels?.fork_of && el("span", { class: "badge warning" }, "in a fork");
  return [
    el("h2", {}, kind === "question" ? "A question" : name, " ", forkBadge),
    el(
      "p",
      { class: "lead" },
      el("span", {}, log.agent),
      el("a", { href: logHash(log.session_id) }, log.session_id),
      labelNodes(log.labels ?? {}),
      log.last_active && el("span", {}, `since ${new Date(log.last_active).toLocaleString()}`),
      expires && el("span", {}, `expires ${new Date(expires).toLocaleString()}`),
    ),
  ];
}

// What is asked, the box to edit it or to answer in, and the buttons. `close` ends their use.
function answerForm({ log, kind, input }, send) {
  const isACall = kind !== "question";
  const wantsValue = !isACall && input.schema !== undefined;
  const shown = isACall ? jsonText(input, 5000) : wantsValue && jsonText(input.schema);
  const editor = el("textarea", { rows: 6, hidden: !wantsValue, spellcheck: "false", "aria-label": wantsValue ? "Your answer" : "The call's input" });
  editor.value = wantsValue ? "" : JSON.stringify(input, null, 2);
  const why = el("input", { placeholder: "Why not? The model is told.", "aria-label": "The reason for denying it" });

  // The text goes as it was typed, since JavaScript would round a long number.
  const typedJson = () => {
    if (wantsValue && input.schema.type === "string") return JSON.stringify(editor.value);
    try {
      JSON.parse(editor.value);
    } catch (error) {
      throw new Refusal(`That is not JSON: ${error.message}`);
    }
    return editor.value;
  };
  const yes = () => (editor.hidden ? "true" : `{"${wantsValue ? "respond" : "replace"}":${typedJson()}}`);
  const no = () => JSON.stringify(why.value ? { deny: why.value } : false);

  const approveAsAsked = { crash: "Run it again", question: wantsValue ? "Answer" : "Yes" }[kind] ?? "Approve";
  const approve = el("button", { class: "main", onclick: () => send(yes) }, approveAsAsked);
  const deny = el("button", { onclick: () => send(no) }, isACall ? "Deny" : "No");
  const edit = el("button", { hidden: !isACall || !operator.may_answer_anything }, "Edit");
  const always = (scope, text) =>
    el("button", { title: "For the rest of this session", onclick: () => send(() => JSON.stringify({ always: scope })) }, text);
  const mayStand = kind === "approval" && operator.may_answer_anything;
  const standing = mayStand ? [always("input", "Always this input"), always("tool", "Always this tool")] : [];
  const showEditor = (isEditing) => {
    editor.hidden = !isEditing;
    shown.hidden = isEditing;
    for (const button of standing) button.hidden = isEditing;
    approve.textContent = isEditing ? "Approve as edited" : approveAsAsked;
    edit.textContent = isEditing ? "Undo the edit" : "Edit";
    if (isEditing) editor.focus({ preventScroll: true });
  };
  edit.onclick = () => showEditor(editor.hidden);
  why.onkeydown = (key) => {
    if (key.key === "Enter" && why.value) deny.click();
  };

  const controls = agentNamed(log.agent)
    ? el("div", { class: "toolbar" }, approve, edit, isACall && why, deny, ...standing)
    : el("p", { class: "soft" }, "Its agent is not served here. Answer with elsai resume, or serve its file.");
  const close = () => {
    if (isACall) showEditor(false); // or an edit that was never sent would look approved
    editor.disabled = true;
    for (const control of controls.children) control.disabled = true;
  };
  return { shown, editor, controls, close };
}

function outcomeText({ outcome, by, detail }, { kind }, wasAnsweredHere) {
  if (outcome === "erased") return "Its log was erased.";
  if (outcome === "expired") return "Expired, with no answer.";
  if (outcome === "cancelled") return "Cancelled, with no answer.";
  const isACall = kind !== "question";
  const what = {
    approved: isACall ? "Approved" : "Answered yes",
    denied: isACall ? "Denied" : "Answered no",
    edited: "Approved as edited",
    answered: "Answered",
  }[outcome];
  const who = wasAnsweredHere ? "by you" : byWhom(by);
  return detail ? `${what} ${who}: ${detail}` : `${what} ${who}.`;
}

function byWhom(signature) {
  if (signature === "operator") return "by an operator";
  const name = signature?.match(/^(?:caller|operator):(.*)$/s)?.[1];
  return name ? `by ${name}` : "elsewhere";
}
