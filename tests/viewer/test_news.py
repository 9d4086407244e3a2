"""A page that follows a log is given only the news, and ends up with what a new page would have."""

import json

import pytest

from elsai.replay import read_log
from elsai.stores import MemoryStore
from elsai.viewer import Diffs, Reading
from elsai.viewer._layout import Layout
from tests.server import tenants
from tests.server.serving import client_of, in_a_thread, operator_of
from tests.support import ADD, ROOT, scripted


def laid_out(reading, layout):
    """Give the log as the page gets it, with its large values put back."""
    page = json.loads("".join(reading.news_of([layout])))

    def expanded(value):
        if isinstance(value, str) and value.startswith("§"):
            entry = page["payloads"][int(value[1:])]
            return entry if isinstance(entry, str) else expanded(entry)
        if isinstance(value, dict):
            return {key: expanded(item) for key, item in value.items()}
        return list(map(expanded, value)) if isinstance(value, list) else value

    return expanded(page["logs"][0])


@pytest.mark.parametrize("path", sorted(ROOT.glob("specs/logs/v1/*.jsonl")), ids=lambda path: path.stem)
def test_the_news_after_each_event_adds_up_to_the_whole(path):
    events = read_log(path)
    reading, layout, page = Reading(None, Diffs(None)), Layout(), {}
    for event in events:
        layout.extend([event])
        news = laid_out(reading, layout)
        assert len(news["events"]) == 1
        page = news | {name: page.get(name, [])[:kept] + news[name] for name, kept in news["kept"].items()}

    at_once = Layout()
    at_once.extend(events)
    assert page | {"kept": None} == laid_out(Reading(None, Diffs(None)), at_once) | {"kept": None}


def follow(client, log, earlier=None, **options):
    receipt = "" if earlier is None else earlier.headers["X-Elsai-Receipt"]
    return client.get("/console/log", params={"id": log, "receipt": receipt}, **options)


def events_in(response):
    log = response.json()["logs"][0]
    return log["kept"]["events"], len(log["events"])


def test_a_receipt_counts_once_and_a_log_that_takes_the_name_is_sent_whole():
    agent, _ = scripted(ADD, "OLD", "More.", name="desk", session_id="s", store=MemoryStore())
    agent("One.")
    before = len(agent.log)
    with operator_of(agent) as client:
        first = follow(client, "s")
        agent("Two.")
        second = follow(client, "s", first)
        assert events_in(second) == (before, len(agent.log) - before)
        assert "OLD" not in second.text
        assert events_in(follow(client, "s", first)) == (0, len(agent.log))
        second = follow(client, "s")  # as after a reload
        assert events_in(second) == (0, len(agent.log))

        agent.store.erase("s")
        namesake, _ = scripted(*["NEW"] * 9, name="desk", session_id="s", store=agent.store)
        for _ in range(9):
            namesake("Again.")
        third = follow(client, "s", second)
    kept, sent = events_in(third)
    assert (kept + sent, third.json()["logs"][0]["kept"]["messages"]) == (len(namesake.log), 0)
    assert "OLD" not in third.text


def test_a_receipt_is_of_no_use_to_anybody_else(folder):
    with (
        tenants.make_desk("log.db") as desk,
        in_a_thread(tenants.make_app(desk)) as url,
        client_of(url) as client,
    ):
        tenants.run(client, "ada", "a", "Hello.")
        tokens = follow(client, "desk/ada/a", headers=tenants.as_(tenants.TOKEN))
        sams = follow(client, "desk/ada/a", tokens, headers=tenants.as_("sam"))
        assert events_in(sams) == events_in(tokens)
        assert follow(client, "desk/ada/a", sams, headers=tenants.as_("gus")).status_code == 404
