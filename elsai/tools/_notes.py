"""Notes, as an agent is given them. `runtime/definition/notes.py` has their tools."""

from collections.abc import Sequence

from elsai.core.data.labels import freeze_labels
from elsai.errors import ConfigError

_MOST_NOTES = 1000


class Notes:
    """Put it in `tools=`, and the agent keeps a notebook on each person, with `remember` and `forget`.

    `per` is the label that says whose notebook a session has, or a list of such labels. A `tenant` label
    always counts too. A notebook holds `max_notes` notes, of up to 500 characters each.

    `max_notes` is at most 1,000. When the notebook is full, the model is asked to merge or forget. It follows
    the system prompt, as it stood at the invocation's first model call, and is logged as `Settings.briefing`.
    A sub-agent goes by the top-level log's labels. After a handoff, only a member with `Notes` is shown them.

    Sessions never wait for each other. If two replace one note at once, both new notes stand, and if several
    take the last place, the notebook is over its limit until there is room.

    Erasing a log takes the notes that it wrote, and those that it replaced stay gone. What a fork, an import
    or a trial writes or removes is seen only by itself. An export carries no notebook.
    """

    def __init__(self, per: str | Sequence[str], *, max_notes: int = 50) -> None:
        keys = [per] if isinstance(per, str) else per
        if not (isinstance(keys, list | tuple) and keys and all(isinstance(key, str) for key in keys)):
            raise ConfigError(f"per is a label's key, such as 'caller', or a list of keys, not {per!r:.60}.")
        if type(max_notes) is not int or not 0 < max_notes <= _MOST_NOTES:
            raise ConfigError(f"max_notes is a number from 1 to {_MOST_NOTES:,}, not {max_notes!r:.60}.")
        self.per = tuple(freeze_labels(dict.fromkeys(keys, "")))
        self.max_notes = max_notes

    def __repr__(self) -> str:
        return f"Notes(per={list(self.per)!r})"
