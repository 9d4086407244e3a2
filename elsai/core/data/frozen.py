"""Read-only JSON.

Whatever enters a log passes through `freeze`, so it cannot change afterwards and reads back from any
store exactly as it went in. Copies and pickles are ordinary dicts and lists.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NoReturn, TypeVar, overload

import msgspec
from msgspec import Struct

from elsai.errors import ConfigError

MAX_DEPTH = 100
MAX_BYTES = 64 * 2**20

_MAX_LOGGED_DEPTH = 300  # the limit holds for what users give, and events wrap that in more levels
# Python turns at most 4,300 characters into an integer, and a minus sign counts as one.
_TOO_HIGH = 10**4300
_TOO_LOW = -(10**4299)

T = TypeVar("T")


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        "Logged data is read-only. Edit a copy.deepcopy() of it; to change the history, "
        "assign a new list: agent.messages = [...]"
    )


class FrozenDict(dict[str, Any]):
    """A dict that refuses every change. So what is worked out from it can be kept with it, as its `memo`."""

    __slots__ = ("memo",)
    memo: Any
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    """A list that refuses every change."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class View(Sequence[T]):
    """The items that an append-only list holds now, without copying them."""

    __slots__ = ("_items", "_length")

    def __init__(self, items: Sequence[T]) -> None:
        self._items = items
        self._length = len(items)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return islice(self._items, self._length)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if type(index) is int and 0 <= index < self._length:
            return self._items[index]
        positions = range(self._length)[index]
        if isinstance(positions, int):
            return self._items[positions]
        return [self._items[position] for position in positions]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, View | list) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


class AlreadyFrozen(Struct):
    """A payload that has just been through `freeze`, which therefore shares it, and makes no copy."""

    payload: FrozenDict


def escape_surrogates(text: str) -> str:
    """Give plain text in which lone surrogates, which UTF-8 cannot carry, are spelled out."""
    if type(text) is str and text.isascii():
        return text
    return str.encode(text, errors="backslashreplace").decode()


_SMALL = 2**30


def freeze(value: Any, levels: int = MAX_DEPTH) -> Any:
    """Give a read-only copy of JSON data that is at most `levels` deep. Anything else is a `ConfigError`.

    Containers that are frozen already are checked like any other: users get hold of them, and can nest
    them without end, and some hold values that are not JSON.
    """
    kind = type(value)
    if kind is dict or kind is FrozenDict:
        if levels <= 0:
            raise _too_deep_error()
        entries = {}
        for key, item in value.items():
            if type(key) is not str or not key.isascii():
                key = _plain_key(key)
            # Most items are plain text or small numbers, and not worth a call.
            is_plain = item.isascii() if type(item) is str else type(item) is int and -_SMALL < item < _SMALL
            entries[key] = item if is_plain else freeze(item, levels - 1)
        return FrozenDict(entries)
    if kind is list or kind is tuple or kind is FrozenList:
        if levels <= 0:
            raise _too_deep_error()
        items = []
        for item in value:
            items.append(freeze(item, levels - 1))
        return FrozenList(items)
    if kind is AlreadyFrozen:
        return value.payload
    if kind is int:
        if not _TOO_LOW < value < _TOO_HIGH:
            raise ConfigError("an integer of more than 4,300 characters could not be read back")
        return value
    if kind is str:
        return escape_surrogates(value)
    if value is None or kind is bool:
        return value
    if kind is float:
        if not math.isfinite(value):
            raise ConfigError(f"{value} is not a JSON number")
        return value
    return freeze(_as_builtin(value), levels)


def freeze_logged(value: Any) -> Any:
    """Freeze data that was read from a log."""
    return freeze(value, _MAX_LOGGED_DEPTH)


def freeze_trusted(value: Any) -> Any:
    """Freeze newly decoded JSON that elsai wrote itself, and that so needs no check."""
    if type(value) is dict:
        for key, item in value.items():
            if type(item) is dict:
                value[key] = freeze_trusted(item)
            elif type(item) is list:
                value[key] = FrozenList(map(freeze_trusted, item))
        return FrozenDict(value)
    if type(value) is list:
        return FrozenList(map(freeze_trusted, value))
    return value


def _too_deep_error() -> ConfigError:
    return ConfigError(f"it is nested more than {MAX_DEPTH} levels deep")


def _plain_key(key: object) -> str:
    if not isinstance(key, str):
        raise ConfigError(f"the key {key!r} is not text")
    return escape_surrogates(key)


def _as_builtin(value: object) -> object:
    """Give the built-in value behind a subclass, such as an enum member or an OrderedDict."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | View):
        return list(value)
    raise ConfigError(f"a value of type {type(value).__name__} is not JSON")


def validate_and_freeze(value: Any, what: str, max_bytes: int = MAX_BYTES, *, extra_levels: int = 0) -> Any:
    """Freeze data from outside, and hold it to the size limit. Errors call it `what`.

    `extra_levels` are levels of elsai's own around the user's data, which do not count as its depth.
    """
    try:
        frozen = freeze(value, MAX_DEPTH + extra_levels)
    except ValueError as error:
        raise ConfigError(f"{what} cannot be logged: {error}.") from None
    check_size(frozen, what, max_bytes)
    return frozen


def check_size(frozen: object, what: str, max_bytes: int = MAX_BYTES) -> None:
    """Hold frozen data to the size limit. The error calls it `what`."""
    try:
        size = len(msgspec.json.encode(frozen))
    except ValueError as error:  # a program may have lowered Python's limit on an integer's digits
        raise ConfigError(f"{what} cannot be logged: {error}.") from None
    if size > max_bytes:
        raise ConfigError(f"{what} is {size:,} bytes, over the limit of {max_bytes // 2**20} MiB.")


def json_size(value: object) -> int:
    """Count the bytes that a value takes as JSON."""
    return len(msgspec.json.encode(value))


def fingerprint(value: object) -> str:
    """Give a short name that equal JSON values share, and that others all but never do."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def to_json(value: object) -> str:
    """Give a value as compact JSON text."""
    return msgspec.json.encode(value).decode()


def thaw(value: Any) -> Any:
    """Give an editable copy of JSON data."""
    if isinstance(value, dict):
        copy = dict(value)
        for key, item in value.items():
            if type(item) is not str and type(item) is not int:
                copy[key] = thaw(item)
        return copy
    if isinstance(value, list):
        return [thaw(item) for item in value]
    return value
