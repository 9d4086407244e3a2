"""One workspace, kept in step with the top-level log while that runs. All its sub-agents use this one.

A change takes the lock, logs what others have changed, does the work, and logs what that has changed. The
lock is let go if a commit takes over a second, so a stalled run holds up no other.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from elsai._concurrency.threads import in_io_thread, to_its_end
from elsai._workspace.git_secrets import hiding_git_secrets
from elsai._workspace.patterns import any_matcher, matcher
from elsai._workspace.snapshots.aliases import aliases_in
from elsai._workspace.snapshots.call_marks import Call
from elsai._workspace.snapshots.restoring import restore
from elsai._workspace.snapshots.trees import Changes, Trees, require_within_limits, with_changes
from elsai._workspace.view import View
from elsai.core.data.frozen import escape_surrogates
from elsai.core.events import FilesChangedEvent
from elsai.errors import ConfigError
from elsai.runtime.definition.kit import Addition, Home, RecordedChange
from elsai.runtime.files.places import Place, PrivateFolder, UsersFolder
from elsai.runtime.files.recorded import changes_to
from elsai.runtime.files.snapshots import Snapshots
from elsai.runtime.files.store_files import patterns_of_the_stores, require_no_link_to, take_the_journals_name
from elsai.tools._workspace import Workspace

_SECRETS = ".env*"
_SHOWN_AS = "/workspace"
_SECONDS_BETWEEN_TRIES = 0.02
_SECONDS_TO_KEEP_OTHERS_WAITING = 1


class Changed(NamedTuple):
    """What a call that may write has returned or raised, and what it has changed."""

    outcome: object
    changes: Changes


class OpenWorkspace:
    """Calls that may write take turns, and each has its changes logged before the next begins."""

    def __init__(self, name: str, options: Workspace, home: Home) -> None:
        self._name = name
        self._options = options
        self._home = home
        self._trees = Trees(home.store)
        self._turn = asyncio.Lock()
        self._opened: Place | None = None
        self._is_ready = False

    @property
    def is_private(self) -> bool:
        """Whether it is gone with the run, apart from what the log has."""
        return isinstance(self._opened, PrivateFolder)

    async def prepare(self) -> list[Addition]:
        """Give what the log has yet to hear of, so that it has the files as an invocation finds them."""
        async with self._locked() as place:
            snapshots = self._snapshots()
            await to_its_end(place.catch_up, snapshots)
            await to_its_end(snapshots.entries)  # which refuses a log that has come without its files
            return snapshots.additions

    def require_the_same_folder(self, options: Workspace) -> None:
        """Refuse an agent that has this one's name, and would work in a folder that it was not given."""
        own, other = self._options.path, options.path
        if own is not None and other is not None and other.resolve() != own.resolve():
            raise ConfigError(f"{self._options!r} and {options!r} cannot both have the name {self._name!r}.")

    async def view_to_read(self, options: Workspace) -> View:
        """Give the files for a call that only reads. It need not wait for one that writes."""
        self._home.top.require_running()
        if not self._is_ready:
            async with self._locked() as place:
                await self._get_ready(place, must_catch_up=self._tree is None)
        return await in_io_thread(self._view, options)

    async def change(
        self, options: Workspace, call_for: Callable[[View], Call], work: Callable[[View], Awaitable[object]]
    ) -> Changed:
        """Do a call's work, and log what it has changed. If it is cancelled, a later call logs that."""
        async with self._locked() as place:
            await self._get_ready(place, must_catch_up=True)
            view = await to_its_end(self._view, options)
            call = await to_its_end(call_for, view)
            snapshots = self._snapshots()
            try:
                outcome = await _outcome_of(partial(work, view), place, call, snapshots)
                changes = await to_its_end(place.take_changes, snapshots, call)
                await self._record(place, snapshots.additions)
            except BaseException:
                self._is_ready = False
                raise
            place.note_logged()
            return Changed(outcome, changes)

    def redo(self, recorded: Iterable[RecordedChange]) -> None:
        """As a call's work, change a private folder as a recorded call did. This blocks."""
        assert isinstance(self._opened, PrivateFolder), "only a trial has recorded calls"
        entries = self._trees.entries(self._tree)
        for change in recorded:
            changes = changes_to(entries, change)
            entries = with_changes(entries, changes)
            require_within_limits(entries)
            restore(self._opened.root, changes, change.source)

    async def changes_by(self, idempotency_key: str) -> Changes:
        """Give what a call had changed by the time that it was cut off."""
        async with self._locked() as place:
            await self._get_ready(place, must_catch_up=True)
        return await in_io_thread(self._logged_changes_by, idempotency_key)

    async def aclose(self) -> None:
        """Wait for a call that was cancelled to end its processes, and then clear up."""
        async with self._turn:
            if self._opened is not None:
                await in_io_thread(self._opened.close)

    @property
    def _latest(self) -> FilesChangedEvent | None:
        return self._home.top.state.workspaces.get(self._name)

    @property
    def _tree(self) -> str | None:
        return None if self._latest is None else self._latest.tree

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[Place]:
        async with self._turn:
            self._home.top.require_running()
            place = self._opened = self._opened or await to_its_end(self._open)
            await _lock(place)
            try:
                yield place
            finally:
                place.unlock()

    async def _record(self, place: Place, additions: list[Addition]) -> bool:
        """Have events logged, and say whether the lock is still held.

        The run may be held up for any time, as by its stream's reader. Other sessions must not be.
        """
        has_let_go = asyncio.Event()

        def let_go() -> None:
            place.unlock()
            has_let_go.set()

        timer = asyncio.get_running_loop().call_later(_SECONDS_TO_KEEP_OTHERS_WAITING, let_go)
        try:
            await self._home.top.record(additions)
        finally:
            timer.cancel()
        return not has_let_go.is_set()

    async def _get_ready(self, place: Place, *, must_catch_up: bool) -> None:
        while must_catch_up:
            snapshots = self._snapshots()
            await to_its_end(place.catch_up, snapshots)
            if await self._record(place, snapshots.additions):
                break
            await _lock(place)
        if not self._is_ready:
            await to_its_end(lambda: place.make_ready(self._trees.entries(self._tree)))
            self._is_ready = True

    def _open(self) -> Place:
        home, options = self._home, self._options
        source = options.path or options.template
        root = None if source is None else source.resolve()
        self._hidden = (_SECRETS, *options.hidden, *patterns_of_the_stores(root, home.store, home.source))
        if root is None:
            return PrivateFolder(None, self._hidden, home.store)
        is_in_place = options.path is not None and not home.is_a_copy()
        if not root.is_dir():
            if is_in_place or self._tree is None:
                raise ConfigError(f"The workspace {root} is not a folder.")
            return PrivateFolder(None, self._hidden, home.store)
        if is_in_place:
            _require_a_name_that_can_be_logged(root)
            _require_no_private_files(root, self._latest, home.log)
        if is_in_place and not options.read_only:
            require_no_link_to(home.store, root)
            take_the_journals_name(root, home.store)
        folder = UsersFolder(root, self._hidden, home.store, home.log)
        return folder if is_in_place else PrivateFolder(folder, self._hidden, home.store)

    def _snapshots(self) -> Snapshots:
        assert self._opened is not None, "it is locked"
        folder = None if self.is_private else str(self._opened.root)
        if folder is not None:
            _require_one_name(self._name, self._opened.root, self._home.top.state.workspaces, self._home.log)
        blank = FilesChangedEvent(workspace=self._name, tree="", folder=folder, hidden=self._hidden)
        return Snapshots(self._home.store, self._trees, self._latest, blank)

    def _view(self, options: Workspace) -> View:
        """Agents that share the files may differ in what they hide, and in what they may change."""
        assert self._opened is not None, "it is ready"
        entries = self._trees.entries(self._tree)
        mounted = self._opened.mounts_for(entries)
        left_out = {path: entry for path, entry in entries.items() if entry.is_left_out}
        aliases = aliases_in(left_out)
        if self.is_private:
            left_out = {path: entry for path, entry in left_out.items() if path in mounted}
        is_writable = matcher(() if self.is_private else options.writable)
        others = frozenset(path for path, entry in left_out.items() if not entry.is_the_agents)
        is_hidden = any_matcher(self._hidden, (_SECRETS, *options.hidden), aliases)
        path = None if self._home.is_for_an_outsider else options.path
        return View(
            root=self._opened.root,
            shown_as=_SHOWN_AS if path is None else str(path.resolve()),
            is_hidden=hiding_git_secrets(is_hidden, others, options.hidden),
            left_out=left_out.keys(),
            read_only={path for path in others if not (is_writable(path) or is_writable(f"{path}/"))},
            linked_elsewhere=self._opened.linked_elsewhere,
            mounted=mounted,
        )

    def _logged_changes_by(self, idempotency_key: str) -> Changes:
        changes: Changes = {}
        for event in self._home.store.read(self._home.log):
            if isinstance(event, FilesChangedEvent) and event.idempotency_key == idempotency_key:
                changes |= self._trees.changes(event.previous, event.tree)
        return changes


async def _lock(place: Place) -> None:
    while not place.lock_if_free():
        await asyncio.sleep(_SECONDS_BETWEEN_TRIES)


async def _outcome_of(
    work: Callable[[], Awaitable[object]], place: Place, call: Call, snapshots: Snapshots
) -> object:
    """Give what a call returns or raises. After a cancel, find its changes before anybody adds to them."""
    try:
        with place.during(call, snapshots):
            return await work()
    except Exception as error:
        return error
    except asyncio.CancelledError:
        with suppress(Exception):
            await to_its_end(place.take_changes, snapshots, call)
        raise


def _require_no_private_files(root: Path, latest: FilesChangedEvent | None, log: str) -> None:
    """A private workspace's files would else be logged as gone."""
    if latest is not None and latest.folder is None:
        raise ConfigError(
            f"Log {log!r} has a private workspace, and this agent works in {root}. Begin a new session, "
            "or give its workspace another name."
        )


def _require_one_name(name: str, root: Path, logged: Mapping[str, FilesChangedEvent], log: str) -> None:
    """Each name's changes would else be a stranger's to the other."""
    for other, latest in logged.items():
        if other != name and latest.folder == str(root):
            raise ConfigError(
                f"Log {log!r} knows the folder {root} as the workspace {other!r}, and so not as {name!r}. "
                f"Give all that work in it name={other!r}."
            )


def _require_a_name_that_can_be_logged(root: Path) -> None:
    if (shown := escape_surrogates(str(root))) != str(root):
        raise ConfigError(f"The path of the workspace {shown} is not UTF-8. Rename it.")
