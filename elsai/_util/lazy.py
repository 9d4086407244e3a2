"""Public names that load on first use, so that a program pays only for what it touches."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy(package: str, **homes: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `homes` gives each name's module, relative to it."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f".{homes[name]}", package), name)

    return load, lambda: [*vars(sys.modules[package]), *homes]
