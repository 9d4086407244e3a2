"""Read-only JSON.

Whatever enters a log passes through `freeze`, so it cannot change afterwards and reads back from any
store exactly as it went in. Copies and pickles are ordinary dicts and lists.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NoReturn, TypeVar, overload

import msgspec

from elsai.errors import ConfigError

MAX_DEPTH = 100
MAX_BYTES = 64 * 2**20

T = TypeVar("T")


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        "Logged data is read-only. Edit a copy.deepcopy() of it; to change the history, "
        "assign a new list: agent.messages = [...]"
    )


class FrozenDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class View(Sequence[T]):
    """The items that an append-only list holds now, without copying them."""

    __slots__ = ("_items", "_length")

    def __init__(self, items: Sequence[T]) -> None:
        self._items, self._length = items, len(items)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return islice(self._items, self._length)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        positions = range(self._length)[index]
        return self._items[positions] if isinstance(positions, int) else [self._items[i] for i in positions]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, View | list) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


def clean(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


_READY = frozenset({int, bool, type(None), FrozenDict, FrozenList})
_put = dict.__setitem__


def freeze(value: Any, depth: int = 0) -> Any:
    """A read-only copy of JSON data. Anything else is a `ConfigError`."""
    kind = type(value)
    if kind is dict and depth < MAX_DEPTH:
        frozen = FrozenDict(value)
        for key, item in value.items():  # most items are plain already, and are not worth a call
            if type(key) is not str or not key.isascii():
                return FrozenDict({_key(key): freeze(item, depth + 1) for key, item in value.items()})
            if not (item.isascii() if type(item) is str else type(item) in _READY):
                _put(frozen, key, freeze(item, depth + 1))
        return frozen
    if kind is str:
        return clean(value)
    if kind in _READY:
        return value
    if depth >= MAX_DEPTH:
        raise ConfigError(f"it is nested more than {MAX_DEPTH} levels deep")
    if kind is list or kind is tuple:
        return FrozenList([freeze(item, depth + 1) for item in value])
    if kind is float and math.isfinite(value):
        return value
    return freeze(_plain(value), depth)


def _key(key: object) -> str:
    if isinstance(key, str):
        return clean(str.__str__(key))
    raise ConfigError(f"the key {key!r} is not text")


def _plain(value: object) -> object:
    """The built-in value behind a subclass, such as an enum member or an OrderedDict."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        raise ConfigError(f"{value} is not a JSON number")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | View):
        return list(value)
    raise ConfigError(f"a value of type {type(value).__name__} is not JSON")


def admit(value: Any, what: str, limit: int = MAX_BYTES) -> Any:
    """Freeze data from outside, and hold it to the size limit. Errors call it `what`."""
    try:
        value = freeze(value)
        size = weigh(value)
    except ValueError as error:
        raise ConfigError(f"{what} cannot be logged: {error}.") from None
    if size > limit:
        raise ConfigError(f"{what} is {size:,} bytes, over the limit of {limit // 2**20} MiB.")
    return value


def weigh(value: object) -> int:
    return len(msgspec.json.encode(value))


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def thaw(value: Any) -> Any:
    """An editable copy of JSON data."""
    if isinstance(value, dict):
        copy = dict(value)
        for key, item in value.items():
            if type(item) is not str and type(item) is not int:
                copy[key] = thaw(item)
        return copy
    return [thaw(item) for item in value] if isinstance(value, list) else value
