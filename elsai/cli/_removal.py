"""`elsai rm`: one log, or with filters all that match."""

import shlex
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import attrs

from elsai._util.text import brief
from elsai.cli._app import Exit, emit, note, say
from elsai.cli._find import no_match, session_in, was_deleted
from elsai.cli._listings import last_active_of, on_one_line
from elsai.cli._progress import Progress
from elsai.errors import ConcurrencyError, ConfigError
from elsai.runtime.log.intake import is_to_be_erased
from elsai.stores import LogInfo, Note, Store
from elsai.stores._deliveries import logs_with_deliveries, require_delivered
from elsai.stores._notes.managing import notes_that_outlived, notes_without_logs
from elsai.stores._query.catalog import all_waiting, catalog_of, find_logs, has_fresh_input, with_progress
from elsai.stores._query.entries import Catalog, Entry, has_lost_its_parent
from elsai.stores._query.erase import LOGS_PER_DELETE, Family, TrialFinder, delete_logs, family_of
from elsai.stores._query.filter import LogFilter
from elsai.stores.contract import Head, Storage

_UNFINISHED = ("paused", "sleeping", "abandoned", "stuck")


class Removal(NamedTuple):
    """The flags of one `rm`."""

    store: Store
    forks: bool | None
    dry_run: bool
    force: bool
    yes: bool
    as_json: bool

    def of_one_log(self, name: str) -> Exit:
        """Delete the log that a name stands for, finished or not."""
        store = self.store
        notes = notes_that_outlived(store, name)
        if was_deleted(store, name):
            if not self.dry_run:
                store.delete(name)  # with those, and any text that a reader kept from being wiped before
            if notes:
                return self._report([], {}, notes)
        [family] = self._families_of([session_in(store, name, to_change=True)])
        if family.forks and self.forks is None and not self.dry_run:
            raise ConfigError(
                f"Nothing was deleted, since forks have a copy of what was said: {_some_of(family.forks)}. "
                "Add --forks to delete them too, or --no-forks to keep them."
            )
        if not self.dry_run:
            delete_logs(store, family.owned, family.trials, force=self.force)
        elif not self.force:
            require_delivered(store, [entry.session_id for entry in family.owned])
        return self._report([family], {}, notes)

    def of_all(self, wanted: LogFilter) -> Exit:
        """Delete every log that passes a filter, once a person has agreed."""
        if not (self.yes or self.dry_run or (sys.stdin.isatty() and sys.stderr.isatty())):
            raise ConfigError("There is no terminal to ask at. Add --yes to delete, or --dry-run to look.")
        families, passed_over = self._plan(wanted)
        notes = _kept_notes_for(self.store, wanted)
        if (families or notes) and not (self.yes or self.dry_run):
            if not _person_agrees(families, notes):
                note("Nothing was deleted.")
                return Exit.CANCELLED
            agreed = {family.owned[0].session_id for family in families}
            families, passed_over = self._plan(wanted)  # some may have been written to meanwhile
            families = [family for family in families if family.owned[0].session_id in agreed]
        if not self.dry_run:
            families = self._delete(families, passed_over, keeps_notes=_is_retention(wanted))
            self.store.forget_notes(notes)
        if not (families or passed_over or notes):
            note(no_match(self.store, wanted))
        return self._report(families, passed_over, notes)

    def _families_of(self, names: list[str]) -> list[Family]:
        with Progress() as progress:
            catalog = catalog_of(self.store, progress)
            names_in_turn = with_progress(names, "Finding what they own", progress)
            finder = TrialFinder(self.store, catalog)
            with_forks = bool(self.forks)
            families = (family_of(self.store, catalog, name, with_forks=with_forks) for name in names_in_turn)
            return [family._replace(trials=finder.made_from(family.owned)) for family in families]

    def _plan(self, wanted: LogFilter) -> tuple[list[Family], dict[str, str]]:
        """Give the families that can go, each log in only one, and why each other log that matches stays."""
        with Progress() as progress:
            found = find_logs(self.store, attrs.evolve(wanted, children=True), on_progress=progress)
            catalog = catalog_of(self.store, progress)
            oldest_first = [info for info in reversed(found) if _goes_by_itself(info, catalog)]
        families = []
        taken: set[tuple[Storage, str]] = set()
        passed_over = {}
        names = [info.session_id for info in oldest_first]
        found_families = self._families_of(names)
        all_owned = [entry.session_id for family in found_families for entry in family.owned]
        undelivered = set() if self.force else set(logs_with_deliveries(self.store, all_owned))
        for info, family in zip(oldest_first, found_families, strict=True):
            owned = [each for each in family.owned if (self.store, each.session_id) not in taken]
            if not owned:
                continue
            if why := self._why_it_stays(info, owned, wanted, undelivered):
                passed_over[info.session_id] = why
            else:
                trials = [each for each in family.trials if (each.store, each.entry.session_id) not in taken]
                families.append(family._replace(owned=owned, trials=trials))
                taken.update(self._logs_in(families[-1]))
        return families, passed_over

    def _logs_in(self, family: Family) -> list[tuple[Storage, str]]:
        """Give the store and the name of each log that goes."""
        owned = [(self.store, entry.session_id) for entry in family.owned]
        return owned + [(trial.store, trial.entry.session_id) for trial in family.trials]

    def _why_it_stays(
        self, matched: LogInfo, owned: list[Entry], wanted: LogFilter, undelivered: set[str]
    ) -> str | None:
        before = wanted.before
        for head, info, _ in owned:
            is_itself = info.session_id == matched.session_id
            which = "which" if is_itself else f"since {on_one_line(info.session_id)}, which it owns,"
            is_too_new = before is not None and (
                last_active_of(info) >= before or has_fresh_input(self.store, head, before)
            )
            if info.status == "running":
                return f"{which} is running. Cancel it first."
            if is_itself and info.seq != matched.seq:
                return "which was in use just now."
            if info.session_id in undelivered:
                return f"{which} has deliveries that wait: see `elsai deliveries`. --force deletes it too."
            if is_to_be_erased(self.store, head):  # which is all that it is stuck on
                continue
            if info.status in _UNFINISHED and not self.force:
                return f"{which} is {info.status}. --force deletes it too."
            if is_too_new and not self.force:
                return f"{which} was active after that time. --force deletes it too."
            if before is None and not self.force and _has_work_waiting(self.store, head):
                return f"{which} has work that waits for a worker. --force deletes it too."
        return None

    def _delete(
        self, families: list[Family], passed_over: dict[str, str], *, keeps_notes: bool
    ) -> list[Family]:
        """Delete many at a time, and give those that went. If one is in use, the others still go."""
        delete = partial(delete_logs, self.store, force=self.force, keeps_notes=keeps_notes)
        gone = []
        with Progress() as progress:
            for start in range(0, len(families), LOGS_PER_DELETE):
                some = families[start : start + LOGS_PER_DELETE]
                try:
                    owned = [entry for family in some for entry in family.owned]
                    trials = [each for family in some for each in family.trials]
                    delete(owned, trials)
                    gone += some
                except ConcurrencyError:
                    gone += [family for family in some if _delete_unless_in_use(delete, family, passed_over)]
                progress("Deleting", start + len(some), len(families))
        return gone

    def _report(self, families: list[Family], passed_over: dict[str, str], notes: list[Note]) -> Exit:
        logs = [log for family in families for log in self._logs_in(family)]
        names = [name for _, name in logs]
        gone = set(names)
        forks = list(dict.fromkeys(name for family in families for name in family.forks if name not in gone))
        strangers = list(
            dict.fromkeys(name for family in families for name in family.strangers if name not in gone)
        )
        if self.as_json:
            lists = {
                "passed_over": list(passed_over),
                "notes": [each.id for each in notes],
                "forks": forks,
                "unproved": strangers,
            }
            deleted = {"deleted": [], "would_delete": names} if self.dry_run else {"deleted": names}
            emit(deleted | {key: listed for key, listed in lists.items() if listed})
        else:
            verb = "Would delete" if self.dry_run else "Deleted"
            for store, name in logs:
                place = "" if store is self.store else f" from {store}"
                say(f"{verb} {on_one_line(name)}{place}.")
            for each in notes:
                say(f"{verb} the note {each.id}, whose log {on_one_line(each.session_id)} was gone already.")

        for name, why in passed_over.items():
            note(f"Passed over {on_one_line(name)}, {why}")
        for name in forks:
            remedy = "--forks" if self.dry_run else f"`elsai rm {shlex.quote(on_one_line(name))} --forks`"
            note(f"The fork {on_one_line(name)} keeps a copy of what was said. {remedy} deletes it.")
        for name in strangers:
            note(f"{on_one_line(name)} names one of these logs, but cannot be proved to be its. It stays.")
        return Exit.FAILED if passed_over else Exit.DONE


def _some_of(names: list[str]) -> str:
    return brief(on_one_line(", ".join(names)), 400)


def _delete_unless_in_use(delete: Callable[..., None], family: Family, passed_over: dict[str, str]) -> bool:
    try:
        delete(family.owned, family.trials)
    except ConcurrencyError:
        passed_over[family.owned[0].session_id] = "which was in use just now."
        return False
    return True


def _is_retention(wanted: LogFilter) -> bool:
    """Whether logs go only because they are old, so that their notes stay."""
    return attrs.evolve(wanted, before=None).is_for_everything


def _kept_notes_for(store: Store, wanted: LogFilter) -> list[Note]:
    """Give the notes that retention has kept, and that pass a filter. Any but labels and age needs a log."""
    if wanted.labels is None or not attrs.evolve(wanted, labels=None, before=None).is_for_everything:
        return []
    return notes_without_logs(store, wanted.labels, wanted.before)


def _has_work_waiting(store: Store, head: Head) -> bool:
    return any(order.lane != "mail" for order in all_waiting(store, head))


def _goes_by_itself(info: LogInfo, catalog: Catalog) -> bool:
    """Whether a log is top-level, or a sub-agent's that nothing leads to any more."""
    if info.parent is None:
        return True
    child, parent = catalog.entry(info.session_id), catalog.entry(info.parent)
    return child is not None and has_lost_its_parent(child.overview, parent and parent.overview)


def _person_agrees(families: list[Family], notes: list[Note]) -> bool:
    count = sum(len(family.owned) + len(family.trials) for family in families)
    logs = f"{len(families):,} matching logs, {count:,} with those that they own"
    kept = f", and {len(notes):,} notes whose logs are gone" if notes else ""
    sys.stderr.write(f"Delete {logs}{kept}? [y/N] ")
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")
