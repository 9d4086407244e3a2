"""What a log adds up to.

Only `evolve` changes a state. It holds all that `decide` needs, so a run can go on from any event. Its
fields are declared in `loop`, beside the code that uses them:

    common.py   the history, `current` (the latest invocation) and `ending` (how that ends)
    model.py    `model`, the latest reply
    queue.py    `queue`, the sent messages that wait their turn
    shown.py    `shown`, what requests have besides the history: revealed tools, skills, added text
    tools.py    `batch`, the tool calls of that reply
    signals.py  `current.signals`, those that wait to be taken
    standing.py `standing`, the approvals that hold for the rest of the session
    rewind.py   `discarded`, and what the next invocation gets of that
    steps.py    `workflow`, the steps of a workflow that are in no open batch
    trim.py     `trim`, a cut of the history that is under way
    retry.py    `retry`, a failed model call and its backoff

No part of a state refers back to what holds it, so its structs need no garbage collector: `gc=False`.
"""

from elsai.core.loop.tools import ToolsState


class State(ToolsState):
    """The fold of one log."""
