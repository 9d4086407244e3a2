"""Handing work to workers, and hearing back. Results are read from the log."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, Generic, NamedTuple

from elsai._concurrency.threads import in_io_thread
from elsai._concurrency.waiters import growing_pauses
from elsai.core import orders
from elsai.core.data.durations import moment_or_duration
from elsai.core.data.frozen import validate_and_freeze
from elsai.core.data.labels import freeze_labels
from elsai.core.data.options import check_seconds
from elsai.core.result import AgentResult, Output
from elsai.errors import ConfigError
from elsai.runtime import Invoke, Resume, Sender, Session, Terms, is_in_a_trial
from elsai.runtime.output.results import result_if_ready
from elsai.stores.contract import Order
from elsai.tools._output import OutputShape


class Submission(Generic[Output]):
    """What `submit` has handed in. Giving up the wait for its result leaves it going."""

    def __init__(self, session: Session, order: Order | None, output: OutputShape | None) -> None:
        self._session = session
        self._order = None if order is None else order._replace(content=None)  # a trial has stored none
        self._output = output

    @property
    def session_id(self) -> str:
        """The name of the log."""
        return self._session.session_id

    def result(self, timeout: float | None = None) -> AgentResult[Output]:
        """Wait until its invocation ends, pauses or sleeps. One that failed has the stop reason "error".

        Raise `ConfigError` if it was refused or withdrawn, or its log is stuck. Raise `TimeoutError` after
        `timeout` seconds.
        """
        pauses = self._pauses(timeout)
        while (result := self._result_if_ready()) is None:
            time.sleep(next(pauses))
        return result

    async def result_async(self, timeout: float | None = None) -> AgentResult[Output]:
        """Wait as `result` does, without blocking the event loop."""
        pauses = self._pauses(timeout)
        while (result := await in_io_thread(self._result_if_ready)) is None:
            await asyncio.sleep(next(pauses))
        return result

    def __repr__(self) -> str:
        return f"Submission(session_id={self.session_id!r})"

    def _result_if_ready(self) -> AgentResult[Any] | None:
        order = self._order
        if order is None:
            raise ConfigError("What is submitted in an eval or in `verify` is not run, so it has no result.")
        try:
            result = result_if_ready(self._session.live, order.id, self._output)
        finally:
            self._require_the_same_log(order)  # afterwards, so that it holds for all that was read
        if result is not None:
            self._session.log.catch_up()
        return result

    def _require_the_same_log(self, order: Order) -> None:
        """Someone else may since have begun a log of this name, and used the same key in it."""
        stored = self._session.store.order(self.session_id, order.id)
        if stored is None or stored.received != order.received:
            raise ConfigError(f"Log {self.session_id!r} was erased, with what was submitted to it.")

    def _pauses(self, timeout: float | None) -> Iterator[float]:
        if timeout is not None:
            check_seconds("timeout", timeout, zero=True)
        return self._pauses_until(inf if timeout is None else time.monotonic() + timeout)

    def _pauses_until(self, deadline: float) -> Iterator[float]:
        pauses = growing_pauses()
        while (left := deadline - time.monotonic()) > 0:
            yield min(next(pauses), left)
        raise TimeoutError(f"Log {self.session_id!r} has no result yet. Is a worker serving its agent?")


class Request(NamedTuple):
    """The arguments of `submit`, unchecked."""

    prompt: object = None
    answers: object = None
    retry: bool = False
    limits: Any = None
    output_type: Any = None
    metadata: object = None
    key: str | None = None
    due: object = None
    agent_labels: Mapping[str, str] | None = None
    """Those of the agent that a prompt was first submitted to, if it is being imported."""


def submit(session: Session, request: Request, terms: Terms = Terms()) -> Submission[Any]:  # noqa: B008
    """Check a request as the direct call would, and leave it for workers. This blocks."""
    if own_guards := session.guards_of_its_own():
        raise ConfigError(
            f"The guard {own_guards[0]} was added only to this session, so a worker would run without it. "
            "Add it to the agent that workers serve."
        )
    if dropped := session.definition.dropped_recipients:
        raise ConfigError(
            f"This fork lacks the subscriber {dropped[0].subscriber.name!r}, which a worker would tell. "
            "Call the fork directly."
        )
    if is_in_a_trial():
        return Submission(session, None, None)
    terms = terms._replace(key=request.key, agent=terms.agent or session.definition.name)
    order = session.log.with_sender(lambda sender: place(sender, session, request, terms), otherwise=None)
    output = session.definition.output if request.output_type is None else OutputShape.of(request.output_type)
    return Submission(session, order, output)


def checked_prompt(session: Session, request: Request) -> orders.Prompt:
    """Give a request's prompt as it is to wait, or raise `ConfigError`."""
    prompt, _, _, limits, output_type, metadata, _, _, agent_labels = request
    invoke = Invoke.of(
        session.definition, None, prompt, limits=limits, output_type=output_type, metadata=metadata
    )
    own_output = None if output_type is None else invoke.output
    return orders.Prompt(
        messages=list(invoke.messages),
        limits=validate_and_freeze(limits, "limits"),
        metadata=invoke.metadata,
        output_schema=None if own_output is None else own_output.schema,
        agent_labels=session.definition.labels | freeze_labels(agent_labels),
    )


def place(sender: Sender, session: Session, request: Request, terms: Terms) -> Order:
    """Do as `submit` does, through this sender, and give the order."""
    prompt, answers, retry, limits, _, metadata, _, due, _ = request
    if [prompt is not None, answers is not None, bool(retry)].count(True) != 1:
        raise ConfigError("Submit one of a prompt, answers and retry=True.")
    when = None if due is None else moment_or_duration("due", due)
    if prompt is not None:
        checked = checked_prompt(session, request)
        return sender.prompt(checked, terms, due=when, check_labels=session.definition.require_labels)

    resume = Resume.of(answers, retry=retry, limits=limits, metadata=metadata)
    if retry:
        again = orders.Retry(limits=validate_and_freeze(limits, "limits"), metadata=resume.metadata)
        return sender.retry(again, terms, due=when)
    if when is not None:
        raise ConfigError("Answers are given at once, so they take no `due`.")
    return sender.answer(resume.answers, resume.metadata, terms)
