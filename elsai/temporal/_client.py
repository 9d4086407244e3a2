"""Handing work to the workers, and hearing back. Results are read from the log."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

import temporalio.client
from attrs import frozen
from temporalio.service import RPCError

from elsai.agent._assembly import logged_metadata, mapping
from elsai.core.events import Event
from elsai.core.evolve import evolve
from elsai.core.frozen import admit
from elsai.core.limits import merge_limits
from elsai.core.messages import Json, admit_prompt
from elsai.core.result import AgentResult, result_of
from elsai.core.state import State
from elsai.core.verdicts import Answer
from elsai.errors import ConfigError, ElsaiError
from elsai.runtime import orders
from elsai.stores import Store
from elsai.stores._open import open_store
from elsai.stores._store import check_session_id
from elsai.temporal._inbox import Inbox, Kind
from elsai.temporal._workflow import LogWorkflow, connect, queue_of, workflow_of


@frozen
class Submission:
    """A command that was handed in. Handing in its id again, for the same log, changes nothing."""

    session_id: str
    command_id: str


class Client:
    """Build one with `await Client.connect(...)`."""

    def __init__(self, temporal: temporalio.client.Client, store: Store | str) -> None:
        self._temporal, self._inbox = temporal, Inbox(open_store(store))

    @classmethod
    async def connect(cls, temporal: str | temporalio.client.Client, store: Store | str) -> Self:
        """`temporal` is an address or Temporal's own client, and `store` the workers' PostgreSQL."""
        inbox = Inbox(open_store(store))
        return cls(await connect(temporal), inbox.store)

    async def submit(
        self,
        agent: str,
        prompt: str | Sequence[Json],
        *,
        session_id: str | None = None,
        command_id: str | None = None,
        limits: Mapping[str, int | None] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Submission:
        """Queue a prompt for the agent of that name. By default the log is named after the command."""
        queue_of(agent)
        merge_limits(limits)
        payload = {
            "messages": admit_prompt(prompt),
            "limits": admit(limits, "limits"),
            "metadata": logged_metadata(metadata),
        }
        command_id = _command_id(command_id)
        submission = Submission(
            check_session_id(command_id if session_id is None else session_id), command_id
        )
        latest = await asyncio.to_thread(self._inbox.latest, submission.session_id)
        if latest is not None and latest.agent != agent:
            raise ConfigError(f"Log {submission.session_id!r} belongs to the agent {latest.agent!r}.")
        return await self._send(submission, agent, "prompt", payload)

    async def answer(
        self,
        session_id: str,
        answers: Mapping[str, Answer],
        *,
        command_id: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Submission:
        """Answer a paused log, as `Agent.resume` does."""
        submission = Submission(check_session_id(session_id), _command_id(command_id))
        state = await asyncio.to_thread(self._state, session_id)
        payload: dict[str, Any] = {
            "after": state.seq,
            "invocation": state.invocation,
            "metadata": logged_metadata(metadata),
        }
        if await asyncio.to_thread(self._inbox.find, session_id, submission.command_id) is None:
            if not mapping("answers", answers):
                raise ConfigError("There are no answers to give.")
            payload["answers"] = [
                event.to_dict() for event in orders.answers(orders.Resume(answers=answers), state, None)
            ]
        return await self._send(submission, await self._agent_of(session_id), "answer", payload)

    async def cancel(self, session_id: str, *, command_id: str | None = None) -> Submission:
        """End the log's invocation, and drop the prompts that are queued for it."""
        submission = Submission(check_session_id(session_id), _command_id(command_id))
        return await self._send(submission, await self._agent_of(session_id), "cancel", {})

    async def wait(self, submission: Submission | str) -> AgentResult[Any]:
        """The result of a submission, or of a log's latest one, once its invocation has ended or paused.

        A failed run has the stop reason "error". A command that was refused raises `ConfigError`.
        """
        delay = 0.02
        while (result := await asyncio.to_thread(self._outcome, submission)) is None:
            await asyncio.sleep(delay := min(delay * 1.5, 0.5))
        return result

    def events(self, session_id: str, after: int = 0) -> AsyncIterator[Event]:
        """The log's events past that `seq`, and then each new one, for ever."""
        return self._inbox.store.follow(session_id, after)

    def _outcome(self, submission: Submission | str) -> AgentResult[Any] | None:
        inbox, store = self._inbox, self._inbox.store
        session_id = submission if isinstance(submission, str) else submission.session_id
        command = (
            inbox.latest(session_id)
            if isinstance(submission, str)
            else inbox.find(session_id, submission.command_id)
        )
        if command is None:
            raise ConfigError(f"Nothing like that was submitted to log {session_id!r}.")
        if command.refusal is not None:
            raise ConfigError(f"The {command.kind} for log {session_id!r} was refused. {command.refusal}")
        if command.invocation is None or any(other.kind != "prompt" for other in inbox.pending(session_id)):
            return None
        head = inbox.extras.head(session_id)
        if head is None:
            raise ConfigError(f"Log {session_id!r} is empty: it was cancelled before it began.")
        if head.status == "unfinished" or (head.status == "paused" and head.writer is not None):
            last = next(store.read(session_id, head.seq - 1))
            if last.invocation == command.invocation:
                return None
        result = result_of(self._state(session_id, command.invocation))
        return None if result.stop_reason == "suspended" else result

    def _state(self, session_id: str, invocation: float = float("inf")) -> State:
        store = self._inbox.store
        state = self._inbox.extras.checkpoint(session_id)
        if state is None or state.invocation > invocation:
            state = State(session_id)
        for event in store.read(session_id, state.seq):
            if event.invocation > invocation:
                break
            evolve(state, event)
        return state

    async def _agent_of(self, session_id: str) -> str:
        latest = await asyncio.to_thread(self._inbox.latest, session_id)
        name = (
            latest.agent
            if latest
            else (await asyncio.to_thread(self._state, session_id)).run.opening.agent_name
        )
        if name is None:
            raise ConfigError(f"There is no log {session_id!r} of a named agent in {self._inbox.store}.")
        return name

    async def _send(
        self, submission: Submission, agent: str, kind: Kind, payload: dict[str, Any]
    ) -> Submission:
        session_id = submission.session_id
        await asyncio.to_thread(self._inbox.put, session_id, submission.command_id, agent, kind, payload)
        try:
            await self._temporal.start_workflow(
                LogWorkflow.run,
                session_id,
                id=workflow_of(agent, session_id),
                task_queue=queue_of(agent),
                task_timeout=timedelta(seconds=5),
                start_signal="wake",
            )
        except RPCError as error:
            raise ElsaiError(
                f"The {kind} is stored, but Temporal was not told ({error}). "
                f"Send it again with the command id {submission.command_id!r}."
            ) from None
        return submission


def _command_id(given: object) -> str:
    if given is None:
        return os.urandom(8).hex()
    if not (isinstance(given, str) and 0 < len(given) <= 1024 and given.isprintable()):
        raise ConfigError(f"A command id is printable text of 1 to 1024 characters, not {given!r:.60}.")
    return given
