"""Tallying a run that has sub-agents, whose figures rest on several logs.

Such a run and its sub-agents' runs are indexed with a tag which has a search read them. Adding up the family
gives its root a row of figures, and moves those tags to `elsai_index_families`. Any change to a member moves
them back: see `reopen_families`. All of this needs the index's lock.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from elsai.core.summary import Run
from elsai.stores._query.families import Found
from elsai.stores._query.tally import fits_a_tally
from elsai.stores._sql.database import Database, Query, batches, placeholders, stored_text, text_of
from elsai.stores._sql.deleting import reopen_families
from elsai.stores._sql.index_figures import figures_row
from elsai.stores._sql.index_tags import NOT_TALLIED, untallied_tag
from elsai.stores._sql.rows import to_micros

_UNFINISHED = 2**62  # as a `last_seq`

FAMILIES_TABLES = (
    """CREATE TABLE elsai_index_families (
        tag bigint NOT NULL, started bigint NOT NULL, log bigint NOT NULL, invocation bigint NOT NULL,
        last_seq bigint NOT NULL, root_log bigint NOT NULL, root_invocation bigint NOT NULL,
        PRIMARY KEY (log, invocation))""",
    "CREATE INDEX elsai_index_families_by_root ON elsai_index_families (root_log, root_invocation)",
)


def add_up(database: Database, query: Query, roots: Sequence[Found]) -> None:
    """Tally these runs, whose sub-agents have been filled in."""
    ids = _ids_of(query, {each.session_id for root in roots for each in root.with_sub_agents()})
    figures: list[tuple[Any, ...]] = []
    members: list[tuple[Any, ...]] = []
    left_to_searches: list[tuple[Any, ...]] = []
    old_tags: list[tuple[int, ...]] = []

    def tag_row(found: Found) -> tuple[int, ...]:
        run = found.run
        return (
            untallied_tag(run, found.overview),
            to_micros(run.started),
            ids[found.session_id],
            run.invocation,
        )

    for root in roots:
        log, spent = ids[root.session_id], root.spending()
        if not fits_a_tally(spent):
            old_tags.append(tag_row(root))
            left_to_searches.append((NOT_TALLIED, to_micros(root.run.started), log, root.run.invocation))
            continue
        figures.append(figures_row(log, root.run, root.overview, spent))
        for each in root.with_sub_agents():
            old_tags.append(tag_row(each))
            members.append((*tag_row(each), each.run.last_seq or _UNFINISHED, log, root.run.invocation))

    for row in old_tags:
        query("DELETE FROM elsai_index_run_tags WHERE (tag, started, log, invocation) = (?, ?, ?, ?)", row)
    database.insert_many(query, "elsai_index_run_tags", left_to_searches)
    database.insert_many(query, "elsai_index_figures", figures)
    database.insert_many(query, "elsai_index_families", members)


def reopen_callers_of(query: Query, runs: Iterable[Run]) -> None:
    """Reopen the families that these runs may be new members of."""
    calls_by_log: defaultdict[str, list[int]] = defaultdict(list)
    for run in runs:
        if run.caller is not None:
            name, seq = run.caller
            calls_by_log[name].append(seq)
    for name, log in _ids_of(query, calls_by_log).items():
        reopen_families(query, "log = ? AND last_seq >= ?", [log, min(calls_by_log[name])])


def _ids_of(query: Query, names: Iterable[str]) -> dict[str, int]:
    ids: dict[str, int] = {}
    for some in batches([stored_text(name) for name in names]):
        found = query(f"SELECT name, id FROM elsai_logs WHERE name IN ({placeholders(some)})", some)
        ids |= {text_of(name): log for name, log in found}
    return ids
