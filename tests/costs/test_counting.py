"""The counts are of elsai's own calls, and a cost that has grown is named."""

import asyncio
import json
import threading

import pytest

from elsai._concurrency.waiters import Waiters
from elsai.core.data.messages import tool_uses
from tests.costs import counting
from tests.costs.counting import assert_costs_as_recorded, counting_calls


def test_only_elsais_functions_count_in_any_thread_and_no_comprehension_does():
    with counting_calls() as calls:
        thread = threading.Thread(target=tool_uses, args=[{"content": []}])
        thread.start()
        thread.join()
        tool_uses(json.loads('{"content": []}'))
    assert calls == {"elsai.core.data.messages:tool_uses": 2}


def test_a_coroutine_counts_once_though_it_waits():
    async def wait_twice():
        waiters = Waiters()
        answers = iter([False, False, True])
        waiting = asyncio.create_task(waiters.until(lambda: next(answers)))
        while not waiting.done():
            waiters.wake()
            await asyncio.sleep(0)

    with counting_calls() as calls:
        asyncio.run(wait_twice())
    assert calls["elsai._concurrency.waiters:Waiters.until"] == 1


def test_a_sum_that_has_moved_fails_with_what_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "_RECORDED", tmp_path)
    monkeypatch.setenv(counting.RECORD, "1")
    assert_costs_as_recorded("work", {"old": 60, "kept": 40})
    monkeypatch.delenv(counting.RECORD)

    assert_costs_as_recorded("work", {"renamed": 60, "kept": 40})
    with pytest.raises(AssertionError, match=r"grown from 100 to 101:\n +\+1  new\nIf"):
        assert_costs_as_recorded("work", {"old": 60, "kept": 40, "new": 1})
    with pytest.raises(AssertionError, match=r"shrunk from 100 to 90:\n +-10  old\nIf"):
        assert_costs_as_recorded("work", {"old": 50, "kept": 40})
