"""Finding a local model's file. A file gets its name in the cache only when it is whole."""

import os
import re
from pathlib import Path

import huggingface_hub as hub
from filelock import FileLock

from elsai.errors import ConfigError, ElsaiError, ModelError
from elsai.models._gguf import FILES, check_convertible, convert

DEMONSTRATION = "HuggingFaceTB/SmolLM2-360M-Instruct"
_REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"
_CONVERSION = 1  # raise it when the converter or its template changes
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


def fetch(source: str | None) -> Path:
    if source is not None and (path := Path(source).expanduser()).is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ConfigError(f"{source} is not a GGUF file.")
        return path
    repository, _, part = (source or DEMONSTRATION).partition(":")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository) or repository.lower().endswith(".gguf"):
        raise ConfigError(f"There is no file {source!r}, and it is not a repository's name, 'owner/repo'.")
    try:
        return _from_hub(repository, part, _REVISION if repository == DEMONSTRATION else None)
    except ElsaiError:
        raise
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the disk's
        raise ModelError(f"Could not fetch {repository}: {type(error).__name__}: {error}") from error


def _from_hub(repository: str, part: str, revision: str | None) -> Path:
    cache = Path(os.environ.get("ELSAI_CACHE") or Path.home() / ".cache" / "elsai")
    converted = cache / f"{repository.replace('/', '--')}.v{_CONVERSION}.q8_0.gguf"
    if converted.exists():
        return converted
    names = list(FILES) if revision else _file_names(repository)
    if ggufs := [name for name in names if name.lower().endswith(".gguf") and "mmproj" not in name.lower()]:
        return [Path(hub.hf_hub_download(repository, name)) for name in _choose(ggufs, part)][0]  # noqa: RUF015
    if not set(FILES) <= set(names):
        raise ConfigError(f"{repository} has no GGUF file. Name a repository that has one.")
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{converted}.lock"):
        if not converted.exists():
            config, tokenizer = (
                Path(hub.hf_hub_download(repository, n, revision=revision)) for n in FILES[:2]
            )
            check_convertible(repository, config, tokenizer)
            weights = Path(hub.hf_hub_download(repository, FILES[2], revision=revision))
            convert(config, tokenizer, weights, partial := converted.with_suffix(".partial"))
            partial.replace(converted)
    return converted


def _file_names(repository: str) -> list[str]:
    """What is already downloaded comes first, so that a model keeps working offline."""
    try:
        folder = Path(hub.snapshot_download(repository, local_files_only=True, allow_patterns=["*.gguf"]))
    except OSError:
        return hub.list_repo_files(repository)
    try:
        return hub.list_repo_files(repository)
    except Exception:
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]


def _choose(names: list[str], part: str) -> list[str]:
    """The shards of one file: the named one, or else the usual quantisation."""
    for wanted in [part] if part else ["q4_k_m", "q8_0", ""]:
        if matches := sorted(name for name in names if wanted.lower() in name.lower()):
            return [name for name in matches if _SHARD.sub("", name) == _SHARD.sub("", matches[0])]
    raise ConfigError(f"No file has {part!r} in its name. The files are {', '.join(names)}.")
