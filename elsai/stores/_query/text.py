"""Searching what was said in a log."""

from collections.abc import Iterable, Iterator

from elsai.core.events import Event
from elsai.core.orders import Answers, Content
from elsai.stores._query.filter import empty_filter_error

_FIELDS_WITH_DATA = ("changes", "metadata", "value")
_FIELDS_WITH_CONTENT = (
    *("messages", "message", "tool_use", "result", "text", "output", "comment"),
    *_FIELDS_WITH_DATA,
)
_NO_CONTENT = ("role", "toolUseId", "status", "bytes", "format", "provider")
_USERS_OWN = ("input", "json")


def has_text(said: Iterable[Event | Content], text: str) -> bool:
    """Whether a user, a model, a tool, a signal or an error said this in a log, in any case and form."""
    from elsai._util.folding import folded  # slow to load

    wanted = folded(text)
    if not wanted.strip():  # it was all unseen marks, and must not match every log
        raise empty_filter_error("text", "blank")
    return any(wanted in folded(found) for each in said for found in _texts_of(each))


def _texts_of(said: Event | Content) -> Iterator[str]:
    for name in _FIELDS_WITH_CONTENT:
        yield from _texts_in(getattr(said, name, None), is_data=name in _FIELDS_WITH_DATA)
    if (error := getattr(said, "error", None)) is not None:
        yield str(error)
    if isinstance(said, Answers):
        verdicts = (each["answer"] for each in said.answers if isinstance(each.get("answer"), dict))
        for verdict in verdicts:
            yield from _texts_in([part for key, part in verdict.items() if key != "type"], is_data=True)


def _texts_in(value: object, *, is_data: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if is_data or key not in _NO_CONTENT:
                yield from _texts_in(item, is_data=is_data or key in _USERS_OWN)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item, is_data=is_data)
    elif value is not None:
        yield str(value)
