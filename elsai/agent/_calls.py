"""The ways to run an agent. Each turns its arguments into an order for the conversation."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack, overload

from elsai.agent import _assembly as parts
from elsai.agent._config import AgentConfig
from elsai.core.events import Parent
from elsai.core.limits import merge_limits
from elsai.core.messages import Json, admit_prompt
from elsai.core.result import AgentResult, Output
from elsai.core.verdicts import Answer
from elsai.errors import ConfigError
from elsai.hooks import HookContext
from elsai.runtime.conversation import Conversation
from elsai.runtime.orders import Begin, Resume
from elsai.tools._shape import OutputShape

T = TypeVar("T")
Prompt: TypeAlias = str | Sequence[Json]
Answers: TypeAlias = Mapping[str, Answer] | None


class _Options(TypedDict, total=False):
    invocation_state: dict[str, Any] | None
    metadata: dict[str, Any] | None


class _CallOptions(_Options, total=False):
    limits: Mapping[str, int | None] | None


class _ResumeOptions(_Options, total=False):
    force: bool


class Calls(ABC, Generic[Output]):
    name: str | None
    _config: AgentConfig
    _output: OutputShape | None
    _conversation: Conversation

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
        order = self._begin(prompt, limits, output_type, metadata)
        return self._conversation.call(order, self._context(invocation_state))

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
        order = self._begin(prompt, limits, output_type, metadata)
        return await self._conversation.invoke(order, self._context(invocation_state))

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
        order = self._resume(answers, force, output_type, metadata)
        return self._conversation.call(order, self._context(invocation_state))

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
        order = self._resume(answers, force, output_type, metadata)
        return await self._conversation.invoke(order, self._context(invocation_state))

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
        order = (
            self._begin(prompt, limits, output_type, metadata)
            if answers is None
            else self._resume(answers, force, output_type, metadata)
        )
        return self._conversation.stream(order, self._context(invocation_state), events=events)

    def cancel(self) -> None:
        """End the invocation now, wherever it is running, and keep what it has finished."""
        self._conversation.cancel(self._context())

    def suspend(self) -> None:
        """Let running tools finish and then return, leaving the log to be resumed."""
        self._conversation.steer(cancel=False)

    def _begin(
        self, prompt: object, limits: Any, output_type: Any, metadata: object, parent: Parent | None = None
    ) -> Begin:
        return Begin(
            messages=admit_prompt(prompt),
            limits=merge_limits(self._config.limits, limits),
            metadata=parts.logged_metadata(metadata),
            output=self._output if output_type is None else OutputShape(output_type),
            per_call=(*(limits or ()), *["output_type"] * (output_type is not None)),
            agent_name=self.name,
            parent=parent,
        )

    def _resume(self, answers: object, force: bool, output_type: Any, metadata: object) -> Resume:
        return Resume(
            answers=dict(parts.mapping("answers", answers)),
            metadata=parts.logged_metadata(metadata),
            output=self._output if output_type is None else OutputShape(output_type),
            output_is_default=output_type is None,
            force=force,
        )

    @abstractmethod
    def _context(self, invocation_state: object = None) -> HookContext: ...
