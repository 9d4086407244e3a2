"""The agent that a command line names: by its file, or in Python as `file.py:name` or `module:name`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from elsai.agent._agent import Agent, has_own_store, session_of, variant_of
from elsai.cli._app import DEFAULT_STORE, note, prints_to_stderr
from elsai.errors import ConfigError, StoreError
from elsai.models._choice import as_model
from elsai.spec._imports import resolve
from elsai.spec._load import AGENT_FILE_SUFFIXES, Loader
from elsai.stores import Store
from elsai.stores._open import open_store

_WITH_THE_DEFAULT_STORE = {"store": DEFAULT_STORE}


class NamedAgent:
    """What a command was given for an agent. Without `models`, an agent file's models are not built."""

    def __init__(self, reference: str, *, models: bool = True) -> None:
        self._reference = reference
        self._file: Loader | None = None
        where, _, name = reference.rpartition(":")
        if where and _is_a_python_name(name) and not Path(reference).exists():
            self.path = Path(where).expanduser()
        elif reference.lower().endswith(".py"):
            raise ConfigError(f"Say which agent in that file is meant, as in {reference}:agent.")
        else:
            self.path = Path(reference)
            self._file = Loader(self.path, models=models)

    def load(
        self, defaults: Mapping[str, Any] = _WITH_THE_DEFAULT_STORE, **options: str | None
    ) -> Agent[Any]:
        """Give the agent, which the caller is to close. What its code prints goes to standard error.

        The `options` that are given replace its own `store`, `session_id`, `model` and `system_prompt`.
        `defaults` fill in the keys that a file leaves out, and the store of a Python agent that has none.
        """
        overrides: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        with prints_to_stderr():
            if "model" in overrides:
                overrides["model"] = as_model(overrides["model"])
            if self._file is not None:
                return self._file.load(overrides, dict(defaults))
            return self._imported(overrides, defaults)

    def check(self, agent: Agent[Any]) -> list[str]:
        """Refuse a mistake in the team of the agent that was loaded, and give any warnings."""
        if self._file is None:
            session_of(agent).team()
            return []
        self._file.check_team(agent)
        return self._file.warnings

    def _imported(self, overrides: dict[str, Any], defaults: Mapping[str, Any]) -> Agent[Any]:
        agent = resolve(self._reference, Path.cwd())
        if not isinstance(agent, Agent):
            raise ConfigError(f"{self._reference} is not an Agent, but of type {type(agent).__name__}.")
        if session_of(agent).definition.workflow is not None:
            self._refuse_options_for_a_model(overrides)

        where = overrides.pop("store", None if has_own_store(agent) else defaults.get("store"))
        store = agent.store if where is None else open_store(where)
        if has_own_store(agent) and str(store) != str(agent.store):
            note(f"Using {store}, and not {agent.store}, which {self._reference} has.")
        return variant_of(agent, store=store, **overrides)

    def _refuse_options_for_a_model(self, overrides: Mapping[str, Any]) -> None:
        for key, option in (("model", "--model"), ("system_prompt", "--system-prompt")):
            if key in overrides:
                raise ConfigError(
                    f"{option} does not go with {self._reference}: a workflow calls no model itself."
                )


def _is_a_python_name(text: str) -> bool:
    """Tell a name from the rest of a path, such as what follows a drive's colon on Windows."""
    is_dotted_name = all(part.isidentifier() for part in text.split("."))
    return is_dotted_name and not text.lower().endswith(AGENT_FILE_SUFFIXES)


def load_named_agent(reference: str, store: str | None, default_store: str | None = None) -> Agent[Any]:
    """Load an agent for a worker or a server, which know it by name. By default a file gives it its own."""
    named = NamedAgent(reference)
    defaults = {"name": named.path.stem} | ({} if default_store is None else {"store": default_store})
    return named.load(defaults, store=store or None)


def note_schedules(agent: Agent[Any], store: Store) -> None:
    """Say when each of a served agent's schedules is next due, and when it last fired."""
    definition = session_of(agent).definition
    for schedule in definition.schedules:
        from elsai.scheduling.alarm import Alarm  # most agents never need it

        with suppress(StoreError):  # its worker tells of that
            note(Alarm(schedule, definition, store).describe())
