"""Going back at the terminal, and showing what an agent has done to its files."""

import sys
from typing import Any, NamedTuple

from elsai._util.text import brief
from elsai._workspace.snapshots.diffs import diffs_of
from elsai._workspace.snapshots.trees import Changes, Difference, Trees
from elsai.agent._agent import Agent, session_of
from elsai.cli._app import note, say
from elsai.cli._file_steps import coloured
from elsai.core.events import FilesChangedEvent, file_changes_in
from elsai.core.loop.repeats import each_once
from elsai.replay._describe import paths_text
from elsai.subscribers._files import in_colour


class Rewound(NamedTuple):
    """What a rewind has done. It has gone to `before` an invocation, and `not_undone` names tools."""

    before: int
    not_undone: list[str]
    restored: list[FilesChangedEvent]

    def report(self) -> None:
        """Say what has become of the files, and of the world."""
        for event in self.restored:
            note(f"Files put back: {brief(paths_text(event), 400)}.")
        if self.not_undone:
            note(f"Not undone: the calls to {brief(', '.join(self.not_undone), 400)}.")


def go_back(agent: Agent[Any], before: int | None, *, files: bool) -> Rewound:
    """Rewind."""
    seq = agent.store.head(agent.session_id).seq
    agent.rewind(before=before, files=files)
    state = session_of(agent).state()
    changes = file_changes_in(agent.store.read(agent.session_id, seq))
    return Rewound(
        state.discarded[-1].first,
        list(dict.fromkeys(call.name for call in each_once(state.recorded))),
        [event for event in changes if event.cause == "rewind"],
    )


def show_agents_changes(agent: Agent[Any]) -> None:
    """Print each file that an agent has changed, from before it first did so to how it has left it."""
    trees = Trees(agent.store)
    by_workspace: dict[str, Changes] = {}
    for event in file_changes_in(agent.log):
        so_far = by_workspace.setdefault(event.workspace, {})
        if event.cause == "outside":
            continue
        for path, (old, new) in trees.changes(event.previous, event.tree).items():
            first = so_far.pop(path).old if path in so_far else old
            if first != new:
                so_far[path] = Difference(first, new)

    if not any(by_workspace.values()):
        note("The agent has changed no file." if by_workspace else "This session has no files.")
    for name, changes in by_workspace.items():
        if changes and len(by_workspace) > 1:
            say(f"In the workspace {name}:")
        for diff in diffs_of(changes, agent.store):
            lines = diff.text().split("\n")
            sys.stdout.write("\n".join(map(coloured, lines) if in_colour(sys.stdout) else lines) + "\n")
    sys.stdout.flush()
