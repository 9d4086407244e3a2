"""Taking secrets out of an event.

What is the user's data is known by where it stands in the event, never by the name of its key. Whatever is
not known to hold the log together is treated as the user's, so a new field fails closed. And since that
structure is left alone, any pattern gives a log that still replays. A file that cannot be searched is taken
out whole, and so is base64 of text that has a match. A text document must be UTF-8, or UTF-16 with a byte
order mark.
"""

import codecs
import json
import logging
import re
from base64 import b64decode, b64encode
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import msgspec

from elsai._util.folding import FoldedText, folded
from elsai.core.data.frozen import to_json
from elsai.core.data.media import base64_of, is_base64
from elsai.core.data.messages import MEDIA, has_attachments
from elsai.core.loop.feedback import MAX_COMMENT
from elsai.core.loop.repeats import key_of_input
from elsai.core.machine import TABLE
from elsai.errors import ConfigError
from elsai.replay._base64 import base64_in

MARK = "[redacted]"

_Redact = Callable[[Any], Any]
_Range = tuple[int, int]

_HEADER_FIELDS = ("v", "seq", "type", "time", "phase", "invocation")
_STRUCTURAL_FIELDS = (
    *_HEADER_FIELDS,
    *("call", "id", "child_interrupt", "idempotency_key", "subject", "kind", "outcome", "stop_reason"),
    *("guarded", "per_call", "limits", "usage", "attempt", "delay", "latency_ms", "duration_ms"),
    *("goes_on", "shared_limit", "received", "cost", "estimate", "charged"),
    *("revealed", "new_prompt", "active_guarded", "active_limits", "default_turns", "lifts_turns"),
    *("revision", "without_hooks", "inherited", "out_of_time", "active_lifts_turns", "has_invocation_state"),
    *("until", "expires", "expired", "sent", "by", "unused", "child_wait", "open", "in_doubt"),
    *("about", "score", "origin"),
    *("approved_by", "must_ask", "client", "kit", "under_callers_budget"),
)
_KNOWN_TYPES = frozenset(kind.__name__ for kind in TABLE)
_JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_SCHEMA_KEYWORDS_FOR_DATA = ("default", "const", "enum", "examples")
_SCHEMA_KEYWORDS_FOR_NAMES = ("properties", "patternProperties", "$defs", "definitions")
_BINARY_FORMATS = ("pdf", "doc", "docx", "xls", "xlsx")
_JSON_ESCAPE = re.compile(
    r"""\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}  # a surrogate pair
      | \\u[0-9a-fA-F]{4}
      | \\["\\/bfnrt]""",
    re.VERBOSE,
)
_URL_ESCAPE = re.compile(
    r"""%[0-7][0-9a-f]
      | %[cd][0-9a-f] %[89ab][0-9a-f]               # a character's bytes in UTF-8
      | %e[0-9a-f] (?:%[89ab][0-9a-f]){2}
      | %f[0-4] (?:%[89ab][0-9a-f]){3}""",
    re.VERBOSE | re.IGNORECASE,
)
_URL_QUERY = re.compile(r"(?<=[?&])[\w.-]++=[^\s&]++")
_BEYOND_ASCII = re.compile(r"(?:(?<!\\)[A-Za-z])?[^\x00-\x7f]+")  # with the letter before an accent
_MAX_ESCAPE_DEPTH = 3  # JSON in a string of JSON in a string of JSON

logger = logging.getLogger("elsai")


class Redactor:
    """Replaces the matches of one pattern in the events of one log, which it must be given in order."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = _Pattern(pattern)
        self._place = ""
        self._type_at: dict[int, str] = {}  # of the events so far, by `seq`
        self._aliases: dict[str, str] = {}  # of the steps and signals whose names have a match
        self._trees: dict[str, str] = {}  # what stands for each snapshot's hash
        self._subject_type: str | None = None  # of the event that the one at hand is a verdict on
        self._is_in_a_vendors_block = False

    def event(self, data: dict[str, Any]) -> dict[str, Any]:
        """Redact an event's data. Raise `ConfigError` for a document that cannot be read as text."""
        self._place = f"Event {data['seq']} ({data['type']})"
        self._type_at[data["seq"]] = data["type"]
        if data["type"] not in _KNOWN_TYPES:
            return self._fields(data, keep=_HEADER_FIELDS)
        self._subject_type = self._type_at.get(data.get("subject", 0))
        parts: dict[str, _Redact] = {
            "guards": self._each(
                lambda guard: self._fields(guard, keep=["hook", "event", "inherited", "origin"])
            ),
            "subscribers": self._each(lambda subscribed: self._fields(subscribed, keep=["events"])),
            "workflow_code": lambda code: self._fields(code, keep=["version"]),
            "message": self._message,
            "messages": self._each(self._message),
            "summary": self._plan if data["type"] == "BeforeModelCallEvent" else self._message,
            "plan": self._plan,
            "tool_use": self._tool_use,
            "result": self._result,
            "rulings": self._each(self._ruling),
            "answer": self._answer,
            "settings": self._settings,
            "output_schema": self._schema,
            "schema": self._schema,
            "output": self._json_text,
            "error": self._failure,
            "fallbacks": self._each(lambda fallback: self._fields(fallback, {"error": self._failure})),
            "spend": self._each(lambda spend: self._fields(spend, keep=["calls", "usage", "cost"])),
            "steps": self._each(self._step),
            "failed_steps": self._each(self._name),
            "signal": self._name,
            "unused_signals": self._each(self._name),
            "parent": lambda parent: self._fields(parent, keep=["seq"]),
        }
        if data["type"] == "SignalReceivedEvent":
            parts |= {"name": self._name, "key": self._key}
        if data["type"] == "FeedbackEvent":
            parts |= {"name": self._name, "comment": self._comment}
        if data["type"] == "FilesChangedEvent":
            parts = {"workspace": self._name, "tree": self._tree, "previous": self._tree}
            return self._fields(
                data, parts, keep=[*_HEADER_FIELDS, "cause", "count", "tool", "idempotency_key"]
            )
        if data["type"] == "AfterToolCallEvent":  # a guess at a file's secret could be tested with its hash
            data = {name: value for name, value in data.items() if name != "seen"}
        if data["type"] == "RewoundEvent":
            return self._rewind(data)
        trim_reason = ["reason"] if data["type"] == "BeforeTrimEvent" else []
        return self._fields(data, parts, keep=[*_STRUCTURAL_FIELDS, *trim_reason])

    def waiting(self, data: dict[str, Any]) -> dict[str, Any]:
        """Redact something that waits. Its digest goes, since a guess at a secret could be tested with it."""
        self._place = f"What waits as number {data['number']}"
        parts: dict[str, _Redact] = {"content": self._order, "digest": lambda _: None}
        return self._fields(data, parts, keep=["v", "type", "number", "due", "received"])

    def text(self, text: str) -> str:
        """Redact text that was taken out of a log."""
        return self._text(text)

    def _order(self, content: dict[str, Any]) -> dict[str, Any]:
        parts: dict[str, _Redact] = {
            "key": self._key,
            "name": self._name,
            "message": self._message,
            "messages": self._each(self._message),
            "answers": self._each(self.event),
            "comment": self._comment,
            "prompt": lambda prompt: prompt if isinstance(prompt, str) else self._order(prompt),
            "output_schema": self._schema,
        }
        keep = ["kind", "limits", "not_before", "invocation", "event_id", "score", "before"]
        return self._fields(content, parts, keep)

    def _comment(self, comment: str) -> str:
        """Marks may be longer than what they stand for."""
        return self._text(comment)[:MAX_COMMENT]

    def _tree(self, tree: str) -> str:
        """A snapshot's hash becomes a number, since a guess at a file's secret could be tested with it."""
        return self._trees.setdefault(tree, f"{MARK} {len(self._trees)}")

    def _key(self, key: str) -> str | None:
        """An idempotency key with a match goes whole, since no two may be alike."""
        return key if self._text(key) == key else None

    def _fields(
        self, record: dict[str, Any], parts: Mapping[str, _Redact] | None = None, keep: Collection[str] = ()
    ) -> dict[str, Any]:
        """Redact a record of the log's own. Its keys stay, and a field that is not named is user data."""
        return {
            name: value if name in keep or value is None else (parts or {}).get(name, self._data)(value)
            for name, value in record.items()
        }

    def _each(self, redact: _Redact) -> _Redact:
        return lambda items: [redact(item) for item in items]

    # Messages

    def _message(self, message: dict[str, Any]) -> dict[str, Any]:
        content = self._reply_blocks if message["role"] == "assistant" else self._each(self._block)
        return self._fields(message, {"content": content}, keep=["role"])

    def _reply_blocks(self, blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """A reply's text is read as one, and a service cuts it wherever a citation begins or ends."""
        shares = _shares_of_matches(self._pattern, [block.get("text", "") for block in blocks])
        return [self._block(block, ranges) for block, ranges in zip(blocks, shares, strict=True)]

    def _block(self, block: dict[str, Any], known_ranges: Sequence[_Range] = ()) -> dict[str, Any]:
        if any(_cannot_be_searched(kind, value) for kind, value in block.items()):
            return {"text": self._in_place_of_a_file()}
        parts: dict[str, _Redact] = {
            "toolUse": self._tool_use,
            "toolResult": self._result,
            "document": self._document,
            "provider": self._vendors_block,
        }
        if known_ranges:
            parts["text"] = lambda text: self._text(text, known_ranges)
        return self._fields(block, parts)

    def _vendors_block(self, block: Any) -> Any:
        """Its signatures are long base64 and no files, and a fork of the export has to send them back."""
        self._is_in_a_vendors_block = True
        try:
            return self._data(block)
        finally:
            self._is_in_a_vendors_block = False

    def _in_place_of_a_file(self) -> str:
        self._warn_of_a_file()
        return MARK

    def _warn_of_a_file(self) -> None:
        logger.warning("%s has a file that cannot be searched, so it is left out.", self._place)

    def _tool_use(self, tool_use: dict[str, Any]) -> dict[str, Any]:
        parts = {"step": self._name, "toolUseId": self._name if "step" in tool_use else str}
        return self._fields(tool_use, parts, keep=["name"])

    def _result(self, result: dict[str, Any]) -> dict[str, Any]:
        parts = {"content": self._each(self._block), "toolUseId": lambda name: self._aliases.get(name, name)}
        return self._fields(result, parts, keep=["status"])

    def _document(self, document: dict[str, Any]) -> dict[str, Any]:
        def redact_source(source: dict[str, Any]) -> dict[str, Any]:
            return self._fields(source, {"bytes": lambda _: self._bytes_of(document)})

        return self._fields(document, {"source": redact_source}, keep=["format"])

    def _bytes_of(self, document: dict[str, Any]) -> str:
        if not is_base64(document):  # it was never encoded, so it is as plain as any text
            return self._text(document["source"]["bytes"])
        content = b64decode(base64_of(document))
        encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
        redacted = self._text(self._decode(content, encoding, document["format"]))
        return b64encode(redacted.encode(encoding)).decode()

    def _decode(self, content: bytes, encoding: str, file_format: str) -> str:
        refusal = ConfigError(
            f"{self._place} has a {file_format} document that is neither UTF-8 nor UTF-16 with a byte order "
            "mark, so it cannot be redacted. Nothing was exported."
        )
        try:
            text = content.decode(encoding)
        except UnicodeError:
            raise refusal from None
        if "\0" in text:  # as wider characters look, when nothing says that they are
            raise refusal
        return text

    # The other parts of events

    def _rewind(self, data: dict[str, Any]) -> dict[str, Any]:
        places = ["prompt_index", "revealed", "not_prompts", "sent", "unseen", "replaced_at"]
        kept = self._each(lambda result: self._fields(result, keep=["message"]))
        parts: dict[str, _Redact] = {
            "messages": self._each(self._message),
            "shown": lambda shown: self._fields(shown, {"kept": kept}, places),
            "queued": self._each(lambda sent: self._fields(sent, {"message": self._message}, ["seq", "id"])),
            "recorded": self._each(self._recorded_call),
        }
        return self._fields(data, parts, keep=[*_HEADER_FIELDS, "before", "since", "id"])

    def _recorded_call(self, call: dict[str, Any]) -> dict[str, Any]:
        """Its keys could be used to test a guess at a secret, so it gets that of its input as redacted."""
        redacted = self._fields(call, {"result": self._result}, keep=["name", "outcome", "keys"])
        arguments = redacted.get("input")
        return redacted | {"keys": [] if arguments is None else [key_of_input(call["name"], arguments)]}

    def _plan(self, plan: dict[str, Any]) -> dict[str, Any]:
        numbers = ["message", "block", "head", "tail"]
        return self._fields(
            plan, {"shorten": self._each(lambda cut: self._fields(cut, keep=numbers))}, ["drop"]
        )

    def _step(self, step: dict[str, Any] | str) -> dict[str, Any] | str:
        if isinstance(step, str):
            return self._name(step)
        parts = {"name": self._name, "pool": self._name}
        return self._fields(step, parts, keep=["target", "kind", "max_concurrency"])

    def _name(self, name: str) -> str:
        """A name may be made from a user's data. Redacted, it gets a number, since no two may be alike."""
        redacted = self._text(name)
        return (
            name if redacted == name else self._aliases.setdefault(name, f"{redacted} {len(self._aliases)}")
        )

    def _failure(self, failure: dict[str, Any]) -> dict[str, Any]:
        return self._fields(failure, keep=["type", "kind", "retry_after"])

    def _settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        def redact_tool(tool: dict[str, Any]) -> dict[str, Any]:
            return self._fields(tool, {"input_schema": self._schema}, keep=["name"])

        return self._fields(settings, {"tools": self._each(redact_tool)})

    def _ruling(self, ruling: dict[str, Any]) -> dict[str, Any]:
        return self._fields(ruling, {"verdict": self._verdict}, keep=["repeats", "inherited"])

    def _answer(self, answer: Any) -> Any:
        return answer if isinstance(answer, bool) else self._verdict(answer)

    def _verdict(self, verdict: dict[str, Any]) -> dict[str, Any]:
        parts = {"value": self._replacement, "result": self._result}
        keep = ["type", "tools", "hide_tools", "tool_choice", "keep", "once", "timeout", "always"]
        return self._fields(verdict, parts, keep)

    def _replacement(self, value: Any) -> Any:
        """Redact the value of a `Replace` as what its subject holds. In an answer, that is a tool's input."""
        if self._subject_type == "BeforeInvocationEvent":
            return self._each(self._message)(value)
        if self._subject_type in ("AfterModelCallEvent", "MessageReceivedEvent"):
            return self._message(value)
        if self._subject_type == "AfterToolCallEvent":
            return self._result(value)
        return self._data(value)

    def _schema(self, schema: Any) -> Any:
        """Redact a JSON Schema's text, names and examples, and leave its keywords."""
        if isinstance(schema, list):
            return [self._schema(item) for item in schema]
        if not isinstance(schema, dict):
            return self._text(schema) if isinstance(schema, str) else schema
        redacted = {}
        for keyword, value in schema.items():
            if keyword == "type" and value in _JSON_TYPES:
                redacted[keyword] = value
            elif keyword in _SCHEMA_KEYWORDS_FOR_DATA:
                redacted[keyword] = self._data(value)
            elif keyword in _SCHEMA_KEYWORDS_FOR_NAMES and isinstance(value, dict):
                redacted[keyword] = {self._text(name): self._schema(part) for name, part in value.items()}
            else:
                redacted[keyword] = self._schema(value)
        return redacted

    def _json_text(self, text: str) -> str:
        return to_json(self._data(msgspec.json.decode(text)))

    # User data

    def _data(self, value: Any) -> Any:
        """Redact a user's own JSON, in which keys and numbers may be secrets too."""
        if isinstance(value, dict):
            if has_attachments([value]):  # as workflows pass them on
                return self._block(value)
            return {self._text(key): self._data_under(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._data(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        redacted = self._text(str(value))
        return value if redacted == str(value) else redacted

    def _data_under(self, key: str, value: Any) -> Any:
        if not (key in MEDIA and has_attachments([{key: value}])):
            return self._data(value)
        return self._in_place_of_a_file() if _cannot_be_searched(key, value) else self._document(value)

    def _text(self, text: str, known_ranges: Sequence[_Range] = ()) -> str:
        pieces = []
        position = 0
        for start, stop in sorted(
            [*known_ranges, *_matches(self._pattern, text, _MAX_ESCAPE_DEPTH), *self._unsafe_base64(text)]
        ):
            overlaps_the_last = start < position
            if not overlaps_the_last:
                pieces += [text[position:start], MARK]
            position = max(position, stop)
        return "".join(pieces) + text[position:]

    def _unsafe_base64(self, text: str) -> Iterator[_Range]:
        """Find the base64 that is a file, or that says something with a match in it."""
        for encoded in base64_in(text):
            is_unreadable = encoded.text is None and encoded.may_be_a_file
            if encoded.is_a_file or (is_unreadable and not self._is_in_a_vendors_block):
                self._warn_of_a_file()
                yield encoded.span
            elif encoded.text is not None and _matches(self._pattern, encoded.text, _MAX_ESCAPE_DEPTH):
                yield encoded.span


def _cannot_be_searched(kind: str, value: Any) -> bool:
    """Whether this part of a block is an image, or a document that is not text."""
    return kind == "image" or (kind == "document" and value["format"].lower() in _BINARY_FORMATS)


class _Pattern:
    """A user's pattern, which also finds a secret that is written in another case or form."""

    def __init__(self, given: re.Pattern[str]) -> None:
        self._given = given
        flags = given.flags | re.IGNORECASE
        try:
            source = _BEYOND_ASCII.sub(lambda run: re.escape(folded(run[0])), given.pattern)
            self._for_folded_text = re.compile(source, flags)
        except re.error:  # the ends of a range have changed places
            self._for_folded_text = re.compile(given.pattern, flags)

    def ranges_in(self, text: str) -> list[_Range]:
        as_written = [match.span() for match in self._given.finditer(text) if match[0]]
        plain = FoldedText(text)
        in_any_form = [match.span() for match in self._for_folded_text.finditer(plain.text) if match[0]]
        return as_written + [plain.original_span(*span) for span in in_any_form]


def _matches(pattern: _Pattern, text: str, depth: int) -> list[_Range]:
    """Find where the pattern matches the text, as it stands or with the escapes of JSON and of URLs read."""
    ranges = pattern.ranges_in(text)
    if depth == 0:
        return ranges
    with_spaces = _URL_QUERY.sub(lambda query: query[0].replace("+", " "), text)
    if with_spaces != text:
        ranges += _matches(pattern, with_spaces, depth - 1)
    for escape in (_JSON_ESCAPE, _URL_ESCAPE):
        if escape.search(text):
            unescaped = _Unescaped(text, escape)
            for start, stop in _matches(pattern, unescaped.text, depth - 1):
                ranges.append((unescaped.original_position(start), unescaped.original_position(stop)))
    return ranges


def _shares_of_matches(pattern: _Pattern, texts: list[str]) -> list[list[_Range]]:
    """Find the matches in the texts when they are joined, and give each text its parts of them."""
    shares: list[list[_Range]] = [[] for _ in texts]
    if sum(map(bool, texts)) < 2:
        return shares
    starts = [0, *accumulate(map(len, texts))]
    for start, stop in _matches(pattern, "".join(texts), _MAX_ESCAPE_DEPTH):
        for index in range(bisect_right(starts, start) - 1, bisect_left(starts, stop)):
            if texts[index]:
                shares[index].append((max(start - starts[index], 0), stop - starts[index]))
    return shares


class _Unescaped:
    """Text with each escape of one kind turned into its character, which remembers where everything was."""

    def __init__(self, original: str, escape: re.Pattern[str]) -> None:
        self._positions: list[int] = []  # of each such character, in `text`
        self._shrinkage = [0]  # how much shorter `text` is, after none of them, one, two and so on
        self.text = escape.sub(self._read_escape, original)

    def original_position(self, position: int) -> int:
        return position + self._shrinkage[bisect_left(self._positions, position)]

    def _read_escape(self, escape: re.Match[str]) -> str:
        self._positions.append(escape.start() - self._shrinkage[-1])
        self._shrinkage.append(self._shrinkage[-1] + len(escape[0]) - 1)
        if escape.re is _URL_ESCAPE:
            return unquote(escape[0])[0]  # bytes that are no character give several marks
        character: str = json.loads(f'"{escape[0]}"')
        return character
