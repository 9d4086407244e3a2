"""An agent file as plain data. Anything that would grow without bound is refused before it is built."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

import yaml
from attrs import define

from elsai.errors import ConfigError

MAX_BYTES = 2**20
MAX_DEPTH = 50

_TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."
_TOO_LARGE = "Its aliases expand past the limit of 1 MiB."
# A dotted TOML key with `MAX_DEPTH` parts, over which tomllib would take quadratic time.
_DEEP_KEY = re.compile(r"""(?m)(?:^|[{,\[])(?>[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*\.){50}""")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _TextLoader(yaml.SafeLoader):
    """Knows only null and merge keys."""


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_bytes(path: Path) -> bytes:
    """Read a file that is within the size limit."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path.name}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path.name} is over the limit of 1 MiB.")
    return data


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark and Windows line ends."""
    try:
        return read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeError:
        raise ConfigError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None


def read_document(path: Path) -> dict[str, Any]:
    """Read a YAML, JSON or TOML file that holds one mapping."""
    try:
        document = _parse(path)
    except ConfigError:
        raise
    except RecursionError:
        raise ConfigError(_TOO_DEEP) from None
    except (KeyError, AttributeError, IndexError):  # how PyYAML fails on `!!bool x` and the like
        raise ConfigError("It is not valid YAML: a value does not fit its !!tag.") from None
    except (yaml.YAMLError, ValueError) as error:
        has_a_bare_template = isinstance(error, yaml.YAMLError) and re.search(rb": +\{\{", read_bytes(path))
        hint = " Put text that begins with {{ in quotes." if has_a_bare_template else ""
        raise ConfigError(f"It is not valid {path.suffix[1:].upper()}: {_explained(error)}{hint}") from None
    if not document:
        raise ConfigError("It is empty.")
    if not isinstance(document, dict):
        raise ConfigError("It must hold one mapping of keys, such as 'model' and 'tools'.")
    _check_depth(document, 0)
    return document


def _parse(path: Path) -> object:
    match path.suffix.lower():
        case ".yaml" | ".yml":
            return _parse_yaml(read_bytes(path))
        case ".json":
            return _parse_json(read_bytes(path))
        case ".toml":
            return _parse_toml(read_text(path))
        case _:
            raise ConfigError("Its name must end in .yaml, .yml, .toml or .json.")


def read_yaml_as_text(path: Path) -> object:
    """Read a YAML file with every value as it was typed, so that 007, 1.10 and no stay text."""
    try:
        return _parse_yaml(read_bytes(path), _TextLoader)
    except (KeyError, AttributeError, IndexError):
        raise ConfigError("It is not valid YAML: a value does not fit its !!tag.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"It is not valid YAML: {_explained(error)}") from None


def _parse_yaml(data: bytes, loader: Any = _Loader) -> object:
    scan = _YamlScan()
    for event in yaml.parse(data, _Loader):
        scan.take(event)
    documents = [document for document in yaml.load_all(data, loader) if document is not None]
    return documents[0] if len(documents) == 1 else documents


def _parse_json(data: bytes) -> object:
    if not data.strip():
        return None
    return json.loads(data, object_pairs_hook=_without_repeated_keys)


def _parse_toml(text: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):
        raise ConfigError(_TOO_DEEP)
    try:
        return tomllib.loads(text + "\n")
    except tomllib.TOMLDecodeError as error:
        repeated_key = re.match(r"Cannot overwrite a value \(at line (\d+)", str(error))
        if repeated_key is None:
            raise
        line_number = int(repeated_key[1])
        line = text.split("\n")[line_number - 1]
        key = line.partition("=")[0].strip()
        raise ConfigError(f"The key {key!r:.60} is given twice (line {line_number}).") from None


def _explained(error: Exception) -> str:
    """Give a parser's complaint on one line."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark is not None:
        mark = error.problem_mark
        return f"{error.problem} (line {mark.line + 1}, column {mark.column + 1})."
    return str(error).splitlines()[0]


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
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
class _OpenCollection:
    """A YAML list or mapping whose end has not been reached."""

    anchor: str | None
    size_before: int
    keys: set[str] | None  # None in a list
    items: int = 0

    def add(self, event: Any) -> None:
        """Count the next node in it, and refuse a key that it already has."""
        is_key = self.items % 2 == 0 and isinstance(event, yaml.ScalarEvent)
        if self.keys is not None and is_key:
            if event.value in self.keys:
                line_number = event.start_mark.line + 1
                raise ConfigError(f"The key {event.value!r} is given twice (line {line_number}).")
            self.keys.add(event.value)
        self.items += 1


class _YamlScan:
    """Checks YAML from its parser's events, before anything is built.

    The loader would take the last of two equal keys, and follow aliases and nesting as far as they go.
    """

    def __init__(self) -> None:
        self._open: list[_OpenCollection] = []
        self._size = 0  # about the bytes so far, with aliases written out
        self._size_by_anchor: dict[str | None, int] = {}

    def take(self, event: Any) -> None:
        """Take in the next event, and refuse the file if that goes past a limit."""
        if isinstance(event, yaml.CollectionEndEvent):
            ended = self._open.pop()
            self._size_by_anchor[ended.anchor] = self._size - ended.size_before
        elif isinstance(event, yaml.NodeEvent):
            self._take_node(event)
        if len(self._open) > MAX_DEPTH:
            raise ConfigError(_TOO_DEEP)
        if self._size > MAX_BYTES + 1:
            raise ConfigError(_TOO_LARGE)

    def _take_node(self, event: Any) -> None:
        if self._open:
            self._open[-1].add(event)

        if isinstance(event, yaml.AliasEvent):
            contains_itself = any(parent.anchor == event.anchor for parent in self._open)
            if contains_itself:
                raise ConfigError(_TOO_LARGE)
            self._size += self._size_by_anchor.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            size = len(event.value) + 1
            self._size_by_anchor[event.anchor] = size
            self._size += size
        else:
            keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
            self._open.append(_OpenCollection(event.anchor, self._size, keys))
            self._size += 1
