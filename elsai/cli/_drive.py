"""An agent at the terminal: its answer on standard output, its steps on standard error."""

import asyncio
import os
import shlex
import signal
import sys
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any, Self

from elsai._text import brief, printable
from elsai.agent import Agent, AgentResult
from elsai.cli._app import DEFAULT_STORE, Exit, aside, emit, note, say
from elsai.cli._find import session_in
from elsai.cli._render import result_data
from elsai.core import events as e
from elsai.core.frozen import MAX_BYTES, to_json
from elsai.core.result import result_of
from elsai.core.verdicts import Answer, Deny
from elsai.errors import ConfigError, UnfinishedError
from elsai.models._model import as_model
from elsai.replay._describe import call_text, line, summary, tone
from elsai.spec._load import Loader
from elsai.subscribers._files import in_colour
from elsai.tools._shape import to_plain

_EXITS = {
    "error": Exit.FAILED,
    "content_filtered": Exit.FAILED,
    "max_tokens": Exit.LIMIT,
    "cancelled": Exit.CANCELLED,
}
_IN_CHAT = {
    e.ToolStartedEvent: "→",
    e.AfterToolCallEvent: "←",
    e.BeforeRetryEvent: "…",
    e.AfterTrimEvent: "…",
}


class Driver:
    def __init__(
        self,
        file: Path,
        where: str | None,
        session: str | None,
        model: str | None,
        *,
        quiet: bool = False,
        as_json: bool = False,
        chat: bool = False,
        **overrides: Any,
    ) -> None:
        given = {"store": where, "session_id": session, "model": model and as_model(model), **overrides}
        overrides = {key: value for key, value in given.items() if value is not None}
        with aside():
            self.agent: Agent[Any] = Loader(file).load(overrides, {"store": DEFAULT_STORE})
        self._root, self._file, self._where, self._model = self.agent, file, where, model
        self._quiet, self._as_json, self._chat = quiet, as_json, chat
        # A pipe cannot take back the text of an attempt that failed, so it gets only the final answer.
        self._out, self._live = sys.stdout, sys.stdout.isatty() and not as_json
        self._mid_line = self._shown = False
        self._loop = asyncio.Runner()
        if session == "last":
            self.open(session)

    def __enter__(self) -> Self:
        signal.signal(signal.SIGTERM, self._terminate)
        return self

    def __exit__(self, *_: object) -> None:
        with aside(), self._loop:
            self._loop.run(self._root.aclose())

    def open(self, log: str) -> None:
        self.agent = self.agent.session(session_in(self.agent.store, log))
        if (theirs := self.agent._state().run.opening.agent_name) not in (None, self.agent.name):
            note(f"Warning: this log was written by the agent {theirs!r}, and {self._file} is another.")

    def begin(self, prompt: str) -> AgentResult[Any]:
        try:
            return self._approve(self._follow(self.agent.stream_async(prompt, events=True)))
        except UnfinishedError:
            raise UnfinishedError(
                f"Log {self.agent.session_id!r} is unfinished. Go on with `{self.command('resume')}`, "
                "or end it with `elsai cancel`."
            ) from None

    def resume(self, answers: Mapping[str, Answer], *, force: bool = False) -> AgentResult[Any]:
        return self._approve(self._follow(self.agent.stream_async(events=True, answers=answers, force=force)))

    def finish(self, result: AgentResult[Any]) -> Exit:
        code = report(result, self.agent.session_id, as_json=self._as_json, shown=self._shown)
        if result.interrupts:
            approvals = [word for asked in result.interrupts for word in ("--approve", asked.id)]
            note(f"To answer (or use --deny):\n  {self.command('resume', *approvals)}")
        elif code is Exit.PAUSED:
            note(f"To go on:\n  {self.command('resume')}")
        elif not (self._quiet or self._chat):
            tokens = result.metrics.accumulated_usage["totalTokens"]
            note(f"Log {self.agent.session_id}: {result.metrics.turns} turns, {tokens} tokens.")
        return code

    def command(self, verb: str, *more: str, as_option: bool = False) -> str:
        session_id = self.agent.session_id
        where = None if self._where == os.environ.get("ELSAI_STORE") else self._where
        options = ["--store", "URL" if "://" in where else where] if where else []
        options += ["--model", self._model, *more] if self._model else more
        if as_option:
            words = ["--session", session_id, *options]
        else:
            words = [*options, "--", session_id] if session_id.startswith("-") else [session_id, *options]
        return shlex.join(["elsai", verb, str(self._file), *words])

    def _follow(self, stream: AsyncGenerator[dict[str, Any], None]) -> AgentResult[Any]:
        """A run that fails or is interrupted has logged how it ended, and that is its result."""
        ended: list[e.AfterInvocationEvent] = []
        self._shown = False
        try:
            with aside():
                return self._loop.run(self._read(stream, ended))
        except KeyboardInterrupt:
            return result_of(self.agent._state())
        except Exception:
            if not ended or ended[0].error is None:
                raise
            return result_of(self.agent._state())
        finally:
            self._end_line()

    async def _read(self, stream: AsyncGenerator[dict[str, Any], None], ended: list[Any]) -> AgentResult[Any]:
        async with aclosing(stream):
            async for item in stream:
                if item.get("data") and self._live:
                    self._out.write(printable(item["data"]))
                    self._out.flush()
                    self._mid_line, self._shown = not item["data"].endswith("\n"), True
                elif "reset" in item and self._shown:
                    self._end_line()
                    note("(That text was discarded.)")
                    self._shown = False
                elif event := item.get("event"):
                    ended += [event] if isinstance(event, e.AfterInvocationEvent) else []
                    self._show(event)
        result: AgentResult[Any] = item["result"]
        return result

    def _show(self, event: e.Event) -> None:
        if isinstance(event, e.BeforeToolsEvent):
            self._shown = False
        if self._quiet or (type(event) not in _IN_CHAT if self._chat else tone(event) == "quiet"):
            return
        self._end_line()
        if self._chat:
            text = printable(f"  {_IN_CHAT[type(event)]} {summary(event)}")
            sys.stderr.write(f"\x1b[2m{text}\x1b[0m\n" if in_colour(sys.stderr) else f"{text}\n")
        else:
            sys.stderr.write(line(event, colour=in_colour(sys.stderr)) + "\n")

    def _approve(self, result: AgentResult[Any]) -> AgentResult[Any]:
        while result.interrupts and sys.stdin.isatty() and sys.stderr.isatty() and not self._as_json:
            try:
                answers = {asked.id: _ask(asked.reason, asked.tool_use) for asked in result.interrupts}
            except (EOFError, KeyboardInterrupt):
                note("")
                break
            result = self._follow(self.agent.stream_async(events=True, answers=answers))
        return result

    def _end_line(self) -> None:
        if self._mid_line:
            self._out.write("\n")
            self._out.flush()
            self._mid_line = False

    def _terminate(self, *_: object) -> None:
        if self.agent._conversation.idle:
            raise SystemExit(128 + signal.SIGTERM)
        self.agent.suspend()


def report(result: AgentResult[Any], session_id: str, *, as_json: bool, shown: bool = False) -> Exit:
    reason = result.stop_reason
    output = result._output[0] if result._output else None
    if as_json:
        emit(result_data(result) | {"session_id": session_id})
    elif not shown and reason not in ("interrupt", "suspended", "error") and (result._output or str(result)):
        say(to_json(to_plain(output)) if result._output else str(result))
    if result.error is not None:
        note(f"Error: {result.error}")
    for asked in result.interrupts:
        note(f"Paused on {asked.id}: {call_text(asked.tool_use)}\n  {brief(asked.reason, 500)}")
    if reason in ("interrupt", "suspended"):
        return Exit.PAUSED
    code = Exit.LIMIT if reason.startswith("limit_") else _EXITS.get(reason, Exit.DONE)
    if code and result.error is None:
        note(f"Stopped: {reason}.")
    return code


def answers_of(approve: list[str] | None, deny: list[str] | None, reason: str) -> dict[str, Answer]:
    for both in set(approve or ()) & set(deny or ()):
        raise ConfigError(f"{both} cannot be both approved and denied.")
    refusal: Answer = Deny(reason) if reason else False
    return {**dict.fromkeys(approve or (), True), **dict.fromkeys(deny or (), refusal)}


def read_prompt(given: str | None) -> str:
    piped = given == "-" or (given is None and not sys.stdin.isatty())
    if not (prompt := _read_stdin() if piped else given or "").strip():
        raise ConfigError(
            "Give a prompt, as an argument or on standard input. To converse, use `elsai chat`."
        )
    return prompt


def _read_stdin() -> str:
    if len(data := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise ConfigError(f"The prompt is over the limit of {MAX_BYTES // 2**20} MiB.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeError:
        raise ConfigError("The prompt on standard input is not UTF-8 text.") from None


def _ask(reason: str, use: Mapping[str, Any]) -> Answer:
    note(f"{reason}\n  {call_text(use)}".lstrip("\n"))
    sys.stderr.write("Allow it? [y/N, or a reason to refuse] ")
    sys.stderr.flush()
    if not (typed := sys.stdin.readline()):
        raise EOFError
    reply = typed.strip()
    return {"y": True, "yes": True, "": False, "n": False, "no": False}.get(reply.lower(), Deny(reply))
