"""The ways to run an agent. Each turns its arguments into a command for the session."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack, overload

from elsai.core.messages import Json
from elsai.core.result import AgentResult, Output
from elsai.core.verdicts import Answer
from elsai.errors import ConfigError
from elsai.hooks import HookContext
from elsai.runtime import Command, Invoke, Resume, Session, StopRequest

T = TypeVar("T")
Prompt: TypeAlias = str | Sequence[Json]
Answers: TypeAlias = Mapping[str, Answer] | None


class _Options(TypedDict, total=False):
    """The keywords that every way of running takes."""

    invocation_state: dict[str, Any] | None
    metadata: dict[str, Any] | None


class _CallOptions(_Options, total=False):
    """The keywords of a new invocation."""

    limits: Mapping[str, int | None] | None


class _ResumeOptions(_Options, total=False):
    """The keywords of a resume."""

    force: bool


class Calls(ABC, Generic[Output]):
    """The half of `Agent` that runs it. It is apart only because its overloads are long."""

    name: str | None
    _session: Session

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
        limits: Mapping[str, int | None] | None = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Run the loop on text, content blocks or messages, until it ends or pauses."""
        command = self._invoke_command(prompt, limits, output_type, metadata)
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
        limits: Mapping[str, int | None] | None = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Run the loop as a call does, on the caller's event loop."""
        command = self._invoke_command(prompt, limits, output_type, metadata)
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
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Go on after a pause or a crash. On a finished log, return its last result."""
        command = Resume.of(answers, force=force, output_type=output_type, metadata=metadata)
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
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Go on as `resume` does, on the caller's event loop."""
        command = Resume.of(answers, force=force, output_type=output_type, metadata=metadata)
        return await self._session.run(command, self._context(invocation_state))

    def stream_async(
        self,
        prompt: Prompt | None = None,
        events: bool = False,
        *,
        answers: Answers = None,
        force: bool = False,
        limits: Mapping[str, int | None] | None = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Yield one-key dicts as the run goes, and last its result. Give `answers`, even `{}`, to resume."""
        if answers is not None and (prompt is not None or limits is not None):
            raise ConfigError("A resume keeps its prompt and limits: give either those or answers.")
        command: Command
        if answers is None:
            command = self._invoke_command(prompt, limits, output_type, metadata)
        else:
            command = Resume.of(answers, force=force, output_type=output_type, metadata=metadata)
        return self._session.stream(command, self._context(invocation_state), with_events=events)

    def cancel(self) -> None:
        """End the invocation now, wherever it is running, and keep what it has finished."""
        self._session.cancel(self._context())

    def suspend(self) -> None:
        """Let running tools finish and then return, leaving the log to be resumed."""
        self._session.request_stop(StopRequest.SUSPEND)

    def _invoke_command(self, prompt: object, limits: Any, output_type: Any, metadata: object) -> Invoke:
        definition = self._session.definition
        return Invoke.of(
            definition, self.name, prompt, limits=limits, output_type=output_type, metadata=metadata
        )

    @abstractmethod
    def _context(self, invocation_state: object = None) -> HookContext:
        """Give what the hooks of one call get as their second argument."""
