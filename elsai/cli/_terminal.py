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

from elsai._text import printable
from elsai.agent._agent import Agent, session_of
from elsai.cli._app import DEFAULT_STORE, Exit, note, prints_to_stderr
from elsai.cli._find import session_in
from elsai.cli._input import ask_person
from elsai.cli._render import report_result
from elsai.core import events as e
from elsai.core.result import AgentResult, result_of
from elsai.core.verdicts import Answer
from elsai.errors import UnfinishedError
from elsai.models._model import as_model
from elsai.replay._describe import Tone, line, styled, summary, tone
from elsai.spec._load import Loader
from elsai.subscribers._files import in_colour

_CHAT_MARKERS = {
    e.ToolStartedEvent: "→",
    e.AfterToolCallEvent: "←",
    e.BeforeRetryEvent: "…",
    e.AfterTrimEvent: "…",
}

_Stream = AsyncGenerator[dict[str, Any], None]


class TerminalAgent:
    """Loads an agent file, and runs it for a person. `where`, `session` and `model` are the options given."""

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
        with prints_to_stderr():
            self.agent: Agent[Any] = Loader(file).load(overrides, {"store": DEFAULT_STORE})
        self._loaded_agent = self.agent  # which owns what must be closed, when `agent` has become a sibling
        self._file = file
        self._where = where
        self._model = model
        self._as_json = as_json
        self._shows_totals = not (quiet or chat)
        self._display = _Display(quiet=quiet, chat=chat, as_json=as_json)
        self._loop = asyncio.Runner()
        if session == "last":
            self.open(session)

    def __enter__(self) -> Self:
        signal.signal(signal.SIGTERM, self._on_terminate)
        return self

    def __exit__(self, *_: object) -> None:
        with prints_to_stderr(), self._loop:
            self._loop.run(self._loaded_agent.aclose())

    def open(self, log: str) -> None:
        """Go on with a stored log."""
        self.agent = self.agent.session(session_in(self.agent.store, log, to_change=True))
        written_by = session_of(self.agent).state().current.opening.agent_name
        if written_by not in (None, self.agent.name):
            note(f"Warning: this log was written by the agent {written_by!r}, and {self._file} is another.")

    def begin(self, prompt: str) -> AgentResult[Any]:
        """Run a prompt."""
        try:
            return self._run_with_approvals(self.agent.stream_async(prompt, events=True))
        except UnfinishedError:
            raise UnfinishedError(
                f"Log {self.agent.session_id!r} is unfinished. Go on with `{self.command_line('resume')}`, "
                "or end it with `elsai cancel`."
            ) from None

    def resume(self, answers: Mapping[str, Answer], *, force: bool = False) -> AgentResult[Any]:
        """Go on after a pause or a crash."""
        return self._run_with_approvals(self.agent.stream_async(events=True, answers=answers, force=force))

    def finish(self, result: AgentResult[Any]) -> Exit:
        """Print how a run ended and what to do next, and give the exit code."""
        session_id = self.agent.session_id
        code = report_result(
            result, session_id, as_json=self._as_json, is_shown=self._display.has_shown_reply
        )
        if result.interrupts:
            approvals = [word for asked in result.interrupts for word in ("--approve", asked.id)]
            note(f"To answer (or use --deny):\n  {self.command_line('resume', *approvals)}")
        elif code is Exit.PAUSED:
            note(f"To go on:\n  {self.command_line('resume')}")
        elif self._shows_totals:
            tokens = result.metrics.accumulated_usage["totalTokens"]
            note(f"Log {session_id}: {result.metrics.turns} turns, {tokens} tokens.")
        return code

    def command_line(self, verb: str, *more: str, as_option: bool = False) -> str:
        """Write a command for this agent and log. With `as_option`, the log is named by `--session`."""
        options = []
        if self._where and self._where != os.environ.get("ELSAI_STORE"):
            options += ["--store", "URL" if "://" in self._where else self._where]  # a URL has a password
        if self._model:
            options += ["--model", self._model]
        options += more

        session_id = self.agent.session_id
        if as_option:
            words = ["--session", session_id, *options]
        elif session_id.startswith("-"):
            words = [*options, "--", session_id]
        else:
            words = [session_id, *options]
        return shlex.join(["elsai", verb, str(self._file), *words])

    def _run_with_approvals(self, stream: _Stream) -> AgentResult[Any]:
        """Run, and for as long as there is a person to ask, answer each pause and run on."""
        result = self._run(stream)
        can_ask = sys.stdin.isatty() and sys.stderr.isatty() and not self._as_json
        while result.interrupts and can_ask:
            try:
                answers = {asked.id: ask_person(asked) for asked in result.interrupts}
            except (EOFError, KeyboardInterrupt):
                note("")
                break
            result = self._run(self.agent.stream_async(events=True, answers=answers))
        return result

    def _run(self, stream: _Stream) -> AgentResult[Any]:
        """A run that fails or is interrupted has logged how it ended, and that is its result."""
        try:
            with prints_to_stderr():
                return self._loop.run(self._display.show(stream))
        except KeyboardInterrupt:
            return result_of(session_of(self.agent).state())
        except Exception:
            if not self._display.has_seen_failure:
                raise
            return result_of(session_of(self.agent).state())
        finally:
            self._display.end_line()

    def _on_terminate(self, *_: object) -> None:
        if session_of(self.agent).current_run is None:
            raise SystemExit(128 + signal.SIGTERM)
        self.agent.suspend()


class _Display:
    """Prints a run's stream as it comes."""

    def __init__(self, *, quiet: bool, chat: bool, as_json: bool) -> None:
        self.has_shown_reply = False
        self.has_seen_failure = False
        self._quiet = quiet
        self._chat = chat
        self._stdout = sys.stdout  # as it is before the agent's own prints are turned aside
        # A pipe cannot take back the text of an attempt that failed, so it gets only the final answer.
        self._shows_deltas = sys.stdout.isatty() and not as_json
        self._is_mid_line = False

    async def show(self, stream: _Stream) -> AgentResult[Any]:
        self.has_shown_reply = False
        self.has_seen_failure = False
        async with aclosing(stream):
            async for item in stream:
                if item.get("data") and self._shows_deltas:
                    self._show_text(item["data"])
                elif "reset" in item and self.has_shown_reply:
                    self._take_back_text()
                elif "event" in item:
                    self._show_event(item["event"])
        result: AgentResult[Any] = item["result"]
        return result

    def end_line(self) -> None:
        if self._is_mid_line:
            self._stdout.write("\n")
            self._stdout.flush()
            self._is_mid_line = False

    def _show_text(self, text: str) -> None:
        self._stdout.write(printable(text))
        self._stdout.flush()
        self._is_mid_line = not text.endswith("\n")
        self.has_shown_reply = True

    def _take_back_text(self) -> None:
        self.end_line()
        note("(That text was discarded.)")
        self.has_shown_reply = False

    def _show_event(self, event: e.Event) -> None:
        if isinstance(event, e.BeforeToolsEvent):  # so what was shown is not the answer
            self.has_shown_reply = False
        if isinstance(event, e.AfterInvocationEvent) and event.error is not None:
            self.has_seen_failure = True
        if (text := self._line_for(event)) is not None:
            self.end_line()
            sys.stderr.write(text + "\n")

    def _line_for(self, event: e.Event) -> str | None:
        if self._quiet:
            return None
        colour = in_colour(sys.stderr)
        if not self._chat:
            return None if tone(event) is Tone.QUIET else line(event, colour=colour)
        if type(event) not in _CHAT_MARKERS:
            return None
        text = printable(f"  {_CHAT_MARKERS[type(event)]} {summary(event)}")
        return styled(text, Tone.QUIET) if colour else text
