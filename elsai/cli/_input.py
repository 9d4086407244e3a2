"""Prompts and answers, from the command line and from standard input."""

import sys

import msgspec

from elsai.cli._app import note
from elsai.core.frozen import MAX_BYTES, FrozenDict
from elsai.core.labels import freeze_labels
from elsai.core.result import Interrupt
from elsai.core.verdicts import Answer, Deny
from elsai.errors import ConfigError
from elsai.replay._describe import call_text


def answers_of(approve: list[str] | None, deny: list[str] | None, reason: str) -> dict[str, Answer]:
    """Give the answers that `--approve`, `--deny` and `--reason` make."""
    if both := set(approve or ()) & set(deny or ()):
        raise ConfigError(f"{min(both)} cannot be both approved and denied.")
    refusal: Answer = Deny(reason) if reason else False
    return {**dict.fromkeys(approve or (), True), **dict.fromkeys(deny or (), refusal)}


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


def read_prompt(argument: str | None) -> str:
    """Give the prompt in the argument, or else the one on standard input."""
    is_piped = argument == "-" or (argument is None and not sys.stdin.isatty())
    prompt = _read_stdin() if is_piped else argument
    if prompt is None or not prompt.strip():
        raise ConfigError(
            "Give a prompt, as an argument or on standard input. To converse, use `elsai chat`."
        )
    return prompt


def ask_person(asked: Interrupt) -> Answer:
    """Show a call that waits, and read the answer. Raise `EOFError` if there is none."""
    note(f"{asked.reason}\n  {call_text(asked.tool_use)}".lstrip("\n"))
    sys.stderr.write("Allow it? [y/N, or a reason to refuse] ")
    sys.stderr.flush()
    typed = sys.stdin.readline()
    if not typed:
        raise EOFError
    reply = typed.strip()
    if reply.lower() in ("y", "yes"):
        return True
    return False if reply.lower() in ("", "n", "no") else Deny(reply)


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ConfigError(f"The prompt is over the limit of {MAX_BYTES // 2**20} MiB.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeError:
        raise ConfigError("The prompt on standard input is not UTF-8 text.") from None
