"""Handing work to the workers, and hearing back. Results are read from the log."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any, Self

import temporalio.client
from attrs import frozen

from elsai._concurrency.threads import in_io_thread
from elsai.agent import _submission
from elsai.agent._submission import Request
from elsai.core import orders
from elsai.core.data.labels import freeze_labels
from elsai.core.data.messages import Json
from elsai.core.data.prompts import freeze_sent
from elsai.core.data.verdicts import Answer
from elsai.core.events import Event
from elsai.core.result import AgentResult
from elsai.errors import ConfigError
from elsai.runtime import Seed, Sender, Session, Terms
from elsai.runtime.output.live_log import live_log_of
from elsai.runtime.sending import given_or_new_key
from elsai.scheduling.roster import checked_name
from elsai.stores import Store
from elsai.stores._types import check_session_id
from elsai.temporal._bell import Bell, shared_store
from elsai.temporal._workflow import connect

_REMEMBERED_LOGS = 32


@frozen
class Submission:
    """A command that was handed in. Handing in its id again, for the same log, changes nothing."""

    session_id: str
    command_id: str


class Client:
    """Hands prompts, answers, signals and cancels to workers. Build one with `await Client.connect(...)`."""

    def __init__(self, temporal: temporalio.client.Client, store: Store | str) -> None:
        self._store = shared_store(store)
        self._bell = Bell(temporal, self._store)
        # Held, so that waiting for each of a log's prompts in turn folds its events only once.
        self._live_log = lru_cache(_REMEMBERED_LOGS)(partial(live_log_of, self._store))

    @classmethod
    async def connect(cls, temporal: str | temporalio.client.Client, store: Store | str) -> Self:
        """Connect to `temporal`, an address or Temporal's own client. `store` is the workers' PostgreSQL."""
        opened = shared_store(store)  # first, so that a wrong store is refused without a connection
        return cls(await connect(temporal), opened)

    async def submit(
        self,
        agent: str,
        prompt: str | Sequence[Json],
        *,
        session_id: str | None = None,
        command_id: str | None = None,
        limits: Mapping[str, float | None] | None = None,
        metadata: dict[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        due: float | timedelta | datetime | None = None,
    ) -> Submission:
        """Queue a prompt for the agent of that name. By default the log is named after the command."""
        key = given_or_new_key(command_id)
        session = self._session(key if session_id is None else session_id, labels)
        request = Request(prompt, limits=limits, metadata=metadata, key=key, due=due)
        return await self._submit(session, request, checked_name(agent))

    async def answer(
        self,
        session_id: str,
        answers: Mapping[str, Answer | Any],
        *,
        command_id: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Submission:
        """Answer a paused log, as `Agent.resume` does."""
        request = Request(answers=answers, metadata=metadata, key=given_or_new_key(command_id))
        return await self._submit(self._session(session_id), request)

    async def retry(
        self,
        session_id: str,
        *,
        command_id: str | None = None,
        limits: Mapping[str, float | None] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Submission:
        """Queue a `resume(retry=True)`, behind the prompts that wait."""
        request = Request(retry=True, limits=limits, metadata=metadata, key=given_or_new_key(command_id))
        return await self._submit(self._session(session_id), request)

    async def send(self, session_id: str, message: str | Sequence[Json]) -> bool:
        """Send a message as `Agent.send` does, and say whether a worker is running the log just now."""
        return await in_io_thread(self._session(session_id).send, freeze_sent(message))

    async def signal(
        self, session_id: str, name: str, value: Any = None, *, command_id: str | None = None
    ) -> Submission:
        """Give a value to the log's wait for this signal, as `Agent.signal` does."""
        key = given_or_new_key(command_id)
        session = self._session(session_id)
        await in_io_thread(Sender(session.live, session.seed).signal, name, value, key)
        await self._ring(session_id)
        return Submission(session_id, key)

    async def cancel(self, session_id: str, *, command_id: str | None = None) -> Submission:
        """End the log's invocation, and drop the prompts that are due."""
        key = given_or_new_key(command_id)
        await in_io_thread(_cancel, self._session(session_id), key)
        await self._ring(session_id)
        return Submission(session_id, key)

    async def wait(self, submission: Submission | str) -> AgentResult[Any]:
        """Give the result of a submission, or of a log's latest, once its invocation ends, pauses or sleeps.

        A failed run has the stop reason "error". A command that was refused raises `ConfigError`.
        """
        if isinstance(submission, Submission):
            session_id = submission.session_id
            order_id = orders.id_for(session_id, submission.command_id)
        else:
            session_id, order_id = check_session_id(submission), None  # which stands for the latest
        order = await in_io_thread(self._store.order, session_id, order_id)
        if order is None:
            what = "Nothing" if order_id is None else "Nothing like that"
            raise ConfigError(f"{what} was submitted to log {session_id!r}, or it was erased.")
        return await _submission.Submission(self._session(session_id), order, None).result_async()

    def events(self, session_id: str, after: int = 0) -> AsyncIterator[Event]:
        """Give the log's events past that `seq`, and then each new one, for ever."""
        return self._store.follow(session_id, after)

    def _session(self, session_id: str, labels: Mapping[str, str] | None = None) -> Session:
        live = self._live_log(check_session_id(session_id))
        return Session(self._store, live.session_id, seed=Seed((), freeze_labels(labels)))

    async def _submit(self, session: Session, request: Request, agent: str | None = None) -> Submission:
        await in_io_thread(_submission.submit, session, request, Terms(agent=agent))
        await self._ring(session.session_id)
        return Submission(session.session_id, str(request.key))

    async def _ring(self, session_id: str) -> None:
        head = await in_io_thread(self._store.head, session_id)
        if head.plan.agent is not None:
            await self._bell.ring(head.plan.agent, session_id)


def _cancel(session: Session, key: str) -> None:
    """Refuse a log that no worker would take, since `wait` would then never return."""
    head = session.store.head(session.session_id)
    if head.exists and not (head.plan.agent or session.live.latest_state().current.opening.agent_name):
        raise ConfigError(f"Workers find an agent by its name, and log {session.session_id!r} has none.")
    Sender(session.live, session.seed).cancel(Terms(key))
