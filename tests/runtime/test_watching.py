"""Watchers that join at any moment, lag or leave see no gap and no repeat, and the run does not notice."""

import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from pydantic import BaseModel

from elsai import Agent, tool
from elsai import hooks as h
from elsai.errors import ConfigError, ModelError, ModelThrottledError
from elsai.models import TextDelta
from elsai.replay import diff
from elsai.runtime import copy_log
from elsai.stores import MemoryStore, PostgresStore, SQLiteStore
from elsai.stores.contract import Change
from elsai.testing import tool_call
from tests.simulation import FaultyStore
from tests.support import ADD, ROOT, add, of_type, reply, scripted, streamed, wait_until
from tests.worker import clerk, ledger


async def watched(agent, after=None):
    return [item async for item in agent.watch(after)]


def seqs(items):
    return [item["event"].seq for item in items if "event" in item]


def kinds(items):
    return [type(item["event"]) if "event" in item else next(iter(item)) for item in items]


def assert_pieces_make_whole_replies(items):
    """Whatever text a watcher has when a reply joins the history is all of that reply, or else nothing."""
    text = ""
    for item in items:
        text = "" if "reset" in item else text + item.get("data", "")
        if "message" in item:
            assert text in ("", item["message"]["content"][0].get("text"))
            text = ""


class Drips:
    """A model that says each word when it is let, and pauses in between."""

    def __init__(self, words):
        self.words = words
        self.said = asyncio.Queue()
        self.may_go_on = asyncio.Event()

    async def stream(self, request):
        for word in self.words:
            yield TextDelta(word)
            self.said.put_nowait(word)
            await self.may_go_on.wait()
        yield reply("".join(self.words))


def test_a_watcher_gets_what_a_stream_with_events_does(any_store):
    script = [ModelThrottledError("Wait."), ["Let me add.", ADD], "It is 3."]

    async def main():
        agent, _ = scripted(*script, store=any_store)
        run = await agent.start_async("Go.")
        items = await watched(agent)
        assert items[-1] == {"result": await run}
        return items

    assert kinds(asyncio.run(main())) == kinds(streamed(scripted(*script)[0], "Go.", events=True))


def test_a_watcher_waits_for_a_call_whose_task_has_only_just_been_made(any_store):
    async def main():
        agent, _ = scripted("Done.", store=any_store)
        task = asyncio.create_task(agent.invoke_async("Go."))
        assert (await watched(agent))[-1] == {"result": await task}

    asyncio.run(main())


def test_watchers_that_join_at_every_moment_see_no_gap_and_no_repeat(any_store):
    async def say(request):
        await asyncio.sleep(0)
        return ["One two three.", ADD]

    async def main():
        agent, _ = scripted(*[say] * 5, "The end.", store=any_store)
        run = asyncio.ensure_future(await agent.start_async("Go."))
        watchers = []
        while not run.done():
            watchers.append(asyncio.create_task(watched(agent.session(agent.session_id))))
            await asyncio.sleep(0.0005 if any_store.blocking else 0)
        return agent, await asyncio.gather(*watchers)

    agent, all_items = asyncio.run(main())
    assert len(all_items) > 3
    for items in all_items:
        assert [item["event"] for item in items if "event" in item] == agent.log
        assert [item["message"] for item in items if "message" in item] == agent.messages
        assert str(items[-1]["result"]) == "The end."
        assert_pieces_make_whole_replies(items)


def test_a_watcher_that_joins_in_mid_reply_gets_it_from_its_first_piece():
    async def main():
        model = Drips(["One ", "two ", "three."])
        agent = Agent(model)
        await agent.start_async("Count.")
        await model.said.get()
        pieces = []
        async for item in agent.watch():
            if "data" in item:
                pieces.append(item["data"])
                model.may_go_on.set()
        return pieces

    assert asyncio.run(main()) == ["One ", "two ", "three."]


def test_after_is_any_seq_and_by_default_the_start_of_the_latest_invocation(any_store):
    agent, _ = scripted("One.", ADD, "Two.", store=any_store)
    agent("Go.")
    agent("Again.")
    last = len(agent.log)
    assert seqs(asyncio.run(watched(agent)))[0] == of_type(agent, h.BeforeInvocationEvent)[1].seq
    for after in (0, 3, last, last + 5):
        items = asyncio.run(watched(agent, after))
        assert seqs(items) == list(range(after + 1, last + 1))
        assert str(items[-1]["result"]) == "Two."


def test_a_watcher_that_lags_is_reset_and_falls_back_on_the_log(any_store):
    async def main():
        may_go_on = asyncio.Event()

        async def first(request):
            await may_go_on.wait()
            return ["word " * 3000, ADD]

        agent, _ = scripted(first, *[["word " * 3000, ADD]] * 3, "The end.", store=any_store)
        run = await agent.start_async("Go.")
        items = []
        async for item in agent.watch():
            items.append(item)
            if isinstance(item.get("event"), h.BeforeModelCallEvent):
                may_go_on.set()
                await run  # which therefore does not wait for this watcher
        return agent, items

    agent, items = asyncio.run(main())
    assert {"reset": True} in items
    assert [item["event"] for item in items if "event" in item] == agent.log
    assert_pieces_make_whole_replies(items)


def test_watchers_that_leave_are_cancelled_or_change_their_items_leave_the_run_as_it_was():
    async def slowly(request):
        await asyncio.sleep(0.01)
        return ["Let me add.", ADD]

    async def meddle(agent):
        async for item in agent.watch():
            item.get("current_tool_use", {}).clear()
            if "current_tool_use" in item:
                break

    async def main():
        agent, _ = scripted(slowly, slowly, "Done.")
        run = await agent.start_async("Go.")
        meddler, cancelled, loyal = map(asyncio.create_task, [meddle(agent), watched(agent), watched(agent)])
        await meddler
        cancelled.cancel()
        assert str(await run) == "Done."
        assert all(item["current_tool_use"] for item in await loyal if "current_tool_use" in item)
        return agent

    unwatched, _ = scripted(slowly, slowly, "Done.")
    unwatched("Go.")
    assert diff(asyncio.run(main()).log, unwatched.log) == []


def test_watchers_in_other_threads_follow_a_sync_call(any_store):
    joined = threading.Semaphore(0)
    all_items = []

    async def watch():
        items = []
        async for item in agent.watch():
            items.append(item)
            joined.release() if len(items) == 1 else None
        all_items.append(items)

    threads = [threading.Thread(target=lambda: asyncio.run(watch())) for _ in range(4)]

    def gather() -> None:
        for thread in threads:
            thread.start()
            joined.acquire()

    script = [tool_call("gather"), *[["Some more words.", ADD]] * 200, "Done."]
    agent, _ = scripted(*script, tools=[gather, add], store=any_store)
    agent("Go.")
    for thread in threads:
        thread.join()
    assert [seqs(items) for items in all_items] == [[event.seq for event in agent.log]] * 4
    for items in all_items:
        assert_pieces_make_whole_replies(items)


def test_a_failure_and_a_pause_are_results():
    async def main(agent):
        await agent.start_async("Go.")
        live = await watched(agent)
        stored = await watched(agent)
        assert live[-1]["result"].stop_reason == stored[-1]["result"].stop_reason
        return live[-1]["result"]

    assert "No credit" in str(asyncio.run(main(scripted(ModelError("No credit."))[0])).error)
    assert asyncio.run(main(scripted(ADD, tools=[tool(add, approval=True)])[0])).interrupts


def test_a_result_has_the_agents_output_type():
    class City(BaseModel):
        name: str

    agent, _ = scripted('{"name": "Oslo"}', output_type=City)
    agent("Go.")
    assert asyncio.run(watched(agent))[-1]["result"].output == City(name="Oslo")


def test_a_bad_place_and_an_empty_log_are_refused():
    agent, _ = scripted()
    with pytest.raises(ConfigError, match="after"):
        agent.watch(-1)
    with pytest.raises(ConfigError, match="nothing to watch"):
        asyncio.run(watched(agent))


def test_a_users_own_store_can_be_watched_from_elsewhere():
    async def main():
        inner = MemoryStore()
        model = Drips(["One ", "two."])
        agent = Agent(model, store=inner)
        await agent.start_async("Count.")
        await model.said.get()
        items = []
        async for item in Agent(store=FaultyStore(inner, {}), session_id=agent.session_id).watch():
            items.append(item)
            model.may_go_on.set()
        assert seqs(items) == [event.seq for event in agent.log]
        assert str(items[-1]["result"]) == "One two."

    asyncio.run(main())


@pytest.fixture
def other_process(sql_place, folder):
    """A run in another process, which is in a tool until there is a file "go"."""
    command = [sys.executable, ROOT / "tests" / "worker.py", sql_place, "s", "report"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: any(name == "slow" for name, _, _ in ledger()))
            yield process
        finally:
            process.kill()


def test_a_crowd_watches_another_process_with_one_reader(sql_place, other_process):
    polls = []

    class Counting(PostgresStore if "://" in sql_place else SQLiteStore):
        def heads(self, session_ids):
            polls.append(threading.current_thread().name)
            return super().heads(session_ids)

    async def main(agent):
        watchers = [agent.watch() for _ in range(300)]
        firsts = [await anext(watcher) for watcher in watchers]
        polls.clear()
        Path("go").touch()
        return [[first, *[item async for item in rest]] for first, rest in zip(firsts, watchers, strict=True)]

    with clerk(Counting(sql_place), "s") as agent:
        all_items = asyncio.run(main(agent))
        assert {tuple(seqs(items)) for items in all_items} == {tuple(event.seq for event in agent.log)}
    assert {str(items[-1]["result"]) for items in all_items} == {"success success success"}
    assert 0 < polls.count("elsai-watch") < 100


def test_a_watch_ends_when_the_writer_dies(sql_place, other_process):
    async def main(agent):
        async for item in agent.watch():
            other_process.kill()
            last = item
        return last["result"]

    with clerk(sql_place, "s") as agent:
        assert asyncio.run(main(agent)).stop_reason == "suspended"


def test_a_subscriber_may_watch_its_own_run():
    endings = []

    async def follow(event: h.BeforeInvocationEvent):
        endings.append(str((await watched(agent))[-1]["result"]))

    async def slowly(request):
        await asyncio.sleep(0.01)
        return "Done."

    agent, _ = scripted(slowly, subscribers=[follow])
    agent("Go.")
    assert endings == ["Done."]


def test_a_watcher_from_elsewhere_gets_the_latest_invocation_alone_though_another_watches_the_one_before():
    async def main():
        inner = MemoryStore()
        may_answer = asyncio.Queue()
        agent, _ = scripted(*[lambda request: may_answer.get()] * 2, store=inner)
        elsewhere = Agent(store=FaultyStore(inner, {}), session_id=agent.session_id)
        run = await agent.start_async("One.")
        first = elsewhere.watch()
        await anext(first)
        may_answer.put_nowait("First.")
        await run
        await agent.start_async("Two.")
        second = elsewhere.watch()
        assert (await anext(second))["event"].invocation == 2
        may_answer.put_nowait("Second.")
        for watcher, answer in [(first, "First."), (second, "Second.")]:
            assert str([item async for item in watcher][-1]["result"]) == answer

    asyncio.run(main())


def test_a_watcher_from_elsewhere_waits_for_a_writer_that_has_yet_to_open_its_invocation(any_store):
    async def main():
        source, _ = scripted("First.", "Second.", session_id="s")
        source("One.")
        copy_log(source.log, any_store, "s")
        source("Two.")
        claim = any_store.claim("s", lambda _: None)
        watcher = asyncio.create_task(watched(Agent(store=any_store, session_id="s")))
        await asyncio.sleep(0.1)
        any_store.append(claim, Change(source.log[claim.head.seq :], "end_turn"))
        any_store.release(claim)
        return {item["event"].invocation for item in await watcher if "event" in item}

    assert asyncio.run(main()) == {2}
