"""An operator's forks, which any worker runs with their own system prompt and model."""

import os
from datetime import UTC, datetime

from elsai._concurrency.fork import ForkSafeLock
from elsai._concurrency.threads import in_io_thread
from elsai.agent._agent import Agent, instance_of, session_of
from elsai.core.data.frozen import fingerprint
from elsai.errors import ConcurrencyError, ConflictError
from elsai.runtime import fork_log
from elsai.runtime.definition.team import Team
from elsai.scheduling.obstacles import commit_if_unchanged
from elsai.scheduling.variations import NAME_PREFIX, Variation, variation_of
from elsai.server._conversations.people import Person
from elsai.server._conversations.reader import Reader, Snapshot
from elsai.server._conversations.refusals import Refusal, key_reused
from elsai.server._conversations.service import Service
from elsai.server._conversations.sight import Sight
from elsai.stores import Change, Plan
from elsai.stores._types import UNFINISHED_STATUSES, check_session_id


class Forks:
    """A fork is stored with its variation, and then left due. A repeat finishes what a crash cut off.

    One that waits for a time or a signal is left alone until it is resumed. Else its tools would run days
    later, beside those of the original, with nobody watching.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._store = service.store
        self._turn = ForkSafeLock()

    async def begin(self, person: Person, variation: Variation, key: str | None) -> str:
        """Fork a log, have it run on from there, and give its name."""
        _require_the_right_to_fork(person, variation)
        snapshot = await self._look_at(person, variation.log)
        agent_name = None if snapshot is None else snapshot.opening.agent_name
        if agent_name is None or agent_name not in self._service.agents:
            raise Refusal(404, "There is no such log of an agent that is served here.")
        name = _name_for(person, key)
        workers = self._service.workers
        async with workers.room_for(name, person.account) as lack_of_room:
            try:
                await in_io_thread(self._store_once, name, agent_name, variation, lack_of_room)
            except (ConcurrencyError, ConflictError):
                raise Refusal(409, "Another server is making this fork just now.") from None
            if (await in_io_thread(self._store.head, name)).plan.agent is not None:
                await workers.ring(agent_name, name)
        return name

    async def resume(self, person: Person, name: str) -> None:
        """Leave a sleeping fork to the workers, who then wake it as they would any other log."""
        snapshot = await self._look_at(person, name)
        is_ours = await in_io_thread(variation_of, self._store, name) is not None
        agent_name = snapshot.agent if is_ours and snapshot is not None else None
        if snapshot is None or agent_name is None or agent_name not in self._service.agents:
            raise Refusal(404, "There is no such fork of an agent that is served here.")
        if snapshot.waits.needs_resume:
            try:
                await in_io_thread(self._leave_due, name, agent_name)
            except (ConcurrencyError, ConflictError):
                raise Refusal(409, "Somebody else is writing to this fork just now.") from None
            await self._service.workers.ring(agent_name, name)

    async def _look_at(self, person: Person, name: str) -> Snapshot | None:
        """Say how a log stands, if it is in sight."""
        if not await in_io_thread(Sight(self._store, person).includes, check_session_id(name)):
            return None
        reader = self._service.reader_of(name)
        return await reader.call(reader.snapshot)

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
