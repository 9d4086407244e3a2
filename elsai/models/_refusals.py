"""Going on when a service refuses a request because of something in the history.

That thing would be sent with every later prompt, and so end the session for good. Services seldom say where
it is. So the request is tried again with likely parts left out, the fewest and newest first. That is cheap,
since a request that is refused before its reply begins costs no tokens. The prompt that is being answered is
never touched, so its caller gets the error.

Parts are tried a quarter at a time, so the neighbours of a refused one can go with it. Text is left out only
if the refusal points at the messages, and a short trial request without them is accepted. That trial is
dropped at its first piece, and its tokens are not counted.
"""

import logging
import math
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any, TypeAlias

import attrs

from elsai.core.data.left_out import leave_out, parts_of, record_block
from elsai.core.data.messages import MEDIA, last_prompt
from elsai.core.data.model import Failure, Fallback, ModelRequest, ModelResponse
from elsai.errors import ModelError
from elsai.models._classify import RefusalError
from elsai.models._history import WholeRequest

Call: TypeAlias = Callable[[ModelRequest], AsyncGenerator[Any, None]]

_OPAQUE = ("provider",)
_TEXT = ("text", "json", "toolUse")
_GROUPS = 4
_MAX_REASON = 400
_ABOUT_MEDIA = r"(?<![a-z])(image|vision|multimodal|pdf|document|file|media|mime|base64)s?(?![a-z])"
_ABOUT_TOO_MANY = r"too many|many-image|more than \d+|at most \d+|up to \d+|maximum (of|number)"
_ABOUT_OPAQUE = r"signature|thinking|reasoning|encrypted|container|item with id"
_ABOUT_TEXT = (
    r"\b(messages?|contents?|input|prompt|text|string|output|arguments|tool_?result|tool_?use)\b"
    r"|filter|policy|safety|flagged|moderation|inappropriate"
)

logger = logging.getLogger("elsai")


async def stream_past_refusals(call: Call, request: ModelRequest, origin: str) -> AsyncGenerator[Any, None]:
    """Make a call to the model named `origin`, without the parts of the history that it refuses."""
    has_begun = False
    try:
        async with aclosing(call(_request_without(request, origin, {}))) as items:
            async for item in items:
                has_begun = True
                yield item
        return
    except RefusalError as error:
        if isinstance(request, WholeRequest) and not has_begun:
            raise
        refusal = ModelError(str(error))
    if has_begun:  # so the request was taken, and the fault is in the reply
        raise refusal
    async with aclosing(_Search(call, request, origin, refusal).stream()) as items:
        async for item in items:
            yield item


def _request_without(request: ModelRequest, origin: str, reasons: dict[str, str]) -> ModelRequest:
    messages = leave_out(request.messages, origin, reasons)
    return request if messages is request.messages else attrs.evolve(request, messages=messages)


class _Search:
    """Looks for a request that the service takes, going by the words of its refusal."""

    def __init__(self, call: Call, request: ModelRequest, origin: str, refusal: ModelError) -> None:
        self._call = call
        self._request = request
        self._origin = origin
        self._refusal = refusal
        self._words = str(refusal).partition(": ")[2]  # after the model's name and address

        sent = leave_out(request.messages, origin)
        prompt = last_prompt(sent)
        last_reply = max((index for index, each in enumerate(sent) if each["role"] == "assistant"), default=0)
        self._older: list[tuple[str, str]] = []  # the parts that some model has taken before
        self._newer: list[tuple[str, str]] = []
        for index, message in enumerate(sent):
            if index != prompt:
                (self._older if index < last_reply else self._newer).extend(parts_of(message))

    async def stream(self) -> AsyncGenerator[Any, None]:
        """Yield the reply to the first request that is taken, or raise the refusal."""
        async with aclosing(self._tries()) as tries:
            async for suspects, reason in tries:
                async with aclosing(self._call_without(suspects, reason)) as items:
                    try:
                        first = await anext(items)
                    except RefusalError:
                        continue
                    yield Fallback(self._origin, Failure.of(self._refusal))
                    yield self._recording(first, suspects, reason)
                    try:
                        async for item in items:
                            yield self._recording(item, suspects, reason)
                    except RefusalError as error:
                        raise ModelError(str(error)) from None
                    return
        raise self._refusal

    def _call_without(self, suspects: list[str], reason: str) -> AsyncGenerator[Any, None]:
        return self._call(_request_without(self._request, self._origin, dict.fromkeys(suspects, reason)))

    def _recording(self, item: object, suspects: list[str], reason: str) -> object:
        """Have the reply say what was left out."""
        if not (suspects and isinstance(item, ModelResponse)):
            return item
        logger.warning("%d part(s) of the history are left out. %s", len(suspects), self._refusal)
        content = [*item.message["content"], record_block(self._origin, suspects, reason)]
        return attrs.evolve(item, message={**item.message, "content": content})

    async def _tries(self) -> AsyncGenerator[tuple[list[str], str], None]:
        """Yield the fingerprints to leave out in each try, with the reason that the model is to be given."""
        likely = _distinct(self._likely_suspects())
        others = [each for each in _distinct(self._other_suspects()) if each not in likely]
        quoted = f"The service refused it: {self._words[:_MAX_REASON]}"
        if others and not likely:
            yield [], quoted  # a refusal that points at nothing may pass by itself
        for suspects in [*likely, *others]:
            yield suspects, quoted

        # A refusal may quote the very text that it is about, so the model is not shown this one.
        unquoted = "The service refused a request that held it."
        everything = _of_kinds(self._older + self._newer, (*MEDIA, *_OPAQUE, *_TEXT))
        if self._says(_ABOUT_TEXT) and everything and await self._is_taken_without(everything, unquoted):
            for suspects in _distinct([*self._narrowest_first(_TEXT), everything]):
                yield suspects, unquoted

    def _likely_suspects(self) -> list[list[str]]:
        """List the tries that the refusal points at, other than text."""
        tries = []
        if self._says(_ABOUT_OPAQUE):
            tries.append(_of_kinds(self._older + self._newer, _OPAQUE))
        if self._says(_ABOUT_MEDIA):
            if self._says(_ABOUT_TOO_MANY):
                tries.append(_of_kinds(self._older, MEDIA))
            tries += self._narrowest_first(MEDIA)
        return tries

    def _other_suspects(self) -> list[list[str]]:
        """List a few broad tries, for a refusal whose words mislead or say nothing. The mildest is first."""
        opaque = _of_kinds(self._older + self._newer, _OPAQUE)
        media = _of_kinds(self._older + self._newer, MEDIA)
        return [opaque, _of_kinds(self._newer, MEDIA), media, media + opaque]

    def _narrowest_first(self, kinds: Sequence[str]) -> list[list[str]]:
        newer = _of_kinds(self._newer, kinds)
        older = _of_kinds(self._older, kinds)
        return [*_groups(newer), newer, *_groups(older), _of_kinds(self._older + self._newer, kinds)]

    def _says(self, words: str) -> bool:
        return re.search(words, self._words, re.IGNORECASE) is not None

    async def _is_taken_without(self, everything: list[str], reason: str) -> bool:
        """Find out whether the history is to blame at all. This short call is dropped once it is taken."""
        with suppress(RefusalError):
            async with aclosing(self._call_without(everything, reason)) as items:
                await anext(items)
            return True
        return False


def _of_kinds(parts: list[tuple[str, str]], kinds: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(fingerprint for kind, fingerprint in parts if kind in kinds))


def _groups(fingerprints: list[str]) -> list[list[str]]:
    """Split parts into a few runs of neighbours, the newest run first."""
    size = max(math.ceil(len(fingerprints) / _GROUPS), 1)
    return [fingerprints[max(end - size, 0) : end] for end in range(len(fingerprints), 0, -size)]


def _distinct(tries: list[list[str]]) -> list[list[str]]:
    return list({frozenset(suspects): suspects for suspects in tries if suspects}.values())
