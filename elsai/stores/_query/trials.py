"""How evals mark the logs that they make from another and where they keep them, for erasing."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from elsai.core.data.frozen import fingerprint
from elsai.core.events import Event, LabelledEvent

TRIAL_STORE = ".elsai/evals.db"
"""Where the commands put trials by default."""

EVAL_RUN = "eval.run"
"""The label that all the trials of one eval share."""

JUDGED = "eval.judged"
"""The label of a judge's log, which names the log that it graded."""

MADE_FROM = "eval.source"
"""The label of a trial whose case is a log. It has that log's `source_mark`."""

_QUOTES = "eval.quotes."
"""How the keys of the labels that `quoting` gives begin."""

BISECT_PREFIX = "bisect-"
"""How the names of a bisection's forks begin."""


_EVALS_OWN_LABELS = frozenset({EVAL_RUN, JUDGED, MADE_FROM, "eval.case", "eval.suite"})


def is_made_by_an_eval(labels: Mapping[str, str]) -> bool:
    """Whether a log that was begun with these labels is a trial's or a judge's."""
    return not _EVALS_OWN_LABELS.isdisjoint(labels)


def source_mark(session_id: str, created: datetime) -> str:
    """Give what tells a log from any other of its name, in this store or another."""
    microseconds = (created - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    return fingerprint([session_id, microseconds])


def quoting(session_id: str, created: datetime) -> dict[str, str]:
    """Give the label of a log whose model is shown text from this one, and which so must be erased with it.

    The key names the source, since a log may quote several.
    """
    return {_QUOTES + source_mark(session_id, created): "yes"}


def serves_another_log(first: Event) -> bool:
    """Whether a log that begins with this event is a judge's, a simulated user's or a reflection's."""
    labels = first.labels if isinstance(first, LabelledEvent) else ()
    return any(key == JUDGED or key.startswith(_QUOTES) for key in labels)
