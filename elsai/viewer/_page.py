"""One self-contained page. Logged text reaches it only as JSON, and its policy lets nothing else run."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import chain
from pathlib import Path

from elsai.core.events import Event
from elsai.replay._read import blobs_in
from elsai.stores import Store
from elsai.viewer._changes import Diffs
from elsai.viewer._layout import Layout
from elsai.viewer._linker import linked
from elsai.viewer._reading import Reading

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
    reading = Reading(source if isinstance(source, Store) else None, diffs)
    data = reading.news_of([_layout_of(events, fault) for events, fault in logs])
    return chain([before_data], data, [after_data])


def _layout_of(events: Sequence[Event], fault: Exception | None) -> Layout:
    layout = Layout()
    layout.extend(events)
    if layout.fault is not None and not layout.events:
        raise layout.fault
    layout.fault = layout.fault or fault
    return layout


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


def _file(name: str) -> str:
    return files("elsai.viewer").joinpath(name).read_text("utf-8")
