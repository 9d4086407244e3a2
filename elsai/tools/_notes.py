"""Notes, as an agent is given them. `runtime/definition/notes.py` has their tools."""

from collections.abc import Sequence

from elsai.core.data.labels import TENANT_LABEL, freeze_labels
from elsai.errors import ConfigError

_MOST_NOTES = 1000


class Notes:
    """Put it in `tools=`, and the agent keeps a notebook on each person, with `remember` and `forget`.

    `per` is the label that says whose notebook a session has, or a list of such labels. A `tenant` label
    always counts too. `across` names those that make no difference, such as a ticket's. A session that was
    begun with any other is refused, except for those that a schedule or the console's chat adds by itself.
    A notebook holds `max_notes` notes, of up to 500 characters each.

    `max_notes` is at most 1,000. When the notebook is full, the model is asked to merge or forget. It follows
    the system prompt, as it stood at the invocation's first model call, and is logged as `Settings.briefing`.
    A sub-agent goes by the top-level log's labels. After a handoff, only a member with `Notes` is shown them.

    Sessions never wait for each other. If two replace one note at once, both new notes stand, and if several
    take the last place, the notebook is over its limit until there is room.

    Erasing a log takes the notes that it wrote, and those that it replaced stay gone. What a fork, an import
    or a trial writes or removes is seen only by itself. An export carries no notebook.
    """

    def __init__(
        self, per: str | Sequence[str], *, across: str | Sequence[str] = (), max_notes: int = 50
    ) -> None:
        self.per = _keys_in("per", per)
        self.across = _keys_in("across", across)
        if not self.per:
            raise ConfigError("per is a label's key, such as 'caller', or a list of at least one.")
        for key in self.across:
            if key in (*self.per, TENANT_LABEL):
                raise ConfigError(f"Each {key} has its own notes, so {key!r} cannot be in across.")
        if type(max_notes) is not int or not 0 < max_notes <= _MOST_NOTES:
            raise ConfigError(f"max_notes is a number from 1 to {_MOST_NOTES:,}, not {max_notes!r:.60}.")
        self.max_notes = max_notes

    def __repr__(self) -> str:
        return f"Notes(per={list(self.per)!r})"


def _keys_in(option: str, given: str | Sequence[str]) -> tuple[str, ...]:
    keys = [given] if isinstance(given, str) else given
    if not (isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)):
        raise ConfigError(f"{option} is a label's key, or a list of keys, not {given!r:.60}.")
    return tuple(freeze_labels(dict.fromkeys(keys, "")))
