"""Labels: text by which a log is known, such as its tenant."""

from collections.abc import Collection, Mapping

from elsai._util.text import is_printable
from elsai.core.data.frozen import FrozenDict, escape_surrogates
from elsai.errors import ConfigError

MAX_LABELS = 64
MAX_KEY = 128
MAX_VALUE = 1024
NO_LABELS = FrozenDict()


def freeze_labels(labels: object) -> FrozenDict:
    """Give labels as the log keeps them, or raise `ConfigError`."""
    if labels is None:
        return NO_LABELS
    if not isinstance(labels, Mapping):
        raise ConfigError(f"labels must be a dict of text, not {type(labels).__name__}.")
    if len(labels) > MAX_LABELS:
        raise ConfigError(f"A log has at most {MAX_LABELS} labels, and these are {len(labels)}.")
    for key, value in labels.items():
        if not (isinstance(key, str) and 0 < len(key) <= MAX_KEY and is_printable(key) and "=" not in key):
            raise ConfigError(
                f"A label's key is 1 to {MAX_KEY} printable characters, without '=', not {key!r:.60}."
            )
        if not (isinstance(value, str) and len(value) <= MAX_VALUE and "\0" not in value):
            raise ConfigError(
                f"The label {key!r} must be text of up to {MAX_VALUE} characters, with no NUL, "
                f"not {value!r:.60}."
            )
    return FrozenDict({escape_surrogates(key): escape_surrogates(value) for key, value in labels.items()})


def split_changes(changes: Mapping[str, str | None]) -> tuple[FrozenDict, tuple[str, ...]]:
    """Give the labels to set, and the keys of those to remove, or raise `ConfigError`."""
    removed = freeze_labels({key: "" for key, value in changes.items() if value is None})
    return freeze_labels({key: value for key, value in changes.items() if value is not None}), tuple(removed)


def relabelled(
    labels: Mapping[str, str], given: Mapping[str, str], removed: Collection[str]
) -> dict[str, str]:
    """Give labels as a change leaves them."""
    return {key: value for key, value in {**labels, **given}.items() if key not in removed}


def without(labels: Mapping[str, str], keys: Collection[str]) -> FrozenDict:
    """Give the labels that have other keys than these."""
    return FrozenDict({key: value for key, value in labels.items() if key not in keys})


def has_a_value(labels: Mapping[str, str], key: str) -> bool:
    """A blank label is none, or all who lack a name would share what is kept under it."""
    return bool(labels.get(key, "").strip())


def require_fixed_label(fixed: Mapping[str, str], key: str, what: str) -> None:
    """Refuse a session that lacks a label by which something is kept. `what` says so, up to the key."""
    if not has_a_value(fixed, key):
        raise ConfigError(
            f"{what} {key!r}, and this session was not begun with that label. Give it to a new session, "
            f"as in agent.session(id, labels={{{key!r}: ...}}) or --label {key}=VALUE. "
            "One that is added later does not count, since it can change."
        )


def require_begun_with(given: Mapping[str, str], fixed: Mapping[str, str], session_id: str) -> None:
    """Refuse to open a log under labels that it was not begun with. What it has may be another's secret."""
    for key, value in given.items():
        if fixed.get(key) != value:
            raise ConfigError(
                f"Log {session_id!r} was not begun with {value!r:.60} for its label {key!r}, "
                "and that never changes. Choose another session id."
            )
