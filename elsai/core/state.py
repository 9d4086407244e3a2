"""What a log adds up to.

Only `evolve` changes a state. It holds all that `decide` needs, so a run can go on from any event. Its
fields are declared in `loop`, beside the code that uses them:

    common.py   the history, `current` (the latest invocation) and `ending` (how that ends)
    model.py    `model`, the latest reply
    queue.py    `queue`, the sent messages that wait their turn
    shown.py    `shown`, what requests have besides the history: revealed tools, skills, added text
    tools.py    `batch`, the tool calls of that reply
    steps.py    `workflow`, the steps of a workflow that are in no open batch
    trim.py     `trim`, a cut of the history that is under way
    retry.py    `retry`, a failed model call and its backoff
"""

from attrs import define

from elsai.core.header import Phase
from elsai.core.loop.model import ModelState
from elsai.core.loop.tools import ToolsState


@define(slots=False)
class State(ModelState, ToolsState):
    """The fold of one log."""

    @property
    def is_at_rest(self) -> bool:
        """Whether it is between invocations, wholly understood, and holds no steps for a retry."""
        return self.phase is Phase.DONE and self.newer is None and self.workflow is None
