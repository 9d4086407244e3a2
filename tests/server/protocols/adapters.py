"""What the shared suite needs of a protocol.

To add one, write `NAME_adapter.py` in this folder, with a subclass of `Adapter`, which the suite finds.
"""

from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple


class Outcome(NamedTuple):
    """What a client has made of a reply.

    `question` is whatever `answer` needs, if the caller was asked something. `error` is the text of a failure
    or a refusal. `wire` is all that came, as far as the client keeps it, in which to look for leaks.
    """

    text: str = ""
    output: Any = None
    question: Any = None
    error: str | None = None
    wire: str = ""


class Adapter(ABC):
    """One caller's client of one agent. It keeps nothing that a restart of the server would spoil.

    The caller logs in with `headers`. Methods block, may be called from any thread, and raise only if the
    connection is lost.
    """

    name: ClassVar[str]

    def __init__(self, url, user, agent="desk"):
        self.url = url
        self.agent = agent
        self.headers = {"x-user": user}

    @abstractmethod
    def say(self, session, text, *, message_id, image=None) -> Outcome:
        """Send a message, with a PNG's bytes if there is an `image`, and wait for all of its reply.

        The same `message_id` makes it the same request again, in whichever way the protocol has for that.
        """

    @abstractmethod
    def answer(self, session, question, approved) -> Outcome:
        """Answer the `question` of an earlier outcome, and wait for the rest of the reply."""

    @abstractmethod
    def hang_up(self, session, text, *, message_id, when) -> None:
        """Send a message, call `when`, which blocks until its run is under way, and drop the connection."""


def all_adapters():
    modules = [
        import_module(f"{__package__}.{file.stem}") for file in Path(__file__).parent.glob("*_adapter.py")
    ]
    found = {
        each.name: each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, Adapter) and hasattr(each, "name")
    }
    return dict(sorted(found.items()))
