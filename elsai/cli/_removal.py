"""`elsai rm`: one log, or with filters all that match."""

import sys
from typing import NamedTuple

from elsai.cli._app import Exit, emit, note, say
from elsai.cli._find import session_in, was_deleted
from elsai.cli._listings import on_one_line
from elsai.cli._progress import Progress
from elsai.errors import ConcurrencyError, ConfigError
from elsai.stores import LogInfo, Store
from elsai.stores._catalog import catalog_of, find_logs, with_progress
from elsai.stores._erase import LOGS_PER_DELETE, Family, delete_logs, family_of
from elsai.stores._filter import LogFilter

_UNFINISHED = ("running", "paused", "abandoned")


class Removal(NamedTuple):
    """The flags of one `rm`."""

    store: Store
    forks: bool
    dry_run: bool
    force: bool
    yes: bool
    as_json: bool

    def of_one_log(self, name: str) -> Exit:
        """Delete the log that a name stands for, finished or not."""
        store = self.store
        if was_deleted(store, name) and not self.dry_run:
            store.delete(name)  # in case a reader kept its text from being wiped the first time
        [family] = self._families_of([session_in(store, name, to_change=True)])
        if not self.dry_run:
            delete_logs(store, family.owned)
        return self._report([family], [])

    def of_all(self, wanted: LogFilter) -> Exit:
        """Delete every log that passes a filter, once a person has agreed."""
        if not (self.yes or self.dry_run or (sys.stdin.isatty() and sys.stderr.isatty())):
            raise ConfigError("There is no terminal to ask at. Add --yes to delete, or --dry-run to look.")
        families, passed_over = self._plan(wanted)
        if families and not (self.yes or self.dry_run):
            if not _person_agrees(families):
                note("Nothing was deleted.")
                return Exit.CANCELLED
            agreed = {family.owned[0].session_id for family in families}
            families, passed_over = self._plan(wanted)  # some may have been written to meanwhile
            families = [family for family in families if family.owned[0].session_id in agreed]
        if not self.dry_run:
            families = self._delete(families, passed_over)
        return self._report(families, passed_over)

    def _families_of(self, names: list[str]) -> list[Family]:
        with Progress() as progress:
            catalog = catalog_of(self.store, progress)
            if not self.dry_run:
                catalog.forget_deleted()
            names_in_turn = with_progress(names, "Finding what they own", progress)
            return [family_of(self.store, catalog, name, with_forks=self.forks) for name in names_in_turn]

    def _plan(self, wanted: LogFilter) -> tuple[list[Family], list[LogInfo]]:
        """Give the families that can go, each log in only one, and the logs that keep others from going."""
        with Progress() as progress:
            oldest_first = [
                info.session_id for info in reversed(find_logs(self.store, wanted, on_progress=progress))
            ]
        in_the_way = ("running",) if self.force else _UNFINISHED
        families = []
        taken: set[str] = set()
        passed_over: dict[str, LogInfo] = {}
        for family in self._families_of(oldest_first):
            owned = [info for info in family.owned if info.session_id not in taken]
            if obstacle := next((info for info in owned if info.status in in_the_way), None):
                passed_over[obstacle.session_id] = obstacle
            elif owned:
                taken.update(info.session_id for info in owned)
                families.append(family._replace(owned=owned))
        return families, list(passed_over.values())

    def _delete(self, families: list[Family], passed_over: list[LogInfo]) -> list[Family]:
        """Delete many at a time, and give those that went. If one has begun to run, the others still go."""
        gone = []
        with Progress() as progress:
            for start in range(0, len(families), LOGS_PER_DELETE):
                some = families[start : start + LOGS_PER_DELETE]
                try:
                    delete_logs(self.store, [info for family in some for info in family.owned])
                    gone += some
                except ConcurrencyError:
                    gone += [family for family in some if self._delete_unless_running(family, passed_over)]
                progress("Deleting", start + len(some), len(families))
        return gone

    def _delete_unless_running(self, family: Family, passed_over: list[LogInfo]) -> bool:
        try:
            delete_logs(self.store, family.owned)
        except ConcurrencyError:
            passed_over.append(self.store.info(family.owned[0].session_id) or family.owned[0])
            return False
        return True

    def _report(self, families: list[Family], passed_over: list[LogInfo]) -> Exit:
        names = [info.session_id for family in families for info in family.owned]
        gone = set(names)
        forks = list(dict.fromkeys(name for family in families for name in family.forks if name not in gone))
        strangers = list(
            dict.fromkeys(name for family in families for name in family.strangers if name not in gone)
        )
        if self.as_json:
            lists = {
                "passed_over": [info.session_id for info in passed_over],
                "forks": forks,
                "unproved": strangers,
            }
            deleted = {"deleted": [], "would_delete": names} if self.dry_run else {"deleted": names}
            emit(deleted | {key: listed for key, listed in lists.items() if listed})
        elif names:
            say(
                "\n".join(
                    f"{'Would delete' if self.dry_run else 'Deleted'} {on_one_line(name)}." for name in names
                )
            )
        elif not passed_over:
            note("No log matches.")

        for info in passed_over:
            remedy = "Cancel it first." if info.status == "running" else "--force deletes it too."
            note(f"Passed over {on_one_line(info.session_id)}, which is {info.status}. {remedy}")
        for name in forks:
            note(
                f"The fork {on_one_line(name)} keeps a copy of what was said. With --forks, such logs go too."
            )
        for name in strangers:
            note(f"{on_one_line(name)} names one of these logs, but cannot be proved to be its. It stays.")
        return Exit.FAILED if passed_over else Exit.DONE


def _person_agrees(families: list[Family]) -> bool:
    count = sum(len(family.owned) for family in families)
    sys.stderr.write(f"Delete {len(families):,} matching logs, {count:,} with those that they own? [y/N] ")
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")
