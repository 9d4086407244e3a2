"""Expressions in agent files: Jinja, sandboxed, in which an undefined name is an error."""

import logging
from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from elsai.errors import ConfigError
from elsai.tools._tool import ApprovalCondition

_MAX_LENGTH = 10_000

logger = logging.getLogger("elsai")


class _Method(StrictUndefined):
    """A method that was named. It can be called, and is undefined for any other use."""

    __slots__ = ("bound",)

    def __init__(self, bound: Callable[..., Any], owner: object, name: str) -> None:
        super().__init__(obj=owner, name=name)
        self.bound = bound


class _Environment(ImmutableSandboxedEnvironment):
    """On data a key beats a method, so that `order.items` is the order's items, or else is undefined."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Mapping) and attribute in obj:
            return obj[attribute]
        return _only_to_be_called(super().getattr(obj, attribute), obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return _only_to_be_called(super().getitem(obj, argument), obj, str(argument))

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        function = function.bound if isinstance(function, _Method) else function
        return super().call(context, function, *arguments, **keywords)


def _only_to_be_called(found: Any, owner: object, name: str) -> Any:
    return _Method(found, owner, name) if callable(found) and not isinstance(found, Undefined) else found


def _refusing_undefined(test: Any) -> Callable[..., Any]:
    """Jinja's own tests call an undefined name false, so that `typo is none` would wave a call through."""

    @wraps(test)
    def strict_test(*arguments: Any, **keywords: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, Undefined):
                bool(argument)  # which raises, if it is strict
        return test(*arguments, **keywords)

    return strict_test


@cache
def _environment() -> _Environment:
    environment = _Environment(undefined=StrictUndefined)
    environment.globals.clear()
    for name in environment.tests.keys() - {"defined", "undefined"}:
        environment.tests[name] = _refusing_undefined(environment.tests[name])
    return environment


class Expression:
    """An expression, checked as it is made. `names` are those that it needs values for."""

    def __init__(self, text: str) -> None:
        if len(text) > _MAX_LENGTH:
            raise ConfigError(f"An expression may have {_MAX_LENGTH:,} characters.")
        self.text = text
        try:
            self._compiled = _environment().compile_expression(text, undefined_to_none=False)
            self.names = meta.find_undeclared_variables(_environment().parse(f"{{{{ {text} }}}}"))
        except (TemplateSyntaxError, RecursionError) as error:
            hint = " Leave out the {{ }}." if "{{" in text else ""
            raise ConfigError(f"{text!r:.80} is not an expression: {str(error).rstrip('.')}.{hint}") from None

    def is_true(self, values: Mapping[str, Any]) -> bool:
        """Evaluate it as a condition. Whatever goes wrong is raised."""
        return bool(self._compiled(values))


def approval_when(condition: Expression) -> ApprovalCondition:
    """Make a tool's approval depend on its input. An error means ask."""

    def holds_for(arguments: Mapping[str, Any]) -> bool:
        try:
            return condition.is_true(arguments)
        except Exception as error:
            logger.info("A person is asked, since %r failed: %s", condition.text, error)
            return True

    return ApprovalCondition(holds_for)
