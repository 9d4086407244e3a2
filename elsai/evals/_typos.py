"""A check on a misspelt tool would always pass, so it gets a warning."""

import logging
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from elsai._json_schema import properties_of
from elsai.agent._agent import Agent, session_of
from elsai.evals._actions import ToolCall
from elsai.evals._case import Grader
from elsai.evals._graders import call_wanted_by
from elsai.runtime import AgentDefinition, AgentTool
from elsai.tools._tool import Tool

logger = logging.getLogger("elsai")


def warn_of_typos(agent: Agent[Any], graders: Iterable[Grader], live_tools: Iterable[str]) -> None:
    """Warn of each name that the agent lacks, and that is close to one that it has."""
    arguments: dict[str, set[str]] = {}
    for tool in _tools_of(session_of(agent).definition):
        arguments.setdefault(tool.name, set()).update(properties_of(tool.spec.input_schema))
    calls = [*filter(None, map(call_wanted_by, graders)), *(ToolCall(name, {}) for name in live_tools)]
    for name, keys in {(call.name, tuple(call.input)) for call in calls}:
        _warn_unless_among(arguments, name, "The agent has no tool")
        for key in keys:
            _warn_unless_among(arguments.get(name, ()), key, f"{name} has no argument")


def _warn_unless_among(known: Collection[str], name: str, complaint: str) -> None:
    if name not in known and (close := get_close_matches(name[:100], known, n=1)):
        logger.warning("%s %r. Did you mean %r?", complaint, name, close[0])


def _tools_of(definition: AgentDefinition) -> Iterator[Tool]:
    for member in definition.team():
        for tool in member.known_tools():
            if isinstance(tool, Tool):
                yield tool
            if isinstance(tool, AgentTool):
                yield from _tools_of(tool.definition)
