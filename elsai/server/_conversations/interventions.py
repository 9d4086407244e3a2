"""What an operator can do about a log as it stands, and doing it.

They act on what they have seen. So each act names the run that was the latest then, and is refused if the
log has gone on to another, or if somebody else was first.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from elsai._concurrency.threads import in_io_thread
from elsai.core.events import WaitStartedEvent
from elsai.core.loop.common import can_be_retried
from elsai.errors import ConcurrencyError, ConfigError, ConflictError
from elsai.runtime import Session
from elsai.runtime.log.rewinds import checked_rewind
from elsai.scheduling.obstacles import commit_if_unchanged
from elsai.scheduling.variations import variation_of
from elsai.server._conversations.people import Person
from elsai.server._conversations.reader import Snapshot
from elsai.server._conversations.refusals import Refusal, key_reused
from elsai.server._conversations.service import Service
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.sight import Sight
from elsai.server._conversations.submitting import Submitter
from elsai.stores._query.trials import is_made_by_an_eval
from elsai.stores._types import check_session_id
from elsai.stores.contract import Change, Plan

Action: TypeAlias = Literal["resume", "retry", "signal", "cancel", "rewind", "fork"]

_WHY_NOT: dict[Action, str] = {
    "resume": "There is nothing to resume. Somebody else may have been first.",
    "retry": "There is nothing to retry. Somebody else may have been first.",
    "signal": "The run no longer waits for that signal. Somebody else may have been first.",
    "cancel": "There is nothing to cancel: the run has ended.",
}


class Interventions:
    """One operator's, for one log. Making it does no I/O."""

    def __init__(self, service: Service, person: Person, name: str) -> None:
        self._service = service
        self._store = service.store
        self._person = person
        self._name = check_session_id(name)

    def offer(self) -> dict[str, Any]:
        """Say which actions can work now, or why none can. This blocks."""
        snapshot = self._snapshot()
        hindrance = self._hindrance(snapshot)
        return {
            "actions": [] if hindrance else self._actions(snapshot),
            "hindrance": hindrance,
            "signals": [
                {"wait": wait.id, "name": wait.signal, "schema": wait.schema}
                for wait in _signals_of(snapshot)
            ],
        }

    async def resume(self, run: int) -> None:
        """Leave a run that nobody is going on with to the workers."""
        session, snapshot = await self._session_for("resume", run)
        due = Change((), snapshot.head.status, Plan(session.agent_name, datetime.now(UTC)))
        workers = self._service.workers
        async with workers.room_for(self._name, self._person.account) as lack_of_room:
            if lack_of_room is not None:
                raise lack_of_room
            try:
                await in_io_thread(commit_if_unchanged, self._store, snapshot.head, due)
            except (ConcurrencyError, ConflictError):
                raise Refusal(409, _WHY_NOT["resume"]) from None
            await workers.ring(session.agent_name, self._name)

    async def retry(self, run: int) -> None:
        """Go on with a run that has failed, was cancelled or hit a limit."""
        session, _ = await self._session_for("retry", run)
        with _when_another_is_first(409, "retry"):
            await Submitter(session).retry()

    async def cancel(self, run: int) -> None:
        """Have that run ended. The prompts that wait behind it stay."""
        session, _ = await self._session_for("cancel", run)
        await Submitter(session).cancel_only(run)

    async def signal(self, run: int, wait_id: str, value: Any) -> None:
        """End a wait. Its id is the signal's key, so that of two operators' signals only one is left."""
        session, snapshot = await self._session_for("signal", run)
        wait = next((each for each in _signals_of(snapshot) if each.id == wait_id), None)
        if wait is None:
            raise Refusal(409, _WHY_NOT["signal"])
        with _when_another_is_first(key_reused().status, "signal"):
            await Submitter(session, f"console {wait.id}").signal(str(wait.signal), value)

    async def rewind(self, run: int, before: int, *, files: bool) -> bool:
        """Go back to before a run, and say whether that is done. It may have to wait for running tools."""
        session, _ = await self._session_for("rewind", run)
        receipt = await Submitter(session).rewind(before, files=files)
        return receipt.order is not None and receipt.order.settlement is not None

    async def _session_for(self, action: Action, run: int) -> tuple[ServedSession, Snapshot]:
        snapshot = await in_io_thread(self._snapshot_that_allows, action, run)
        return ServedSession(self._service, self._person, str(snapshot.agent), self._name), snapshot

    # The rest blocks

    def _snapshot_that_allows(self, action: Action, run: int) -> Snapshot:
        """A rewind is left to say for itself why it cannot be."""
        snapshot = self._snapshot()
        if hindrance := self._hindrance(snapshot):
            raise Refusal(409, hindrance)
        latest = snapshot.opening.invocation
        if run != latest:
            raise Refusal(409, f"Nothing was done, since run {latest} has begun meanwhile.")
        if action in _WHY_NOT and action not in self._actions(snapshot):
            raise Refusal(409, _WHY_NOT[action])
        return snapshot

    def _snapshot(self) -> Snapshot:
        """Sight comes first, since even the error of a damaged log would tell of it."""
        seen = Sight(self._store, self._person).head(self._name)
        snapshot = self._service.reader_of(self._name).snapshot() if seen.exists else None
        if snapshot is None or snapshot.head.log_id != seen.log_id:
            raise Refusal(404, "There is no such log.")
        return snapshot

    def _hindrance(self, snapshot: Snapshot) -> str | None:
        """Say why nothing can be done about a log here."""
        if snapshot.opening.parent is not None and not self._is_a_consoles_fork():
            return "This is a sub-agent's log. Act on its caller's."
        if any(is_made_by_an_eval(event.labels) for event in snapshot.fixed_by):
            return "An eval has made this log, so it can only be read."
        if snapshot.agent not in self._service.agents:
            return "Its agent is not served here, so it can only be read."
        return None

    def _actions(self, snapshot: Snapshot) -> list[Action]:
        is_about_to_go_on = self._service.reader_of(self._name).outlook().status == "running"
        can_work: dict[Action, bool] = {
            "resume": not is_about_to_go_on and self._can_be_resumed(snapshot),
            "retry": not is_about_to_go_on and can_be_retried(snapshot.head.status),
            "signal": bool(_signals_of(snapshot)),
            "cancel": snapshot.is_unfinished,
            "rewind": self._can_be_rewound(snapshot),
            "fork": self._person.may_answer_anything and snapshot.head.seq > 0,
        }
        return [action for action, can in can_work.items() if can]

    def _can_be_resumed(self, snapshot: Snapshot) -> bool:
        """Whether no worker is about to take an unfinished run, though one could."""
        head = snapshot.head
        was_left = head.listed_status == "abandoned" and head.plan.wake_at is None
        if not (was_left or head.listed_status == "stuck" or snapshot.waits.needs_resume):
            return False
        if self._is_a_consoles_fork():
            return True
        info = self._service.reader_of(self._name).info()
        is_anothers_fork = info is not None and info.source is not None and head.plan.agent is None
        return not (is_anothers_fork or snapshot.opening.has_invocation_state)

    def _can_be_rewound(self, snapshot: Snapshot) -> bool:
        """If the last prompt cannot be taken back, no earlier one can."""
        if not (snapshot.opening.workflow or snapshot.rewound):
            return snapshot.opening.invocation > 0
        try:
            checked_rewind(self._store, Session(self._store, self._name).state(), None)
        except ConfigError:
            return False
        return True

    def _is_a_consoles_fork(self) -> bool:
        return variation_of(self._store, self._name) is not None


def _signals_of(snapshot: Snapshot) -> list[WaitStartedEvent]:
    """List the waits for a signal. A client's result is not for an operator to make up."""
    return [wait for wait in snapshot.waits.open if wait.signal is not None and not wait.client]


@contextmanager
def _when_another_is_first(status: int, action: Action) -> Iterator[None]:
    """Put the refusal that the loser of a race gets in an operator's words."""
    try:
        yield
    except Refusal as refusal:
        if refusal.status != status:
            raise
        raise Refusal(409, _WHY_NOT[action]) from None
