"""One self-contained page. Logged text reaches it only as JSON, and its policy lets nothing else run."""

import hashlib
import re
from base64 import b64encode
from collections import deque
from collections.abc import Sequence
from importlib.resources import files

from elsai.core.events import Event, child_named_by
from elsai.core.frozen import to_json
from elsai.core.machine import edges
from elsai.errors import LogFormatError
from elsai.replay import read_log
from elsai.stores import Store
from elsai.viewer._story import tell

_SCRIPTS = ("dom.js", "conversation.js", "waterfall.js", "page.js")


def render(events: Sequence[Event], source: object = None, fault: Exception | None = None) -> str:
    """When `source` is a store, the page takes in the logs of sub-agents too."""
    stories, waiting = [], deque([(events, fault)])
    unread = {info.session_id for info in source.logs()} if isinstance(source, Store) else set()
    while waiting:
        log, damage = waiting.popleft()
        stories.append(tell(log) | {"fault": damage and str(damage)})
        for name in filter(None, map(child_named_by, log)):
            if isinstance(source, Store) and name in unread:
                unread.remove(name)
                waiting += _child(source, name)
    data = {"logs": stories, "edges": [[start, end, name] for (start, end), name in edges().items()]}
    script = "\n".join(map(_file, _SCRIPTS))
    parts = {
        "style": _file("page.css"),
        "script": script,
        "hash": b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "data": to_json(data).replace("<", "\\u003c"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _file("page.html"))


def _child(store: Store, session_id: str) -> list[tuple[Sequence[Event], Exception | None]]:
    try:
        return [(read_log(store, session_id), None)]
    except LogFormatError as error:
        return [(error.events, error)] if error.events else []


def _file(name: str) -> str:
    return files("elsai.viewer").joinpath(name).read_text("utf-8")
