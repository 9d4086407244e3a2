"""One look at a log, for an operator: a page of its conversation, what waits for it, and its questions."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from elsai.agent._agent import session_of
from elsai.core import events as e
from elsai.core import orders
from elsai.core.data.frozen import fingerprint
from elsai.core.loop.tools import seq_of_question
from elsai.core.result import interrupts_of
from elsai.runtime.log.intake import content_of, is_a_due_prompt
from elsai.runtime.marks import BY_KEY
from elsai.runtime.output.results import needs_resume
from elsai.server._conversations.attachments import words_of
from elsai.server._conversations.service import Service
from elsai.server._conversations.sight import Sight
from elsai.server._transcripts.entries import Entry, Queued
from elsai.server._transcripts.excerpts import excerpt
from elsai.server._transcripts.prompts import blocks_in, files_in, text_in, users_blocks
from elsai.server._transcripts.questions import Answer, Question, Questions, answer_in
from elsai.server._transcripts.stretches import Stretches
from elsai.server._transcripts.transcript import Transcript
from elsai.tools._tool import BaseTool


class Page(Struct):
    """The entries of the events from `start` on. If it `has_earlier` ones, those are before `start`."""

    start: int
    has_earlier: bool
    entries: list[Entry]


class Reading:
    """A log that is in sight, as of the event `seq`. Making it blocks, and so do its methods."""

    def __init__(self, service: Service, sight: Sight, log: str) -> None:
        self._service = service
        self._sight = sight
        self._store = store = service.store
        self.log = log
        # Orders are read first, so that one which is taken meanwhile shows in the events.
        self._orders = [
            (order, content_of(order, store, log))
            for lane in ("urgent", "mail", "queued")
            for order in store.waiting(log, lane)
        ]
        live = service.reader_of(log).live
        with live.lock:
            self.head = store.head(log)
            state = live.reader.refresh(self.head)
            self.seq = state.seq
            self._opening = state.current.opening
            self.agent = self._opening.agent_name or self.head.plan.agent
            self.labels = state.labels or self.head.labels
            self.is_a_fork = state.is_a_fork
            self.is_a_sub_agents = self._opening.parent is not None
            self.rewound = tuple(state.discarded)
            self.needs_resume = needs_resume(self.head, state)
            self.open_ids = {asked.id for asked in interrupts_of(state)}
            self._has_handed_off = state.active is not None
            self._sent = list(state.queue)
            self._offered_tools = () if state.settings is None else state.settings.tools
        self.events = Stretches(store, log, self.seq, self.rewound)
        self._waiting_answers = self._answers_among_the_orders()
        self._followed: dict[str, Question] = {}
        self._prompts: dict[int, str] = {}  # by run
        self._sub_agents: dict[str, Reading | None] = {}

    @property
    def version(self) -> str:
        """What changes when entries that were read before no longer hold: at a rewind, or in a new log."""
        return fingerprint([self.head.log_id, self.rewound[-1:]])

    def page(self, before: int | None = None, seen: int = 0) -> Page:
        """Give the entries of the events that `Stretches.page` does."""
        events = self.events.page(before, seen)
        if not events:
            return Page(1, False, [])
        start = events[0].seq
        speaker = self.events.speaker_at(start) if self._has_handed_off else self.agent
        transcript = Transcript(speaker, self.events.event_at)
        transcript.take_all(events)
        for question in transcript.questions.by_id.values():
            self._complete(question)
        has_earlier = any(event.invocation for event in self._earlier_than(start))
        return Page(start, has_earlier, transcript.entries())

    def _earlier_than(self, seq: int) -> Iterable[e.Event]:
        return (event for event in self.events.backwards(seq - 1) if not isinstance(event, e.RewoundEvent))

    def queued(self) -> list[Queued]:
        """List the sent messages and the prompts that the model has yet to get."""
        sent = {event.id: event.message for event in self._sent}
        for _, content in self._orders:
            if isinstance(content, orders.Message):
                sent.setdefault(content.event_id, content.frozen_message)
        queued = [_queued([message]) for message in sent.values()]
        for order, content in self._orders:
            if isinstance(content, orders.Prompt) and self._is_still_waiting(order.id):
                queued.append(_queued(content.messages, order.id, content.not_before))
        return queued

    def has_a_prompt_past(self, seq: int) -> bool:
        """Whether a run has begun after this event, or a prompt waits only for its turn."""
        if any(is_a_due_prompt(content) for _, content in self._orders):
            return True
        return any(isinstance(event, e.BeforeInvocationEvent) for event in self.events.onwards(seq + 1))

    def _is_still_waiting(self, order_id: str) -> bool:
        """Whether an order was yet to be logged at this reading's `seq`."""
        order = self._store.order(self.log, order_id)
        if order is None or order.settlement is None:
            return order is not None
        return order.settlement.seq is not None and order.settlement.seq >= self.seq

    # Questions

    def questions(self, ids: Iterable[str]) -> list[Question]:
        """Give those of these questions that the log has asked, in the order in which it did."""
        places = {name: seq_of_question(name) or 0 for name in ids}
        questions = []
        for name in sorted(places, key=places.__getitem__):
            if name not in self._followed and 0 < places[name] <= self.seq:
                self._followed |= self._follow(name, places[name])
            if (question := self._followed.get(name)) is not None:
                question.prompt = self._prompt_of(question.run)
                questions.append(self._complete(question))
        return questions

    def _prompt_of(self, run: int) -> str:
        if run not in self._prompts:
            is_at_hand = run == self._opening.invocation and not self._opening.goes_on
            opening = self._opening if is_at_hand else self.events.prompt_of(run, self.seq)
            self._prompts[run] = excerpt(words_of(blocks_in(opening)))
        return self._prompts[run]

    def _follow(self, question_id: str, seq: int) -> dict[str, Question]:
        """Read on from a question until nothing more can come of it, or of those asked beside it."""
        questions = Questions()
        for event in self.events.onwards(seq):
            questions.take(event)
            if question_id not in questions.by_id or isinstance(event, e.AfterInvocationEvent):
                break
            if isinstance(event, e.AfterToolsEvent) and all(each.answer for each in questions.by_id.values()):
                break
        return questions.by_id

    def _complete(self, question: Question) -> Question:
        """Add what a question's own events do not say."""
        if question.id in self.open_ids:  # even if it has an answer, which a fork has undone
            question.effect = None
            question.answer = self._waiting_answers.get(question.id) or self._expiry_of(question)
            question.is_open = question.answer is None
            question.schema = self._schema_for(question)
        elif question.approved_input is not None and (original := self._original_of(question)) is not None:
            was_asked_again = question.effect is not None and question.effect.kind == "asked_again"
            if original.effect is not None and not was_asked_again:
                question.effect = original.effect
        return question

    def _answers_among_the_orders(self) -> dict[str, Answer]:
        """Of two that wait for one question, the first will count."""
        answers: dict[str, Answer] = {}
        for order, content in sorted(self._orders, key=lambda each: each[0].number):
            if not isinstance(content, orders.Answers):
                continue
            for event in map(e.Event.from_dict, content.answers):
                assert isinstance(event, e.AnswerEvent) and order.received is not None
                by = content.metadata.get(BY_KEY)
                answer = replace(
                    answer_in(event), time=order.received, by=by, key=content.key, is_waiting=True
                )
                answers.setdefault(event.id, answer)
        return answers

    def _expiry_of(self, question: Question) -> Answer | None:
        """A question is over at its deadline, however late a worker comes to log that."""
        if question.expires is not None and question.expires <= self._store.now():
            return Answer("expired", question.expires)
        return None

    def _original_of(self, question: Question) -> Question | None:
        """Give a sub-agent's question as its own log has it."""
        sub_agent = self._sub_agent_of(question)
        if sub_agent is None or question.child_question is None:
            return None
        return next(iter(sub_agent.questions([question.child_question])), None)

    def _sub_agent_of(self, question: Question) -> "Reading | None":
        log = question.child
        if log is not None and log not in self._sub_agents:
            is_there = self._sight.head(log).exists
            self._sub_agents[log] = Reading(self._service, self._sight, log) if is_there else None
        return None if log is None else self._sub_agents[log]

    def _schema_for(self, question: Question) -> Any:
        """Find a tool's schema where its model was given that, or for a workflow in the served agent."""
        if question.kind == "question":
            return question.tool_use["input"].get("schema")
        if question.child is None:
            specs = list(self._offered_tools)
        else:
            original = self._original_of(question)
            if original is not None and original.schema is not None:
                return original.schema
            specs = []
        if self.agent is not None and self.agent in self._service.agents:
            agents = session_of(self._service.agents[self.agent]).definition.known_agents()
            specs += [
                tool.spec for each in agents for tool in each.known_tools() if isinstance(tool, BaseTool)
            ]
        return next((spec.input_schema for spec in specs if spec.name == question.tool_use["name"]), None)


def _queued(messages: Iterable[Any], order: str | None = None, not_before: datetime | None = None) -> Queued:
    blocks = users_blocks(messages)
    return Queued(text_in(blocks), files_in(blocks), order, not_before)
