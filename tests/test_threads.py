"""Users' blocking calls reuse threads, and never wait for one."""

import asyncio
import contextvars
import os
import threading
import time
import weakref

import pytest

from elsai import _threads
from elsai._threads import in_own_thread


def test_calls_in_a_row_share_a_thread_and_not_their_context():
    variable = contextvars.ContextVar("variable", default="unset")

    def call():
        seen = variable.get()
        variable.set("set by a call")
        return threading.current_thread(), threading.current_thread().name, seen

    async def main():
        return [await in_own_thread(call, name) for name in ("one", "two")]

    [(first, *one), (second, *two)] = asyncio.run(main())
    assert first is second is not threading.current_thread()
    assert (one, two) == (["one", "unset"], ["two", "unset"])


def test_more_calls_than_there_are_idle_threads_all_run_at_once():
    meeting = threading.Barrier(200, timeout=30)

    async def main():
        for _ in range(2):
            arrivals = await asyncio.gather(*(in_own_thread(meeting.wait, "meet") for _ in range(200)))
            assert sorted(arrivals) == list(range(200))

    asyncio.run(main())
    assert len(_threads._idle_threads) < 100


def test_a_call_that_was_quick_and_is_now_stuck_holds_up_neither_a_cancel_nor_the_next_call():
    may_return = threading.Event()

    async def main():
        await in_own_thread(int, "moody")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(in_own_thread(may_return.wait, "moody"), 0.01)
        assert await in_own_thread(lambda: "next", "moody") == "next"

    try:
        asyncio.run(main())
    finally:
        may_return.set()


def test_no_call_is_lost_while_idle_threads_end(monkeypatch):
    monkeypatch.setattr(_threads, "_IDLE_SECONDS", 0.0001)

    async def main():
        for number in range(1000):
            assert await in_own_thread(number.__abs__, "abs") == number
            await in_own_thread(lambda: time.sleep(0.0002), "about as long as is waited")

    asyncio.run(main())


def test_an_idle_thread_keeps_no_result_alive():
    class Result:
        pass

    was_freed = threading.Event()
    weakref.finalize(asyncio.run(in_own_thread(Result, "result")), was_freed.set)
    assert was_freed.wait(10)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    asyncio.run(in_own_thread(int, "before"))
    if (child := os.fork()) == 0:
        try:
            os._exit(asyncio.run(asyncio.wait_for(in_own_thread(lambda: 7, "after"), 10)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
