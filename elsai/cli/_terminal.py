"""An agent, run for a person at the terminal."""

import asyncio
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from elsai.agent._agent import context_of, session_of, variant_of
from elsai.cli._app import Exit, emit, note, prints_to_stderr
from elsai.cli._display import Display, Items
from elsai.cli._find import session_in
from elsai.cli._input import ask_person, options_to_answer
from elsai.cli._named_agents import NamedAgent
from elsai.cli._render import report_result, report_waiting, say_how_to_signal
from elsai.cli._staying import STAYING, Stay, goes_on_by_itself
from elsai.cli._typing import Typing
from elsai.core.data.limits import BUDGET_IS_SPENT
from elsai.core.data.verdicts import Answer, Approve
from elsai.core.interrupt import Interrupt
from elsai.core.loop.common import can_be_retried
from elsai.core.result import AgentResult, result_of
from elsai.errors import ConcurrencyError, ConflictError, StepError, UnfinishedError
from elsai.replay._describe import cost_text
from elsai.runtime import Resume
from elsai.runtime.effects.answers import too_late_error


class TerminalAgent:
    """Loads an agent, and runs it for a person. `where`, `session` and `model` are the options given.

    If it `stays`, a run that sleeps is waited for.
    """

    def __init__(
        self,
        file: str,
        where: str | None,
        session: str | None,
        model: str | None,
        *,
        quiet: bool = False,
        as_json: bool = False,
        chat: bool = False,
        stays: bool = False,
        labels: Mapping[str, str] | None = None,
        system_prompt: str | None = None,
    ) -> None:
        self.agent = NamedAgent(file).load(
            store=where, session_id=session, model=model or None, system_prompt=system_prompt
        )
        self._file = file
        self._where = where
        self._model = model
        self._as_json = as_json
        self._stays = stays
        self._shows_totals = not (quiet or chat)
        self._display = Display(quiet=quiet, chat=chat, as_json=as_json, store=self.agent.store)
        self.typing = Typing(is_on=chat and sys.stdin.isatty())
        self._loop = asyncio.Runner()
        self._labels = labels
        if session == "last":
            self.open(session)
        elif labels:
            self.move_to(self.agent.session_id)

    def __enter__(self) -> Self:
        signal.signal(signal.SIGTERM, self._on_terminate)
        return self

    def __exit__(self, *_: object) -> None:
        with prints_to_stderr(), self._loop:
            self._loop.run(self.agent.aclose())

    def move_to(self, session_id: str) -> None:
        """Put the agent on the log of this very name."""
        self.agent = variant_of(self.agent, session_id=session_id, labels=self._labels)

    def open(self, log: str) -> None:
        """Go on with a stored log."""
        self.move_to(session_in(self.agent.store, log, to_change=True))
        written_by = session_of(self.agent).state().current.opening.agent_name
        if written_by not in (None, self.agent.name):
            note(f"Warning: this log was written by the agent {written_by!r}, and {self._file} is another.")

    def begin(self, prompt: str | None) -> AgentResult[Any]:
        """Run a prompt, or with `None` only the messages that wait."""
        try:
            return self._run_to_a_stop(self.agent.stream_async(prompt or [], events=True))
        except UnfinishedError:
            raise UnfinishedError(
                f"Log {self.agent.session_id!r} is unfinished. Go on with `{self.command_line('resume')}`, "
                "or end it with `elsai cancel`."
            ) from None

    def resume(self, answers: Mapping[str, Answer], **options: Any) -> AgentResult[Any]:
        """Go on, as `Agent.resume` does with these options."""
        return self._run_to_a_stop(self.agent.stream_async(events=True, answers=answers, **options))

    def finish(self, result: AgentResult[Any]) -> Exit:
        """Print how a run ended and what to do next, and give the exit code."""
        session_id = self.agent.session_id
        code = report_result(
            result, session_id, as_json=self._as_json, is_shown=self._display.has_shown_reply
        )
        if code is Exit.PAUSED:
            self._say_how_it_goes_on(result)
        elif result.stop_reason == "rewound":
            note(f"Log {session_id} was rewound, so it has nothing to run.")
            self._say_how_to_prompt()
        elif self._shows_totals:
            tokens = result.metrics.accumulated_usage["totalTokens"]
            steps = sum(tool.calls for tool in result.metrics.tools.values())
            is_a_workflow = session_of(self.agent).definition.workflow is not None
            work = f"{steps} steps" if is_a_workflow else f"{result.metrics.turns} turns"
            totals = [work, f"{tokens} tokens", cost_text(result.metrics)]
            note(f"Log {session_id}: {', '.join(filter(None, totals))}.")
            if can_be_retried(result.stop_reason):
                how = " (--limit NAME=VALUE changes a limit)" if code is Exit.LIMIT else ""
                if result.stop_reason == BUDGET_IS_SPENT:
                    how = ", once the budget has room"
                note(f"To go on from there{how}:\n  {self.command_line('resume', '--retry')}")
        return code

    def await_a_prompt(self) -> Exit:
        """Name a log that has nothing to run, and say how to go on."""
        if self._as_json:
            emit({"session_id": self.agent.session_id})
        self._say_how_to_prompt()
        return Exit.DONE

    def command_line(self, verb: str, *more: str, as_option: bool = False) -> str:
        """Write a command for this agent and log. With `as_option`, the log is named by `--session`."""
        options = self._store_option()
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
        return shlex.join(["elsai", verb, self._file, *words])

    def _store_option(self) -> list[str]:
        if not self._where or self._where == os.environ.get("ELSAI_STORE"):
            return []
        return ["--store", "URL" if "://" in self._where else self._where]  # a URL has a password

    def _say_how_to_prompt(self) -> None:
        note(f"It needs a prompt. To give one:\n  {self.command_line('run', as_option=True)} PROMPT")

    def _say_how_it_goes_on(self, result: AgentResult[Any]) -> None:
        if result.interrupts:
            approvals = options_to_answer(result.interrupts)
            note(f"To answer (or use --deny):\n  {self.command_line('resume', *approvals)}")
            if any(asked.kind == "crash" for asked in result.interrupts):
                note("If a call did take effect, give its result with --answer ID=VALUE.")
        if goes_on_by_itself(result):
            self._say_what_wakes(result)
        elif not result.interrupts:
            note(f"To go on:\n  {self.command_line('resume')}")

    def _say_what_wakes(self, result: AgentResult[Any]) -> None:
        say_how_to_signal(result, self.agent.session_id, self._store_option())
        staying = self.command_line("resume", "--wait")
        if result.needs_resume:
            why = ", since its agent has no name" if self.agent.name is None else ""
            note(f"No worker will wake it{why}. Only a resume does. To stay until it is due:\n  {staying}")
        else:
            worker = shlex.join(["elsai", "worker", self._file, *self._store_option()])
            note(f"A worker wakes it:\n  {worker}\nOr stay until it is due:\n  {staying}")

    def _run_to_a_stop(self, stream: Items) -> AgentResult[Any]:
        """Run, and run on for as long as there is a person to ask, or a sleep to stay for."""
        result = self._run(stream)
        while True:
            try:
                answers = self._ask(result.interrupts)
            except KeyboardInterrupt:
                note("")
                return result
            if answers is not None:
                result = self._run(self.agent.stream_async(events=True, answers=answers))
            elif self._stays and goes_on_by_itself(result):
                stay = Stay(session_of(self.agent), self._display.show_event)
                try:
                    result = self._stay_for(result, stay)
                except KeyboardInterrupt:
                    note("")
                    return stay.result()
            else:
                return result

    def _ask(self, questions: Sequence[Interrupt]) -> dict[str, Answer] | None:
        """Give the person's answers that are in time, or `None` if nobody answers here."""
        can_ask = sys.stdin.isatty() and sys.stderr.isatty() and not self._as_json
        if not (questions and can_ask):
            return None
        answers: dict[str, Answer] = {}
        try:
            for asked in questions:
                answers[asked.id] = ask_person(asked)
                if isinstance(answers[asked.id], Approve):
                    break  # it may answer the others, and any that it does not are asked next
        except EOFError:
            note("")
            return None
        for asked in questions:
            if asked.id in answers and asked.expires is not None and asked.expires <= self.agent.store.now():
                note(str(too_late_error(asked.id, asked.expires)))
                del answers[asked.id]
        return answers

    def _stay_for(self, result: AgentResult[Any], stay: Stay) -> AgentResult[Any]:
        """Give the run's next result, whether it is woken here or by someone else."""
        self._display.has_shown_reply = False
        report_waiting(result)
        say_how_to_signal(result, self.agent.session_id, self._store_option())
        note(STAYING)
        session = session_of(self.agent)
        while (theirs := stay.until_there_is_news()) is None:
            resume = Resume(expected_seq=stay.seq)
            with suppress(ConcurrencyError, ConflictError):  # a worker was quicker
                return self._run(session.stream(resume, context_of(self.agent), with_events=True))
        return theirs

    def _run(self, stream: Items) -> AgentResult[Any]:
        """A run that fails or is interrupted has logged how it ended, and that is its result."""
        try:
            with prints_to_stderr():
                return self._loop.run(self._show(stream))
        except KeyboardInterrupt:
            return result_of(session_of(self.agent).state())
        except Exception as error:
            if not self._display.has_seen_failure:
                raise
            if session_of(self.agent).definition.workflow is not None:
                _say_where(error.__cause__ if isinstance(error, StepError) else error)
            return result_of(session_of(self.agent).state())
        finally:
            self._display.end_line()

    async def _show(self, stream: Items) -> AgentResult[Any]:
        with self.typing.sent_to(self.agent):
            return await self._display.show(stream)

    def _on_terminate(self, *_: object) -> None:
        if session_of(self.agent).current_run is None:
            raise SystemExit(128 + signal.SIGTERM)
        self.agent.suspend()


def _say_where(error: BaseException | None) -> None:
    """Name the line of the user's own code that a workflow or a step failed at. The log has only the text."""
    own_folder = str(Path(__file__).parent.parent)
    frames = traceback.extract_tb(None if error is None else error.__traceback__)
    libraries = (own_folder, sys.prefix, sys.base_prefix, "<")
    if users := [frame for frame in frames if not frame.filename.startswith(libraries)]:
        note(f"It failed in {users[-1].name}, at {users[-1].filename}, line {users[-1].lineno}.")
