"""A run's stream at the terminal: its answer on standard output, its steps on standard error."""

import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, TypeAlias

from elsai._util.text import brief, printable
from elsai.cli._app import note
from elsai.cli._file_steps import FileSteps
from elsai.cli._progress import ERASE_LINE
from elsai.core import events as e
from elsai.core.result import AgentResult
from elsai.replay._describe import Tone, line, styled, summary, tone
from elsai.stores import Store
from elsai.subscribers._files import in_colour

_CHAT_MARKERS = {
    e.ToolStartedEvent: "→",
    e.AfterToolCallEvent: "←",
    e.BeforeRetryEvent: "…",
    e.WaitStartedEvent: "…",
    e.AfterTrimEvent: "…",
    e.HandoffEvent: "⇒",
}
_WITHOUT_WRAPPING = "\x1b[?7l{}\x1b[?7h"  # a line that wrapped could not be erased

Items: TypeAlias = AsyncGenerator[dict[str, Any], None]


class Display:
    """Prints a run's stream as it comes."""

    def __init__(self, *, quiet: bool, chat: bool, as_json: bool, store: Store) -> None:
        self.has_shown_reply = False
        self.has_seen_failure = False
        self._quiet = quiet
        self._chat = chat
        self._file_steps = FileSteps(store, colour=in_colour(sys.stderr))
        self._stdout = sys.stdout  # as it is before the agent's own prints are turned aside
        # A pipe cannot take back the text of an attempt that failed, so it gets only the final answer.
        self._shows_deltas = sys.stdout.isatty() and not as_json
        self._shows_progress = sys.stderr.isatty() and not quiet
        self._is_mid_line = False
        self._has_progress_line = False

    async def show(self, stream: Items) -> AgentResult[Any]:
        """Print a stream to its end, and give its result."""
        self.has_shown_reply = False
        self.has_seen_failure = False
        async with aclosing(stream):
            async for item in stream:
                if item.get("data") and self._shows_deltas:
                    self._show_text(item["data"])
                elif "reset" in item and self.has_shown_reply:
                    self._take_back_text()
                elif "event" in item:
                    self.show_event(item["event"])
                elif self._shows_progress and (progress := _progress_in(item)) is not None:
                    self._show_progress(progress)
        result: AgentResult[Any] = item["result"]
        return result

    def end_line(self) -> None:
        """Leave the cursor at the start of an empty line."""
        self._erase_progress()
        if self._is_mid_line:
            self._stdout.write("\n")
            self._stdout.flush()
            self._is_mid_line = False

    def _show_progress(self, progress: dict[str, Any]) -> None:
        """Show it on a line that the next output takes over."""
        self.end_line()
        sys.stderr.write(_WITHOUT_WRAPPING.format(f"  … {_progress_text(progress)}"))
        sys.stderr.flush()
        self._has_progress_line = True

    def _erase_progress(self) -> None:
        if self._has_progress_line:
            sys.stderr.write(ERASE_LINE)
            sys.stderr.flush()
            self._has_progress_line = False

    def _show_text(self, text: str) -> None:
        self._erase_progress()
        self._stdout.write(printable(text))
        self._stdout.flush()
        self._is_mid_line = not text.endswith("\n")
        self.has_shown_reply = True

    def _take_back_text(self) -> None:
        self.end_line()
        note("(That text was discarded.)")
        self.has_shown_reply = False

    def show_event(self, event: e.Event) -> None:
        """Print an event, if it is one of the steps that are shown."""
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
        if (lines := self._file_steps.lines_for(event)) is not None:
            return "\n".join(lines) or None
        if type(event) not in _CHAT_MARKERS:
            return None
        text = printable(f"  {_CHAT_MARKERS[type(event)]} {summary(event)}")
        return styled(text, Tone.QUIET) if colour else text


def _progress_in(item: dict[str, Any]) -> dict[str, Any] | None:
    """Give the progress that an item reports, of the agent's own tool or of a sub-agent's."""
    while "child" in item:
        item = item["child"]["item"]
    return item.get("progress")


def _progress_text(progress: dict[str, Any]) -> str:
    counts = [] if progress["done"] is None else [progress["done"], progress["total"]]
    fraction = "/".join(f"{count:.10g}" for count in counts if count is not None)
    return printable(brief(f"{progress['name']} {fraction} {progress['message']}", 200))
