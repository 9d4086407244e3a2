"""A workflow's function, with what its signature says. `workflow_run` runs it."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from elsai._signatures import annotation_of, innermost, name_of, return_annotation_of
from elsai.core.frozen import freeze
from elsai.errors import ConfigError
from elsai.tools._tool import BaseTool
from elsai.tools._types import shape_of_type

_SAYS_NO_TYPE = (Any, object, str, None, type(None))


class Workflow:
    """`targets` are the tools and agents that it is known to use, and that are closed with it."""

    def __init__(self, function: Callable[..., Awaitable[Any]], targets: tuple[BaseTool, ...] = ()) -> None:
        if not (callable(function) and _is_async(function)):
            raise ConfigError(f"workflow must be an async function, not {function!r:.60}.")
        signature = inspect.signature(function)
        try:
            _, input_name = signature.bind(None, None).arguments
        except (TypeError, ValueError):
            raise ConfigError(
                f"{name_of(function)} must take two arguments: the flow, and the prompt."
            ) from None
        self.name = name_of(function)
        self.targets = targets
        self._function = function
        input_type = annotation_of(function, signature.parameters[input_name], {})
        is_typed = input_type not in (*_SAYS_NO_TYPE, str | None)
        self._input = shape_of_type(input_type, f"The input of {name_of(function)}") if is_typed else None
        self.takes_json = is_typed
        returned = return_annotation_of(function)
        self.output_type: Any = None if returned in _SAYS_NO_TYPE else returned

    def call(self, flow: object, prompt: str) -> Awaitable[Any]:
        """Call the function. If it wants anything but text, the prompt is read as the JSON of that."""
        if self._input is None:
            return self._function(flow, prompt)
        try:
            value = self._input.read(freeze(msgspec.json.decode(prompt)))
        except ValueError as error:
            raise ConfigError(
                f"{name_of(self._function)} needs its prompt as JSON of its type: {error}"
            ) from None
        return self._function(flow, value)


def _is_async(function: Callable[..., Any]) -> bool:
    inner = innermost(function)
    return any(map(inspect.iscoroutinefunction, (function, inner, type(inner).__call__)))
