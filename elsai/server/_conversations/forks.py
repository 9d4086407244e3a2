"""An operator's forks, which any worker runs with their own system prompt and model."""

import os
from datetime import UTC, datetime
from typing import Any, NamedTuple

from elsai._concurrency.fork import ForkSafeLock
from elsai._concurrency.threads import in_io_thread
from elsai.agent._agent import Agent, instance_of, session_of
from elsai.core.data.frozen import fingerprint
from elsai.core.data.messages import LoggedMessage, text_of
from elsai.core.data.prompts import freeze_sent
from elsai.core.events import BeforeInvocationEvent
from elsai.errors import ConcurrencyError, ConflictError
from elsai.runtime import fork_log
from elsai.runtime.definition.team import Team
from elsai.scheduling.obstacles import commit_if_unchanged
from elsai.scheduling.variations import NAME_PREFIX, Variation, variation_of
from elsai.server._conversations.fork_points import (
    fork_point,
    logged_system_prompt,
    opening_with_the_prompt,
    tools_that_may_repeat,
)
from elsai.server._conversations.people import Person
from elsai.server._conversations.reader import Reader
from elsai.server._conversations.refusals import Refusal, key_reused
from elsai.server._conversations.service import Service
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.sight import Sight
from elsai.server._conversations.submitting import Submitter
from elsai.stores._types import UNFINISHED_STATUSES, check_session_id
from elsai.stores.contract import Change, Plan

_PROMPTS_KEY = "the fork's prompt"


class _Edit(NamedTuple):
    """The start of a run, and what is to take the place of its last message."""

    opening: BeforeInvocationEvent
    message: LoggedMessage


class Forks:
    """A fork is stored with its variation, and then left due. A repeat finishes what a crash cut off.

    One that waits for a time or a signal is left alone until it is resumed. Else its tools would run days
    later, beside those of the original, with nobody watching.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._store = service.store
        self._turn = ForkSafeLock()

    async def plan(self, person: Person, log: str, seq: int | None) -> dict[str, Any]:
        """Say where a fork from an event, or else from the last, would begin, and with which prompts."""
        agent_name = await self._agent_of(person, log)
        return await in_io_thread(self._plan, agent_name, log, seq)

    async def begin(self, person: Person, variation: Variation, key: str | None, prompt: str | None) -> str:
        """Fork a log, have it run on from there, and give its name.

        A `prompt` is the new text for the run that the source began just after that point.
        """
        _require_the_right_to_fork(person, variation)
        agent_name = await self._agent_of(person, variation.log)
        edit = None if prompt is None else await in_io_thread(self._edit_of, variation, prompt)
        name = _name_for(person, key)
        workers = self._service.workers
        async with workers.room_for(name, person.account) as lack_of_room:
            try:
                await in_io_thread(self._store_once, name, agent_name, variation, lack_of_room)
            except (ConcurrencyError, ConflictError):
                raise Refusal(409, "Another server is making this fork just now.") from None
            if edit is not None:
                session = ServedSession(self._service, person, agent_name, name)
                await Submitter(session, _PROMPTS_KEY).prompt_in_place_of(edit.opening, edit.message)
            elif (await in_io_thread(self._store.head, name)).plan.agent is not None:
                await workers.ring(agent_name, name)
        return name

    async def _agent_of(self, person: Person, name: str) -> str:
        """Name the agent of a log that is in sight, and that can be forked here."""
        agent_name = None
        if await in_io_thread(Sight(self._store, person).includes, check_session_id(name)):
            reader = self._service.reader_of(name)
            agent_name = (await reader.call(reader.snapshot)).opening.agent_name
        if agent_name is None or agent_name not in self._service.agents:
            raise Refusal(404, "There is no such log of an agent that is served here.")
        return agent_name

    # The rest blocks

    def _plan(self, agent_name: str, log: str, seq: int | None) -> dict[str, Any]:
        events = list(self._store.read(log))
        seq = len(events) if seq is None else seq
        if not 0 < seq <= len(events):
            raise Refusal(400, f"This log has no event {seq}.")
        opening = opening_with_the_prompt(events, seq)
        prompt = None
        if opening is not None:
            prompt = {
                "text": text_of(opening.messages[-1]),
                "run": opening.invocation,
                "at": opening.seq - 1,
                "may_repeat": tools_that_may_repeat(events, opening.seq - 1, seq),
            }
        point = fork_point(events, seq)
        definition = session_of(self._service.agents[agent_name]).definition
        todays = definition.system_prompt or ""
        system_prompt = logged_system_prompt(events, seq) or ("" if callable(todays) else todays)
        earlier = variation_of(self._store, log) or Variation(log, 0)
        is_todays = earlier.system_prompt is None if callable(todays) else system_prompt == todays
        return {
            **point._asdict(),
            "may_repeat": tools_that_may_repeat(events, point.at, seq),
            "prompt": prompt,
            "system_prompt": system_prompt if definition.workflow is None else None,
            "is_the_agents_system_prompt": is_todays,
            "model": earlier.model or "",
        }

    def _edit_of(self, variation: Variation, text: str) -> _Edit:
        """The files that came with the prompt stay."""
        opening = next(self._store.read(variation.log, variation.at), None) if variation.at >= 0 else None
        if not (isinstance(opening, BeforeInvocationEvent) and opening.messages):
            raise Refusal(400, "A fork with another prompt must end just before a run that has one.")
        if not text.strip():
            raise Refusal(400, "The prompt is blank.")
        files = [block for block in opening.messages[-1]["content"] if block.keys() & {"image", "document"}]
        return _Edit(opening, freeze_sent([*files, {"text": text}]))

    def _store_once(
        self, name: str, agent_name: str, variation: Variation, lack_of_room: Refusal | None
    ) -> None:
        agent = instance_of(self._service.agents[agent_name], self._store, name)
        with self._turn:
            earlier = variation_of(self._store, name)
            if earlier is None:
                if lack_of_room is not None:
                    raise lack_of_room
                self._copy(name, variation, session_of(variation.applied_to(agent)).team())
            elif earlier != variation:
                raise key_reused()
            if self._store.head(name).plan.agent is None:
                bare = Agent(store=self._store, session_id=name)  # which waits for no durable subscriber
                bare.label(fork_of=variation.log)  # so that nobody takes its questions for the real ones
                if not self._is_asleep(name):
                    self._leave_due(name, agent_name)

    def _is_asleep(self, name: str) -> bool:
        snapshot = Reader(self._store, name).snapshot()
        return snapshot.waits.needs_resume and snapshot.head.status != "unfinished"

    def _copy(self, name: str, variation: Variation, team: Team) -> None:
        fork_log(
            list(self._store.read(variation.log)),
            variation.at,
            self._store,
            name,
            self._store,
            new_prompt=bool(variation.system_prompt),
            team=team,
            records=[variation.as_record(name)],
        )

    def _leave_due(self, name: str, agent_name: str) -> None:
        """Only now are its sub-agents' logs there too. With nothing unfinished, it waits for a prompt."""
        head = self._store.head(name)
        wake_at = datetime.now(UTC) if head.status in UNFINISHED_STATUSES else None
        commit_if_unchanged(self._store, head, Change((), head.status, Plan(agent_name, wake_at)))


def _require_the_right_to_fork(person: Person, variation: Variation) -> None:
    """A fork runs an approved call again unasked, and a model's name reaches the server's keys and files."""
    if not person.may_answer_anything:
        raise Refusal(403, "Only an operator who may answer every question may fork.")
    if variation.model and not person.has_the_token:
        raise Refusal(403, "Only the holder of the server's token may fork with another model.")


def _name_for(person: Person, key: str | None) -> str:
    """A key gives the same name again, but never that of another person's fork."""
    if key is None:
        return NAME_PREFIX + os.urandom(8).hex()
    return NAME_PREFIX + fingerprint(key if person.account is None else [person.account, key])
