"""`commits`, `follow` and `follow_all` leave no silent gap."""

import asyncio
import shutil
import subprocess
import sys
from contextlib import aclosing

import pytest

from elsai import Agent
from elsai.errors import LogFormatError, StoreError
from elsai.stores import PostgresStore, SQLiteStore
from elsai.testing import tool_call
from tests.servers import Postgres, find
from tests.support import ROOT, scripted, sql, wait_until


def write(store, session_id, *prompts):
    agent, _ = scripted(*["Hi."] * len(prompts), store=store, session_id=session_id)
    for prompt in prompts:
        agent(prompt)
    return list(agent.log)


def events_after(store, cursor=None, limit=3):
    """Every event that follows the cursor, what was passed over, and the last cursor."""
    events = []
    skipped = []
    while commits := store.commits(cursor, limit):
        for commit in commits:
            events += commit.events
            skipped += commit.skipped
            cursor = commit.cursor
    return events, skipped, cursor


async def take(events, count):
    return [await asyncio.wait_for(anext(events), 20) for _ in range(count)]


@pytest.mark.parametrize("prompts", [["New."], ["New.", "Newer.", "Newest."]])
def test_follow_starts_over_on_a_log_that_was_deleted_and_begun_again(any_store, prompts):
    async def main():
        old = write(any_store, "s", "Old.", "Older.")
        async with aclosing(any_store.follow("s")) as events:
            assert await take(events, len(old)) == old
            any_store.delete("s")
            new = write(any_store, "s", *prompts)
            assert await take(events, len(new)) == new

    asyncio.run(main())


def test_follow_gives_what_precedes_damage_and_then_raises(sql_place):
    store = Agent(store=sql_place).store
    log = write(store, "s", "One.", "Two.")
    sql(sql_place, "UPDATE elsai_commits SET data = ? WHERE first_seq = 7", b"[]")

    async def main():
        async with aclosing(store.follow("s")) as events:
            assert await take(events, 6) == log[:6]
            with pytest.raises(LogFormatError, match="event 7"):
                await anext(events)

    asyncio.run(main())


@pytest.mark.parametrize("damage", ["UPDATE elsai_commits SET version = 0", "DELETE FROM elsai_commits"])
@pytest.mark.parametrize("first_seq", [1, 4, 9])
def test_one_logs_damage_is_reported_and_holds_up_no_other(sql_place, damage, first_seq, caplog):
    store = Agent(store=sql_place).store
    scripted(tool_call("add", a=1, b=2), "Hi.", store=store, session_id="bad")[0]("Go.")
    sql(sql_place, f"{damage} WHERE first_seq = {first_seq}")
    good = write(store, "good", "One.")
    wait_until(lambda: events_after(store)[0][-len(good) :] == good)
    for limit in (1, 100):
        skipped = events_after(store, limit=limit)[1]
        assert skipped and all("'bad'" in message for message in skipped)
    assert caplog.messages and len(caplog.messages) == len(set(caplog.messages))


def test_a_cursor_from_before_a_restored_backup_is_refused(tmp_path):
    with SQLiteStore(tmp_path / "log.db") as store:
        first = write(store, "a", "One.")
    shutil.copy(tmp_path / "log.db", tmp_path / "backup.db")
    write(store, "b", "Two.")
    cursor = store.commits()[-1].cursor
    store.close()
    (tmp_path / "backup.db").replace(tmp_path / "log.db")
    with pytest.raises(StoreError, match="backup"):
        store.commits(cursor)
    assert events_after(store)[0] == first


def test_a_reader_notices_when_another_file_takes_the_stores_place(tmp_path):
    path = tmp_path / "logs" / "log.db"
    with SQLiteStore(path) as first:
        write(first, "old", "One.")
    reader = SQLiteStore(path)
    assert [log.session_id for log in reader.logs()] == ["old"]
    shutil.rmtree(path.parent)
    with SQLiteStore(path) as second:
        write(second, "new", "One.")
        assert [log.session_id for log in reader.logs()] == ["new"]
    reader.close()


def test_a_reader_that_cannot_write_the_folder_sees_later_commits(open_folder):
    program = """
import os, sys
from elsai.stores import SQLiteStore
store = SQLiteStore(sys.argv[1])
if os.getuid() == 0:
    os.setuid(65534)
while input():
    print(len(store.logs()), flush=True)
"""
    path = open_folder / "log.db"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", program, path], cwd=ROOT, **pipes) as reader:
        for count in (1, 2, 3):
            open_folder.chmod(0o755)
            with SQLiteStore(path) as store:
                write(store, f"log {count}", "Hi.")
            path.chmod(0o644)
            open_folder.chmod(0o555)
            reader.stdin.write("count\n")
            assert reader.stdout.readline() == f"{count}\n"
        reader.stdin.write("\n")


def test_no_commit_is_hidden_after_a_dump_is_restored_into_another_cluster(database):
    def move(source, target):
        dump = subprocess.run([find("pg_dump"), source], check=True, capture_output=True).stdout
        subprocess.run([find("psql"), target], input=dump, check=True, capture_output=True)

    for _ in range(100):  # so that this cluster's transaction ids are ahead of a new one's
        sql(database, "SELECT pg_current_xact_id()")
    with PostgresStore(database) as old:
        early = write(old, "early", "One.")
        wait_until(lambda: events_after(old)[0] == early)
        early_cursor = events_after(old)[2]
        late = write(old, "late", "Two.")
        wait_until(lambda: events_after(old)[0] == early + late)
        late_cursor = events_after(old)[2]

    with Postgres() as cluster:
        moved_once = cluster.new_database()
        moved_twice = cluster.new_database()
        move(database, moved_once)
        with PostgresStore(moved_once) as new:
            assert events_after(new)[0] == early + late
            after = write(new, "after", "Three.")
            wait_until(lambda: events_after(new, late_cursor)[0] == after)
            assert events_after(new, early_cursor)[0] == late + after
            after_cursor = events_after(new)[2]
        move(moved_once, moved_twice)
        with PostgresStore(moved_twice) as newer:
            last = write(newer, "last", "Four.")
            wait_until(lambda: events_after(newer, after_cursor)[0] == last)
            assert events_after(newer, early_cursor)[0] == late + after + last
