"""What an agent is made of, as a fingerprint, so that a resume keeps no trial of another agent.

A list of the settings that matter would miss the next one to be added, and could not tell one version of a
hook from another. So everything that the agent leads to counts: objects by their fields, and functions by
their code and the values that they name. That takes in members, sub-agents and a workflow's steps. A
needless difference only costs a trial, where a missed one would keep a wrong score.
"""

import argparse
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, time, timedelta
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import attrs
import msgspec

from elsai._util.user_code import closure_of, globals_named_by, is_the_users, package_of, sources_imported_by
from elsai.agent._agent import Agent, session_of
from elsai.core.data.frozen import fingerprint
from elsai.core.signatures import innermost
from elsai.hooks._registry import Hook
from elsai.models._choice import ModelChoice
from elsai.runtime import AgentDefinition
from elsai.runtime.definition.workflow import Workflow
from elsai.stores import Store
from elsai.tools._function import FunctionTool

_PLAIN = (type(None), str, bytes, Number, Enum, PurePath, date, time, timedelta, range)
_CREDENTIAL = re.compile(
    r"(api.?key|password|authorization|(^_?|(api|access|auth|bearer).?)token)$", re.IGNORECASE
)

_AS_IT_BEGAN: dict[str, str] = {}
"""For an agent as an eval in this process has left it, its fingerprint from before that eval."""


@contextmanager
def makeup_of(agent: object) -> Iterator[str]:
    """Give a name that an agent, or a list with one, keeps from one process to the next until it changes.

    What its trials do to it within the block, such as filling a cache, is no change.
    """
    found = _Reader().read(agent)
    makeup = _AS_IT_BEGAN.get(found, found)
    try:
        yield makeup
    finally:
        _AS_IT_BEGAN[_Reader().read(agent)] = makeup


class _Reader:
    """Reads each object once, whatever its fields are called."""

    def __init__(self) -> None:
        self._read: dict[int, tuple[object, str]] = {}  # each kept alive, so that its id stays its own
        self._own_packages: set[str] = set()  # those of its hooks and tools, even if they are installed

    def read(self, value: object) -> str:
        """Give the fingerprint of any value."""
        if issubclass(type(value), _PLAIN):
            return ascii(value)
        if id(value) not in self._read:
            kind = type(value).__qualname__
            self._read[id(value)] = (value, kind)  # for whatever leads back to it
            try:
                self._read[id(value)] = (value, fingerprint([kind, self._describe(value)]))
            except Exception:  # such as a proxy that is not bound yet, or data that nests without end
                return kind
        return self._read[id(value)][1]

    def _describe(self, value: Any) -> object:
        match value:
            case re.Pattern():
                return self._all([value.pattern, value.flags])
            case dict() | MappingProxyType():
                return self._named(value)
            case SimpleNamespace() | argparse.Namespace():
                return self._named(vars(value))
            case list() | tuple():
                return self._all(value)
            case set() | frozenset():
                return sorted(self._all(value))
            case CodeType():
                return self._all([value.co_code, value.co_consts, value.co_names])
            case FunctionType():
                return self._function(value)
            case MethodType():
                return [self.read(value.__func__), self._object(value.__self__, is_called=True)]
            case BuiltinFunctionType():
                return [value.__qualname__, self.read(value.__self__)]
            case partial():
                return self._all([value.func, value.args, value.keywords])
            case staticmethod() | classmethod():
                return self.read(value.__func__)
            case property():
                return self.read(value.fget)
            case ModuleType():
                return value.__name__
            case type():
                return self._class(value)
        return self._object(value, is_called=callable(value))

    def _all(self, values: Iterable[object]) -> list[str]:
        return [self.read(value) for value in list(values)]

    def _named(self, values: Mapping[Any, object]) -> list[list[str]]:
        """A key or a token is replaced now and then, and is not to be stored even as a hash."""
        return [
            self._all([name, value])
            for name, value in list(values.items())
            if not (isinstance(name, str) and isinstance(value, str) and _CREDENTIAL.search(name))
        ]

    def _function(self, function: FunctionType) -> object:
        values = closure_of(function)
        if is_the_users(function.__module__, self._own_packages):
            values |= globals_named_by(function) | sources_imported_by(function)
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [self.read(function.__code__), self._all(defaults), self._named(values)]

    def _class(self, kind: type) -> object:
        own = [each for each in kind.__mro__ if is_the_users(each.__module__, self._own_packages)]
        members = [
            {
                name: value
                for name, value in vars(each).items()
                if callable(value) or not name.startswith("__")
            }
            for each in own
        ]
        return [kind.__qualname__, *map(self._named, members)]

    def _object(self, value: Any, *, is_called: bool) -> object:
        """A library's object, such as a connection, counts by its class, unless it is data or is called."""
        if isinstance(value, Agent):
            return self._agent(value)
        if isinstance(value, Hook | FunctionTool | Workflow):
            self._own_packages.add(package_of(innermost(value.function)))
        if isinstance(value, AgentDefinition):
            hear_no_trial = dict.fromkeys(("subscribers", "recipients", "dropped_recipients"))
            return self._named(msgspec.structs.asdict(value) | hear_no_trial)
        if isinstance(value, ModelChoice) and value.chosen is None:
            return os.environ.get("ELSAI_MODEL")
        if isinstance(value, type):  # to which a class method is bound
            return self.read(value)
        kind = type(value)
        is_data = isinstance(value, msgspec.Struct) or attrs.has(kind) or dataclasses.is_dataclass(kind)
        is_elsais = kind.__module__.startswith("elsai.") and not isinstance(value, Store)
        if is_called or is_data or is_elsais or is_the_users(kind.__module__, self._own_packages):
            return [self.read(kind), self._named(_fields_of(value))]
        return None

    def _agent(self, agent: Agent[Any]) -> object:
        """Its own log does not count, but the first messages that it gives each new one do."""
        session = session_of(agent)
        return self._all([session.definition, session.hooks, session.seed.messages])


def _fields_of(value: object) -> dict[str, object]:
    """Give what an object holds, but for what it has only cached."""
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    state = object.__getstate__(value)
    in_its_dict, in_its_slots = state if isinstance(state, tuple) else (state, None)
    fields = {**(in_its_dict or {}), **(in_its_slots or {})}
    return {
        name: field
        for name, field in fields.items()
        if not isinstance(getattr(type(value), name, None), cached_property)
    }
