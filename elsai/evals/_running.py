"""Running trials: each on a log of its own, and several at once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from elsai._concurrency.threads import call_store, in_io_thread
from elsai.agent._agent import Agent, context_of, instance_of, session_of
from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict, thaw
from elsai.core.data.labels import NO_LABELS
from elsai.core.data.messages import tool_uses
from elsai.core.data.model import ANSWERED
from elsai.core.data.signals import Wake
from elsai.core.result import AgentResult, has_output, result_of
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.evals._case import Prompt, Step
from elsai.evals._sandbox import OutOfMoney, TrialSandbox
from elsai.runtime import Resume
from elsai.runtime.definition.commands import IN_TIME
from elsai.runtime.definition.kit import RecordedChange
from elsai.stores import Store

T = TypeVar("T")
R = TypeVar("R")

CUT_OFF = "eval.cut_off"
"""The label of a trial that ran out of money, which a resume is to run again."""

OnProgress: TypeAlias = Callable[[int, int], None]
"""Is told how many are done, and how many there are, or 0 if that is not known."""


def confined(
    agent: Agent[Any],
    store: Store,
    session_id: str,
    sandbox: TrialSandbox,
    labels: Mapping[str, str] | None = None,
    changeable: FrozenDict = NO_LABELS,
) -> Agent[Any]:
    """Give the agent on a trial's log, where its subscribers hear nothing. The `labels` are fixed ones."""
    instance = instance_of(agent, store, session_id, labels, changeable)
    sandbox.source = agent.store
    session_of(instance).confine(sandbox)
    return instance


async def answered_or_new(
    template: Agent[Any], store: Store, name: str, sandbox: TrialSandbox, labels: Mapping[str, str]
) -> tuple[Agent[Any], AgentResult[Any] | None]:
    """Give an agent on the log of this name that has an answer, with that, so that it is not paid for again.

    If no try has got one, give it on a new log.
    """
    attempt = 0
    while True:
        attempt += 1
        agent = confined(template, store, f"{name}-{attempt}", sandbox, labels)
        state = await call_store(store, session_of(agent).state)
        if not state.seq:
            return agent, None
        result = result_of(state)
        is_typed = state.current.opening.output_schema is not None
        if has_output(result) if is_typed else has_answered(result):
            return agent, result


def has_answered(result: AgentResult[Any]) -> bool:
    """Whether an invocation gave an answer. What a hook's `Stop` says is one, but not a remark on the way."""
    if tool_uses(result.message):  # so the reply that ended it, if any, was empty
        return False
    if result.stop_reason == "stopped":
        return bool(str(result).strip())
    return result.stop_reason in ANSWERED


async def play(
    agent: Agent[Any],
    steps: Iterable[Step] | AsyncIterator[Step],
    sandbox: TrialSandbox,
    *,
    allow_unanswered: bool,
    is_a_fork: bool = False,
) -> None:
    """Do the steps, up to an invocation that fails or gives no answer.

    None is asked for until it can be done, since a simulated user's cost money. Raise only what the log does
    not tell of.
    """
    session = session_of(agent)
    coming = steps if isinstance(steps, AsyncIterator) else _one_by_one(steps)
    begun = 0
    is_answered = True
    try:
        with sandbox.around_users_code():
            if is_a_fork:
                is_answered = await _see_through(agent, await agent.resume_async(), sandbox)
            while (is_answered or allow_unanswered) and not sandbox.ran_out_of_money:
                if (step := await anext(coming, None)) is None:
                    break
                if not is_answered and session.state().phase is not e.Phase.DONE:  # it sleeps for ever
                    await in_io_thread(agent.cancel)
                if isinstance(step, Prompt):
                    begun = (await call_store(agent.store, session.state)).invocation
                    is_answered = await _see_through(agent, await _invoke(agent, step), sandbox)
                elif isinstance(step, RecordedChange):
                    await in_io_thread(change_files, agent, step)
                else:
                    await in_io_thread(_write, agent, step)
    except Exception:
        if not _has_failed_since(session.loaded_state, begun):
            raise
    if sandbox.ran_out_of_money:
        await agent.label_async(**{CUT_OFF: "max_cost"})
        raise OutOfMoney


async def _one_by_one(steps: Iterable[Step]) -> AsyncIterator[Step]:
    for step in steps:
        yield step


def _has_failed_since(state: State | None, invocation: int) -> bool:
    if state is None or state.invocation <= invocation:
        return False
    return state.phase is e.Phase.DONE and state.ending.error is not None


async def _invoke(agent: Agent[Any], prompt: Prompt) -> AgentResult[Any]:
    return await agent.invoke_async(
        list(prompt.messages),
        limits=prompt.limits,
        metadata=prompt.metadata,
        output_type=thaw(prompt.output_schema),
    )


async def _see_through(agent: Agent[Any], result: AgentResult[Any], sandbox: TrialSandbox) -> bool:
    """End an invocation's questions and waits, and say whether it has then given an answer of its own.

    A workflow may ask for ever for what is always refused, or sleep for ever, so in the end it is cancelled.
    One that waits only for signals which never come is left as it is, so that its log says which.
    """
    rounds_of_answers = rounds = 0
    while result.interrupts or result.waits:
        if rounds_of_answers >= 2 * sandbox.max_turns or rounds >= sandbox.max_pauses:
            await in_io_thread(agent.cancel)
            return False
        command = _ending_its_waits(result, sandbox)
        if not (command.answers or command.wakes):
            return False
        rounds += 1
        rounds_of_answers += bool(command.answers)
        result = await session_of(agent).run(command, context_of(agent))
    return has_answered(result)


def _ending_its_waits(result: AgentResult[Any], sandbox: TrialSandbox) -> Resume:
    given = {asked.id: sandbox.answer_to(asked) for asked in result.interrupts}
    answers = {name: answer for name, answer in given.items() if not isinstance(answer, Wake)}
    endings = (*given.values(), *map(sandbox.wake_for, result.waits))
    wakes = tuple(each for each in endings if isinstance(each, Wake))
    return Resume(answers=answers, answered_at=IN_TIME, wakes=wakes)


def _write(agent: Agent[Any], step: e.HistoryReplacedEvent | e.StateChangedEvent) -> None:
    if isinstance(step, e.HistoryReplacedEvent):
        agent.messages = list(step.messages)
        return
    for key, value in step.changes.items():
        agent.state.set(key, value)
    for key in step.deleted:
        agent.state.delete(key)


def change_files(agent: Agent[Any], change: RecordedChange) -> None:
    """Make a recorded change in a trial's workspace. This blocks."""
    from elsai.runtime.files.recorded import additions_for  # most agents have no workspace

    session = session_of(agent)
    session.log.add(partial(additions_for, change), session.notifier(context_of(agent)))


def tool_names(live_tools: Iterable[str] | str) -> frozenset[str]:
    """Check `live_tools`."""
    is_a_list = isinstance(live_tools, Iterable) and not isinstance(live_tools, str)
    names = list(live_tools) if is_a_list else [live_tools]
    for name in names:
        if not isinstance(name, str):
            raise ConfigError(f"live_tools has the names of tools, not {name!r:.60}.")
    return frozenset(map(str, names))


async def map_concurrently(
    work: Callable[[T], Awaitable[R]],
    items: Sequence[T] | Iterator[T],
    max_concurrency: int,
    on_progress: OnProgress | None = None,
) -> list[R]:
    """Give each item's result, in order. An iterator may block, and is read only as fast as it is needed."""
    total = len(items) if isinstance(items, Sequence) else 0
    numbered = enumerate(items)
    turn_to_read = asyncio.Lock()
    results: dict[int, R] = {}

    async def take() -> tuple[int, T] | None:
        if isinstance(items, Sequence):
            return next(numbered, None)
        async with turn_to_read:
            return await in_io_thread(next, numbered, None)

    async def worker() -> None:
        while (taken := await take()) is not None:
            results[taken[0]] = await work(taken[1])
            if on_progress is not None:
                on_progress(len(results), total)

    workers = [asyncio.create_task(worker()) for _ in range(min(max_concurrency, total or max_concurrency))]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
        await asyncio.wait(workers)
    return [results[number] for number in range(len(results))]
