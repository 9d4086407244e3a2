"""The JSON that a page shows: some logs, with their sub-agents' logs and their files' diffs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, TypeAlias

from elsai._util.sequences import common_start
from elsai.core.child_names import parent_of
from elsai.core.data.frozen import to_json
from elsai.core.events import Event, FilesChangedEvent, ToolStartedEvent
from elsai.core.machine import edges
from elsai.errors import LogFormatError
from elsai.runtime.files.names import FILE_KITS
from elsai.runtime.log.tree import LogTree
from elsai.stores import Store
from elsai.stores._tail import Position, events_past
from elsai.viewer._changes import Diffs, without_folders
from elsai.viewer._layout import Layout
from elsai.viewer._payloads import Payloads

Admits: TypeAlias = Callable[[str], bool]
"""Says whether the reader may have the log of this name."""

_Lists: TypeAlias = Mapping[str, list[Any]]


class Reading:
    """One page's reading of its logs. It remembers what the page has, and after that gives only the news.

    So each list in the JSON leaves out the items at its start that the page can keep, and `kept` counts
    those. `log/data.js` puts them back. Its methods block.
    """

    def __init__(self, store: Store | None, diffs: Diffs, *, shows_folders: bool = True) -> None:
        self._store = store
        self._diffs = diffs
        self._shows_folders = shows_folders
        self._folder_numbers: dict[str, int] = {}
        self._layouts: dict[str, Layout] = {}
        self._given_lists: dict[str, _Lists] = {}  # by log
        self._given_changes: _Lists = {}

    def start_over(self) -> None:
        """Forget what was given, for a page that has nothing yet."""
        self._given_lists, self._given_changes = {}, {}

    def stored(self, name: str) -> Layout:
        """Catch up with a log in the store. One that is not there has no events."""
        assert self._store is not None, "there is a store to read"
        layout = self._layouts.get(name) or Layout()
        position = Position(layout.events[-1].seq, layout.events[-1].time) if layout.events else Position()
        try:
            events = events_past(position, self._store.head(name), self._store)
        except LogFormatError as error:
            layout.fault = error
            return layout
        if events is None:  # another log has taken its name
            layout, events = Layout(), iter(self._store.read(name))
        layout.extend(events if self._shows_folders else without_folders(events, self._folder_numbers))
        self._layouts[name] = layout
        return layout

    def news_of(self, logs: Sequence[Layout], admits: Admits = lambda name: True) -> Iterator[str]:
        """Give the JSON, piece by piece, so that a large page is never in memory whole."""
        layouts: list[Layout] = []
        with_changes: list[Event] = []
        for log in logs:
            family = self._with_sub_agents(log, admits)
            layouts += family
            with_changes += [*self._changes_logged_above(family, admits), *log.events]

        payloads = Payloads()
        laid_out = []
        given_lists: dict[str, _Lists] = {}
        for layout in layouts:
            heading, lists = layout.heading(self._store), layout.lists()
            data = heading | _news_in(lists, self._given_lists.get(heading["id"], {}))
            laid_out.append({part: payloads.compact(value) for part, value in data.items()})
            given_lists[heading["id"]] = lists
        changes = {"changes": self._diffs.data_of(with_changes)}
        page = {"logs": laid_out, "edges": _diagram(), **_news_in(changes, self._given_changes)}
        self._given_lists, self._given_changes = given_lists, changes
        return _pieces(page, payloads)

    def _with_sub_agents(self, log: Layout, admits: Admits) -> list[Layout]:
        """Give the log, and then those of its sub-agents at every depth."""
        if self._store is None:
            return [log]
        found = {log.events[0].session_id: log}

        def find(name: str) -> Sequence[Event]:
            if not admits(name):
                return ()
            found[name] = self.stored(name)
            return found[name].events

        return [found[events[0].session_id] for events in LogTree.of(log.events, find).all_logs()]

    def _changes_logged_above(self, family: list[Layout], admits: Admits) -> list[Event]:
        """Give the changes that a sub-agent's calls have made, which only the top-level log has."""
        events = family[0].events
        if self._store is None or parent_of(events) is None:
            return []
        starts = (event for log in family for event in log.events if isinstance(event, ToolStartedEvent))
        keys = {start.idempotency_key for start in starts if start.kit in FILE_KITS}
        callers: dict[str, Sequence[Event]] = {}
        with suppress(LogFormatError):
            while keys and (parent := parent_of(events)) and parent not in callers and admits(parent):
                events = callers[parent] = list(self._store.read(parent))
        above = chain.from_iterable(callers.values())
        return [
            each for each in above if isinstance(each, FilesChangedEvent) and each.idempotency_key in keys
        ]


def _news_in(lists: _Lists, given: _Lists) -> dict[str, Any]:
    kept = {name: common_start(items, given.get(name, ())) for name, items in lists.items()}
    return {name: items[kept[name] :] for name, items in lists.items()} | {"kept": kept}


def _diagram() -> list[list[str]]:
    return [[start, end, name] for (start, end), name in edges().items()]


def _pieces(page: dict[str, Any], payloads: Payloads) -> Iterator[str]:
    yield "{"
    for part, value in page.items():
        yield f'"{part}":{_script_json(value)},'
    yield '"payloads":['
    for index, entry in enumerate(payloads.entries):
        yield ("," if index else "") + _script_json(entry)
    yield "]}"


def _script_json(value: object) -> str:
    """Give JSON that cannot end the element that it stands in."""
    return to_json(value).replace("<", "\\u003c")
