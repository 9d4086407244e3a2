"""A log as JSON Lines, optionally with secrets taken out."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from elsai.core.events import Event
from elsai.replay._redact import Redactor


def export_lines(events: Iterable[Event], patterns: Iterable[re.Pattern[str]] = ()) -> Iterator[bytes]:
    """Give a line for each event, without the text that matches any of the patterns."""
    redactors = [Redactor(pattern) for pattern in patterns]
    for event in events:
        data = event.to_dict()
        for redactor in redactors:
            data = redactor.event(data)
        yield msgspec.json.encode(data) + b"\n"
