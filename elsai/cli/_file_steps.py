"""How a chat shows the calls to a workspace's tools: as commands, their output, and diffs."""

from elsai._util.text import brief, printable
from elsai._workspace.snapshots.short_diffs import short_diff
from elsai._workspace.snapshots.trees import BlobSource, Trees
from elsai.core import events as e
from elsai.replay._describe import Tone, styled
from elsai.runtime.files.names import FILE_KITS

_COMMAND_LINES = 12
_OUTPUT_LINES = 8
_DIFF_LINES = 20
_DIFF_FILES = 5
_WIDTH = 200
_COLOURS = {"+": 32, "-": 31, "@": 36}


class FileSteps:
    """Takes a run's events in order."""

    def __init__(self, source: BlobSource, *, colour: bool) -> None:
        self._source = source
        self._colour = colour
        self._calls: set[int] = set()  # those of this batch that are a workspace's

    def lines_for(self, event: e.Event) -> list[str] | None:
        """Give what to print, or `None` for an event that has nothing to do with a workspace."""
        if isinstance(event, e.BeforeToolsEvent):
            self._calls.clear()
        elif isinstance(event, e.ToolStartedEvent) and event.kit in FILE_KITS:
            self._calls.add(event.call)
            return self._quiet(_call_lines(event))
        elif isinstance(event, e.AfterToolCallEvent) and event.call in self._calls:
            return self._quiet(_result_lines(event))
        elif isinstance(event, e.FilesChangedEvent) and event.cause == "call":
            return self._diff_lines(event)
        return None

    def _quiet(self, lines: list[str]) -> list[str]:
        safe = [printable(_cut(line)) for line in lines]
        return [styled(line, Tone.QUIET) for line in safe] if self._colour else safe

    def _diff_lines(self, event: e.FilesChangedEvent) -> list[str]:
        changes = Trees(self._source).changes(event.previous, event.tree)
        diff = short_diff(changes, self._source, _DIFF_LINES)
        lines = []
        for file in diff.files[:_DIFF_FILES]:
            lines.append(", ".join([f"{file.status} {file.path}", *file.notes]))
            lines += map(_cut, file.lines)
        if more := diff.more + len(diff.files[_DIFF_FILES:]):
            lines.append(f"and {more:,} more, which /diff shows")
        return [f"    {coloured(line) if self._colour else line}" for line in lines]


def coloured(line: str) -> str:
    """Colour a line of a diff for a terminal."""
    colour = _COLOURS.get(line[:1])
    return line if colour is None else f"\x1b[{colour}m{line}\x1b[0m"


def _call_lines(start: e.ToolStartedEvent) -> list[str]:
    name, given = start.tool_use["name"], start.tool_use["input"]
    if "command" not in given:
        words = [name, *(str(given[key]) for key in ("pattern", "path") if given.get(key))]
        return [f"  → {brief(' '.join(words), _WIDTH)}"]
    first, *rest = str(given["command"]).strip().split("\n")
    more = [f"(more lines: {len(rest) - _COMMAND_LINES:,})"] if len(rest) > _COMMAND_LINES else []
    return [f"  $ {first}", *(f"    {line}" for line in rest[:_COMMAND_LINES] + more)]


def _result_lines(end: e.AfterToolCallEvent) -> list[str]:
    """A command's output and a refusal are shown. What was read is the model's, and an edit has its diff."""
    text = "\n".join(block["text"] for block in end.result["content"] if "text" in block)
    if end.result.get("status") == "error":
        return [f"  ← {end.tool_use['name']} failed: {brief(text, _WIDTH)}"]
    if "command" not in end.tool_use["input"]:
        return []
    lines = text.split("\n")
    more = [f"(earlier lines: {len(lines) - _OUTPUT_LINES:,})"] if len(lines) > _OUTPUT_LINES else []
    return [f"    {line}" for line in more + lines[-_OUTPUT_LINES:]]


def _cut(line: str) -> str:
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 1]}…"
