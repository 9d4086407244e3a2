"""A note is written once whatever crashes, and no session loses one to another."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from elsai.errors import StoreError
from elsai.stores import MemoryStore, PostgresStore
from tests.notes.support import (
    ADA,
    asking_for,
    do,
    forget,
    id_of,
    noting,
    remember,
    texts,
    through,
    with_a_clerk,
)
from tests.support import results
from tests.together import Mortal, MortalMemory, MortalSQLite


class MortalPostgres(Mortal, PostgresStore):
    append_async = MortalSQLite.append_async


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def mortal(request, tmp_path):
    if request.param == "postgres":
        store = MortalPostgres(request.getfixturevalue("database"))
    else:
        store = MortalSQLite(tmp_path / "log.db") if request.param == "sqlite" else MortalMemory()
    with store:
        yield store


@pytest.mark.parametrize("is_delegated", [False, True])
@pytest.mark.parametrize("stores_the_last", [False, True])
def test_a_crash_at_any_commit_writes_each_note_once(mortal, stores_the_last, is_delegated):
    make = with_a_clerk if is_delegated else noting
    for commit in count(1):
        labels = {"caller": f"person {commit}"}
        do(noting(mortal).session(f"first {commit}", labels=labels), remember("old"), remember("stale"))
        old, stale = (note.id for note in mortal.notes(labels=labels))
        calls = [remember("new", replaces=old), forget(stale), remember("more")]
        prompt = asking_for(through("clerk", *calls)) if is_delegated else asking_for(*calls)

        mortal.restart((commit, stores_the_last))
        with suppress(StoreError):
            make(mortal).session(f"second {commit}", labels=labels)(prompt)
        has_crashed = mortal.is_dead
        mortal.restart()
        session = make(mortal).session(f"second {commit}", labels=labels)
        if not session.messages and session.phase == "Done":
            session(prompt)
        session.resume()
        assert sorted(texts(mortal, **labels)) == ["more", "new"]
        assert {status for status, _ in results(session)} == {"success"}
        if not has_crashed:
            break
    assert commit > 4


@pytest.mark.parametrize("stores_the_last", [False, True])
def test_a_rewind_and_its_undoing_are_one_commit(mortal, stores_the_last):
    session = noting(mortal).session("one", labels=ADA)
    do(session, remember("old"))
    do(session, remember("new", replaces=id_of(mortal, "old")))
    mortal.restart((1, stores_the_last))
    with pytest.raises(StoreError):
        session.rewind()
    mortal.restart()
    assert mortal.info("one").rewinds == stores_the_last
    assert texts(mortal) == (["old"] if stores_the_last else ["new"])


def at_once(store, prompts, **options):
    """Run a session for each prompt, and store no result until all have had their calls checked."""

    async def run():
        everyone = asyncio.Barrier(len(prompts))
        append_async = store.append_async

        async def append_with_the_others(claim, change, **options):
            if change.records:
                await everyone.wait()
            await append_async(claim, change)

        store.blocking = True
        store.append_async = lambda *given, **_: asyncio.ensure_future(append_with_the_others(*given))
        try:
            await asyncio.gather(
                *(each.invoke_async(text) for each, text in zip(sessions, prompts, strict=True))
            )
        finally:
            del store.append_async, store.blocking

    sessions = [noting(store, **options).session(f"s{index}", labels=ADA) for index in range(len(prompts))]
    asyncio.run(run())
    assert all(status == "success" for each in sessions for status, _ in results(each))
    return sessions


def test_two_sessions_that_replace_one_note_at_once_both_keep_theirs(any_store):
    do(noting(any_store).session("first", labels=ADA), remember("old"))
    old = id_of(any_store, "old")
    one, two = at_once(any_store, [asking_for(remember(text, replaces=old)) for text in "ab"])
    assert sorted(texts(any_store)) == ["a", "b"]
    one.rewind()
    assert texts(any_store) == ["b"]
    two.rewind()
    assert texts(any_store) == ["old"]


def test_sessions_that_fill_the_notebook_together_lose_nothing_and_then_must_make_room(any_store):
    sessions = at_once(any_store, [asking_for(remember(text)) for text in "abc"], max_notes=2)
    assert sorted(do(sessions[0], remember("d"))) == ["a", "b", "c"]
    assert "full, with 3 notes" in results(sessions[0])[-1][1]


def test_a_note_that_another_session_has_replaced_since_can_still_be_replaced():
    store = MemoryStore()
    agent = noting(store)
    do(agent.session("one", labels=ADA), remember("old"))
    old = id_of(store, "old")
    do(agent.session("two", labels=ADA), remember("a", replaces=old))
    do(agent.session("three", labels=ADA), remember("b", replaces=old))
    assert texts(store) == ["a", "b"]


def test_a_crowd_that_writes_and_rewinds_leaves_just_what_stands(any_store):
    agent = noting(any_store)
    do(agent.session("first", labels=ADA), remember("x"), remember("y"))
    both = [id_of(any_store, text) for text in "xy"]

    async def live(number):
        session = agent.session(f"s{number}", labels=ADA)
        await session.invoke_async(asking_for(remember(f"kept {number}")))
        await session.invoke_async(asking_for(remember("undone", replaces=both[:: (-1) ** number])))
        await asyncio.to_thread(session.rewind)

    async def crowd():
        await asyncio.gather(*map(live, range(8)))

    asyncio.run(crowd())
    assert sorted(texts(any_store)) == [*(f"kept {number}" for number in range(8)), "x", "y"]
