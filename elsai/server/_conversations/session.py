"""One person's request about one session. A `Submitter` leaves its order, and this reads it.

Only `history` reads far back. Each request looks at the log first, and is refused one that is not this
person's and this agent's.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

from elsai._concurrency.threads import call_store
from elsai._concurrency.waiters import growing_pauses
from elsai.agent._agent import session_of
from elsai.core import orders
from elsai.core.data.frozen import fingerprint
from elsai.core.data.messages import LoggedMessage
from elsai.core.events import AnswerEvent, Event, InterruptEvent
from elsai.core.interrupt import Interrupt, interrupt_of
from elsai.runtime import Sender
from elsai.runtime.log.intake import due_prompts, is_to_be_erased
from elsai.runtime.marks import BY_KEY, CALLERS_MAIL
from elsai.server._conversations.following import Follower, Moment
from elsai.server._conversations.people import Person, permits
from elsai.server._conversations.reader import Snapshot
from elsai.server._conversations.refusals import Refusal, being_erased, no_such_session
from elsai.server._conversations.service import Service, View
from elsai.server._conversations.settling import SettlementWaiter, seq_before
from elsai.server._conversations.shown import Conversation, Happening, Rewound
from elsai.server._conversations.sight import Sight, find_log
from elsai.stores import LogInfo
from elsai.stores.contract import Order


class History(NamedTuple):
    """A session as of the event `seq`. `error` says why it has failed or is stuck, to the operator alone."""

    status: str
    seq: int
    happenings: list[Happening]
    queued: list[LoggedMessage]
    waiting_for: dict[str, Any]
    error: str | None


class ServedSession:
    """The session that a person knows by this `name`. Use `find` for a name that a caller has chosen."""

    snapshot: Snapshot
    """As the latest look has found the log."""

    def __init__(
        self, service: Service, person: Person, agent_name: str, name: str, *, is_named_here: bool = False
    ) -> None:
        """If it `is_named_here`, the server has just made that name up."""
        self.may_create = person.may_name_a_log or is_named_here
        self.name = name
        self.person = person
        self.service = service
        self.agent_name = agent_name
        self.template = session_of(service.agent_named(agent_name))
        self._use_log(person.log_for(agent_name, name))
        self._info: LogInfo | None = None

    @classmethod
    async def find(
        cls, service: Service, person: Person, agent_name: str, name: str, *, is_named_here: bool = False
    ) -> Self:
        """Give the person's own session, even if a namesake in another tenant has one of that name."""
        served = cls(service, person, agent_name, name, is_named_here=is_named_here)
        if person.callers_tenant is not None:
            store = service.store
            served._use_log(await call_store(store, find_log, store, person, agent_name, name))
        return served

    def _use_log(self, log: str) -> None:
        self.log = log
        self.reader = self.service.reader_of(log)
        self.waiter = SettlementWaiter(self.reader)

    async def look(self, *, must_exist: bool = True) -> Snapshot:
        """Say how the log stands, unless it is not for this request."""
        return await self.reader.call(self.checked_snapshot, must_exist)

    def checked_snapshot(self, must_exist: bool) -> Snapshot:
        """Do as `look` does. This blocks."""
        may_be_anothers = not self.may_create  # since whoever may has a right to that name
        snapshot = self._snapshot_in_sight() if may_be_anothers else self.reader.snapshot()
        if is_to_be_erased(self.service.store, snapshot.head):
            raise no_such_session() if must_exist else being_erased()
        if snapshot.head.exists:
            self._require_a_callers_labels(snapshot)
        elif must_exist:
            raise no_such_session()
        if snapshot.agent not in (None, self.agent_name):
            raise Refusal(409, f"This session belongs to the agent {snapshot.agent!r}.")
        self.snapshot = snapshot
        return snapshot

    def _require_a_callers_labels(self, snapshot: Snapshot) -> None:
        if self.person.is_operator:
            return
        key = self.person.label_that_differs(snapshot.fixed_by, self.template.definition.labels)
        if key is not None:
            raise Refusal(403, f"This session was begun with another {key!r}. Begin a new one.")

    def _snapshot_in_sight(self) -> Snapshot:
        """Sight comes first, since even the error of a damaged log would tell of it."""
        seen = Sight(self.service.store, self.person).head(self.log)
        if not seen.exists:
            raise no_such_session()
        snapshot = self.reader.snapshot()
        if snapshot.head.log_id != seen.log_id:
            raise no_such_session()
        return snapshot

    async def may_answer(self, interrupt: Interrupt) -> bool:
        """Whether the person may see a question's call, and answer it."""
        person = self.person
        rule = self.service.may_answer if person.operator is None else person.operator.may_answer
        if person.may_answer_anything or rule is None:
            return person.may_answer_anything
        self._info = self._info or await self.reader.call(self.reader.info)
        return self._info is not None and await permits(rule, person, self._info, interrupt)

    async def has_missed_a_question(self) -> bool:
        """Whether a bare yes may be meant for a question that has expired, or that another has answered."""
        snapshot = self.snapshot
        events = await self.reader.call(self.reader.events_of, snapshot.opening.invocation, snapshot)
        questions = {each.id: each for each in events if isinstance(each, InterruptEvent)}
        for answer in reversed(_given_or_expired(events)):
            if not answer.expired and answer.metadata.get(BY_KEY) == self.person.signature:
                return False
            if await self.may_answer(interrupt_of(questions[answer.id])):
                return True
        return False

    async def own_questions(self) -> list[Interrupt]:
        """List the questions that were open at the latest look, and that the person may answer."""
        return [asked for asked in self.snapshot.interrupts if await self.may_answer(asked)]

    async def follow(
        self, after: int, order: Order | None = None, *, one_run: bool = True
    ) -> AsyncGenerator[Moment, None]:
        """Yield what happens past a `seq`, or past wherever the log takes an `order`, and last the result.

        It goes on through any gap with no writer, until the log is done, paused, asleep or stuck. With
        `one_run`, it stops at the end of the first invocation, though another may have begun.
        """
        if order is not None and (seq := seq_before(await self.waiter.wait(order))) is not None:
            after = seq
        has_rewound = order is not None and order.kind == "rewind"
        snapshot = await self.look() if has_rewound else self.snapshot
        if order is not None and order.kind in ("prompt", "retry"):
            start = min(after, snapshot.head.seq)
        elif after >= snapshot.start:
            start = snapshot.start
        else:
            start = await self.reader.call(self.reader.start_of_invocation_at, after)
        view = View(self.person, snapshot.opening, start, self._guarded_at(start), snapshot.rewound)
        follower = self._follower_from(start, view.guarded)
        bookmark = self.service.take_bookmark(self.log, view)
        if bookmark is not None and bookmark.seq <= after:
            await follower.skip_to(bookmark)
        async with aclosing(follower.moments(after, self.waiter.seat, one_run=one_run)) as moments:
            async for moment in moments:
                if moment.result is not None and (bookmark := follower.bookmark()) is not None:
                    self.service.keep_bookmark(self.log, view, bookmark)
                yield moment

    async def latest_run(self) -> tuple[int, Order | None]:
        """Say where to follow the latest run from, even if no worker has begun it yet."""
        snapshot = await self.look()
        if snapshot.is_unfinished:
            return snapshot.start, None
        due = await self.reader.call(partial(due_prompts, self.service.store, self.log, limit=1))
        return (snapshot.head.seq, due[0]) if due else ((await self.look()).start, None)

    async def wait_until_closed(self, question_id: str) -> None:
        """Wait until a question is answered through any server, or expires, or its run ends."""
        pauses = growing_pauses()
        while any(asked.id == question_id for asked in (await self.look()).interrupts):
            await asyncio.sleep(next(pauses))

    async def history(self) -> History:
        """Give all of the conversation that stands. This reads the whole log."""
        reader = self.reader
        outlook = await reader.call(reader.outlook)  # first, so that a run is never over before its end shows
        snapshot = await self.look()
        seq = snapshot.head.seq
        events = await reader.call(lambda: list(islice(self.service.store.read(self.log), seq)))
        follower = self._follower_from(0, self._guarded_at(0))
        happenings = [each for event in events for each in (await follower.take(event)).happenings]
        error = snapshot.head.plan.obstacle or snapshot.error
        return History(
            outlook._replace(head=snapshot.head).status,
            seq,
            [each for each in happenings if not isinstance(each, Rewound)],
            await reader.call(self._queued),
            follower.waiting_for(snapshot.interrupts, snapshot.waits),
            str(error) if error and self.person.is_operator else None,
        )

    async def so_far(self, invocation: int) -> tuple[list[Happening], dict[str, Any]]:
        """Give what one invocation has shown as of the latest look, and its result by then."""
        snapshot = self.snapshot
        events = await self.reader.call(self.reader.events_of, invocation, snapshot)
        start = events[0].seq - 1
        follower = self._follower_from(start, self._guarded_at(start))
        happenings = [each for event in events for each in (await follower.take(event)).happenings]
        return happenings, follower.result_at(events[-1], snapshot)

    def _queued(self) -> list[LoggedMessage]:
        """List the person's sent messages that are not in the log yet. This blocks."""
        prefix = "" if self.person.is_operator else CALLERS_MAIL
        mail = Sender(self.reader.live, self.template.seed).waiting_mail()
        messages = (each for each in mail if isinstance(each, orders.Message))
        return [each.frozen_message for each in messages if each.event_id.startswith(prefix)]

    def _follower_from(self, start: int, guarded: Iterable[str]) -> Follower:
        conversation = Conversation(self.person, self.service.show_tools, guarded, self.snapshot.rewound)
        return Follower(self.reader, start, conversation, self.may_answer, self.template.definition.output)

    def _guarded_at(self, start: int) -> list[str]:
        """Name the events that the team guards today, and those that the log has as guarded by then."""
        members = self.template.definition.all_members()
        tables = [self.template.hooks, *(member.hooks for member in members)]
        guarded = [name for table in tables for name in table.hooked_events()]
        return guarded + [name for name, seq in self.snapshot.guarded_since.items() if seq <= start]


def _given_or_expired(events: Iterable[Event]) -> list[AnswerEvent]:
    """List the answers, but for those that a standing approval has given."""
    return [each for each in events if isinstance(each, AnswerEvent) and each.approved_by is None]


def name_for(request: object, person: Person, agent_name: str) -> str:
    """Make up the name of a session for a request that names none, so that a repeat comes to the same one.

    The sender has a hash of their own in it, so that no choice of request gives another person's name.
    """
    sender = [agent_name, person.account]
    return fingerprint(sender) + fingerprint([sender, request])
