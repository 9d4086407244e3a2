"""Expressions and templates in agent files: Jinja, sandboxed, in which an undefined name is an error."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, wraps
from typing import Any

from jinja2 import ChainableUndefined, StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from elsai.core.data.frozen import to_json
from elsai.errors import ConfigError
from elsai.tools._tool import ApprovalCondition

_MAX_LENGTH = 10_000
_LONE_EXPRESSION = re.compile(r"\{\{-?((?:(?!\{\{|\}\}).)*?)-?\}\}", re.DOTALL)

logger = logging.getLogger("elsai")


class _Method(StrictUndefined):
    """A method that was named. It can be called, and is undefined for any other use."""

    __slots__ = ("bound",)

    def __init__(self, bound: Callable[..., Any], owner: object, name: str) -> None:
        super().__init__(obj=owner, name=name)
        self.bound = bound


class Errors(dict[str, str]):
    """The text of each step's error, by id. That of a step which has none is empty."""

    def __missing__(self, step: str) -> str:
        return ""


class _Environment(ImmutableSandboxedEnvironment):
    """On data a key beats a method, so that `order.items` is the order's items, or else is undefined."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Errors) or (isinstance(obj, Mapping) and attribute in obj):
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


def as_text(value: Any) -> Any:
    """Write data into a template's text as JSON, and not as Python would."""
    if value is None:
        return ""
    is_data = isinstance(value, Iterable | bool) and not isinstance(value, str | Undefined)
    return to_json(_as_data(value)) if is_data else value


def _as_data(value: Any) -> Any:
    """Give an expression's value as plain data. An undefined name in it raises, and an empty step is ""."""
    if isinstance(value, Undefined):
        return str(value)
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_data(item) for item in value]
    return value


@cache
def _environment() -> _Environment:
    environment = _Environment(undefined=StrictUndefined, finalize=as_text, keep_trailing_newline=True)
    environment.globals.clear()
    del environment.filters["random"]  # a resume must get what the run got
    for name in environment.tests.keys() - {"defined", "undefined"}:
        environment.tests[name] = _refusing_undefined(environment.tests[name])
    return environment


def _names_in(tree: nodes.Template) -> set[str]:
    """Jinja takes `self` for its own, and here it is one more name that has no value."""
    own = {node.name for node in tree.find_all(nodes.Name) if node.name == "self"}
    return meta.find_undeclared_variables(tree) | own


def _fields_in(tree: nodes.Template) -> set[tuple[str, str]]:
    """Give each `name.field` and `name['field']`, as a pair."""
    found = [(node.node, node.attr) for node in tree.find_all(nodes.Getattr)]
    items = tree.find_all(nodes.Getitem)
    found += [(node.node, str(node.arg.value)) for node in items if isinstance(node.arg, nodes.Const)]
    return {(owner.name, field) for owner, field in found if isinstance(owner, nodes.Name)}


def _cause_of(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def not_run(step: str) -> Undefined:
    """Give the value of a step that has not run: empty and false, and so are its fields."""
    return ChainableUndefined(hint=f"the step {step!r} has not run")


class Expression:
    """An expression, checked as it is made. It needs values for `names`, and reads their `fields`."""

    def __init__(self, text: str) -> None:
        if len(text) > _MAX_LENGTH:
            raise ConfigError(f"An expression may have {_MAX_LENGTH:,} characters.")
        self.text = text
        try:
            self._compiled = _environment().compile_expression(text, undefined_to_none=False)
            tree = _environment().parse(f"{{{{ {text} }}}}")
            self.names = _names_in(tree)
            self.fields = _fields_in(tree)
        except (TemplateSyntaxError, RecursionError) as error:
            hint = " Leave out the {{ }}." if "{{" in text else ""
            raise ConfigError(f"{text!r:.80} is not an expression: {_cause_of(error)}.{hint}") from None

    def is_true(self, values: Mapping[str, Any]) -> bool:
        """Evaluate it as a condition. Whatever goes wrong is raised."""
        return bool(self._compiled(values))

    def value(self, values: Mapping[str, Any]) -> Any:
        """Evaluate it as data."""
        return _as_data(self._compiled(values))


class Template:
    """A file's value, in which any text is a template. Text that is one `{{ expression }}` keeps its type.

    It needs values for `names`, and reads their `fields`. Values are data, and are never rendered themselves.
    """

    def __init__(self, written: Any) -> None:
        self.names: set[str] = set()
        self.fields: set[tuple[str, str]] = set()
        self._render = self._compile(written)

    def value(self, values: Mapping[str, Any]) -> Any:
        """Fill it in. Whatever goes wrong is raised."""
        return self._render(values)

    def _compile(self, written: Any) -> Callable[[Mapping[str, Any]], Any]:
        if isinstance(written, dict):
            parts = {key: self._compile(item) for key, item in written.items()}
            return lambda values: {key: part(values) for key, part in parts.items()}
        if isinstance(written, list):
            items = list(map(self._compile, written))
            return lambda values: [item(values) for item in items]
        return self._compile_text(written) if isinstance(written, str) else lambda _: written

    def _compile_text(self, text: str) -> Callable[[Mapping[str, Any]], Any]:
        try:
            tree = _environment().parse(text)
            self.names |= _names_in(tree)
            self.fields |= _fields_in(tree)
            template = _environment().from_string(tree)
        except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
            raise ConfigError(f"{text!r:.80} is not a template: {_cause_of(error)}.") from None
        if any(tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends))):
            raise ConfigError("A template cannot use another.")
        lone = _LONE_EXPRESSION.fullmatch(text)
        return template.render if lone is None else Expression(lone[1]).value


def approval_when(condition: Expression) -> ApprovalCondition:
    """Make a tool's approval depend on its input. An error means ask."""

    def holds_for(arguments: Mapping[str, Any]) -> bool:
        try:
            return condition.is_true(arguments)
        except Exception as error:
            logger.info("A person is asked, since %r failed: %s", condition.text, error)
            return True

    return holds_for
