"""The agents that a worker or a server is given."""

from pathlib import Path
from typing import Any

from elsai.agent._agent import Agent, instance_of
from elsai.errors import ConfigError
from elsai.spec._imports import resolve
from elsai.spec._load import Loader
from elsai.stores._open import open_store


def load_named_agent(file: str, store: str | None) -> Agent[Any]:
    """Load an agent file, which names it if nothing else does, or import the agent that `file.py:name` is."""
    if ":" not in file or Path(file).exists():
        return Loader(Path(file)).load({"store": store} if store else {}, {"name": Path(file).stem})
    if not isinstance(agent := resolve(file, Path.cwd()), Agent):
        raise ConfigError(f"{file} is not an Agent.")
    return instance_of(agent, open_store(store), agent.session_id) if store else agent
