"""Forks that are to run with another system prompt or model, whichever worker takes them.

The variation is a record, stored in the fork's first commit. Only a log that is named as these are can have
one, so no other pays for a look.
"""

from typing import Any, NoReturn

import msgspec

from elsai.agent._agent import Agent, session_of, variant_of
from elsai.errors import ConfigError
from elsai.stores import Store
from elsai.stores.contract import Record

NAME_PREFIX = "fork-"

_KIND = "variation"


class Variation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where a log is forked, and what is to differ."""

    log: str
    at: int
    system_prompt: str | None = None
    model: str | None = None

    def as_record(self, session_id: str) -> Record:
        """Give what the fork of that name keeps."""
        return Record(_KIND, session_id, msgspec.json.encode(self), session_id)

    def applied_to(self, agent: Agent[Any]) -> Agent[Any]:
        """Give the agent as the fork has it. Raise `ConfigError` if it cannot be built."""
        if self.system_prompt and session_of(agent).definition.workflow is not None:
            raise ConfigError("A workflow calls no model itself, so it takes no system prompt.")
        return variant_of(agent, model=self.model or None, system_prompt=self.system_prompt or None)

    def applied_or_refusing(self, agent: Agent[Any]) -> Agent[Any]:
        """Give that agent, or else one that fails before it logs anything, and so can only cancel."""
        try:
            return self.applied_to(agent)
        except ConfigError as error:
            reason = f"This fork's agent cannot be built. {error}"

        def refuse(_: object) -> NoReturn:
            raise ConfigError(reason)

        return variant_of(agent, invocation_state=refuse)


def variation_of(store: Store, session_id: str) -> Variation | None:
    """Give a log's variation, if it has one. This blocks."""
    for record in store.records(_KIND, session_id, limit=1):
        if record.key == session_id and record.value is not None:
            return msgspec.json.decode(record.value, type=Variation)
    return None
