"""Counting what a piece of work costs, and holding that to the counts in `recorded/`. Nothing is timed."""

import dis
import gc
import os
import sys
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

import elsai

RECORD = "ELSAI_RECORD_COSTS"

_RECORDED = Path(__file__).with_name("recorded")
_PACKAGE = os.path.dirname(elsai.__file__) + os.sep
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")  # which are no calls from Python 3.12 on
_RESUME = dis.opmap["RESUME"]
_MOST_SLACK = 0.03


@contextmanager
def counting_calls():
    """Count the calls of elsai's own functions, by name, in this thread and in those that start within.

    `clear()` the counts to leave out a warm-up. A coroutine or a generator counts once, however often it is
    resumed, since that depends on timing.
    """
    calls = defaultdict(int)
    is_over = False

    def note(frame, event, _):
        code = frame.f_code
        if is_over:
            sys.setprofile(None)
        elif event == "call" and code.co_filename.startswith(_PACKAGE) and _has_just_begun(frame):
            calls[f"{frame.f_globals['__name__']}:{code.co_qualname}"] += 1

    gc.collect()  # or the finalizers of earlier tests would count
    threading.setprofile(note)
    sys.setprofile(note)
    try:
        yield calls
    finally:
        is_over = True
        sys.setprofile(None)
        threading.setprofile(None)


def _has_just_begun(frame):
    if frame.f_code.co_name in _COMPREHENSIONS:
        return False
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    follows_a_yield_or_an_await = argument & 0b11
    return operation == _RESUME and not follows_a_yield_or_an_await


def for_each_more(fewer, more, extra):
    """Give what each of `extra` further units of work costs, from the counts without and with them."""
    return {name: round((more.get(name, 0) - fewer.get(name, 0)) / extra, 2) for name in {*fewer, *more}}


def assert_costs_as_recorded(name, counts):
    """Fail if the counts add up to more than those in `recorded/NAME.txt`, or to clearly less.

    Only the sum is held, so code may be renamed and moved. A saving is recorded too, or the next feature
    could spend it unnoticed.
    """
    counts = Counter({key: count for key, count in counts.items() if count})
    assert counts, "nothing was counted"
    file = _RECORDED / f"{name}.txt"
    if os.environ.get(RECORD):
        file.write_text("".join(f"{counts[key]:g} {key}\n" for key in sorted(counts)), "utf-8")
    lines = [line.split(" ", 1) for line in file.read_text("utf-8").splitlines()]
    recorded = Counter({key: float(count) for count, key in lines})

    before, now = round(recorded.total(), 2), round(counts.total(), 2)
    if before * (1 - _MOST_SLACK) <= now <= before:
        return
    changes = sorted((recorded[key] - counts[key], key) for key in {*recorded, *counts})
    report = [f"{-saved:+8g}  {key}" for saved, key in changes if saved]
    raise AssertionError(
        f"{name} has {'grown' if now > before else 'shrunk'} from {before:g} to {now:g}:\n"
        + "\n".join(report)
        + f"\nIf that is meant, run `{RECORD}=1 tools/test tests/costs`, and commit {file.name}."
    )
