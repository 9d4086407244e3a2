"""One self-contained page. Logged text reaches it only as JSON, and its policy lets nothing else run."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import chain
from pathlib import Path

from elsai.core.child_names import parent_of
from elsai.core.data.frozen import to_json
from elsai.core.events import Event, FilesChangedEvent, ToolStartedEvent
from elsai.core.machine import edges
from elsai.errors import ConfigError, LogFormatError
from elsai.replay import read_log
from elsai.replay._read import blobs_in
from elsai.runtime.files.names import FILE_KITS
from elsai.runtime.log.tree import LogTree
from elsai.stores import Store
from elsai.viewer._changes import Diffs
from elsai.viewer._linker import linked
from elsai.viewer._page_data import page_data
from elsai.viewer._payloads import Payloads

_STYLES = ("shared/base.css", "log/viewer.css")
_SCRIPT = "log/standalone.js"

_LogAndFault = tuple[Sequence[Event], Exception | None]
"""A log's events, and why it cannot be read past them if it is damaged."""


def render(events: Sequence[Event], source: object = None, fault: Exception | None = None) -> str:
    """Give the page of a log. When `source` is a store, it takes in the logs of sub-agents too."""
    return "".join(render_in_pieces([(events, fault)], source))


def render_in_pieces(logs: Sequence[_LogAndFault], source: object) -> Iterator[str]:
    """Work out the page of some logs, which opens on the first.

    It is given piece by piece, so that a large one is never in memory whole.
    """
    before_data, after_data = _empty_page().split("{{data}}")
    diffs = Diffs(blobs_in(source) if isinstance(source, Store | Path) else None)
    return chain([before_data], data_in_pieces(logs, source, diffs), [after_data])


def data_in_pieces(
    logs: Sequence[_LogAndFault],
    source: object,
    diffs: Diffs,
    admits: Callable[[str], bool] = lambda session_id: True,
) -> Iterator[str]:
    """Give the JSON that the page shows. Of the sub-agents' logs, it has those that it `admits`."""
    store = source if isinstance(source, Store) else None
    payloads = Payloads()
    laid_out: list[object] = []
    with_changes: list[Event] = []
    for events, fault in logs:
        family = _with_sub_agents(events, fault, source, admits)
        for log, its_fault in family:
            data = page_data(log, store) | {"fault": its_fault and str(its_fault)}
            laid_out.append({part: payloads.compact(value) for part, value in data.items()})
        with_changes += [*_changes_logged_above(family, source, admits), *events]
    return _pieces(laid_out, diffs.data_of(with_changes), payloads)


def _changes_logged_above(
    found: list[_LogAndFault], source: object, admits: Callable[[str], bool]
) -> list[Event]:
    """Give the changes that a sub-agent's calls have made, which only the top-level log has."""
    starts = (event for log, _ in found for event in log if isinstance(event, ToolStartedEvent))
    keys = {start.idempotency_key for start in starts if start.kit in FILE_KITS}
    if not (keys and isinstance(source, Store)):
        return []
    events = found[0][0]
    callers: dict[str, Sequence[Event]] = {}
    with suppress(LogFormatError):
        while (parent := parent_of(events)) is not None and parent not in callers and admits(parent):
            events = callers[parent] = list(source.read(parent))
    above = chain.from_iterable(callers.values())
    return [each for each in above if isinstance(each, FilesChangedEvent) and each.idempotency_key in keys]


def _with_sub_agents(
    events: Sequence[Event], fault: Exception | None, source: object, admits: Callable[[str], bool]
) -> list[_LogAndFault]:
    """Give the log, and then those of its sub-agents at every depth. A damaged one goes up to its fault."""
    if not isinstance(source, Store):
        return [(events, fault)]
    faults = {events[0].session_id: fault}

    def find(name: str) -> Sequence[Event]:
        try:
            return read_log(source, name) if admits(name) else ()
        except LogFormatError as error:
            faults[name] = error
            return error.events
        except ConfigError:  # there is no such log
            return ()

    return [(log, faults.get(log[0].session_id)) for log in LogTree.of(events, find).all_logs()]


def _pieces(logs: list[object], changes: Sequence[object], payloads: Payloads) -> Iterator[str]:
    diagram = [[start, end, name] for (start, end), name in edges().items()]
    yield f'{{"logs":{_script_json(logs)},"edges":{_script_json(diagram)},'
    yield f'"changes":{_script_json(changes)},"payloads":['
    for index, entry in enumerate(payloads.entries):
        yield ("," if index else "") + _script_json(entry)
    yield "]}"


@cache
def _empty_page() -> str:
    """Give the page with its styles, its script, the hash that lets that run, and a place for its data."""
    script = linked(_SCRIPT, _file)
    parts = {
        "style": "\n".join(map(_file, _STYLES)),
        "script": script,
        "hash": b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return re.sub(r"\{\{(style|script|hash)\}\}", lambda match: parts[match[1]], _file("page.html"))


def _script_json(value: object) -> str:
    """Give JSON that cannot end the element that it stands in."""
    return to_json(value).replace("<", "\\u003c")


def _file(name: str) -> str:
    return files("elsai.viewer").joinpath(name).read_text("utf-8")
