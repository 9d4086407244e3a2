"""The tags by which the index finds logs and runs. A tag is the hash of one fact, such as a label.

A search tests again whatever the tags find, so two facts with one hash would only cost it time.
"""

from functools import lru_cache
from hashlib import blake2b

import msgspec

from elsai.core.data.labels import NO_LABELS
from elsai.core.summary import Overview, Run
from elsai.stores._query.filter import LogFilter, origin_of
from elsai.stores._query.tally import is_self_contained, is_top_level, may_have_sub_agents

STUCK = "stuck"
"""The one status that comes with no event, and so is no tag of a log."""

UNFINISHED = ("unfinished", "paused", "sleeping", "running", "abandoned", STUCK)
"""The statuses that share one tag."""

_USUAL_ENDING = "end_turn"  # most runs have it, so a tag would save a search nothing


@lru_cache(maxsize=4096)
def tag(*fact: str) -> int:
    """Give a fact's tag."""
    return int.from_bytes(blake2b(msgspec.msgpack.encode(fact), digest_size=8).digest(), signed=True)


NOT_TALLIED = tag("not tallied")
TO_ADD_UP = tag("not tallied", "until its family is added up")
_NOT_TALLIED_IN_A_COPY = tag("not tallied", "in a copy")


def tags_of_log(overview: Overview, status: str) -> set[int]:
    """Give the tags that a log has."""
    tags = {tag("any"), _status_tag(status)}
    tags.update([tag("label", key, value) for key, value in overview.labels.items()])
    tags.update([tag("tool", name) for name in overview.tools])
    tags.update([tag("names", name) for name in overview.sources])
    tags.add(tag("top") if overview.parent is None else tag("names", overview.parent))
    if overview.agent is not None:
        tags.add(tag("agent", overview.agent))
    if overview.errors:
        tags.add(tag("errors"))
    if status == "paused":
        tags.add(tag("paused"))
    if (origin := origin_of(overview)) is not None:
        tags.add(tag("origin", origin))
    return tags


def tags_of_run(run: Run, overview: Overview) -> set[int]:
    """Give the tags that a run has."""
    tags = {tag("any")}
    tags.update([tag("label", key, value) for key, value in overview.labels.items()])
    tags.update([tag("tool", name) for name in run.tools])
    if run.stop_reason != _USUAL_ENDING:
        tags.add(_status_tag(run.stop_reason or "unfinished"))
    if run.agent is not None:
        tags.add(tag("agent", run.agent))
    if run.errors:
        tags.add(tag("errors"))
    if run.caller is not None:
        tags.add(tag("caller", run.caller[0]))
    if run.invocation in overview.scores:
        tags.add(tag("scored"))
    if run.questions:
        tags.add(tag("questions"))
    tags.update([tag("later label", key) for key, _ in overview.labels.items() - overview.begun_with.items()])
    if not is_self_contained(run, overview):
        tags.add(untallied_tag(run, overview))
    return tags


def untallied_tag(run: Run, overview: Overview) -> int:
    """Give the tag that a run which is not self-contained has, until its family is added up."""
    if is_top_level(run, overview) and may_have_sub_agents(run):
        return TO_ADD_UP
    return NOT_TALLIED if origin_of(overview) is None else _NOT_TALLIED_IN_A_COPY


def tags_for_logs(wanted: LogFilter) -> list[int]:
    """List the tags that a log must have. The first leads the search, so it is likely the rarest."""
    tags = _tags_for(wanted, None if wanted.status == STUCK else wanted.status)
    if wanted.status == "paused":
        tags.insert(0, tag("paused"))
    if wanted.origin is not None:
        tags.insert(0, tag("origin", wanted.origin))
    if not wanted.children:
        tags.append(tag("top"))
    return tags or [tag("any")]


def tags_for_runs(wanted: LogFilter) -> list[int]:
    """List the same for a run."""
    tags = _tags_for(wanted, None if wanted.status == _USUAL_ENDING else wanted.status)
    if wanted.max_score is not None:
        tags.insert(len(wanted.labels or ()), tag("scored"))
    if wanted.with_questions:
        tags.insert(0, tag("questions"))
    return tags or [tag("any")]


def tags_for_untallied_runs(wanted: LogFilter) -> list[int]:
    """List the tags, any of which a run has that may pass, but is not in the table of figures."""
    tags = [NOT_TALLIED, TO_ADD_UP]
    return [*tags, _NOT_TALLIED_IN_A_COPY] if wanted.forks else tags


def _tags_for(wanted: LogFilter, status: str | None) -> list[int]:
    labels = wanted.labels or NO_LABELS
    tags = [tag("label", *label) for label in labels.items()]
    if status is not None:
        tags.insert(len(tags) if status == _USUAL_ENDING else 0, _status_tag(status))
    if wanted.errors:
        tags.append(tag("errors"))
    return tags + [tag(kind, name) for kind, name in (("tool", wanted.tool), ("agent", wanted.agent)) if name]


def _status_tag(status: str) -> int:
    """Whether an unfinished log is running depends on its writer, so all of those share a tag."""
    return tag("status", "unfinished" if status in UNFINISHED else status)
