"""The `steps` of an agent file, checked and made into a workflow's function."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from elsai._util.json_schema import properties_of
from elsai.core.data.frozen import escape_surrogates, fingerprint
from elsai.core.data.options import check_count
from elsai.core.data.signals import checked_signal_name
from elsai.core.events import WorkflowCode
from elsai.errors import ConfigError, StepError
from elsai.runtime.definition.workflow import Workflow
from elsai.runtime.effects.flow import Flow
from elsai.runtime.effects.step_targets import NamedArguments
from elsai.runtime.effects.workflow_run import retraces_the_first_revision
from elsai.spec import _shape as shape
from elsai.spec._check import suggestion
from elsai.spec._document import read_document
from elsai.spec._durations import read_timeout, read_until
from elsai.spec._expressions import Errors, Expression, Template, as_text, not_run
from elsai.spec._place import Place, at, options_of
from elsai.spec._tools import ToolEntries
from elsai.tools._output import OutputShape
from elsai.tools._schema.plain import to_plain
from elsai.tools._tool import BaseTool

MAX_ROUNDS = 10_000

_TOOL_OPTIONS = (
    "agent",
    "use",
    "timeout",
    "approval",
    "approval_timeout",
    "retry",
    "on_crash",
    "read_only",
    "inherit_hooks",
)
_RESERVED = ("input", "item", "self")
_SKIPPED = object()


class _Scope(NamedTuple):
    """What a step runs in. `values` are by id, and `rounds` follows each step's name, as in "[2]"."""

    flow: Flow
    values: dict[str, Any]
    errors: Errors
    rounds: str = ""


_Action: TypeAlias = Callable[[_Scope], Awaitable[Any]]
"""Takes a step, and gives its value, or `_SKIPPED`."""


class _Formula(NamedTuple):
    """An expression or a template, with its key in the file. `read` checks and converts its value."""

    key: str
    compiled: Expression | Template
    read: Callable[[Any], Any] = lambda value: value

    def value(self, values: Mapping[str, Any]) -> Any:
        with self._naming_its_key():
            return self.read(self.compiled.value(values))

    def is_true(self, values: Mapping[str, Any]) -> bool:
        assert isinstance(self.compiled, Expression), "a condition is no template"
        with self._naming_its_key():
            return self.compiled.is_true(values)

    @contextmanager
    def _naming_its_key(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise ConfigError(f"{self.key} cannot be worked out: {str(error).rstrip('.')}.") from error


class StepCompiler:
    """Makes the workflow of one file. Every mistake that can be found without running it is found here."""

    def __init__(self, place: Place, tools: ToolEntries) -> None:
        self._place = place
        self._tools = tools
        self.warnings: list[str] = []
        self._ids: dict[str, str] = {}  # each with the key of its step
        self._may_fail: list[str] = []  # the ids with `on_error: continue`
        self._may_have_run: set[str] = set()  # by the step that is being compiled
        self._targets: list[BaseTool] = []

    def workflow(self, steps: list[shape.Step], output: Any, path: Path) -> Workflow:
        """With no `output`, the result is the value of the last step that ran."""
        self._declare(steps, "steps")
        self._refuse_a_step_named_errors()
        take_steps = self._in_order(steps, "steps")
        result = None if output is None else self._formula(Template, output, "output")

        async def steps_of_the_file(flow: Flow, text: str) -> Any:
            errors = Errors()
            values = {"input": text, "errors": errors} | {name: not_run(name) for name in self._ids}
            last = await take_steps(_Scope(flow, values, errors))
            if result is not None:
                return result.value(values)
            return "" if last is _SKIPPED else last

        name, folder = (escape_surrogates(each) for each in (path.stem, path.resolve().parent.name))
        code = WorkflowCode(name, folder, fingerprint([ascii(steps), ascii(output)]))
        return Workflow(steps_of_the_file, tuple(self._targets), code)

    def _declare(self, steps: list[shape.Step] | None, key: str) -> None:
        """Gather the ids first, since in a `repeat` a step may use a later one."""
        if not steps:
            with at(key):
                raise ConfigError("It needs at least one step.")
        for index, step in enumerate(steps):
            if isinstance(step, shape.Parallel):
                self._declare(step.parallel, f"{key}[{index}].parallel")
            elif isinstance(step, shape.Repeat):
                self._declare(step.repeat, f"{key}[{index}].repeat")
            else:
                with at(f"{key}[{index}].id"):
                    self._check_id(step.id)
                self._ids[step.id] = f"{key}[{index}]"
                if step.on_error == "continue":
                    self._may_fail.append(step.id)

    def _refuse_a_step_named_errors(self) -> None:
        if self._may_fail and "errors" in self._ids:
            with at(f"{self._ids['errors']}.id"):
                raise ConfigError("With on_error: continue, 'errors' has the errors. Choose another id.")

    def _check_id(self, name: str) -> None:
        if name in self._ids:
            raise ConfigError(f"Two steps have the id {name!r}.")
        if not name.isidentifier():
            raise ConfigError(f"{name!r:.60} cannot be named in a template. Use letters, digits and '_'.")
        if name in _RESERVED or not _is_a_variable(name):
            raise ConfigError(f"{name!r} means something else in a template. Choose another id.")

    def _formula(self, kind: type[Expression | Template], written: Any, key: str, *more: str) -> _Formula:
        known = ["input", *more, *self._ids]
        with at(key):
            compiled = kind(written)
            if "errors" in compiled.names and "errors" not in self._ids:
                self._check_use_of_errors(compiled)
                known.append("errors")
            if unknown := compiled.names.difference(known):
                raise ConfigError(f"Unknown id {min(unknown)!r}. {suggestion(min(unknown), known, 'ids')}")
        for name in sorted(compiled.names.intersection(self._ids) - self._may_have_run):
            self.warnings.append(f"{key}: The step {name!r} cannot have run by then, so it is always empty.")
        return _Formula(key, compiled)

    def _check_use_of_errors(self, compiled: Expression | Template) -> None:
        if not self._may_fail:
            raise ConfigError("errors is always empty, since no step has on_error: continue.")
        named = {field for name, field in compiled.fields if name == "errors"}
        if unknown := named.difference(self._may_fail):
            hint = suggestion(min(unknown), self._may_fail, "steps with it")
            raise ConfigError(f"errors.{min(unknown):.60} names no step with on_error: continue. {hint}")

    def _setting(self, written: Any, key: str, read: Callable[[Any], Any], *more: str) -> _Formula:
        """Make a template whose value must pass `read`. One with nothing to fill in is checked at once."""
        formula = self._formula(Template, written, key, *more)._replace(read=read)
        if "{{" not in str(written) and "{%" not in str(written):
            with at(key):
                read(written)
        return formula

    def _in_order(self, steps: list[shape.Step] | None, key: str) -> _Action:
        actions = [self._action(step, f"{key}[{index}]") for index, step in enumerate(steps or ())]

        async def in_order(scope: _Scope) -> Any:
            values = [await action(scope) for action in actions]
            return next((value for value in reversed(values) if value is not _SKIPPED), _SKIPPED)

        return in_order

    def _action(self, step: shape.Step, key: str) -> _Action:
        condition = None if step.if_ is None else self._formula(Expression, str(step.if_), f"{key}.if")
        if isinstance(step, shape.Parallel):
            take = self._parallel(step, key)
        elif isinstance(step, shape.Repeat):
            take = self._repeat(step, key)
        else:
            take = self._named(step, key)

        ids = _ids_in(step)
        self._may_have_run.update(ids)
        emptied = {name: not_run(name) for name in ids}

        async def action(scope: _Scope) -> Any:
            if condition is not None and not condition.is_true(scope.values):
                if scope.rounds and not retraces_the_first_revision():
                    scope.values.update(emptied)  # in place of an earlier round's
                    for name in ids:
                        scope.errors.pop(name, None)
                return _SKIPPED
            return await take(scope)

        return action

    def _named(self, step: shape.NamedStep, key: str) -> _Action:
        """Take a step, and keep its value under its id, or its error if the file goes on without it."""
        take = self._of_its_kind(step, key)

        async def named(scope: _Scope) -> Any:
            try:
                value = await take(scope)
            except StepError as error:
                if step.on_error != "continue":
                    raise
                scope.values[step.id] = not_run(step.id)
                scope.errors[step.id] = str(error)
                return ""
            scope.values[step.id] = to_plain(value)  # so that no template meets a Python object
            scope.errors.pop(step.id, None)  # an earlier round's
            return scope.values[step.id]

        return named

    def _of_its_kind(self, step: shape.NamedStep, key: str) -> _Action:
        if isinstance(step, shape.AskStep):
            return self._ask(step, key)
        if isinstance(step, shape.SleepStep):
            return self._sleep(step, key)
        if isinstance(step, shape.WaitStep):
            return self._wait(step, key)
        assert isinstance(step, shape.AgentStep | shape.FunctionStep), "there is no other kind"
        return self._call(step, key)

    def _parallel(self, step: shape.Parallel, key: str) -> _Action:
        before = self._may_have_run
        actions = []
        for index, each in enumerate(step.parallel or ()):
            self._may_have_run = set(before)
            actions.append(self._action(each, f"{key}.parallel[{index}]"))

        async def parallel(scope: _Scope) -> Any:
            values = await asyncio.gather(*(action(scope) for action in actions))
            return [value for value in values if value is not _SKIPPED]

        return parallel

    def _repeat(self, step: shape.Repeat, key: str) -> _Action:
        most = step.max or 0
        with at(f"{key}.max"):
            if not 0 < most <= MAX_ROUNDS:
                raise ConfigError(f"It must be from 1 to {MAX_ROUNDS:,}.")
        self._may_have_run.update(_ids_in(step))
        take_steps = self._in_order(step.repeat, f"{key}.repeat")
        until = None if step.until is None else self._formula(Expression, step.until, f"{key}.until")

        async def repeat(scope: _Scope) -> Any:
            for number in range(1, most + 1):
                value = await take_steps(scope._replace(rounds=f"{scope.rounds}[{number}]"))
                if until is not None and until.is_true(scope.values):
                    return value
            if until is not None:
                raise StepError(
                    f"{key} has reached its max of {most}, and {step.until!r} is still false. "
                    "To go on, raise max and retry."
                )
            return value

        return repeat

    def _ask(self, step: shape.AskStep, key: str) -> _Action:
        question = self._formula(Template, step.ask, f"{key}.ask")
        schema = self._schema(step, key)
        timeout = self._timeout(step, key)

        async def ask(scope: _Scope) -> Any:
            text = str(as_text(question.value(scope.values)))
            return await scope.flow.ask(
                step.id + scope.rounds, text, output_type=schema, timeout=timeout(scope.values)
            )

        return ask

    def _sleep(self, step: shape.SleepStep, key: str) -> _Action:
        until = self._setting(step.sleep, f"{key}.sleep", read_until)

        async def sleep(scope: _Scope) -> None:
            await scope.flow.sleep(step.id + scope.rounds, until.value(scope.values))

        return sleep

    def _wait(self, step: shape.WaitStep, key: str) -> _Action:
        item = () if step.for_each is None else ("item",)
        signal = self._setting(step.wait, f"{key}.wait", _signal_name, *item)
        schema = self._schema(step, key)
        timeout = self._timeout(step, key, *item)

        async def wait_for(flow: Flow, name: str, values: Mapping[str, Any]) -> Any:
            return await flow.wait(name, signal.value(values), output_type=schema, timeout=timeout(values))

        if step.for_each is None:
            return lambda scope: wait_for(scope.flow, step.id + scope.rounds, scope.values)
        items = self._items(step, key)

        async def wait_for_each(scope: _Scope) -> Any:
            waits = [
                wait_for(scope.flow, f"{step.id}{scope.rounds}[{index}]", values)
                for index, values in enumerate(items(scope))
            ]
            return await asyncio.gather(*waits)

        return wait_for_each

    def _schema(self, step: shape.AskStep | shape.WaitStep, key: str) -> dict[str, Any] | None:
        with at(f"{key}.output_schema"):
            schema = step.output_schema
            schema = read_document(self._place.beside(schema)) if isinstance(schema, str) else schema
            if schema is not None:
                OutputShape.of(schema)  # so that a bad one is refused here
        return schema

    def _timeout(
        self, step: shape.AskStep | shape.WaitStep, key: str, *more: str
    ) -> Callable[[Mapping[str, Any]], float | None]:
        if step.timeout is None:
            return lambda _: None
        return self._setting(step.timeout, f"{key}.timeout", read_timeout, *more).value

    def _call(self, step: shape.AgentStep | shape.FunctionStep, key: str) -> _Action:
        tool = self._tool_of(step, key)
        item = () if step.for_each is None else ("item",)
        if isinstance(step, shape.AgentStep):
            prompt = step.prompt or ("{{ item }}" if item else "{{ input }}")
            arguments = self._formula(Template, {"prompt": prompt}, f"{key}.prompt", *item)
        else:
            with at(f"{key}.with"):
                _check_arguments(step.with_ or {}, tool)
            arguments = self._formula(Template, step.with_ or {}, f"{key}.with", *item)

        async def call(scope: _Scope) -> Any:
            return await scope.flow.step(step.id + scope.rounds, tool, **arguments.value(scope.values))

        if step.max_concurrency is not None:
            with at(f"{key}.max_concurrency"):
                check_count("It", step.max_concurrency)
                if step.for_each is None:
                    raise ConfigError("It goes with for_each.")
        return call if step.for_each is None else self._for_each(step, key, tool, arguments)

    def _for_each(self, step: shape.CallStep, key: str, tool: BaseTool, arguments: _Formula) -> _Action:
        items = self._items(step, key)

        async def for_each(scope: _Scope) -> Any:
            calls = [NamedArguments(arguments.value(values)) for values in items(scope)]
            return await scope.flow.map(
                step.id + scope.rounds, tool, calls, max_concurrency=step.max_concurrency
            )

        return for_each

    def _items(
        self, step: shape.CallStep | shape.WaitStep, key: str
    ) -> Callable[[_Scope], Iterator[dict[str, Any]]]:
        """Make what gives the values for each item of `for_each`, with `item` among them."""
        kind = Expression if isinstance(step.for_each, str) else Template
        items = self._formula(kind, step.for_each, f"{key}.for_each")

        def values_for_each(scope: _Scope) -> Iterator[dict[str, Any]]:
            listed = items.value(scope.values) or []
            if not isinstance(listed, list):
                raise ConfigError(f"{items.key} must give a list, not {listed!r:.60}.")
            return (scope.values | {"item": item} for item in listed)

        return values_for_each

    def _tool_of(self, step: shape.AgentStep | shape.FunctionStep, key: str) -> BaseTool:
        options = {name: value for name, value in options_of(step).items() if name in _TOOL_OPTIONS}
        with at(key, within=".agent" if "agent" in options else ".use"):
            made = self._tools.tools_of(options)
            if len(made) != 1 or not isinstance(made[0], BaseTool):
                raise ConfigError("A step runs one function, tool or agent.")
        self._targets.append(made[0])
        return made[0]


def _signal_name(value: object) -> str:
    return checked_signal_name(str(as_text(value)))


def _ids_in(step: shape.Step) -> list[str]:
    if isinstance(step, shape.NamedStep):
        return [step.id]
    inner = step.parallel if isinstance(step, shape.Parallel) else step.repeat
    return [name for each in inner or () for name in _ids_in(each)]


def _is_a_variable(name: str) -> bool:
    """Whether Jinja takes a word for one, and not for `true`, `not` or the like."""
    try:
        return Expression(name).names == {name}
    except ConfigError:
        return False


def _check_arguments(given: Mapping[str, Any], tool: BaseTool) -> None:
    schema = tool.spec.input_schema
    known = list(properties_of(schema))
    if (unknown := given.keys() - known) and schema.get("additionalProperties") is False:
        hint = suggestion(min(unknown), known, "arguments") if known else "It takes none."
        raise ConfigError(f"{tool.name} has no argument {min(unknown)!r}. {hint}")
    if missing := set(schema.get("required", ())) - given.keys():
        raise ConfigError(f"{tool.name} needs the argument {min(missing)!r}.")
