"""The questions that wait for a person. Only unfinished logs are read, so a big store lists quickly."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import attrs

from elsai._util.text import brief
from elsai.cli._app import note
from elsai.cli._find import matching
from elsai.cli._input import options_to_answer, question_text
from elsai.cli._listings import last_active_of, on_one_line
from elsai.core import orders
from elsai.core.data.durations import in_words
from elsai.core.events import InterruptEvent
from elsai.core.interrupt import interrupt_of
from elsai.errors import LogFormatError
from elsai.replay._describe import call_text
from elsai.replay._waiting import waiting_for
from elsai.runtime.log.loader import StateLoader
from elsai.stores import LogInfo, Store
from elsai.stores._query.filter import LogFilter
from elsai.tools._schema.plain import to_plain

_MAY_HAVE_QUESTIONS = ("paused", "running", "abandoned", "stuck")
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))
_WIDTH = 400


class Question(NamedTuple):
    """An open question. `is_for_workers` if they drive its log, so that an answer is submitted."""

    log: LogInfo
    asked: InterruptEvent
    is_for_workers: bool

    def command(self) -> str:
        """Write the command that answers it."""
        answer = options_to_answer([interrupt_of(self.asked)])
        name = self.log.session_id
        if self.is_for_workers and self.log.agent is not None:
            return shlex.join(["elsai", "submit", self.log.agent, "--session", name, *answer])
        words = [*answer, "--", "FILE", name] if name.startswith("-") else ["FILE", name, *answer]
        return shlex.join(["elsai", "resume", *words])

    def data(self) -> dict[str, Any]:
        """Give it as `--json` shows it."""
        asked = self.asked
        return {
            "session_id": self.log.session_id,
            "agent": self.log.agent,
            "labels": dict(self.log.labels),
            "id": asked.id,
            "kind": asked.kind,
            "tool_use": to_plain(asked.tool_use),
            "reason": asked.reason,
            "asked": asked.time.isoformat(),
            "expires": None if asked.expires is None else asked.expires.isoformat(),
            "command": self.command(),
        }

    def text(self, now: datetime) -> str:
        """Lay it out for reading. Each part keeps to its line, so that none can pass for another."""
        asked = self.asked
        agent = f", agent {brief(self.log.agent, 60)}" if self.log.agent else ""
        expiry = "" if asked.expires is None else f", expires at {in_words(asked.expires)}"
        heading = f"{asked.id} in log {on_one_line(self.log.session_id)}{agent}"
        about = [call_text(asked.tool_use), asked.reason]
        if asked.kind == "question":
            about = [question_text(interrupt_of(asked))]
        lines = [
            f"{heading}, asked {_age((now - asked.time).total_seconds())} ago{expiry}",
            *(f"> {brief(text, _WIDTH)}" for text in about if text),
            on_one_line(self.command()),
        ]
        return "\n  ".join(lines)


def open_questions(store: Store, wanted: LogFilter) -> Iterator[Question]:
    """Give the questions that can still be answered. A sub-agent's is given in its top-level log."""
    statuses = [status for status in _MAY_HAVE_QUESTIONS if wanted.status in (None, status)]
    found = (matching(store, attrs.evolve(wanted, status=status)) for status in statuses)
    logs = {info.session_id: info for some in found for info in some}
    now = store.now()
    for info in sorted(logs.values(), key=last_active_of):
        try:
            yield from _questions_in(store, info, now)
        except LogFormatError as error:  # which must not hide the others
            note(f"Warning: {error}")


def _questions_in(store: Store, info: LogInfo, now: datetime) -> Iterator[Question]:
    head, waiting = waiting_for(store, info.session_id)
    state = StateLoader(store, info.session_id).refresh(head)
    answered: set[str] = set()
    for content in (each.content for each in waiting):
        if isinstance(content, orders.Erase):
            return
        if isinstance(content, orders.Cancel | orders.Rewind) and content.invocation == state.invocation:
            return
        if isinstance(content, orders.Answers):
            answered.update(content.given())
    for asked in state.batch.interrupts():
        if asked.id not in answered and (asked.expires is None or now < asked.expires):
            yield Question(info, asked, head.plan.agent is not None)


def _age(seconds: float) -> str:
    unit, size = next((each for each in _UNITS if seconds >= each[1]), ("s", 1))
    return f"{max(int(seconds // size), 0)}{unit}"
