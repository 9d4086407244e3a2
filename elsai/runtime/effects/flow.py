"""What a workflow's function is given, to ask for its steps."""

from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, overload

from msgspec import Struct

from elsai.core.data.durations import Duration, optional_seconds
from elsai.core.data.frozen import escape_surrogates
from elsai.core.data.options import check_count
from elsai.errors import ConfigError
from elsai.runtime.effects.step_targets import Target, Targets
from elsai.tools._question import QuestionTool
from elsai.tools._wait import SignalStep, SleepStep

T = TypeVar("T")

MAX_NAME = 200

_SLEEP = SleepStep()


class WantedSteps(Struct):
    """The steps of one call to the flow. `arguments` gives each name with its arguments, once."""

    target: Target
    arguments: Iterable[tuple[str, dict[str, Any]]]
    pool: str | None = None
    max_concurrency: int | None = None
    whole: dict[str, dict[str, Any]] | None = None
    """The same by name, for a `map` whose items are all there already."""


class _MustBeAwaited(Coroutine[Any, Any, Any]):
    """A coroutine that fails closed if its `await` is forgotten.

    It is neither true nor false, so `if flow.ask(...)` is no yes. Dropped unused, it calls `on_dropped`.
    """

    def __init__(self, steps: Coroutine[Any, Any, Any], method: str, on_dropped: Callable[[], None]) -> None:
        self._steps = steps
        self._method = method
        self._on_dropped = on_dropped
        self._is_used = False

    def __bool__(self) -> bool:
        self.close()
        raise ConfigError(f"It has no answer until it is awaited: write `await flow.{self._method}(...)`.")

    def __del__(self) -> None:
        if not self._is_used:
            self.close()
            self._on_dropped()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._use().__await__()

    def send(self, value: Any) -> Any:
        return self._use().send(value)

    def throw(self, *error: Any) -> Any:
        return self._use().throw(*error)

    def close(self) -> None:
        self._use().close()

    def _use(self) -> Coroutine[Any, Any, Any]:
        self._is_used = True
        return self._steps


class Flow:
    """A workflow's first argument. Each step is logged under its name, and on a resume gives what it gave.

    The steps that are asked for before the function blocks make one batch, and it goes on when all have
    ended. One that fails, is denied or has an unknown outcome raises `StepError`.

    A name may have 200 characters, and hooks find it in `tool_use["step"]`. For chains that should not wait
    for each other, make each a step of its own: `flow.step(name, Agent(workflow=chain), text)`.

    If the workflow's second parameter has a type other than `str`, the prompt is read as JSON. Text that it
    returns is `str(result)`, and anything else is `result.output`.
    """

    def __init__(
        self, values_of: Callable[[WantedSteps], Awaitable[list[Any]]], on_dropped: Callable[[str], None]
    ) -> None:
        self._values_of = values_of
        self._on_dropped = on_dropped  # gets the name of a step that was never awaited
        self._targets = Targets()
        self._names: set[str] = set()

    def step(self, name: str, target: Any, /, *arguments: Any, **keywords: Any) -> Coroutine[Any, Any, Any]:
        """Call a function or a tool with these arguments, or an agent with a prompt, and give its value.

        An agent's value is its typed output, or else its text. Arguments and values go through JSON.
        """
        return self._to_await("step", name, self._step(name, target, arguments, keywords))

    async def _step(
        self, name: str, target: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        name = self._claim(name)
        found = self._targets.of(target)
        [value] = await self._values_of(WantedSteps(found, [(name, found.by_key(name, arguments, keywords))]))
        return value

    def map(
        self, name: str, target: Any, items: Iterable[Any], /, *, max_concurrency: int | None = None
    ) -> Coroutine[Any, Any, list[Any]]:
        """Take one step for each item, side by side, named `name[0]` and so on. Give their values.

        If one fails, the others finish first, and a retry runs only those that failed. Each resume passes
        over all the finished steps, so answer many questions in one.
        """
        return self._to_await("map", name, self._map(name, target, items, max_concurrency))

    async def _map(
        self, name: str, target: Any, items: Iterable[Any], max_concurrency: int | None
    ) -> list[Any]:
        name = self._claim(name)
        if max_concurrency is not None:
            check_count("max_concurrency", max_concurrency)
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise ConfigError(f"The items of step {name!r} must be a list, not {type(items).__name__}.")
        found = self._targets.of(target)
        pool = None if max_concurrency is None else name
        if isinstance(items, set | frozenset):
            items = sorted(items, key=repr)
        if not isinstance(items, list | tuple | range):
            arguments = self._arguments_for_each(name, found, items)
            return await self._values_of(WantedSteps(found, arguments, pool, max_concurrency))
        names = [f"{name}[{index}]" for index in range(len(items))]
        self._take_all(names)
        whole = {each: found.for_item(each, item) for each, item in zip(names, items, strict=True)}
        return await self._values_of(WantedSteps(found, whole.items(), pool, max_concurrency, whole))

    def _arguments_for_each(
        self, name: str, target: Target, items: Iterable[Any]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """One at a time, since an iterator may change an item once it is asked for the next."""
        for index, item in enumerate(items):
            own_name = self._take(f"{name}[{index}]")
            yield own_name, target.for_item(own_name, item)

    @overload
    def ask(
        self, name: str, question: str, /, *, output_type: None = None, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, bool]: ...
    @overload
    def ask(
        self, name: str, question: str, /, *, output_type: type[T], timeout: Duration | None = None
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def ask(
        self, name: str, question: str, /, *, output_type: object, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, Any]: ...
    def ask(
        self, name: str, question: str, /, *, output_type: Any = None, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, Any]:
        """Await this to pause until a person answers: yes or no, or a value of `output_type`.

        If nobody has after `timeout`, it raises `ExpiredError`.

        `False` or `Deny` refuses a typed question.
        """
        return self._to_await("ask", name, self._ask(name, question, output_type, timeout))

    async def _ask(self, name: str, question: str, output_type: Any, timeout: object) -> Any:
        name = self._claim(name)
        if not isinstance(question, str):
            raise ConfigError(f"The question of step {name!r} must be text, not {type(question).__name__}.")
        target = self._targets.typed(QuestionTool, None if output_type is bool else output_type)
        assert isinstance(target.tool, QuestionTool), "that was asked for"
        seconds = optional_seconds(f"The timeout of step {name!r}", timeout)
        return await self._value_of(name, target, target.tool.input_for(question, seconds))

    def sleep(self, name: str, until: datetime | Duration, /) -> Coroutine[Any, Any, None]:
        """Sleep until a moment, or for a duration. Meanwhile the run needs no process.

        The deadline is logged, and holds even if the code comes to give another. So does a `timeout`.
        """
        return self._to_await("sleep", name, self._sleep(name, until))

    async def _sleep(self, name: str, until: datetime | Duration) -> None:
        name = self._claim(name)
        await self._value_of(name, self._targets.of(_SLEEP), _SLEEP.input_for(name, until))

    @overload
    def wait(
        self,
        name: str,
        /,
        signal: str | None = None,
        *,
        output_type: type[T],
        timeout: Duration | None = None,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def wait(
        self,
        name: str,
        /,
        signal: str | None = None,
        *,
        output_type: object = None,
        timeout: Duration | None = None,
    ) -> Coroutine[Any, Any, Any]: ...
    def wait(
        self,
        name: str,
        /,
        signal: str | None = None,
        *,
        output_type: Any = None,
        timeout: Duration | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """Await this to sleep until the signal of this step's name, or else `signal`, comes. Give its value.

        One that came early counts. If none has come after `timeout`, it raises `ExpiredError`.
        """
        return self._to_await("wait", name, self._wait(name, signal, output_type, timeout))

    async def _wait(self, name: str, signal: str | None, output_type: Any, timeout: object) -> Any:
        name = self._claim(name)
        target = self._targets.typed(SignalStep, output_type)
        assert isinstance(target.tool, SignalStep), "that was asked for"
        arguments = target.tool.input_for(name, name if signal is None else signal, timeout)
        return await self._value_of(name, target, arguments)

    def _to_await(self, method: str, name: str, steps: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        return _MustBeAwaited(steps, method, partial(self._on_dropped, name))

    async def _value_of(self, name: str, target: Target, arguments: dict[str, Any]) -> Any:
        [value] = await self._values_of(WantedSteps(target, [(name, arguments)]))
        return value

    def _claim(self, name: object) -> str:
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME):
            raise ConfigError(f"A step's name is text of 1 to {MAX_NAME} characters, not {name!r:.60}.")
        return self._take(escape_surrogates(name))

    def _take(self, name: str) -> str:
        if name in self._names:
            raise _named_twice_error(name)
        self._names.add(name)
        return name

    def _take_all(self, names: list[str]) -> None:
        if taken := self._names.intersection(names):
            raise _named_twice_error(min(taken))
        self._names.update(names)


def _named_twice_error(name: str) -> ConfigError:
    return ConfigError(
        f"Two steps are named {name!r}. A resume finds each by its name, so in a loop add a number."
    )
