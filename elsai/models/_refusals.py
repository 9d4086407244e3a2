"""Going on when a service refuses a request because of something in the history.

That thing would be sent with every later prompt, and so end the session for good. Services seldom say where
it is. So the request is tried again with likely parts left out, the fewest and newest first, which is cheap
since a refusal costs no tokens. The prompt that is being answered is never touched, so its caller
gets the error.
"""

import logging
import math
import re
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import aclosing, suppress
from typing import Any, TypeAlias

import attrs

from elsai.core.left_out import fingerprint, leave_out, parts_of, record_block, recorded_reasons
from elsai.core.messages import MEDIA, Message, is_prompt
from elsai.core.model import Failure, Fallback, ModelRequest, ModelResponse
from elsai.errors import ModelError
from elsai.models._classify import RefusalError

Call: TypeAlias = Callable[[ModelRequest], AsyncGenerator[Any, None]]

_OPAQUE = ("provider",)
_TEXT = ("text", "json", "toolUse")
_GROUPS = 4
_MAX_REASON = 400
_ABOUT_MEDIA = r"image|vision|multimodal|pdf|document|\bfile|media|mime|base64"
_ABOUT_TOO_MANY = r"too many|many-image|more than \d+|at most \d+|up to \d+|maximum (of|number)"
_ABOUT_OPAQUE = r"signature|thinking|reasoning|encrypted|container"
_ABOUT_TEXT = (
    r"\b(messages?|contents?|input|prompt|text|string|output|arguments|tool_?result|tool_?use)\b"
    r"|filter|policy|safety|flagged|moderation|inappropriate"
)

logger = logging.getLogger("elsai")


async def stream_past_refusals(call: Call, request: ModelRequest, origin: str) -> AsyncGenerator[Any, None]:
    """Make a call to the model named `origin`, without the parts of the history that it refuses."""
    known = recorded_reasons(request.messages, origin)
    try:
        async with aclosing(call(_without(request, known))) as items:
            async for item in items:
                yield item
        return
    except RefusalError as error:
        refusal = ModelError(str(error))

    search = _Search(call, request, known, str(refusal))
    async with aclosing(search.suspects()) as all_suspects:
        async for suspects, reason in all_suspects:
            with suppress(RefusalError):
                async with aclosing(call(search.request_without(suspects, reason))) as items:
                    first = await anext(items)
                    logger.warning("%d part(s) of the history are left out. %s", len(suspects), refusal)
                    yield Fallback(origin, Failure.of(refusal))
                    record = record_block(origin, suspects, reason)
                    yield _with_record(first, record)
                    async for item in items:
                        yield _with_record(item, record)
                return
    raise refusal


def _with_record(item: object, record: dict[str, Any]) -> object:
    if not isinstance(item, ModelResponse):
        return item
    return attrs.evolve(item, message={**item.message, "content": [*item.message["content"], record]})


def _without(request: ModelRequest, reasons: dict[str, str]) -> ModelRequest:
    if not reasons:
        return request
    history = _before_the_prompt(request.messages)
    prompt = request.messages[len(history) :]
    return attrs.evolve(request, messages=[*(leave_out(message, reasons) for message in history), *prompt])


def _before_the_prompt(messages: Sequence[Message]) -> Sequence[Message]:
    return messages[:-1] if messages and is_prompt(messages[-1]) else messages


class _Search:
    """Says what to leave out next, going by the words of the refusal."""

    def __init__(self, call: Call, request: ModelRequest, known: dict[str, str], refusal: str) -> None:
        self._call = call
        self._request = request
        self._known = known
        self._refusal = refusal
        history = _before_the_prompt(request.messages)
        replies = [index for index, message in enumerate(history) if message["role"] == "assistant"]
        last_reply = replies[-1] if replies else 0
        self._older = history[:last_reply]  # which some model has taken before
        self._newer = history[last_reply:]

    def request_without(self, suspects: Collection[str], reason: str) -> ModelRequest:
        """Give the request without these parts, and without those that were left out before."""
        return _without(self._request, self._known | dict.fromkeys(suspects, reason))

    async def suspects(self) -> AsyncGenerator[tuple[list[str], str], None]:
        """Yield sets of fingerprints, each with the reason that the model is to be given."""
        quoted = f"The service refused it: {self._refusal.partition(': ')[2][:_MAX_REASON]}"
        for suspects in _distinct(self._without_text()):
            yield suspects, quoted

        # A refusal may quote the very text that it is about, so the model is not shown this one.
        unquoted = "The service refused a request that held it."
        everything = self._parts((*MEDIA, *_OPAQUE, *_TEXT), self._older, self._newer)
        if self._says(_ABOUT_TEXT) and everything and await self._is_accepted_without(everything, unquoted):
            for suspects in _distinct([*self._narrowest_first(_TEXT), everything]):
                yield suspects, unquoted

    def _without_text(self) -> list[list[str]]:
        """List the tries that lose none of the conversation's words."""
        opaque = self._parts(_OPAQUE, self._older, self._newer)
        media = self._parts(MEDIA, self._older, self._newer)
        tries = [opaque] if self._says(_ABOUT_OPAQUE) else []
        if self._says(_ABOUT_MEDIA):
            if self._says(_ABOUT_TOO_MANY):
                tries.append(self._parts(MEDIA, self._older))
            tries += self._narrowest_first(MEDIA)
        return [*tries, opaque, self._parts(MEDIA, self._newer), media, media + opaque]

    def _narrowest_first(self, keys: Sequence[str]) -> list[list[str]]:
        newer = self._parts(keys, self._newer)
        older = self._parts(keys, self._older)
        return [*_groups(newer), newer, *_groups(older), self._parts(keys, self._older, self._newer)]

    def _parts(self, keys: Sequence[str], *stretches: Sequence[Message]) -> list[str]:
        """List the fingerprints of the parts of some kinds that are still sent, oldest first."""
        parts = [part for stretch in stretches for message in stretch for part in parts_of(message)]
        fingerprints = dict.fromkeys(fingerprint(value) for key, value in parts if key in keys)
        return [each for each in fingerprints if each not in self._known]

    def _says(self, words: str) -> bool:
        return re.search(words, self._refusal.partition(": ")[2], re.IGNORECASE) is not None

    async def _is_accepted_without(self, everything: list[str], reason: str) -> bool:
        """Find out whether the history is to blame at all. This short call is dropped once accepted."""
        with suppress(RefusalError):
            async with aclosing(self._call(self.request_without(everything, reason))) as items:
                await anext(items)
            return True
        return False


def _groups(fingerprints: list[str]) -> list[list[str]]:
    """Split parts into a few runs of neighbours, the newest run first."""
    size = max(math.ceil(len(fingerprints) / _GROUPS), 1)
    return [fingerprints[max(end - size, 0) : end] for end in range(len(fingerprints), 0, -size)]


def _distinct(tries: list[list[str]]) -> list[list[str]]:
    return list({frozenset(suspects): suspects for suspects in tries if suspects}.values())
