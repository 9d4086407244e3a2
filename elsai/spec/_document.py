"""An agent file as plain data. Anything that would grow without bound is refused before it is built."""

import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from attrs import define

from elsai.errors import ConfigError

MAX_BYTES = 2**20
MAX_DEPTH = 50

_TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."
_DEEP_KEY = re.compile(r"""(?m)(?:^|[{,\[])(?>[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*\.){50}""")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path.name}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path.name} is over the limit of 1 MiB.")
    return data


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeError:
        raise ConfigError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None


def read_document(path: Path) -> dict[str, Any]:
    try:
        match path.suffix.lower():
            case ".yaml" | ".yml":
                _scan(yaml.parse(data := read_bytes(path), _Loader))
                documents = [found for found in yaml.load_all(data, _Loader) if found is not None]
                document = documents[0] if len(documents) == 1 else documents
            case ".json":
                data = read_bytes(path)
                document = json.loads(data, object_pairs_hook=_unique) if data.strip() else None
            case ".toml":
                document = _read_toml(read_text(path))
            case _:
                raise ConfigError("Its name must end in .yaml, .yml, .toml or .json.")
    except ConfigError:
        raise
    except RecursionError:
        raise ConfigError(_TOO_DEEP) from None
    except (KeyError, AttributeError, IndexError):  # how PyYAML fails on `!!bool x` and the like
        raise ConfigError("It is not valid YAML: a value does not fit its !!tag.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"It is not valid {path.suffix[1:].upper()}: {_explained(error)}") from None
    if not document:
        raise ConfigError("It is empty.")
    if not isinstance(document, dict):
        raise ConfigError("It must hold one mapping of keys, such as 'model' and 'tools'.")
    _check_depth(document, 0)
    return document


def _read_toml(text: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):  # tomllib takes quadratic time over one
        raise ConfigError(_TOO_DEEP)
    try:
        return tomllib.loads(text + "\n")
    except tomllib.TOMLDecodeError as error:
        if not (twice := re.match(r"Cannot overwrite a value \(at line (\d+)", str(error))):
            raise
        key = text.split("\n")[int(twice[1]) - 1].partition("=")[0].strip()
        raise ConfigError(f"The key {key!r:.60} is given twice (line {twice[1]}).") from None


def _explained(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark) is not None:
        return f"{error.problem} (line {mark.line + 1}, column {mark.column + 1})."
    return str(error).splitlines()[0]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ConfigError(f"The key {key!r} is given twice.")
        mapping[key] = value
    return mapping


def _check_depth(value: object, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth == MAX_DEPTH:
            raise ConfigError(_TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


@define
class _Collection:
    anchor: str | None
    start: int
    keys: set[str] | None  # None in a list
    items: int = 0


def _scan(events: Iterable[Any]) -> None:
    """YAML's loader takes the last of two equal keys, and follows aliases and nesting as far as they go."""
    stack: list[_Collection] = []
    anchors: dict[str | None, int] = {}
    size = 0
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            ended = stack.pop()
            anchors[ended.anchor] = size - ended.start
        elif isinstance(event, yaml.NodeEvent):
            if stack:
                _count(stack[-1], event)
            if isinstance(event, yaml.AliasEvent):
                endless = any(parent.anchor == event.anchor for parent in stack)
                size += 2 * MAX_BYTES if endless else anchors.get(event.anchor, 0)
            elif isinstance(event, yaml.ScalarEvent):
                size += len(event.value) + 1
                anchors[event.anchor] = len(event.value) + 1
            else:
                stack.append(
                    _Collection(
                        event.anchor, size, set() if isinstance(event, yaml.MappingStartEvent) else None
                    )
                )
                size += 1
            if len(stack) > MAX_DEPTH:
                raise ConfigError(_TOO_DEEP)
            if size > MAX_BYTES + 1:
                raise ConfigError("Its aliases expand past the limit of 1 MiB.")


def _count(parent: _Collection, event: Any) -> None:
    if parent.keys is not None and parent.items % 2 == 0 and isinstance(event, yaml.ScalarEvent):
        if event.value in parent.keys and event.start_mark is not None:
            raise ConfigError(f"The key {event.value!r} is given twice (line {event.start_mark.line + 1}).")
        parent.keys.add(event.value)
    parent.items += 1
