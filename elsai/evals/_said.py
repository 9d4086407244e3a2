"""What was said in a log, as its caller had it."""

from collections.abc import Iterable, Iterator

from elsai.core import events as e
from elsai.core.data.messages import LoggedMessage, text_message, text_of
from elsai.core.data.verdicts import Stop


def with_last_words(events: Iterable[e.Event]) -> Iterator[e.Event]:
    """Give the events, and a message for what a guard said in refusing a prompt, which the history lacks."""
    last_word: LoggedMessage | None = None
    for event in events:
        if isinstance(event, e.VerdictEvent):
            for ruling in event.rulings:
                if isinstance(ruling.verdict, Stop) and ruling.verdict.text.strip():
                    last_word = text_message("assistant", ruling.verdict.text)
        elif isinstance(event, e.MessageAddedEvent):
            if last_word is not None and text_of(event.message) == text_of(last_word):
                last_word = None
        elif isinstance(event, e.AfterInvocationEvent):
            if last_word is not None and event.stop_reason == "stopped":
                yield e.MessageAddedEvent(message=last_word, seq=event.seq)
            last_word = None
        yield event
