"""The tools that elsai adds to an agent, which read only its own log: `read_result` and `search_tools`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from elsai._concurrency.threads import in_io_thread
from elsai._util.text import brief
from elsai.core.data.model import ToolSpec
from elsai.core.data.rewound_spans import is_rewound
from elsai.core.events import Event
from elsai.core.long_results import judged_result, text_in
from elsai.core.request import allows
from elsai.core.state import State
from elsai.tools._own import OwnTool
from elsai.tools._pages import matches_in, page_of
from elsai.tools._tool import Marked

ReadLog: TypeAlias = Callable[[int], Iterable[Event]]
"""Gives a log's committed events past a `seq`. It may block."""

_MAX_QUERY = 500
_SUMMARY_WIDTH = 120


def read_result_tool(state: State, read_log: ReadLog, page_size: int) -> OwnTool:
    """Make the tool that pages and searches the results that were shortened."""
    last_read: dict[int, str] = {}  # a result is often read many times in a row

    def text_at(seq: int) -> str:
        text = last_read.get(seq)
        if text is None:
            is_of_this_history = state.shown.replaced_at < seq <= state.seq
            is_in_the_conversation = is_of_this_history and not is_rewound(state.discarded, seq)
            result = judged_result(read_log(seq - 1)) if is_in_the_conversation else None
            if result is None:
                raise ValueError(f"There is no result with seq={seq}. Use the number in a shortened result.")
            text = text_in(result)
            last_read.clear()
            last_read[seq] = text
        return text

    def read(seq: int, offset: int, search: str | None) -> str:
        text = text_at(seq)
        return matches_in(text, search, offset, page_size) if search else page_of(text, offset, page_size)

    async def read_result(seq: float, offset: float | None = None, search: str | None = None) -> str:
        return await in_io_thread(read, int(seq), int(offset or 0), search)

    properties = {
        "seq": {"type": "integer", "description": "The number that the shortened result gives."},
        "offset": {"type": "integer", "minimum": 0, "description": "The character to begin at."},
        "search": {"type": "string", "maxLength": _MAX_QUERY, "description": "Plain text to look for."},
    }
    description = "Read a page of a tool result that was shortened, or search it."
    return OwnTool("read_result", description, properties, ["seq"], read_result)


def search_tools_tool(state: State, list_deferred: Callable[[], Sequence[ToolSpec]]) -> OwnTool:
    """Make the tool that reveals deferred tools. It finds none that hooks have hidden."""

    from elsai.tools._search import best_matches  # slow to load

    async def search_tools(query: str) -> Marked:
        allowed = [spec for spec in list_deferred() if allows(state.model.configure, spec.name)]
        found = best_matches(query, allowed)
        if not found:
            return Marked("No tool matches. Try other words.")
        lines = [f"- {spec.name}: {brief(spec.description, _SUMMARY_WIDTH)}" for spec in found]
        text = "\n".join(["You can now call these tools:", *lines])
        return Marked(text, revealed=tuple(spec.name for spec in found))

    query = {"type": "string", "maxLength": _MAX_QUERY, "description": "A few words, or a tool's name."}
    description = (
        "Find more tools. Many are hidden, so search before you conclude that you have none for a job."
    )
    return OwnTool("search_tools", description, {"query": query}, ["query"], search_tools)
