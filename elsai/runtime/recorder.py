"""Appending an event, and showing it to the store, the subscribers and the hooks, in that order.

Events wait for a commit until an effect or a hook needs one. Hooks run before the next event is
appended, so they are never nested, and the next event is proof that they finished.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from elsai.core import events as e
from elsai.core.model import Failure
from elsai.core.state import State
from elsai.core.values import Draft
from elsai.errors import ConcurrencyError
from elsai.hooks._registry import HookContext, HookRegistry
from elsai.runtime.control import CANCEL, LEAVE, Control
from elsai.runtime.journal import Journal
from elsai.runtime.judge import Judge, call_hook
from elsai.runtime.setup import DRAFT
from elsai.runtime.stream import Stream
from elsai.runtime.subscriptions import QUEUE_LIMIT, Subscribers, report
from elsai.tools._tool import Tool

T = TypeVar("T")

GRACE_SECONDS = 1  # for a hook that begins when the run is already ending
CUT_OFF = Failure("CancelledError", "The run was cancelled before the hooks finished.")


class Recorder:
    state: State
    tools: Mapping[str, Tool]

    def __init__(
        self,
        journal: Journal,
        subscribers: Subscribers,
        hooks: HookRegistry,
        context: HookContext,
        control: Control,
        stream: Stream | None,
    ) -> None:
        self.journal, self.hooks, self.context, self.stream = journal, hooks, context, stream
        self.hook_error: Exception | None = None
        self._subscribers, self._control = subscribers, control

    async def open(self, *, force: bool, after: int | None) -> None:
        journal = self.journal
        self.state = await self.off_loop(lambda: journal.open(self._control.cancel, force=force))
        if after not in (None, self.state.seq - len(journal.pending)):  # a seed is not stored yet
            raise ConcurrencyError(f"Log {journal.session_id!r} has moved on since event {after}.")
        seen = self._subscribers.oldest_seen()
        if seen is not None and seen < self.state.seq:
            missed = await self.off_loop(lambda: list(journal.store.read(journal.session_id, seen)))
            self._subscribers.publish_missed(missed)
        if seeded := journal.pending[:]:
            await self._show(seeded)

    async def close(self) -> None:
        await self.off_loop(self.journal.close)

    async def drain(self) -> None:
        if self._subscribers.working:
            await self._subscribers.drain()

    async def record(self, *events: e.Event) -> None:
        """Append events that belong in one commit. Only the last of them may be open to verdicts."""
        hooks, hooked = self.hooks._table, False
        for event in events:
            self.journal.append(event)
            hooked = hooked or type(event) in hooks
        if hooked:
            await self._show(events)

    async def commit(self) -> None:
        journal = self.journal
        if not journal.pending:
            return
        if journal.store.blocking:
            try:
                await self._control.settle(journal.begin_commit())
            except Exception as error:
                journal.fail(error)
            events = journal.committed()
        else:
            events = journal.commit()
        self._subscribers.publish(events)
        if self.stream is not None:
            self.stream.publish(events)
        if self._subscribers.working:
            with self._control.interruptible(LEAVE):
                await self._subscribers.drain(QUEUE_LIMIT)

    def awaits_hooks(self) -> bool:
        return type(self.state.unjudged) in self.hooks._table

    async def judge_again(self) -> None:
        """After a crash, hooks get the event that was neither judged nor acted on."""
        event = self.state.unjudged
        if event is not None and self.awaits_hooks():
            await self.commit()
            await self._judge(event)

    async def withhold_unguarded(self) -> None:
        """Content that was meant for hooks which this agent lacks stays out of the history."""
        event = self.state.unjudged
        if event and not self.awaits_hooks() and type(event).__name__ in self.state.run.opening.guarded:
            await self._withhold(event, None)

    async def mark_judged(self) -> None:
        """No later event will show that the last one's hooks finished, and a resume must not repeat them."""
        if self.state.unjudged is not None and self.awaits_hooks():
            await self.record(e.VerdictEvent(subject=self.state.unjudged.seq))

    async def _show(self, events: Sequence[e.Event]) -> None:
        await self.commit()
        for event in events:
            if type(event) in self.hooks._table:
                await (self._judge(event) if event is self.state.unjudged else self._observe(event))

    async def _judge(self, event: e.Event) -> None:
        draft = Draft(self.state)
        judge = Judge(event, self.state, self.tools, self._context(draft))
        token, failure = DRAFT.set(draft), None
        try:
            threshold = CANCEL if self.state.interrupts() else LEAVE  # a pause waits for its hooks
            with self._control.interruptible(threshold, GRACE_SECONDS * bool(self._control.wish)):
                await judge.hear(self.hooks._table[type(event)])
        except Exception as error:
            self.hook_error, failure = self.hook_error or error, Failure.of(error)
        finally:
            DRAFT.reset(token)
        if failure is not None:
            await self.record(e.VerdictEvent(subject=event.seq, failed_hook=judge.speaking, error=failure))
        elif self._control.interrupted:
            if self._control.wish is LEAVE and self.state.interrupts():
                raise Unjudged
            await self._withhold(event, judge.speaking)
        elif (writes := draft.events()) or judge.rulings:
            await self.record(e.VerdictEvent(subject=event.seq, rulings=tuple(judge.rulings)), *writes)

    async def _withhold(self, event: e.Event, hook: str | None) -> None:
        cancel = [] if self.state.run.cancelled else [e.CancelRequestedEvent()]
        await self.record(*cancel, e.VerdictEvent(subject=event.seq, failed_hook=hook, error=CUT_OFF))

    async def _observe(self, event: e.Event) -> None:
        """What these hooks return or raise changes nothing. They may write state once the run is over."""
        draft = Draft(self.state) if isinstance(event, e.AfterInvocationEvent) else None
        token = DRAFT.set(draft)
        try:
            with self._control.interruptible(LEAVE, GRACE_SECONDS):
                await observe(self.hooks, event, self._context(draft) if draft else self.context)
        finally:
            DRAFT.reset(token)
        if draft is not None:
            await self.record(*draft.events())

    def _context(self, draft: Draft) -> HookContext:
        return HookContext(self.context.agent, draft, self.context.invocation_state)

    async def off_loop(self, call: Callable[[], T]) -> T:
        if not self.journal.store.blocking:
            return call()
        return await self._control.settle(asyncio.get_running_loop().run_in_executor(None, call))


class Unjudged(Exception):
    """The caller left during a hook, and a person's question must survive: stop as a crash would."""


async def observe(hooks: HookRegistry, event: e.Event, context: HookContext) -> None:
    for hook in hooks._table.get(type(event), ()):
        try:
            await call_hook(hook, event, context)
        except Exception:
            report(hook, event)
