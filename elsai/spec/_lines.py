"""The line that a key stands on, for the error that names a mistake."""

import re
import tomllib
from bisect import bisect_left
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import attrs
from ruamel.yaml.nodes import MappingNode, SequenceNode

from elsai._util.yaml import nodes_of
from elsai.errors import ConfigError
from elsai.spec._document import read_text
from elsai.spec._shape import AgentFile

_TOP_KEYS = "|".join(attrs.fields_dict(AgentFile))
_KEY_FIRST = re.compile(rf"(?:{_TOP_KEYS})(?:\[\d+\]|\.\w+)*(?=: )")
_TOML_STATEMENT = re.compile(r"""^[ \t]*(?:\[|[\w"'.-]+[ \t]*=)""", re.MULTILINE)

_Key = str | int


def with_line(fault: str, path: Path) -> str:
    """Turn "steps[2].if: cause" into "steps[2].if (line 7): cause"."""
    found = _KEY_FIRST.match(fault)
    if found is None:
        return fault
    keys = [int(index) if index else name for index, name in re.findall(r"\[(\d+)\]|(\w+)", found[0])]
    with suppress(ConfigError):  # the file has changed meanwhile
        line = _line_in_toml(path, keys) if path.suffix.lower() == ".toml" else _line_in_yaml(path, keys)
        return f"{found[0]} (line {line}){fault[found.end() :]}"
    return fault


def _line_in_yaml(path: Path, keys: list[_Key]) -> int:
    """Go as far down as the file has these keys. JSON is YAML too, apart from its tabs."""
    text = read_text(path)
    if path.suffix.lower() == ".json":
        text = text.replace("\t", " ")
    node: Any = next(node for node in nodes_of(text) if isinstance(node, MappingNode))
    marked: Any = node
    for key in keys:
        if isinstance(node, MappingNode):
            marked, node = next((pair for pair in node.value if pair[0].value == key), (marked, None))
        elif isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
            marked = node = node.value[key]
    return int(marked.start_mark.line) + 1


def _line_in_toml(path: Path, keys: list[_Key]) -> int:
    """tomllib gives no places, so this finds the first statement with which the file has all that it will."""
    text = read_text(path)
    starts = [match.start() for match in _TOML_STATEMENT.finditer(text)]

    @cache
    def depth_through(statement: int) -> int:
        end = starts[statement + 1] if statement + 1 < len(starts) else None
        value: Any = None
        with suppress(tomllib.TOMLDecodeError):  # it ends within a list or a text
            value = tomllib.loads(text[:end])
        for depth, key in enumerate(keys):
            try:
                value = value[key]
            except (LookupError, TypeError):
                return depth
        return len(keys)

    first = bisect_left(range(len(starts)), depth_through(len(starts) - 1), key=depth_through)
    return text.count("\n", 0, starts[first]) + 1
