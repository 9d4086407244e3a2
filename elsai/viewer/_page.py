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
from elsai.core.machine import DONE, edges
from elsai.errors import ConfigError, LogFormatError
from elsai.replay import read_log
from elsai.replay._read import blobs_in
from elsai.runtime.files.names import FILE_KITS
from elsai.runtime.log.tree import LogTree
from elsai.stores import Head, Store
from elsai.viewer._changes import Diffs
from elsai.viewer._page_data import page_data
from elsai.viewer._payloads import Payloads

_STYLES = ("base.css", "page.css")
_SCRIPTS = (
    "dom.js",
    "service_tools.js",
    "conversation.js",
    "diagram.js",
    "steps.js",
    "changes.js",
    "waterfall.js",
    "page.js",
)

_LogAndFault = tuple[Sequence[Event], Exception | None]


def render(events: Sequence[Event], source: object = None, fault: Exception | None = None) -> str:
    """Give the page of a log. When `source` is a store, it takes in the logs of sub-agents too."""
    return "".join(render_in_pieces(events, source, fault))


def render_in_pieces(events: Sequence[Event], source: object, fault: Exception | None) -> Iterator[str]:
    """Work the page out now, and give it piece by piece, so that a large one is never in memory whole."""
    before_data, after_data = empty_page_with("{{data}}").split("{{data}}")
    diffs = Diffs(blobs_in(source) if isinstance(source, Store | Path) else None)
    return chain([before_data], data_in_pieces(events, source, fault, diffs), [after_data])


@cache
def empty_page_with(data: str = "") -> str:
    """Give the page around its data. With none, it waits for the console to call its `showLogs`."""
    return _filled_in("page.html", _STYLES, _SCRIPTS, data=data)


def data_in_pieces(
    events: Sequence[Event],
    source: object,
    fault: Exception | None,
    diffs: Diffs,
    admits: Callable[[str], bool] = lambda session_id: True,
) -> Iterator[str]:
    """Give the JSON that the page shows. Of its sub-agents' logs, it has those that it `admits`."""
    payloads = Payloads()
    found = _with_sub_agents(events, fault, source, admits)
    logs = [
        payloads.compact(page_data(log, _head_of(log, source)) | {"fault": log_fault and str(log_fault)})
        for log, log_fault in found
    ]
    changes = diffs.data_of([*_changes_logged_above(found, source, admits), *events])
    return _pieces(logs, changes, payloads)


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


def _head_of(log: Sequence[Event], source: object) -> Head | None:
    """Only an unfinished log's is of use."""
    is_wanted = log[-1].phase is not DONE
    return source.head(log[0].session_id) if is_wanted and isinstance(source, Store) else None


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


def _filled_in(template: str, styles: Sequence[str], scripts: Sequence[str], **more: str) -> str:
    """Give one of the viewer's HTML files with its styles, its scripts and the hash that lets those run."""
    script = "\n".join(map(_file, scripts))
    parts = {
        "style": "\n".join(map(_file, styles)),
        "script": script,
        "hash": b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **more,
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _file(template))


def _script_json(value: object) -> str:
    """Give JSON that cannot end the element that it stands in."""
    return to_json(value).replace("<", "\\u003c")


def _file(name: str) -> str:
    return files("elsai.viewer").joinpath(name).read_text("utf-8")
