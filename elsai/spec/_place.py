"""An agent file's surroundings: the paths, Python objects and variables that it names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
from attrs import frozen

from elsai.errors import ConfigError
from elsai.spec import _shape as shape
from elsai.spec._imports import resolve
from elsai.spec._variables import Variables


class _Placed(ConfigError):
    """An error that already names its key."""


@contextmanager
def at(key: str, *, within: str = "") -> Iterator[None]:
    """Put this key in front of any `ConfigError` from the block, and `within` too if that names none."""
    try:
        yield
    except _Placed as error:
        raise _Placed(f"{key}{error}") from error.__cause__
    except ConfigError as error:
        raise _Placed(f"{key}{within}: {error}") from error.__cause__


@frozen
class Place:
    """The folder that a file is in, and its variables."""

    folder: Path
    variables: Variables

    def beside(self, name: str) -> Path:
        """Give a path that is relative to the file."""
        if "\0" in name:
            raise ConfigError("A path cannot hold a NUL character.")
        return self.folder / os.path.expanduser(name)

    def resolve(self, reference: str) -> Any:
        """Import a user's object."""
        return resolve(reference, self.folder)

    def custom(self, entry: str | shape.Custom) -> Any:
        """Import a user's object, and call it if it is a class or has options."""
        use, options = (entry, None) if isinstance(entry, str) else (entry.use, entry.options)
        found = self.resolve(use)
        if options is None and not isinstance(found, type):
            return found
        try:
            return found(**options or {})
        except Exception as error:
            raise ConfigError(f"Building {use} failed: {type(error).__name__}: {error}") from error


def options_of(entry: Any) -> dict[str, Any]:
    """Give the fields of an entry that are set."""
    return {key: value for key, value in attrs.asdict(entry, recurse=False).items() if value is not None}
