"""What the open Log screens have been given, so that an update costs little more than its news."""

import asyncio
import secrets
from typing import NamedTuple

from elsai.server._conversations.people import Person
from elsai.viewer import Reading

_MOST_KEPT = 16
_SECONDS_KEPT = 120


class Subject(NamedTuple):
    """Who reads which log."""

    person: Person
    log: str


class Readings:
    """Keeps a few readings for a short while, since each holds its logs whole. Use it on the event loop.

    A receipt counts once. So no two requests share a reading, and a page that has missed a reply starts anew.
    """

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Subject, Reading]] = {}  # by receipt, the oldest first

    def keep(self, subject: Subject, reading: Reading) -> str:
        """Keep a reading, and give the receipt for it."""
        if len(self._kept) == _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        receipt = secrets.token_hex(16)
        self._kept[receipt] = (subject, reading)
        asyncio.get_running_loop().call_later(_SECONDS_KEPT, self._kept.pop, receipt, None)
        return receipt

    def take(self, subject: Subject, receipt: str) -> Reading | None:
        """Give a reading back, if it is still kept.

        A new page has no receipt. It takes over an earlier page's reading, which has the log laid out.
        """
        receipts = [each for each, (its_subject, _) in self._kept.items() if its_subject == subject]
        if receipt in receipts:
            return self._kept.pop(receipt)[1]
        if receipt or not receipts:
            return None
        _, reading = self._kept.pop(receipts[0])
        reading.start_over()
        return reading
