"""The questions of many logs, as an inbox lists them. The store's index leads straight to those logs."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import attrs
from msgspec import Struct
from msgspec.structs import replace

from elsai._util.text import brief
from elsai.core import events as e
from elsai.core.data.frozen import to_json
from elsai.errors import LogFormatError
from elsai.server._conversations.service import Service
from elsai.server._conversations.sight import Sight
from elsai.server._transcripts.questions import Answer, Effect, Question
from elsai.server._transcripts.reading import Reading
from elsai.stores import LogInfo
from elsai.stores._query.catalog import catalog_of, no_progress
from elsai.stores._query.entries import Entry, RunPlace
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.runs import RunSearch
from elsai.stores._types import NEVER

_MAX_LINE = 160


class Row(Struct):
    """A question in brief, with the start of the `prompt` that led to it."""

    log: str
    agent: str | None
    labels: dict[str, str]
    is_in_a_fork: bool
    prompt: str
    id: str
    kind: e.InterruptKind
    name: str
    gist: str
    time: datetime
    expires: datetime | None
    is_open: bool
    answer: Answer | None
    effect: Effect | None


class Listed(NamedTuple):
    """A row, with what a `may_answer` rule needs to judge it."""

    row: Row
    info: LogInfo
    question: Question


class Inbox:
    """The questions that are in somebody's sight. Its methods block."""

    def __init__(self, service: Service, sight: Sight) -> None:
        self._service = service
        self._store = service.store
        self._sight = sight

    def paused_logs(self) -> list[Entry]:
        """List the logs that have an open question: by their next deadlines, and then the oldest first.

        One is among them even while it runs its other calls, when a search would list it as running.
        """
        wanted = self._sight.narrowed(LogFilter(status="paused"))
        with_any_status = attrs.evolve(wanted, status=None)
        paused = [
            entry
            for entry in catalog_of(self._store).candidates(wanted, None, None)
            if entry.head.status == "paused" and with_any_status.passes(entry.info, entry.overview)
        ]
        return sorted(
            paused, key=lambda entry: (entry.head.plan.wake_at or NEVER, entry.overview.last_active)
        )

    def open_in(self, logs: list[Entry]) -> list[Listed]:
        """List the questions of these logs that can still be answered."""
        found = (each for entry in logs for each in self._listed(entry.info, None))
        return [each for each in found if each.question.is_open]

    def closed_by_run(self, after: RunPlace | None, page: int) -> Iterator[tuple[RunPlace, list[Listed]]]:
        """Yield the questions that are over, for each run that has asked any, the latest to start first."""
        wanted = self._sight.narrowed(LogFilter(with_questions=True, forks=True))
        catalog = catalog_of(self._store)
        for found in RunSearch(self._store, wanted, no_progress).runs(after, page):
            entry = catalog.entry(found.session_id)
            listed = [] if entry is None else self._listed(entry.info, found.run.questions)
            place = (found.run.started, found.session_id, found.run.invocation)
            yield place, [each for each in reversed(listed) if not each.question.is_open]

    def _listed(self, info: LogInfo, ids: Collection[str] | None) -> list[Listed]:
        """Give these questions of one run, or else the open ones. A damaged log has none to show.

        Since the search, the log may have been erased, and another tenant's may have taken its name.
        """
        with suppress(LogFormatError):
            reading = Reading(self._service, self._sight, info.session_id)
            questions = reading.questions(reading.open_ids if ids is None else ids)
            if self._sight.head(info.session_id).log_id == reading.head.log_id:
                return [Listed(_row_of(each, info), info, each) for each in questions]
        return []


def _row_of(question: Question, info: LogInfo) -> Row:
    use = question.tool_use
    return Row(
        log=info.session_id,
        agent=info.agent,
        labels=dict(info.labels),
        is_in_a_fork=info.source is not None,
        prompt=brief(question.prompt, _MAX_LINE),
        id=question.id,
        kind=question.kind,
        name=use["name"],
        gist=brief(question.reason if question.kind == "question" else _in_a_line(use["input"]), _MAX_LINE),
        time=question.time,
        expires=question.expires,
        is_open=question.is_open,
        answer=None if question.answer is None else replace(question.answer, detail=None),
        effect=None if question.effect is None else Effect(question.effect.kind),
    )


def _in_a_line(arguments: dict[str, object]) -> str:
    return ", ".join(f"{name}: {to_json(value)}" for name, value in arguments.items())
