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
    """The object behind "module:name" or "./file.py:name". Modules beside the file can be imported."""
    where, _, name = reference.rpartition(":")
    if not (where and name):
        raise ConfigError(f"{reference!r} must be 'module:name' or './file.py:name'.")
    path = (folder / Path(where).expanduser()).resolve() if where.lower().endswith(".py") else None
    if path is not None and not path.is_file():
        raise ConfigError(f"There is no file {path}.")
    with _lock:
        if (home := str(path.parent if path else folder)) not in sys.path:
            sys.path.append(home)
        invalidate_caches()
        try:
            found: Any = _from_file(path) if path else import_module(where)
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(home)]
            line = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
            raise ConfigError(f"Importing {where} failed: {type(error).__name__}: {error}{line}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            names = [known for known in getattr(found, "__all__", dir(found)) if not known.startswith("_")]
            raise ConfigError(f"{where} has no {part!r}. {suggestion(part, names[:200], 'names')}")
        found = getattr(found, part)
    return found


def _from_file(path: Path) -> ModuleType:
    """A file is loaded once, and under its own name where `import` would find that same file."""
    if path.stem.isidentifier() and getattr(sys.modules.get(path.stem), "__spec__", True) is not None:
        found = find_spec(path.stem)
        if found is not None and found.origin and Path(found.origin).resolve() == path:
            return import_module(path.stem)
    name = f"_elsai_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
        assert spec is not None and spec.loader is not None, "a loader was given"
        sys.modules[name] = module = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
