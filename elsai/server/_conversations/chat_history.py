"""A session's conversation so far, as a chat client has it: each user's message with all of its reply."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from elsai.core.data.frozen import to_json
from elsai.server._conversations.client_calls import is_a_clients_call
from elsai.server._conversations.following import stand_in_for
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.shown import Happening, Prompted, Returned
from elsai.server._conversations.turns import Turns


class PastTurn(NamedTuple):
    """A user's message, and all that was shown after it. What came before the first has no `prompt`."""

    prompt: Prompted | None
    happenings: list[Happening]
    is_queued: bool = False


class ChatHistory:
    """Reads a session's turns, for a client that has reloaded or has fallen behind."""

    def __init__(self, served: ServedSession) -> None:
        self._served = served
        self._reader = served.reader
        self._turns = Turns(served)

    async def past_turns(self) -> tuple[list[PastTurn], list[dict[str, Any]]]:
        """Give the conversation so far, and the questions that are open. This reads the whole log."""
        if not (await self._served.look(must_exist=False)).head.exists:
            return [], []
        queued = await self._reader.call(self._turns.queued)  # first, so that one which begins is not missed
        history = await self._served.history()
        turns = [PastTurn(None, [])]
        for happening in history.happenings:
            if isinstance(happening, Prompted):
                turns.append(PastTurn(happening, []))
            else:
                turns[-1].happenings.append(happening)
        turns[-1].happenings.extend(_stand_ins_in(history.waiting_for))
        begun = {turn.prompt.client_id for turn in turns if turn.prompt is not None}
        for each in queued:
            if each.message_id not in begun:
                prompt = Prompted(each.message_id, each.content, 0, each.message_id)
                turns.append(PastTurn(prompt, [], is_queued=True))
        return turns, history.waiting_for["interrupts"]

    async def replies_to(self, message_ids: Collection[str]) -> dict[str, list[Happening]]:
        """Give all that was shown after each of these messages, if the log has it."""
        turns, _ = await self.past_turns()
        replies = {each.prompt.client_id or each.prompt.id: each.happenings for each in turns if each.prompt}
        first_ids = await self._reader.call(self._turns.first_ids, message_ids)
        return {each: replies[first] for each, first in first_ids.items() if first in replies}


def stand_in_id(call_id: str) -> str:
    """Name what a client shows in place of a call's result, while that waits."""
    return f"{call_id}-waiting"


def _stand_ins_in(waiting_for: Mapping[str, Any]) -> Iterator[Returned]:
    for wait in waiting_for["waits"]:
        if (call_id := wait["call_id"]) is not None and not is_a_clients_call(call_id):
            content = [{"text": to_json(stand_in_for(call_id, waiting_for))}]
            yield Returned(stand_in_id(call_id), call_id, content, False, False, 0)
