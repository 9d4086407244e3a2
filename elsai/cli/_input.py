"""Prompts and answers, from the command line and from standard input."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import msgspec

from elsai._util.decoding import decode_text
from elsai.cli._app import note
from elsai.core.data.durations import in_words, written_seconds
from elsai.core.data.frozen import MAX_BYTES, FrozenDict, to_json
from elsai.core.data.labels import freeze_labels
from elsai.core.data.messages import Json
from elsai.core.data.verdicts import Answer, Approve, Deny, Respond
from elsai.core.interrupt import Interrupt
from elsai.errors import ConfigError
from elsai.replay._describe import call_text
from elsai.tools._output import OutputShape

_STANDING: dict[str, Answer] = {"input": Approve(always="input"), "tool": Approve(always="tool")}
_TYPED_STANDING = {
    "always": _STANDING["input"],
    **{f"always {scope}": yes for scope, yes in _STANDING.items()},
}


def answers_of(
    approve: list[str] | None, always: str | None, deny: list[str] | None, reason: str
) -> dict[str, Answer]:
    """Give the answers that `--approve`, `--always`, `--deny` and `--reason` make."""
    if both := set(approve or ()) & set(deny or ()):
        raise ConfigError(f"{min(both)} cannot be both approved and denied.")
    if always is not None and not (approve and always in _STANDING):
        raise ConfigError("--always is 'input' or 'tool', and goes with --approve ID.")
    yes = True if always is None else _STANDING[always]
    refusal: Answer = Deny(reason) if reason else False
    return {**dict.fromkeys(approve or (), yes), **dict.fromkeys(deny or (), refusal)}


def with_values(
    answers: Mapping[str, Answer], options: list[str] | None, interrupts: Sequence[Interrupt]
) -> dict[str, Answer]:
    """Add the answers that `--answer` gives to these open questions."""
    answers = dict(answers)
    schemas = {asked.id: _schema_of(asked) for asked in interrupts}
    for option in options or ():
        name, equals, text = option.partition("=")
        if not equals:
            raise ConfigError(f"--answer takes an id and a value, such as ask-7=42, not {option!r:.60}.")
        if name in answers:
            raise ConfigError(f"{name} has two answers.")
        answers[name] = Respond(_value_of(text, schemas.get(name)))
    return answers


def options_to_answer(interrupts: Sequence[Interrupt]) -> list[str]:
    """Give the options that would answer these questions, for a hint."""
    pairs = [
        ("--approve", asked.id) if _schema_of(asked) is None else ("--answer", f"{asked.id}=VALUE")
        for asked in interrupts
    ]
    return [word for pair in pairs for word in pair]


def question_text(asked: Interrupt) -> str:
    """Write a workflow's question, with the schema that its answer must fit."""
    schema = _schema_of(asked)
    return asked.reason if schema is None else f"{asked.reason}\n  The answer must fit {to_json(schema)}"


def _schema_of(asked: Interrupt) -> Json | None:
    return asked.tool_use["input"].get("schema") if asked.kind == "question" else None


def _value_of(text: str, schema: Json | None) -> Any:
    """Read what was typed as JSON, unless text is wanted or it is none."""
    if schema is None or schema.get("type") != "string":
        with suppress(ValueError):
            return msgspec.json.decode(text)
    return text


def labels_of(options: list[str] | None) -> FrozenDict:
    """Give the labels that `--label` sets."""
    labels: dict[str, str] = {}
    for option in options or ():
        key, equals, value = option.partition("=")
        if not equals:
            raise ConfigError(f"--label takes a key and a value, such as tenant=acme, not {option!r:.60}.")
        if labels.setdefault(key, value) != value:
            raise ConfigError(f"--label gives {key!r} two values.")
    return freeze_labels(labels)


def limits_of(options: list[str] | None, *, retry: bool) -> dict[str, float | None] | None:
    """Give the limits that `--limit` sets."""
    if not options:
        return None
    if not retry:
        raise ConfigError("--limit goes with --retry.")
    limits = {}
    for option in options:
        name, _, value = option.partition("=")
        try:
            limits[name] = None if value == "none" else msgspec.convert(value, int | float, strict=False)
        except msgspec.ValidationError:
            raise ConfigError(
                f"--limit takes a name and a number, such as cost=0.5, not {option!r}."
            ) from None
    return limits


def duration_or_moment(text: str) -> timedelta | datetime:
    """Read a duration such as 15m, or a date or time, which is local unless it has a zone.

    Anything else raises `ValueError`.
    """
    try:
        if (seconds := written_seconds(text)) is not None:
            return timedelta(seconds=seconds)
        return datetime.fromisoformat(text.strip()).astimezone()
    except (OverflowError, OSError) as error:
        raise ValueError(str(error)) from None


def due_of(option: str | None) -> timedelta | datetime | None:
    """Give the time that `--due` sets."""
    try:
        return None if option is None else duration_or_moment(option)
    except ValueError:
        raise ConfigError(
            f"--due takes a duration such as 90s, 15m or 3d, or a moment such as 2027-03-01T09:00, "
            f"not {option!r:.60}."
        ) from None


def read_prompt(argument: str | None) -> str:
    """Give the prompt in the argument, or else the one on standard input."""
    is_piped = argument == "-" or (argument is None and not sys.stdin.isatty())
    prompt = _read_stdin("The prompt") if is_piped else argument
    if prompt is None or not prompt.strip():
        raise ConfigError(
            "Give a prompt, as an argument or on standard input. To converse, use `elsai chat`."
        )
    return prompt


def read_value(argument: str | None, *, is_text: bool) -> Any:
    """Give a signal's value. The sender says whether it is text, since an early signal has no type yet."""
    if argument is None:
        if is_text:
            raise ConfigError("--text goes with a value.")
        return None
    text = _read_stdin("The value") if argument == "-" else argument
    if is_text:
        return text
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The value cannot be read as JSON ({error}). To send text, add --text.") from None


def expiry_text(asked: Interrupt) -> str:
    """Give the line that says when a question expires, if it does, to follow its text."""
    return "" if asked.expires is None else f"\n  It expires at {in_words(asked.expires)}."


def ask_person(asked: Interrupt) -> Answer:
    """Show a call that waits, and read the answer. Raise `EOFError` if there is none."""
    if asked.kind == "question":
        return _ask_question(asked)
    note(f"{asked.reason}\n  {call_text(asked.tool_use)}{expiry_text(asked)}".lstrip("\n"))
    can_stand = asked.kind == "approval"
    if can_stand:
        note("To allow it for the rest of the session, type `always`, or for any input `always tool`.")
    reply = _read_reply("Allow it? [y/N, or a reason to refuse] ")
    if can_stand and reply.lower() in _TYPED_STANDING:
        return _TYPED_STANDING[reply.lower()]
    if reply.lower() in ("y", "yes"):
        return True
    return False if reply.lower() in ("", "n", "no") else Deny(reply)


def _ask_question(asked: Interrupt) -> Answer:
    note(question_text(asked) + expiry_text(asked))
    schema = _schema_of(asked)
    if schema is None:
        return _read_reply("[y/N] ").lower() in ("y", "yes")
    while True:
        value = _value_of(_read_reply("Your answer: "), schema)
        try:
            return Respond(OutputShape.of(schema).read(value))
        except ValueError as error:
            note(f"That is not valid: {error}")


def _read_reply(prompt: str) -> str:
    sys.stderr.write(prompt)
    sys.stderr.flush()
    typed = sys.stdin.readline()
    if not typed:
        raise EOFError
    return typed.strip()


def _read_stdin(what: str) -> str:
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{what} is over the limit of {MAX_BYTES // 2**20} MiB.")
    return decode_text(data, f"{what} on standard input").removesuffix("\n")
