"""What a message comes to if its client gives it no id, and can answer a question only by typing.

A message is known by its place, which is all that the client has before it. So another one in the same place
is an edit, and a `Chat` does the rest. A message that comes alone has no place: its client may keep no
history, so it is new unless something shows otherwise.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count, takewhile
from typing import Any, NamedTuple

from elsai.core.data.frozen import fingerprint
from elsai.core.data.messages import LoggedMessage
from elsai.core.data.rewound_spans import is_rewound
from elsai.core.interrupt import Interrupt
from elsai.server._conversations.chat import Chat, Intent, Reply, UserMessage
from elsai.server._conversations.chat_history import PastTurn
from elsai.server._conversations.following import question_data
from elsai.server._conversations.refusals import Refusal, key_reused
from elsai.server._conversations.results import takes_a_value
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.shown import Said
from elsai.server._conversations.submitting import Receipt, Submitter
from elsai.server._conversations.turns import Turn, Turns, message_id_in
from elsai.server._conversations.words import question_in_words
from elsai.stores.contract import Order

COME_BACK = "Write again later to see how it has gone on."

_NOT_AN_ANSWER = "Your reply was to no question that is open, so it has changed nothing."
_MAY_BE_FOR_ANOTHER = (
    "An earlier question was closed without you, so your yes has changed nothing. "
    "To approve this one, send yes with this reply before it, as the assistant's message."
)
_PLACED = "place-"
_KEYED = "key-"
_LONE = "lone-"
_MARK_OPENING = "(Question "


def how_to_answer(questions: Sequence[Mapping[str, Any]]) -> str:
    """Say it with their ids, which come back in the history, since two questions may read the same."""
    marks = " ".join(_mark_of(question["id"]) for question in questions)
    if any(map(takes_a_value, questions)):
        return f"{marks} A value is needed, which a chat cannot give. Leave it open, or reply no."
    return f"{marks} Reply yes or no."


class PlainMessage(NamedTuple):
    """The user's last message. It has an `answer` if it is only a yes or a no."""

    message: LoggedMessage
    answer: bool | None
    place: str | None
    """A hash of all that the client has before it, if that is anything."""
    replies: Iterable[str]
    """The assistant's messages as the client has them, the latest first."""
    is_the_first: bool
    """Whether the client says that nothing comes before it."""
    key: str | None
    is_resent: bool
    """Whether the client says that an earlier try of this request may have arrived."""


class PlainChat:
    """One request of such a client."""

    def __init__(self, served: ServedSession) -> None:
        self._chat = Chat(served)
        self._served = served
        self._reader = served.reader
        self._turns = Turns(served)
        self._preface: list[str] = []
        self._last_reply = ""
        self._unfinished_replies: list[str] = []  # those at the history's end whose runs have gone on
        self._earlier_questions: list[str] = []  # the replies that asked, just before those
        self._message_id = ""

    async def take(self, typed: PlainMessage) -> Reply:
        """Take it as an answer, a new message, an edit, a regenerate or a repeat."""
        self._message_id = await self._id_of(typed)
        replies = iter(typed.replies)
        self._last_reply = next(replies, "")
        if typed.answer is not None or typed.place is not None:
            reply = await self._take_as_an_answer(typed)
            if reply is not None:
                return reply
        self._note_open_ends(chain([self._last_reply], replies))
        intent = Intent.FOLLOW if typed.is_resent else Intent.RUN_AGAIN
        return await self._chat.take(UserMessage(self._message_id, typed.message, intent, typed.key, ()), {})

    async def preface(self) -> list[str]:
        """Give what is to be said before the reply, such as all that the client has missed."""
        if not self._unfinished_replies:
            return self._preface
        turns, _ = await self._chat.history.past_turns()
        earlier = [turn for turn in turns if turn.prompt and turn.prompt.client_id != self._message_id]
        unfinished = _since_the_last(len(self._unfinished_replies), earlier)
        said = [each.text for turn in unfinished for each in turn.happenings if isinstance(each, Said)]
        held = "".join(self._unfinished_replies + self._earlier_questions)
        return [text for text in said if not _holds(held, text)]

    def _note_open_ends(self, replies: Iterable[str]) -> None:
        """Find the last replies that said to come back, or the last if its question was closed elsewhere."""
        open_ended = list(takewhile(lambda text: COME_BACK in text or _MARK_OPENING in text, replies))
        unfinished = list(takewhile(lambda text: COME_BACK in text, open_ended))
        if open_ended and not unfinished and not self._served.snapshot.interrupts:
            unfinished = open_ended[:1]
        self._unfinished_replies = unfinished
        self._earlier_questions = open_ended[len(unfinished) :]

    # Which message it is

    async def _id_of(self, typed: PlainMessage) -> str:
        if typed.place is not None:
            return _PLACED + typed.place
        return await self._reader.call(self._id_of_a_lone_message, typed)

    def _id_of_a_lone_message(self, typed: PlainMessage) -> str:
        """Give the id of the message that this one repeats or replaces, or else a new id. This blocks."""
        content = list(typed.message["content"])
        snapshot = self._served.checked_snapshot(must_exist=False)
        if typed.is_the_first and (first := self._turns.first()) is not None:
            return _own_id_of(first)
        if typed.key is not None:
            message_id = f"{_KEYED}{fingerprint(typed.key)}"
            turn = self._turns.record_of(message_id, typed.message).turn
            if turn is not None and turn.content != content:
                raise key_reused()
            return message_id

        queued = self._turns.queued() if snapshot.head.exists else []
        if queued and queued[-1].content == content:
            return queued[-1].message_id
        if snapshot.head.seq and not queued and (again := self._turn_that_is_sent_again(typed)) is not None:
            return _own_id_of(again)
        return f"{_LONE}{snapshot.head.seq}-{len(queued)}-{fingerprint(typed.message)}"

    def _turn_that_is_sent_again(self, typed: PlainMessage) -> Turn | None:
        """Find the turn that a lone message repeats or regenerates.

        The same words are a new message once they have had their answer, unless they opened a chat.
        """

        def is_the_same(turn: Turn) -> bool:
            is_theirs = self._served.person.has_begun(turn.openings[0])
            return is_theirs and turn.content == list(typed.message["content"])

        latest = self._turns.latest()
        if latest is None:
            return None
        snapshot = self._served.snapshot
        lacks_its_answer = typed.is_resent or snapshot.is_unfinished or snapshot.head.status == "error"
        if is_the_same(latest) and lacks_its_answer:
            return latest
        keeps_a_history = message_id_in(latest.openings[0]).startswith(_PLACED)
        if not (keeps_a_history or is_the_same(latest)):
            return None
        first = self._turns.first()
        if first is None or not is_the_same(first):
            return None
        is_all_of_a_chat = first.is_latest and _is_a_plain_chats(message_id_in(first.openings[0]))
        return first if keeps_a_history or is_all_of_a_chat else None

    # Answers

    async def _take_as_an_answer(self, typed: PlainMessage) -> Reply | None:
        """Answer the questions that a yes or no was typed under, and only once. Give `None` for a prompt."""
        snapshot = await self._served.look(must_exist=False)
        is_under_a_question = _MARK_OPENING in self._last_reply
        if not snapshot.head.seq:
            if typed.answer is not None and is_under_a_question:
                raise Refusal(409, "That question is not of this session, which is new or has been deleted.")
            return None
        key, earlier = await self._reader.call(self._answer_in_this_place, typed.answer)
        if earlier is not None:
            return Reply(key, Receipt(snapshot.head.seq, earlier), snapshot.head.seq, is_whole=False)
        if typed.answer is None or await self._reader.call(self._is_a_prompt_already, typed):
            return None
        may_have_counted = typed.is_resent and typed.place is None and typed.key is None
        if may_have_counted:
            return await self._chat.latest()

        theirs = await self._served.own_questions()
        is_a_bare_yes = typed.answer and typed.place is None
        if theirs and is_a_bare_yes and await self._served.has_missed_a_question():
            self._preface = [_MAY_BE_FOR_ANOTHER]
            return await self._latest_reply()
        if shown := [asked for asked in theirs if self._was_shown(asked, typed)]:
            answers = {asked.id: typed.answer for asked in shown}
            receipt = await Submitter(self._served, key).answer(answers)
            return Reply(key, receipt, snapshot.head.seq, is_whole=False)
        if theirs or is_under_a_question:
            self._preface = [_NOT_AN_ANSWER]
            return await self._latest_reply()
        if snapshot.interrupts:
            raise Refusal(403, "You may not answer this question. The run waits for somebody else.")
        return None

    async def _latest_reply(self) -> Reply:
        reply = await self._chat.latest()
        if reply is None:  # it has been rewound
            raise Refusal(409, _NOT_AN_ANSWER)
        return reply

    def _answer_in_this_place(self, answer: bool | None) -> tuple[str, Order | None]:
        """Give the key for an answer here, and its order if it has been given. This blocks.

        A question comes again in the same place after a rewind, so the answers there are numbered.
        """
        for number in count():
            keys = {given: f"{self._message_id}-{given}-{number}" for given in (True, False)}
            looked_up = {given: self._turns.order(key) for given, key in keys.items()}
            found = {given: order for given, order in looked_up.items() if order is not None}
            standing = {given: order for given, order in found.items() if self._stands(order)}
            if standing and answer not in standing:
                raise Refusal(409, "An answer cannot be changed. Go back to the message before it.")
            if standing or not found:
                break
        return keys[bool(answer)], standing.get(bool(answer))

    def _stands(self, answer: Order) -> bool:
        settlement = answer.settlement
        if settlement is None:
            return True
        was_logged = settlement.refusal is None
        return was_logged and not is_rewound(self._served.snapshot.rewound, (settlement.seq or 0) + 1)

    def _is_a_prompt_already(self, typed: PlainMessage) -> bool:
        """Whether the request is about a prompt that reads yes, and so cannot be about its run's question."""
        if typed.place is None and typed.key is None:
            return typed.is_the_first
        return self._turns.record_of(self._message_id, typed.message).turn is not None

    def _was_shown(self, asked: Interrupt, typed: PlainMessage) -> bool:
        """Whether the last reply has this question. A client that sends no history is taken at its word.

        The id alone would not do, since a model could write that beforehand.
        """
        signs = (_mark_of(asked.id), question_in_words(question_data(asked)))
        return typed.place is None or all(_holds(self._last_reply, sign) for sign in signs)


def _is_a_plain_chats(message_id: str | None) -> bool:
    """Whether a message came from such a client. A session may have others, from any protocol."""
    return message_id is not None and message_id.startswith((_PLACED, _KEYED, _LONE))


def _since_the_last(number: int, turns: Sequence[PastTurn]) -> Sequence[PastTurn]:
    """Go back this many of a plain chat's messages, and give all turns from there, whoever began them."""
    own = [
        index for index, turn in enumerate(turns) if turn.prompt and _is_a_plain_chats(turn.prompt.client_id)
    ]
    return turns[own[-number] :] if len(own) >= number else turns


def _mark_of(question_id: str) -> str:
    return f"{_MARK_OPENING}{question_id})"


def _holds(reply: str, text: str) -> bool:
    """Whether a reply has this text. Spaces do not count, since clients trim and wrap what they keep."""
    return "".join(text.split()) in "".join(reply.split())


def _own_id_of(turn: Turn) -> str:
    return f"elsai-{turn.openings[0].seq}"
