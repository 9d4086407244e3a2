"""The one way out of a run: to its watchers, to the reader of its stream, and to the agent that called it."""

from collections.abc import Callable, Sequence

from elsai.core.data.messages import LoggedMessage, text_of
from elsai.core.state import State
from elsai.runtime.output.feed import Feed
from elsai.runtime.output.items import RESET, Entry, Item, Itemiser
from elsai.runtime.output.stream import Stream

_MAX_UNREAD_ITEMS = 10_000  # past which a stream's reader misses progress, which nothing can make wait


class Outlet:
    """Passes on what a run produces. `forward` takes the items of a sub-agent, for its caller's outlet."""

    def __init__(
        self,
        feed: Feed,
        stream: Stream | None,
        forward: Callable[[Item], None] | None,
        *,
        caller_has_reader: bool = False,
    ) -> None:
        self.stream = stream
        self.has_reader = stream is not None or caller_has_reader
        """Whether its pieces reach the reader of a stream, its own or that of an agent above it."""
        self._feed = feed
        self._forward = forward
        self._forwarded = None if forward is None else Itemiser(with_events=False)

    @property
    def is_read(self) -> bool:
        """Whether anybody is reading or watching just now."""
        return self.has_reader or bool(self._feed.watchers)

    def put_text(self, text: str) -> None:
        """Pass on a piece of the reply's text."""
        self._feed.add_piece(text)
        if self.stream is not None:
            self.stream.put_text(text)
        if self._forward is not None:
            self._tell_caller([text])

    def put_piece(self, piece: Item) -> None:
        """Pass on another piece of the reply: its reasoning, a call's arguments, or the answer so far."""
        self._feed.add_piece(piece)
        if self.stream is not None or self._forward is not None:
            self._tell_readers([piece])

    def put(self, entries: Sequence[Entry]) -> None:
        """Pass on the events of a commit, or a sub-agent's item."""
        self._feed.add(entries)
        if self.stream is not None or self._forward is not None:
            self._tell_readers(entries)

    def put_progress(self, progress: Item) -> None:
        """Pass on a tool's word of how far it has got."""
        entries = [{"progress": progress}]
        self._feed.keep_progress(progress)
        self._feed.add(entries)
        if self.stream is None or len(self.stream.items) < _MAX_UNREAD_ITEMS:
            self._tell_readers(entries)

    def reset(self) -> None:
        """Have readers drop the pieces since the last message, if there are any."""
        self.put([RESET])

    def _tell_readers(self, entries: Sequence[Entry]) -> None:
        if self.stream is not None:
            self.stream.put(entries)
        self._tell_caller(entries)

    def _tell_caller(self, entries: Sequence[Entry]) -> None:
        if self._forward is None or self._forwarded is None:
            return
        for entry in entries:
            for item in self._forwarded.items_of(entry):
                self._forward(item)


class HeldPieces(Outlet):
    """Keeps the pieces of one reply from an outlet, until hooks have judged the reply."""

    def __init__(self, outlet: Outlet) -> None:
        super().__init__(Feed(State()), None, None)
        self._outlet = outlet
        self._pieces: list[str | Item] = []

    @property
    def is_read(self) -> bool:
        """Whether anybody is waiting for the pieces."""
        return self._outlet.is_read

    def put_text(self, text: str) -> None:
        """Keep a piece of the reply's text."""
        self._pieces.append(text)

    def put_piece(self, piece: Item) -> None:
        """Keep another piece of the reply."""
        self._pieces.append(piece)

    def reset(self) -> None:
        """Drop the pieces so far."""
        self._pieces.clear()

    def release(self, reply: LoggedMessage | None, due: Sequence[LoggedMessage]) -> None:
        """Pass the pieces on if their reply is due to join the history, and else any text in its place."""
        for message in due:
            if message is reply:
                self._pass_on(self._pieces)
            elif message["role"] == "assistant" and (text := text_of(message)):
                self._pass_on([text])

    def _pass_on(self, pieces: Sequence[str | Item]) -> None:
        for piece in pieces:
            if isinstance(piece, str):
                self._outlet.put_text(piece)
            else:
                self._outlet.put_piece(piece)


def outlet_to_nowhere() -> Outlet:
    """Give an outlet for what nobody is to see, such as the pieces of a summary."""
    return Outlet(Feed(State()), None, None)
