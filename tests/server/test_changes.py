"""The stream that tells the console's pages what has changed."""

import time
from contextlib import contextmanager

import pytest

from elsai.server import Operator
from elsai.server._http import exchange
from elsai.stores import SQLiteStore
from tests.server.desk import TOKEN
from tests.server.serving import client_of, events_in, in_a_thread
from tests.server.tenants import LOGINS, as_, make_app, make_desk, run, served
from tests.support import wait_until


@contextmanager
def listening(client, who, **subject):
    with client.stream(
        "POST", "/console/changes", json={"seconds": 60, **subject}, headers=as_(who)
    ) as response:
        news = (item for _, item in events_in(response))
        assert next(news)["is_first"]
        yield news


def until(news, is_the_last):
    heard = [next(news)]
    while not is_the_last(heard[-1]):
        heard.append(next(news))
    return heard


def has_ended(log):
    return lambda item: any(each["id"] == log and each["status"] == "end_turn" for each in item["changes"])


@pytest.fixture
def servers(folder):
    """Clients of two servers on one store. Only the first can stream."""
    with make_desk("log.db") as desk, in_a_thread(make_app(desk)) as url, client_of(url) as client:  # noqa: SIM117
        with SQLiteStore("log.db") as store, served(store) as (other, its_desk):
            yield client, other, its_desk


def test_it_tells_of_another_servers_runs_with_their_callers(servers):
    client, other, _ = servers
    with listening(client, TOKEN) as news:
        run(other, "ada", "a", "call clerk")
        run(other, "ada", "last", "Hi.")
        changes = [each for item in until(news, has_ended("desk/ada/last")) for each in item["changes"]]
    asking = [each for each in changes if "InterruptEvent" in each["events"]]
    assert {tuple(each["parents"]) for each in asking} == {(), ("desk/ada/a",)}


def test_a_tenants_operator_hears_nothing_of_anothers_logs_even_by_name(servers):
    client, other, desk = servers
    subject = {"logs": ["desk/ada/undelivered", ""], "topics": ["trouble", "deliveries", "sleeping"]}
    with listening(client, "gus", **subject) as to_gus, listening(client, "sam", **subject) as to_sam:
        run(other, "ada", "undelivered", "call refund")
        run(other, "ada", "asleep", "call nap")
        untold = {"desk/ada/undelivered", *subject["topics"]}
        while untold:
            item = next(to_sam)
            untold -= {*item["logs"], *item["topics"]}
        desk.store.erase("desk/ada/undelivered", force=True)
        run(other, "bob", "b", "Hi.")
        heard = until(to_gus, has_ended("desk/bob/b"))
    assert {each["id"] for item in heard for each in item["changes"]} == {"desk/bob/b"}
    assert all(item["changes"] and not item["logs"] and not item["topics"] for item in heard)


@pytest.mark.parametrize("login", [None, Operator("sam", labels={"tenant": "globex"}), LOGINS["ada"]])
def test_a_login_that_was_revoked_or_changed_is_told_no_more(servers, monkeypatch, login):
    client, other, _ = servers
    monkeypatch.setattr(exchange, "_TRUSTED_SECONDS", 0)
    with listening(client, "sam", seconds=5) as news:
        run(other, "ada", "before", "Hi.")
        until(news, has_ended("desk/ada/before"))
        monkeypatch.setitem(LOGINS, "sam", login)
        run(other, "ada", "after", "Hi.")
        assert "desk/ada/after" not in {each["id"] for item in news for each in item["changes"]}


def test_a_watched_log_is_told_of_an_order_and_of_its_erasure(servers):
    client, _, desk = servers
    with listening(client, TOKEN, logs=["later"]) as news:
        desk.session("later").submit("Hi.", due=3600)
        assert next(news)["logs"] == ["later"]
        desk.store.erase("later")
        assert next(news)["logs"] == ["later"]


def test_the_store_is_followed_only_while_a_stream_is_open(folder):
    looks = []

    class Watched(SQLiteStore):
        def commits(self, *arguments):
            looks.append(arguments)
            return super().commits(*arguments)

    def is_quiet_through_a_run():
        looks.clear()
        run(client, "ada", "a", "Hi.")
        time.sleep(0.25)
        return not looks

    with Watched("log.db") as store, in_a_thread(make_app(make_desk(store))) as url, client_of(url) as client:
        assert is_quiet_through_a_run()
        with listening(client, TOKEN):
            wait_until(lambda: not is_quiet_through_a_run())
        wait_until(is_quiet_through_a_run)
        unknown = client.post("/console/changes", json={"topics": ["weather"]}, headers=as_(TOKEN))
        assert "no topic 'weather'" in unknown.json()["error"]
