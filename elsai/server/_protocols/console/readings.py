"""What the open Log screens have been given, so that an update costs little more than its news."""

import asyncio
import secrets

from elsai.server._conversations.people import Person
from elsai.viewer import Reading

_MOST_KEPT = 16
_SECONDS_KEPT = 120


class Readings:
    """Keeps a few readings for a short while, since each holds its logs whole. Use it on the event loop.

    A receipt counts once. So no two requests share a reading, and a page that has missed a reply starts anew.
    """

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Person, Reading]] = {}  # by receipt, the oldest first

    def keep(self, person: Person, reading: Reading) -> str:
        """Keep a reading, and give the receipt for it."""
        if len(self._kept) == _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        receipt = secrets.token_hex(16)
        self._kept[receipt] = (person, reading)
        asyncio.get_running_loop().call_later(_SECONDS_KEPT, self._kept.pop, receipt, None)
        return receipt

    def take(self, person: Person, receipt: str) -> Reading | None:
        """Give a reading back to the person whose it is, if it is still kept."""
        owner, reading = self._kept.pop(receipt, (None, None))
        return reading if owner == person else None
