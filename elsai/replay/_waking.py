"""What an unfinished run waits for, and who is to wake it, for the terminal and the viewer."""

from elsai._util.text import brief
from elsai.core.data.durations import in_words
from elsai.core.data.frozen import to_json
from elsai.core.loop.waiting import due_at, needs_waking
from elsai.core.machine import DONE, RETRYING
from elsai.core.state import State
from elsai.runtime.output.results import waking_agent
from elsai.stores.contract import Head


def who_wakes(head: Head, state: State) -> str | None:
    """Say who is to wake a run, if it rests until a time or a signal."""
    if state.phase is DONE or head.seq != state.seq or head.listed_status in ("running", "stuck"):
        return None
    if due_at(state) is None and not needs_waking(state):
        return None
    if (caller := state.current.calling_log) is not None:
        return f"It is woken through its caller, log {caller}."
    agent = waking_agent(head, state)
    if agent is None:
        return "No worker will wake it. Only a resume does."
    return f"A worker that serves {agent} wakes it."


def backoff_text(state: State) -> str | None:
    """Say when a model call that has failed is tried again."""
    next_try = due_at(state) if state.phase is RETRYING else None
    return None if next_try is None else f"the model call waits until {in_words(next_try)} to try again"


def held_signals(state: State, width: int) -> list[tuple[int, str]]:
    """Give the `seq` of each signal that no wait has taken yet, and its name and value."""
    held = {} if state.phase is DONE else state.current.signals
    return sorted(
        (signal.seq, brief(f"{to_json(name)}: {to_json(signal.content['value'])}", width))
        for name, signals in held.items()
        for signal in signals
    )
