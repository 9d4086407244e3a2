"""A recorded log together with its sub-agents' logs, at every depth. No run needs this."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from attrs import frozen

from elsai.core import events as e
from elsai.core.child_names import ChildLog, child_logs_in, last_fork_of, opening_of
from elsai.core.data.frozen import FrozenList
from elsai.core.loop.rewind import rewound_in
from elsai.stores import Store

if TYPE_CHECKING:
    from elsai._workspace.snapshots.trees import BlobSource

FindLog: TypeAlias = Callable[[str], Sequence[e.Event]]
"""Gives the events of the log of this name, or none."""


class _NoBlobs:
    def blobs(self, hashes: Collection[str]) -> dict[str, bytes]:
        return {}


NO_BLOBS: "BlobSource" = _NoBlobs()
"""The files of a log that has come as events alone."""


@frozen(eq=False)
class LogTree:
    """A log, and its sub-agents' by the `seq` of the `ToolStartedEvent` that began each.

    `missing` names those that were not found, and `store` is where it can be opened, if anywhere.
    """

    events: Sequence[e.Event]
    children: Mapping[int, "LogTree"]
    missing: tuple[str, ...] = ()
    store: Store | None = None
    borrowed: frozenset[int] = frozenset()
    """In a fork, the keys of the children that are its source's."""
    others: tuple["LogTree", ...] = ()
    """Those of sub-agents that no call's result rests on: replaced by an edit or a fork, or never named."""
    blobs: "BlobSource" = NO_BLOBS
    """What has the files of its workspaces."""

    @classmethod
    def of(
        cls,
        events: Sequence[e.Event],
        find: FindLog,
        store: Store | None = None,
        blobs: "BlobSource" = NO_BLOBS,
    ) -> "LogTree":
        """Read a log's sub-agents, at every depth. This may block."""
        seen = {events[0].session_id}

        def tree_under(name: str) -> LogTree | None:
            seen.add(name)
            log = find(name)
            return tree_of(log) if log else None

        def tree_of(log: Sequence[e.Event]) -> LogTree:
            named = list(child_logs_in(log))
            children = {}
            missing = []
            for seq, name in _last_of_each_call(named).items():
                if name in seen:  # a step that was retried goes on in the same log
                    continue
                if child := tree_under(name):
                    children[seq] = child
                else:
                    missing.append(name)
            others = (tree_under(each.name) for each in named if each.name not in seen)
            return cls(log, children, tuple(missing), store, others=tuple(filter(None, others)), blobs=blobs)

        return tree_of(events)

    @classmethod
    def read(cls, store: Store, session_id: str) -> "LogTree | None":
        """Read a stored log, if there is one of that name. This blocks."""
        find = finder_in(store)
        events = find(session_id)
        return cls.of(events, find, store, store) if events else None

    @property
    def session_id(self) -> str:
        """The name of the log."""
        return self.events[0].session_id

    @property
    def agent_name(self) -> str | None:
        """The name of the agent that began it."""
        opening = opening_of(self.events)
        return None if opening is None else opening.agent_name

    @cached_property
    def forked_at(self) -> int:
        """The `seq` of its last fork, or 0. The events before that are another log's."""
        return last_fork_of(self.events)

    @cached_property
    def rewound(self) -> set[int]:
        """The `seq` of each event that a rewind has discarded."""
        return rewound_in(self.events)

    def standing(self, until: int | None = None) -> list[e.Event]:
        """List those of its first events that no rewind has discarded."""
        return [event for event in self.events[:until] if event.seq not in self.rewound]

    def missing_since_fork(self) -> list[str]:
        """Name those of the `missing` that it called itself, and that are not its source's."""
        called = _last_of_each_call(child_logs_in(self.events[self.forked_at :]))
        standing = {name for seq, name in called.items() if seq not in self.rewound}
        return [name for name in self.missing if name in standing]

    def lacks_logs(self) -> bool:
        """Whether a sub-agent's log is missing, at any depth."""
        return any(tree.missing for tree in self.trees())

    def replies(self) -> dict[int, e.AfterModelCallEvent]:
        """Give the whole replies that stand, and no summary, by the `seq` of their `BeforeModelCallEvent`."""
        found = {}
        opening = None
        for event in self.standing():
            if isinstance(event, e.BeforeModelCallEvent):
                opening = event if event.summary is None else None
            elif isinstance(event, e.AfterModelCallEvent) and opening is not None:
                if event.error is None and event.stop_reason != "cancelled":
                    found[opening.seq] = event
                opening = None
        return found

    def trees(self) -> Iterator["LogTree"]:
        """Give itself, and its sub-agents' at every depth."""
        yield self
        for child in self.children.values():
            yield from child.trees()

    def all_logs(self) -> Iterator[Sequence[e.Event]]:
        """Give the events of each of its `trees`, and of the `others` too."""
        yield self.events
        for tree in (*self.children.values(), *self.others):
            yield from tree.all_logs()

    def own_trees(self) -> Iterator["LogTree"]:
        """Give those of its `trees` that are not borrowed."""
        yield self
        for seq, child in self.children.items():
            if seq not in self.borrowed:
                yield from child.own_trees()

    def walk(self, until: int | None = None) -> Iterator[e.Event]:
        """Give its first events that stand, with all of a sub-agent's just after the one that began it."""
        for event in self.standing(until):
            yield event
            if event.seq in self.children:
                yield from self.children[event.seq].walk()


def finder_in(store: Store) -> FindLog:
    """Give the function that finds logs in a store."""
    return lambda session_id: FrozenList(store.read(session_id))


def _last_of_each_call(logs: Iterable[ChildLog]) -> dict[int, str]:
    """Give the name that each call was last given, in the order in which the calls started."""
    names = {log.started_at: log.name for log in logs if log.started_at is not None}
    return dict(sorted(names.items()))
