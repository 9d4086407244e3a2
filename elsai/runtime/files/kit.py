"""The kit behind `Workspace`: its tools, and what the model is told of their calls."""

import asyncio
import logging
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakKeyDictionary

from elsai._concurrency.threads import in_io_thread, to_its_end
from elsai._workspace.file_tools.editing import edit_file, write_file
from elsai._workspace.file_tools.reading import Seen, read_file
from elsai._workspace.file_tools.searching import find_files, grep
from elsai._workspace.paths import RefusedError, resolve
from elsai._workspace.snapshots.call_marks import PERHAPS_REMOVED, Call
from elsai._workspace.snapshots.trees import Changes
from elsai._workspace.tool_specs import SPECS
from elsai._workspace.view import MAX_FILE_BYTES, View
from elsai.core.data.frozen import FrozenDict, escape_surrogates
from elsai.errors import ConfigError
from elsai.runtime.definition.kit import Addition, Home, Kit, KitCall, KitTool
from elsai.runtime.files.names import DEFAULT_NAME, OPEN_SHELL, WORKSPACE
from elsai.runtime.files.open_workspace import OpenWorkspace
from elsai.runtime.files.snapshots import listed, named_paths
from elsai.tools._tool import Marked, UnknownOutcomeError
from elsai.tools._workspace import Workspace, shell_of

_READING_TOOLS = ("read_file", "find_files", "grep")
_WRITING_TOOLS = ("write_file", "edit_file")

logger = logging.getLogger("elsai")

_first_owners: WeakKeyDictionary[Workspace, str] = WeakKeyDictionary()


class WorkspaceKit(Kit):
    """An agent's `Workspace`."""

    name = WORKSPACE

    def __init__(self, options: Workspace, agent_name: str | None) -> None:
        self.options = options
        self._first_owner = _first_owners.setdefault(options, agent_name or "")
        self.tools = [KitTool(self, name, *SPECS[name], read_only=True) for name in _READING_TOOLS]
        if not options.read_only:
            self.tools += [KitTool(self, name, *SPECS[name]) for name in _WRITING_TOOLS]
        if (terms := shell_of(options)) is not None:
            shell = KitTool(self, "shell", *terms.shell.spec, approval=terms.needs_approval)
            shell.kit_name = WORKSPACE if terms.is_sealed else OPEN_SHELL
            shell.reaches_outside = not terms.is_sealed
            self.tools.append(shell)

    @property
    def is_shared_by_all_sessions(self) -> bool:
        """Whether they all write in one folder."""
        return self.options.path is not None and not self.options.read_only

    def obstacles(self) -> list[str]:
        """Look for its folder, and try its shell."""
        found = []
        folder = self.options.path or self.options.template
        if folder is not None and not folder.is_dir():
            found.append(f"The workspace {folder} is not a folder.")
        if (terms := shell_of(self.options)) is not None:
            try:
                terms.shell.require_usable()
            except ConfigError as error:
                found.append(str(error))
        return found

    def open(self, home: Home) -> "_OpenTools":
        """Give its tools, for one log of a conversation."""
        return _OpenTools(self.options, home, self._name_in(home))

    def _name_in(self, home: Home) -> str:
        """Give what the log knows it by, which must be the same in every process."""
        options = self.options
        for kit in home.top.kits:
            if isinstance(kit, WorkspaceKit) and _are_the_same(kit.options, options):
                return kit.options.name or DEFAULT_NAME
        if options.name is not None:
            return options.name
        if options.path is None:
            return f"of {self._first_owner}"
        return escape_surrogates(str(options.path.resolve()))


def _are_the_same(one: Workspace, other: Workspace) -> bool:
    if one.path is None or other.path is None:
        return one is other
    return one.path.resolve() == other.path.resolve()


def _what_it_had_done(changes: Changes) -> str:
    doubtful = {path: each for path, each in changes.items() if each.new == PERHAPS_REMOVED}
    certain = {path: each for path, each in changes.items() if path not in doubtful}
    sentences = []
    if certain:
        sentences.append(f"It had changed {listed(named_paths(certain))}.")
    if doubtful:
        sentences.append(f"It or somebody else has removed {listed(named_paths(doubtful))}.")
    return " ".join(sentences)


class _OpenTools:
    """The calls of one log run in the order in which the model has asked for them."""

    def __init__(self, options: Workspace, home: Home, name: str) -> None:
        self._options = options
        self._is_for_an_outsider = home.is_for_an_outsider
        self._workspace = home.top.shared((WORKSPACE, name), partial(OpenWorkspace, name, options, home))
        self._workspace.require_the_same_folder(options)
        self._turn = asyncio.Lock()
        self._seen: dict[str, str] = {}  # in this run, by calls whose results may be yet to be logged

    async def prepare(self) -> list[Addition]:
        """Refuse a shell that could not be confined, and look at the files."""
        with self._keeping_paths_from_outsiders():
            if (terms := shell_of(self._options)) is not None:
                await in_io_thread(terms.shell.require_usable)
            return await self._workspace.prepare()

    async def briefing(self) -> str:
        """Its tools say all that there is to."""
        return ""

    async def call(self, call: KitCall) -> object:
        """Run a call. A refusal is its result."""
        async with self._turn:
            try:
                with self._keeping_paths_from_outsiders():
                    outcome = await (self._read(call) if call.name in _READING_TOOLS else self._write(call))
            except RefusedError as refusal:
                return {"status": "error", "content": [{"text": escape_surrogates(str(refusal))}]}
        if not isinstance(outcome, Seen):
            return outcome
        seen = {escape_surrogates(outcome.path): outcome.sha256}
        self._seen |= seen
        return Marked(outcome.result, seen=FrozenDict(seen), lasting=outcome.lasting)

    @contextmanager
    def _keeping_paths_from_outsiders(self) -> Iterator[None]:
        """These errors name this machine's folders, so on a shared server they go only to its own log."""
        try:
            yield
        except (ConfigError, OSError):
            if not self._is_for_an_outsider:
                raise
            logger.exception("A workspace cannot be used.")
            raise ConfigError("The workspace cannot be used. The server's log says why.") from None

    async def _read(self, call: KitCall) -> object:
        view = await self._workspace.view_to_read(self._options)
        given = call.arguments
        if call.name == "read_file":
            return await in_io_thread(read_file, view, given["path"], given.get("offset"), given.get("limit"))
        if call.name == "grep":
            return await in_io_thread(grep, view, given["pattern"], given.get("path"))
        return await in_io_thread(find_files, view, given["pattern"])

    async def _write(self, call: KitCall) -> object:
        if call.logged.times_lost:
            await self._refuse_to_repeat(call)
        key = call.context.idempotency_key

        def call_for(view: View) -> Call:
            return Call(
                key, call.name, None if call.name == "shell" else resolve(view, call.arguments["path"])
            )

        outcome, changes = await self._workspace.change(self._options, call_for, partial(self._work, call))
        if isinstance(outcome, Exception):
            raise outcome
        if isinstance(outcome, str) and (lost := self._not_kept(changes)):
            return f"{outcome}\n{lost}"
        return outcome

    async def _work(self, call: KitCall, view: View) -> object:
        if call.recorded is not None:
            await to_its_end(self._workspace.redo, call.recorded.changes)
            return call.recorded.result
        given = call.arguments
        if call.name == "shell":
            terms = shell_of(self._options)
            assert terms is not None, "else it would not have that tool"
            return await terms.shell.run(view, given["command"], given.get("timeout"))
        seen = ChainMap(self._seen, call.state.seen_files)
        if call.name == "write_file":
            return await to_its_end(write_file, view, given["path"], given["content"], seen)
        replace_all = bool(given.get("replace_all"))
        return await to_its_end(edit_file, view, given["path"], given["old"], given["new"], replace_all, seen)

    async def _refuse_to_repeat(self, call: KitCall) -> None:
        """A call that was cut off runs again only if it has surely done nothing. Else the model is told."""
        changes = await self._workspace.changes_by(call.context.idempotency_key)
        terms = shell_of(self._options)
        was_only_forked = call.logged.inherited and call.logged.times_lost == 1
        may_run_again = call.name != "shell" or (was_only_forked and terms is not None and terms.is_sealed)
        if changes:
            raise UnknownOutcomeError(f"The call was cut off. {_what_it_had_done(changes)}")
        if not may_run_again:
            raise UnknownOutcomeError("The call was cut off. No file is changed by it.")

    def _not_kept(self, changes: Changes) -> str | None:
        """Name what a call has made that no snapshot has, though one would expect it to."""
        is_private = self._workspace.is_private
        kinds = ("unstored", "ignored") if is_private else ("unstored",)
        lost = {path: each for path, each in changes.items() if each.new and each.new.kind in kinds}
        if not lost:
            return None
        fate = "will be gone after this turn" if is_private else "cannot be rewound to"
        return (
            f"[No snapshot has {listed(named_paths(lost))}, which {fate}. Snapshots leave out what is "
            f"hidden, unreadable, special or too much, and files over {MAX_FILE_BYTES // 10**6} MB.]"
        )
