"""What the tests of operating deliveries share."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from elsai.hooks import AfterInvocationEvent
from tests.delivery.support import adder
from tests.support import elsai_here


def command(store, *arguments, code=0):
    return elsai_here(*arguments, "--store", store, code=code)


@contextmanager
def being_sent(store):
    """Within this, the subscriber of log "s" is in the middle of event 1. Gives what it has got."""
    has_begun, may_end, got = threading.Event(), threading.Event(), []

    def slow(event):
        has_begun.set()
        may_end.wait(30)
        got.append(event)

    has_run = threading.Event()
    agent = adder(slow, store, session_id="s")
    agent.subscribe(lambda event: has_run.set(), AfterInvocationEvent)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(agent, "go")
        try:
            assert has_begun.wait(30) and has_run.wait(30)
            yield got
        finally:
            may_end.set()
        call.result()
