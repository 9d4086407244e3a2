"""The Python objects that an agent file names."""

import hashlib
import sys
import threading
import traceback
from importlib import import_module, invalidate_caches
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from elsai.errors import ConfigError
from elsai.spec._check import suggestion

_lock = threading.RLock()


def resolve(reference: str, folder: Path) -> Any:
    """Give the object behind "module:name" or "./file.py:name". Modules beside the file can be imported."""
    where, _, name = reference.rpartition(":")
    if not (where and name):
        raise ConfigError(f"{reference!r} must be 'module:name' or './file.py:name'.")

    found: Any = _import(where, folder)
    for part in name.split("."):
        if not hasattr(found, part):
            names = [known for known in getattr(found, "__all__", dir(found)) if not known.startswith("_")]
            raise ConfigError(f"{where} has no {part!r}. {suggestion(part, names[:200], 'names')}")
        found = getattr(found, part)
    return found


def _import(where: str, folder: Path) -> ModuleType:
    """Import a module by its name, or by a path from `folder`."""
    path = None
    if where.lower().endswith(".py"):
        path = (folder / Path(where).expanduser()).resolve()
        if not path.is_file():
            raise ConfigError(f"There is no file {path}.")
        folder = path.parent

    with _lock:
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        invalidate_caches()
        try:
            return import_module(where) if path is None else _import_file(path)
        except (Exception, SystemExit) as error:
            place = _last_line_under(folder, error)
            raise ConfigError(f"Importing {where} failed: {type(error).__name__}: {error}{place}") from error


def _last_line_under(folder: Path, error: BaseException) -> str:
    """Name the last line of the user's own code that the error passed through, if there is one."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename.startswith(str(folder)):
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""


def _import_file(path: Path) -> ModuleType:
    """Load a file once, and under its own name where `import` would find that same file."""
    if _is_found_by_its_name(path):
        return import_module(path.stem)

    name = f"_elsai_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
        assert spec is not None and spec.loader is not None, "a loader was given"
        module = module_from_spec(spec)
        sys.modules[name] = module
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_found_by_its_name(path: Path) -> bool:
    namesake = sys.modules.get(path.stem)
    namesake_has_no_spec = getattr(namesake, "__spec__", True) is None  # `find_spec` would raise
    if not path.stem.isidentifier() or namesake_has_no_spec:
        return False
    spec = find_spec(path.stem)
    if spec is None or not spec.origin:
        return False
    return Path(spec.origin).resolve() == path
