"""The ways to run an agent. Each turns its arguments into a command for the session."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack, overload

from elsai._concurrency.threads import call_store, in_io_thread
from elsai.core.data.messages import Json
from elsai.core.data.options import check_count
from elsai.core.data.prompts import freeze_sent
from elsai.core.data.verdicts import Answer
from elsai.core.result import AgentResult, Output
from elsai.errors import ConfigError
from elsai.hooks import HookContext
from elsai.runtime import BackgroundRuns, Command, Invoke, Resume, Run, Session, StopRequest, is_in_a_trial

if TYPE_CHECKING:
    from elsai.agent._submission import Submission

T = TypeVar("T")
Prompt: TypeAlias = str | Sequence[Json]
Limits: TypeAlias = Mapping[str, float | None] | None
Answers: TypeAlias = Mapping[str, Answer | Any] | None  # a workflow may ask for a value of any type


class _Options(TypedDict, total=False):
    """The keywords that every way of running takes."""

    invocation_state: dict[str, Any] | None
    metadata: dict[str, Any] | None


class _CallOptions(_Options, total=False):
    """The keywords of a new invocation."""

    limits: Limits


class _ResumeOptions(_CallOptions, total=False):
    """The keywords of a resume."""

    force: bool
    renamed: bool
    retry: bool
    without_hooks: Iterable[str] | None


class _StartOptions(_ResumeOptions, total=False):
    """The keywords of a call that begins or resumes."""

    answers: Answers


class _SubmitOptions(TypedDict, total=False):
    """The keywords of `submit`."""

    answers: Answers
    retry: bool
    limits: Limits
    output_type: Any
    metadata: dict[str, Any] | None
    idempotency_key: str | None
    due: datetime | timedelta | float | None


class Calls(ABC, Generic[Output]):
    """The half of `Agent` that runs it. It is apart only because its overloads are long."""

    name: str | None
    _session: Session
    _background: BackgroundRuns
    _has_made_up_its_id: bool

    @overload
    def __call__(
        self, prompt: Prompt, *, output_type: None = None, **options: Unpack[_CallOptions]
    ) -> AgentResult[Output]: ...
    @overload
    def __call__(
        self, prompt: Prompt, *, output_type: type[T], **options: Unpack[_CallOptions]
    ) -> AgentResult[T]: ...
    @overload
    def __call__(
        self, prompt: Prompt, *, output_type: object, **options: Unpack[_CallOptions]
    ) -> AgentResult[Any]: ...
    def __call__(
        self,
        prompt: Prompt,
        *,
        limits: Limits = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Run an invocation on text, content blocks or messages, until it ends or pauses.

        `limits` and `output_type` go over the agent's own. `metadata` is JSON that is logged.
        `invocation_state` has live objects for tools and hooks, and is not. A failure is logged, and raised.

        The prompt `[]` goes on from a history that ends with a user message. A prompt or a reply may be 64
        MiB, and JSON 100 levels deep. Async tools that hold objects of your event loop need `invoke_async`.
        """
        command = self._invoke_command(prompt, limits, output_type, metadata, invocation_state)
        return self._session.call(command, self._context(invocation_state))

    @overload
    async def invoke_async(
        self, prompt: Prompt, *, output_type: None = None, **options: Unpack[_CallOptions]
    ) -> AgentResult[Output]: ...
    @overload
    async def invoke_async(
        self, prompt: Prompt, *, output_type: type[T], **options: Unpack[_CallOptions]
    ) -> AgentResult[T]: ...
    @overload
    async def invoke_async(
        self, prompt: Prompt, *, output_type: object, **options: Unpack[_CallOptions]
    ) -> AgentResult[Any]: ...
    async def invoke_async(
        self,
        prompt: Prompt,
        *,
        limits: Limits = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Run an invocation as `agent(...)` does, on the caller's event loop."""
        command = self._invoke_command(prompt, limits, output_type, metadata, invocation_state)
        return await self._session.run(command, self._context(invocation_state))

    @overload
    def resume(
        self, answers: Answers = None, *, output_type: None = None, **options: Unpack[_ResumeOptions]
    ) -> AgentResult[Output]: ...
    @overload
    def resume(
        self, answers: Answers = None, *, output_type: type[T], **options: Unpack[_ResumeOptions]
    ) -> AgentResult[T]: ...
    @overload
    def resume(
        self, answers: Answers = None, *, output_type: object, **options: Unpack[_ResumeOptions]
    ) -> AgentResult[Any]: ...
    def resume(
        self,
        answers: Answers = None,
        *,
        force: bool = False,
        renamed: bool = False,
        retry: bool = False,
        without_hooks: Iterable[str] | None = None,
        limits: Limits = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Go on after a pause, a sleep or a crash. On a finished log, return its last result.

        With `retry`, an invocation that failed, was cancelled or hit a limit is followed by another that
        goes on from there, under the same limits or with `limits` laid over them. An agent that lacks one
        of the invocation's guards is refused, unless `without_hooks` names it. If the invocation was passed
        an `invocation_state`, pass it again.

        A retry whose history ends with the assistant tells the model to go on. `force` takes the log from a
        live writer. `renamed` says that a workflow of another name is the one that began the invocation.
        """
        command = Resume.of(
            answers,
            force=force,
            renamed=renamed,
            retry=retry,
            without_hooks=without_hooks,
            limits=limits,
            output_type=output_type,
            metadata=metadata,
            invocation_state=invocation_state,
        )
        return self._session.call(command, self._context(invocation_state))

    @overload
    async def resume_async(
        self, answers: Answers = None, *, output_type: None = None, **options: Unpack[_ResumeOptions]
    ) -> AgentResult[Output]: ...
    @overload
    async def resume_async(
        self, answers: Answers = None, *, output_type: type[T], **options: Unpack[_ResumeOptions]
    ) -> AgentResult[T]: ...
    @overload
    async def resume_async(
        self, answers: Answers = None, *, output_type: object, **options: Unpack[_ResumeOptions]
    ) -> AgentResult[Any]: ...
    async def resume_async(
        self,
        answers: Answers = None,
        *,
        force: bool = False,
        renamed: bool = False,
        retry: bool = False,
        without_hooks: Iterable[str] | None = None,
        limits: Limits = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Go on as `resume` does, on the caller's event loop."""
        command = Resume.of(
            answers,
            force=force,
            renamed=renamed,
            retry=retry,
            without_hooks=without_hooks,
            limits=limits,
            output_type=output_type,
            metadata=metadata,
            invocation_state=invocation_state,
        )
        return await self._session.run(command, self._context(invocation_state))

    def stream_async(
        self,
        prompt: Prompt | None = None,
        events: bool = False,
        *,
        answers: Answers = None,
        force: bool = False,
        renamed: bool = False,
        retry: bool = False,
        without_hooks: Iterable[str] | None = None,
        limits: Limits = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Yield one-key dicts as the run goes, and last its result. Give `answers`, even `{}`, to resume.

        - `data`, `reasoning`: a piece of text.
        - `current_tool_use`: `toolUseId`, `name`, and in `input` the next piece of the arguments' JSON.
        - `partial`: a typed answer so far, as JSON that is not validated. Each takes the place of the last.
        - `message`: a message that has joined the history.
        - `reset`: discard the pieces since the last message.
        - `progress`: a tool's `toolUseId`, `name`, `message`, `done` and `total`.
        - `child`: a sub-agent's `item`, with its `toolUseId` and `session_id`.
        - `event`: each logged event, if `events` is true.
        - `result`: the `AgentResult`.

        Later releases may add keys. After leaving early, go on with the async methods, since a sync one would
        block the event loop that has to finish the cancel.
        """
        command = self._command(
            prompt,
            answers,
            force,
            renamed,
            retry,
            without_hooks,
            limits,
            output_type,
            metadata,
            invocation_state,
        )
        return self._session.stream(command, self._context(invocation_state), with_events=events)

    @overload
    async def start_async(
        self, prompt: Prompt | None = None, *, output_type: None = None, **options: Unpack[_StartOptions]
    ) -> Run[Output]: ...
    @overload
    async def start_async(
        self, prompt: Prompt | None = None, *, output_type: type[T], **options: Unpack[_StartOptions]
    ) -> Run[T]: ...
    @overload
    async def start_async(
        self, prompt: Prompt | None = None, *, output_type: object, **options: Unpack[_StartOptions]
    ) -> Run[Any]: ...
    async def start_async(
        self,
        prompt: Prompt | None = None,
        *,
        answers: Answers = None,
        force: bool = False,
        renamed: bool = False,
        retry: bool = False,
        without_hooks: Iterable[str] | None = None,
        limits: Limits = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Run[Any]:
        """Begin a run, or with `answers` resume one, and return once that is committed.

        The run belongs to the agent, and closing the agent suspends it.
        """
        command = self._command(
            prompt,
            answers,
            force,
            renamed,
            retry,
            without_hooks,
            limits,
            output_type,
            metadata,
            invocation_state,
        )
        handle = await self._session.start_and_open(
            command, self._context(invocation_state), self._background.add
        )
        return Run(handle)

    def watch(self, after: int | None = None) -> AsyncGenerator[dict[str, Any], None]:
        """Yield what `stream_async(events=True)` does, for a run that anyone began, in any process.

        It begins past the event numbered `after`, or else with the latest invocation. It ends with a result
        when the log is done, is paused or has no live writer. The run never waits for a watcher.

        One that is some 2,000 items behind gets `reset`, and goes on from the log.
        """
        if after is not None:
            check_count("after", after, least=0)
        return self._session.watch(after)

    def submit(
        self,
        prompt: Prompt | None = None,
        *,
        answers: Answers = None,
        retry: bool = False,
        limits: Limits = None,
        output_type: Any = None,
        metadata: dict[str, Any] | None = None,
        idempotency_key: str | None = None,
        due: datetime | timedelta | float | None = None,
    ) -> "Submission[Any]":
        """Hand a prompt, `answers` or a `retry` to whichever `Worker` serves this agent.

        It is durable on return. A log's prompts run in the order in which they are `due`: at a moment, after
        a duration, or at once. With an `idempotency_key` it counts once in the log, and can be withdrawn.

        Answers never wait behind prompts, and of two to one question the first counts. A key that comes again
        with other content is a `ConfigError`. A worker has only the schema of this call's `output_type`, so
        give a type that has validators to the agent. A session or a fork with a guard of its own cannot
        submit. In evals and in `verify`, what is submitted is dropped.
        """
        from elsai.agent._submission import Request, submit

        request = Request(prompt, answers, retry, limits, output_type, metadata, idempotency_key, due)
        if prompt is not None and not is_in_a_trial():
            self._write_seed()  # since a worker's agent has not got this one's `messages`
        return submit(self._session, request)

    async def submit_async(
        self, prompt: Prompt | None = None, **options: Unpack[_SubmitOptions]
    ) -> "Submission[Any]":
        """Submit as `submit` does, without blocking the event loop."""
        return await in_io_thread(partial(self.submit, prompt, **options))

    def withdraw(self, idempotency_key: str) -> bool:
        """Take back what was submitted with this key, from any process. Say whether it had yet to begin."""
        if is_in_a_trial():
            return False
        return self._session.log.with_sender(lambda sender: sender.withdraw(idempotency_key), otherwise=False)

    async def withdraw_async(self, idempotency_key: str) -> bool:
        """Withdraw as `withdraw` does, without blocking the event loop."""
        return await in_io_thread(self.withdraw, idempotency_key)

    def send(self, message: Prompt, *, idempotency_key: str | None = None) -> bool:
        """Add text or content blocks to the conversation before its next model call, from anywhere.

        It is durable on return. Say whether a run is under way: if not, it waits in `queued` for the next.
        With an `idempotency_key` it counts once in the log.

        At most 1,000 may wait. The log must exist, unless the agent made its id up, or a mistyped id would
        hand the message to whoever takes that id later. One that comes in a run's last moment may be left
        waiting too.
        """
        return self._session.send(
            freeze_sent(message), key=idempotency_key, may_create=self._may_create_its_log
        )

    async def send_async(self, message: Prompt, *, idempotency_key: str | None = None) -> bool:
        """Send as `send` does, without blocking the event loop."""
        send = partial(self.send, message, idempotency_key=idempotency_key)
        return await call_store(self._session.store, send)

    def signal(self, name: str, value: Any = None, *, idempotency_key: str | None = None) -> None:
        """Give a value to the wait for this signal, in the invocation that is under way or else queued.

        It is durable on return, from any process. One that comes early is held until a wait takes it. With an
        `idempotency_key` it counts once in the log. It raises `ConfigError` if there is no such invocation,
        or if the value does not fit the wait's type.

        A value is JSON of up to 1 MiB, a name has up to 200 characters, and a log holds 1,000 signals. Each
        is taken once, in order. An early one that does not fit its wait fails that step. Those left at the
        end are logged as unused, and only a retry still gets them. For a sub-agent's wait, signal the
        top-level log.
        """
        if not is_in_a_trial():
            self._session.log.with_sender(lambda sender: sender.signal(name, value, idempotency_key), None)

    async def signal_async(self, name: str, value: Any = None, *, idempotency_key: str | None = None) -> None:
        """Signal as `signal` does, without blocking the event loop."""
        await in_io_thread(partial(self.signal, name, value, idempotency_key=idempotency_key))

    def cancel(self) -> None:
        """End the invocation now, wherever it is running, and keep what it has finished.

        Submitted prompts that are due, and wait behind it, are dropped.
        """
        self._session.cancel(self._context())

    def suspend(self) -> None:
        """Let running tools finish and then return, leaving the log to be resumed."""
        self._session.request_stop(StopRequest.SUSPEND)

    @property
    def _may_create_its_log(self) -> bool:
        """Whether more than a prompt may begin its log. A given id may be mistyped, or be another's later."""
        return self._has_made_up_its_id or self._session.current_run is not None

    def _command(
        self,
        prompt: object,
        answers: Answers,
        force: bool,
        renamed: bool,
        retry: bool,
        without_hooks: Iterable[str] | None,
        limits: Limits,
        output_type: Any,
        metadata: object,
        invocation_state: object,
    ) -> Command:
        """Give the command of a call that takes either a prompt or the arguments of a resume."""
        if answers is None and not retry:
            return self._invoke_command(prompt, limits, output_type, metadata, invocation_state)
        if prompt is not None or (limits is not None and not retry):
            raise ConfigError("A resume keeps its prompt and limits: give either those or answers.")
        return Resume.of(
            answers,
            force=force,
            renamed=renamed,
            retry=retry,
            without_hooks=without_hooks,
            limits=limits,
            output_type=output_type,
            metadata=metadata,
            invocation_state=invocation_state,
        )

    def _invoke_command(
        self, prompt: object, limits: Any, output_type: Any, metadata: object, invocation_state: object
    ) -> Invoke:
        definition = self._session.definition
        return Invoke.of(
            definition,
            self.name,
            prompt,
            limits=limits,
            output_type=output_type,
            metadata=metadata,
            invocation_state=invocation_state,
        )

    @abstractmethod
    def _write_seed(self) -> None:
        """Store the history that a new log begins with."""

    @abstractmethod
    def _context(self, invocation_state: object = None) -> HookContext:
        """Give what the hooks of one call get as their second argument."""
