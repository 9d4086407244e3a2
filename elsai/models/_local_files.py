"""Finding a local model's file. A file gets its name in the cache only when it is whole."""

import os
import re
from pathlib import Path

import huggingface_hub as hub
from filelock import FileLock

from elsai.errors import ConfigError, ElsaiError, ModelError
from elsai.models._gguf import SOURCE_FILES, check_convertible, convert

DEMONSTRATION = "HuggingFaceTB/SmolLM2-360M-Instruct"
_DEMONSTRATION_REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"
_CONVERSION = 1  # raise it when the converter or its template changes
_SHARD_SUFFIX = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_QUANTISATION = re.compile(r"(i?q|b?fp?)\d", re.IGNORECASE)
_PREFERRED_QUANTISATIONS = ("q4_k_m", "q8_0", "")  # the last matches any file


def fetch(source: str | None) -> Path:
    """Give the GGUF file for a path, "owner/repo" or "owner/repo:PART". `None` is the demonstration model.

    It is downloaded, and converted, if need be. This blocks.
    """
    if source is not None:
        path = Path(source).expanduser()
        if path.is_file():
            with path.open("rb") as file:
                if file.read(4) != b"GGUF":
                    raise ConfigError(f"{source} is not a GGUF file.")
            return path

    repository, _, part = (source or DEMONSTRATION).partition(":")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository) or repository.lower().endswith(".gguf"):
        raise ConfigError(f"There is no file {source!r}, and it is not a repository's name, 'owner/repo'.")
    revision = _DEMONSTRATION_REVISION if repository == DEMONSTRATION else None
    try:
        return _from_hub(repository, part, revision)
    except ElsaiError:
        raise
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the disk's
        raise ModelError(f"Could not fetch {repository}: {type(error).__name__}: {error}") from error


def _from_hub(repository: str, part: str, revision: str | None) -> Path:
    """Give a repository's own GGUF file, or else one converted from its weights."""
    cache = Path(os.environ.get("ELSAI_CACHE") or Path.home() / ".cache" / "elsai")
    converted = cache / f"{repository.replace('/', '--')}.v{_CONVERSION}.q8_0.gguf"
    if converted.exists():
        return converted

    names = list(SOURCE_FILES) if revision else _file_names(repository)
    if ggufs := [name for name in names if _is_gguf_model(name)]:
        shards = [_download(repository, name) for name in _choose(ggufs, part)]
        return shards[0]  # llama.cpp finds the others beside it
    if not set(SOURCE_FILES) <= set(names):
        raise ConfigError(f"{repository} has no GGUF file. Name a repository that has one.")

    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{converted}.lock"):
        if not converted.exists():
            _download_and_convert(repository, revision, converted)
    return converted


def _download_and_convert(repository: str, revision: str | None, target: Path) -> None:
    """Write a repository's weights as a GGUF file. The small files are checked before the large one comes."""
    config_name, tokenizer_name, weights_name = SOURCE_FILES
    config = _download(repository, config_name, revision)
    tokenizer = _download(repository, tokenizer_name, revision)
    check_convertible(repository, config, tokenizer)
    weights = _download(repository, weights_name, revision)
    partial = target.with_suffix(".partial")
    convert(config, tokenizer, weights, partial)
    partial.replace(target)


def _download(repository: str, name: str, revision: str | None = None) -> Path:
    return Path(hub.hf_hub_download(repository, name, revision=revision))


def _is_gguf_model(name: str) -> bool:
    """Whether a file is a GGUF model, and not the projector that gives one sight."""
    return name.lower().endswith(".gguf") and "mmproj" not in name.lower()


def _file_names(repository: str) -> list[str]:
    """List a repository's files. Without the hub, list those downloaded, so that a model works offline."""
    try:
        folder = Path(hub.snapshot_download(repository, local_files_only=True, allow_patterns=["*.gguf"]))
    except OSError:  # nothing has been downloaded
        return hub.list_repo_files(repository)
    try:
        return hub.list_repo_files(repository)
    except Exception:
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]


def _named_with(part: str, names: list[str]) -> list[str]:
    """List the files that have `part` as a whole word, or failing that as the start of one.

    A quantisation is never found further in, since F16 is not BF16 and Q4 is not IQ4.
    """
    word = re.escape(part)
    patterns = [rf"(?<![a-z0-9]){word}(?![a-z0-9_])", rf"(?<![a-z0-9]){word}"]
    if not _QUANTISATION.match(part):
        patterns.append(word)
    for pattern in patterns if part else [""]:
        if matches := sorted(name for name in names if re.search(pattern, name, re.IGNORECASE)):
            return matches
    return []


def _choose(names: list[str], part: str) -> list[str]:
    """Give the shards of one file: the one with `part` in its name, or else the usual quantisation."""
    preferences = (part,) if part else _PREFERRED_QUANTISATIONS
    for wanted in preferences:
        if matches := _named_with(wanted, names):
            chosen = _SHARD_SUFFIX.sub("", matches[0])
            return [name for name in matches if _SHARD_SUFFIX.sub("", name) == chosen]
    raise ConfigError(f"No file has {part!r} in its name. The files are {', '.join(names)}.")
