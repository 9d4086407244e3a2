"""What a workflow's step runs: a function, a tool or an agent, each as a tool that takes and gives JSON."""

import inspect
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from elsai.core.data.frozen import FrozenDict, thaw, to_json
from elsai.core.data.messages import has_attachments
from elsai.core.data.tool_names import as_tool_name
from elsai.core.events import StepKind
from elsai.core.signatures import innermost, name_of, return_annotation_of
from elsai.errors import ConfigError
from elsai.runtime.effects.subagent.tool import AgentTool
from elsai.tools._function import FunctionTool
from elsai.tools._output import OutputShape
from elsai.tools._question import QuestionTool
from elsai.tools._results import json_form
from elsai.tools._schema.plain import to_json_hook, to_plain
from elsai.tools._schema.types import shape_of_type
from elsai.tools._tool import BaseTool
from elsai.tools._wait import Wait, WaitingStep


class NamedArguments(dict[str, Any]):
    """An item of `Flow.map` that stands for a call's keywords. Agent files need this for `with`."""


class Target:
    """A step's tool. `read` gives the value that its JSON result stands for, or raises `ValueError`."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool
        self.rules = tool.rules()
        self.kind: StepKind = "tool"
        self.read: Callable[[Any], Any] = thaw
        self._keys: Mapping[str, str] = {}
        self._wants_json = False
        if isinstance(tool, AgentTool):
            self.tool = tool.as_step()
            self.kind = "agent"
            self._keys = {"prompt": "prompt"}
            self._wants_json = tool.definition.workflow is not None and tool.definition.workflow.takes_json
            if tool.definition.output is not None:
                self.read = tool.definition.output.read
        elif isinstance(tool, QuestionTool):
            self.kind = "question"
            self.read = tool.read
        elif isinstance(tool, WaitingStep):
            self.kind = "wait"
            self.read = tool.read
        elif isinstance(tool, FunctionTool):
            self._keys = tool.keys_by_name()
            returned = _without_wait(return_annotation_of(tool.function))
            if returned not in (Any, object):
                self.read = shape_of_type(returned, f"The result of {tool.name}").read

    def by_key(self, step: str, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """Give a call's arguments under the keys that its tool's input has."""
        if len(positional) > len(self._keys):
            raise self._too_many_error(step, len(positional))
        arguments = dict(zip(self._keys.values(), positional, strict=False))
        for name, value in named.items():
            key = self._keys.get(name, name)
            if key in arguments:
                raise ConfigError(f"Step {step!r} has the argument {name!r} twice.")
            arguments[key] = value
        return arguments

    def for_item(self, step: str, item: Any) -> dict[str, Any]:
        """Give the arguments for an item of a `map`, which goes in the first place."""
        if isinstance(item, NamedArguments):
            return self.by_key(step, (), item)
        for key in self._keys.values():
            return {key: item}
        raise self._too_many_error(step, 1)

    def input_of(self, step: str, arguments: dict[str, Any], logged: FrozenDict | None) -> FrozenDict:
        """Give arguments as the log keeps them. `logged` is what it has for this step, if anything."""
        if logged is not None and (timing := self.tool.timing) is not None:
            arguments = {key: value for key, value in arguments.items() if key != timing}
            arguments |= {key: value for key, value in logged.items() if key == timing}
        if logged is not None and self.is_logged_as(logged, arguments):
            return logged
        frozen: FrozenDict = json_form(_in_a_fixed_order(arguments), f"The input of step {step!r}")
        prompt = frozen.get("prompt", "")
        if self.kind != "agent" or (not self._wants_json and _is_a_prompt(prompt, step)):
            return frozen
        return FrozenDict(frozen, prompt=to_json(prompt))

    def is_logged_as(self, logged: object, arguments: object) -> bool:
        """Whether the log has these very arguments, which is far cheaper to see than they are to freeze."""
        try:
            return not self._wants_json and logged == to_plain(arguments)
        except Exception:  # they cannot be encoded, which is said later
            return False

    def _too_many_error(self, step: str, count: int) -> ConfigError:
        return ConfigError(
            f"Step {step!r} has {count} arguments by position, and {self.tool.name} takes {len(self._keys)}."
        )


class Targets:
    """Makes each target of one run once, since reading a signature costs more than a step does."""

    def __init__(self) -> None:
        # What each was made from is kept alive, so that its id stays its own.
        self._made: dict[Hashable, tuple[object, Target]] = {}
        self._typed: dict[tuple[object, type | None], Target] = {}

    def of(self, given: Any) -> Target:
        """Give the target for a function, a tool or an agent, or raise `ConfigError`."""
        if inspect.isfunction(given) and "<" not in given.__qualname__:
            return _target_of_a_named_function(given)
        key = (id(given.__self__), id(given.__func__)) if inspect.ismethod(given) else id(given)
        if key not in self._made:
            self._made[key] = (given, Target(_tool_of(given)))
        return self._made[key][1]

    def typed(self, kind: Callable[[OutputShape | None], BaseTool], output_type: Any) -> Target:
        """Give the target for a question or a signal, whose value has this type, if any."""
        is_fixed = output_type is None or isinstance(output_type, type)  # and not a schema, which may change
        if is_fixed and (kind, output_type) in self._typed:
            return self._typed[kind, output_type]
        target = Target(kind(None if output_type is None else OutputShape.of(output_type)))
        if is_fixed:
            self._typed[kind, output_type] = target
        return target


@lru_cache(maxsize=1024)
def _target_of_a_named_function(function: Callable[..., Any]) -> Target:
    """One that is neither nested nor a lambda holds no run's data, so all runs can share it."""
    return Target(_tool_of(function))


def _without_wait(annotation: Any) -> Any:
    """Give the type of a step's value. A `Wait` gives `None`, or a signal of the function's other types."""
    is_a_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_a_union else (annotation,)
    if Wait not in members:
        return annotation
    others = [member for member in members if member not in (Wait, NoneType)]
    return reduce(operator.or_, others) | None if others else Any


def _tool_of(given: Any) -> BaseTool:
    if isinstance(given, BaseTool):
        return given
    if hasattr(given, "as_tool"):
        agent_tool: BaseTool = given.as_tool(name=as_tool_name(given.name or "agent"))
        return agent_tool
    if not callable(given):
        raise ConfigError(f"A step runs a function, a tool or an agent, not {given!r:.60}.")
    if next(iter(inspect.signature(given).parameters), None) == "flow":
        raise ConfigError(f"To nest {name_of(given)} as a step, pass Agent(workflow={name_of(given)}).")
    name = getattr(innermost(given), "__name__", None)
    return FunctionTool(given, name=as_tool_name(name.strip("<>"))) if name else FunctionTool(given)


def _is_a_prompt(value: object, step: str) -> bool:
    """Tell text or content blocks from data. A file in what is neither would reach the model as base64."""
    if isinstance(value, str) or has_attachments(value):
        return True
    if any(has_attachments([item]) for item in (value if isinstance(value, list) else [value])):
        raise ConfigError(
            f"The prompt of step {step!r} has an image or a document, so it must be a list of content "
            "blocks, with text as {'text': ...}."
        )
    return False


def _in_a_fixed_order(arguments: dict[str, Any]) -> Any:
    """A set's order differs from one process to the next, which a resume would take for another input."""
    with suppress(Exception):  # it cannot be sorted, or cannot be encoded at all, which is said later
        plain = to_plain(arguments)
        in_order = msgspec.to_builtins(arguments, str_keys=True, enc_hook=to_json_hook, order="deterministic")
        return plain if plain == in_order else in_order  # a dict keeps its own order if it can
    return arguments
