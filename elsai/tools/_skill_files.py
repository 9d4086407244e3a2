"""Skills on disk: folders that hold a `SKILL.md`, which is YAML front matter and then Markdown.

Files that other clients take are taken here too, with a warning where they stray from the convention.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from elsai.core.frozen import escape_surrogates
from elsai.errors import ConfigError

MAX_FILE_BYTES = 2**20

_MAIN_FILE = "skill.md"
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_BARE_TEXT = re.compile(
    r"""^([\w-]+:[ \t]+)                       # a key
        ( [^\s"'\[{|>#].* (?:\n[ ]+\S.*)*      # text with no quotes, and the lines that it wraps onto
        | \[.*\][ ]+\S.*                       # or text that only begins like a list
        )$""",
    re.MULTILINE | re.VERBOSE,
)
_CONVENTIONAL_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_MAX_NAME = 64
_MAX_DESCRIPTION = 1024
_MAX_FRONT_MATTER = 20_000
_MAX_LEVELS = 3
_MAX_LISTED_FILES = 100
_NEVER_SKILLS = ("node_modules", "__pycache__")


class Skill(NamedTuple):
    """One skill. `folder` is its real path, and `main_file` the name of its SKILL.md there."""

    name: str
    description: str
    folder: Path
    main_file: str

    def body(self) -> str:
        """Read its instructions."""
        return _FRONT_MATTER.sub("", self.read(self.main_file)).strip()

    def read(self, path: str) -> str:
        """Read one of its files. Raise `ValueError` for any that is not, or is no text."""
        return _read_within(self.folder, path)

    def files(self) -> list[str]:
        """List its other files, or the first hundred."""
        names = (name for name in _files_under(self.folder) if name != self.main_file)
        return list(islice(names, _MAX_LISTED_FILES))


def find_skills(folder: Path, warnings: list[str], levels: int = _MAX_LEVELS) -> Iterator[Skill]:
    """Give the skill that a folder is, or else those in it. Raise `ConfigError` for a broken one."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not _is_hidden(entry.name))
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot read the skills in {folder}: {getattr(error, 'strerror', error)}."
        ) from None
    main = next((entry for entry in entries if entry.name.lower() == _MAIN_FILE), None)
    if main is not None:
        try:
            yield _skill_at(main, warnings)
        except ValueError as error:
            raise ConfigError(f"{main}: {error}") from None
    elif levels:
        for entry in filter(Path.is_dir, entries):
            yield from find_skills(entry, warnings, levels - 1)


def _skill_at(main: Path, warnings: list[str]) -> Skill:
    folder = main.parent.resolve()
    fields = _front_matter_of(_read_within(folder, main.name))
    name = fields.get("name") or main.absolute().parent.name
    description = fields.get("description")
    if not (isinstance(name, str) and name.isprintable() and len(name) <= _MAX_NAME):
        raise ValueError(f"Its name must be one line of up to {_MAX_NAME} characters.")
    if not (isinstance(description, str) and description.strip()):
        raise ValueError("Its front matter needs a description, as text.")
    if name != main.absolute().parent.name or not _CONVENTIONAL_NAME.fullmatch(name):
        warnings.append(f"{main}: The name {name!r} should be its folder's, in lower case with hyphens.")
    description = " ".join(description.split())
    if len(description) > _MAX_DESCRIPTION:
        warnings.append(
            f"{main}: Only the first {_MAX_DESCRIPTION:,} characters of its description are shown."
        )
    return Skill(name, escape_surrogates(description[:_MAX_DESCRIPTION]), folder, main.name)


def _front_matter_of(text: str) -> dict[str, Any]:
    found = _FRONT_MATTER.match(text)
    if found is None:
        raise ValueError("It must open with front matter, between two lines of ---.")
    if len(found[1]) > _MAX_FRONT_MATTER:
        raise ValueError(f"Its front matter is over the limit of {_MAX_FRONT_MATTER:,} characters.")
    quoted = _BARE_TEXT.sub(_in_quotes, found[1])
    try:
        fields = yaml.load(quoted, yaml.BaseLoader)  # in which every value is text
    except yaml.MarkedYAMLError as error:
        line = (
            text.count("\n", 0, found.start(1)) + (error.problem_mark.line if error.problem_mark else 0) + 1
        )
        raise ValueError(f"Its front matter is not valid YAML: {error.problem} (line {line}).") from None
    except (yaml.YAMLError, RecursionError):
        raise ValueError("Its front matter is not valid YAML.") from None
    if not isinstance(fields, dict):
        raise ValueError("Its front matter must have the keys name and description.")
    return fields


def _in_quotes(line: re.Match[str]) -> str:
    """Other clients take text with `: ` or `#` in it as it stands, where YAML would refuse it or cut it."""
    key, text = line.groups()
    if key.startswith("name:"):
        text = text.partition(" #")[0].strip()
    return key + "'" + text.replace("'", "''") + "'"


def _read_within(folder: Path, path: str) -> str:
    """Read a text file, unless its path, or a link on the way, leaves the folder."""
    try:
        named = folder / path.replace("\\", "/")
        if not Path(os.path.realpath(named)).is_relative_to(folder):
            raise ValueError(f"{path!r} is, or links to, a place outside the skill's folder.")
        real = _real_file_within(folder, named)
        if real is None or any(map(_is_hidden, real.relative_to(folder).parts)):
            raise ValueError(f"The skill has no file {path!r}.")
        if real.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{path!r} is over the limit of 1 MiB.")
        return real.read_text("utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{path!r} is not UTF-8 text.") from None
    except OSError as error:
        raise ValueError(f"Cannot read {path!r}: {error.strerror}.") from None


def _real_file_within(folder: Path, path: Path) -> Path | None:
    """Only a strict `realpath` follows every link: at one that loops, the other stops following them."""
    try:
        real = Path(os.path.realpath(path, strict=True))
    except OSError:
        return None
    return real if real.is_relative_to(folder) and real.is_file() else None


def _files_under(folder: Path) -> Iterator[str]:
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        for name in sorted(names):
            path = Path(place, name)
            if not _is_hidden(name) and _real_file_within(folder, path):
                yield path.relative_to(folder).as_posix()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NEVER_SKILLS
