"""What the console's Runs screen is given. `tests/many_logs.py` compares its sums with `store.runs`."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from elsai import Agent
from elsai.server._protocols.console.periods import periods_between
from elsai.stores._query.catalog import catalog_of
from elsai.stores._query.filter import LogFilter
from elsai.testing import ScriptedModel, tool_call
from tests.server.desk import TOKEN
from tests.server.tenants import as_, listed, run, served


@pytest.fixture
def server(any_store):
    with served(any_store) as server:
        yield server


def report(client, who=TOKEN, **query):
    response = client.get("/console/runs", params=query, headers=as_(who))
    assert response.status_code == 200, response.text
    return response.json()


def names_in(report):
    assert report["total"]["runs"] == len(report["runs"])
    assert sum(each["figures"]["runs"] for each in report["breakdown"]["groups"]) == len(report["runs"])
    return [each["session_id"] for each in report["runs"]]


def test_a_tenants_totals_go_by_the_labels_that_a_log_began_with(server):
    client, desk = server
    desk.session("theirs", labels={"tenant": "acme"})("Hi.")
    desk.session("trial", labels={"tenant": "acme", "eval.run": "1"})("Hi.")
    desk.session("anothers", labels={"tenant": "globex"})("Hi.")
    late = desk.session("labelled-late")
    late("Hi.")
    late.label(tenant="acme")

    assert names_in(report(client, label="tenant=acme")) == ["labelled-late", "theirs"]
    assert names_in(report(client, "sam")) == names_in(report(client, "sam", forks="on")) == ["theirs"]
    assert names_in(report(client, "sam", label="tenant=globex")) == []


def test_forks_and_trials_are_counted_only_if_asked_for_and_their_logs_are_found(server):
    client, desk = server
    source = desk.session("source")
    source("Hi.")
    fork = source.fork()
    desk.session("trial", labels={"eval.run": "1"})("Hi.")
    assert names_in(report(client)) == ["source"]
    assert [(each["session_id"], each["origin"]) for each in report(client, forks="on")["runs"]] == [
        ("trial", "trial"),
        ("source", None),
    ]
    assert listed(client, TOKEN, "?origin=fork") == [fork.session_id]
    assert listed(client, TOKEN, "?origin=trial") == listed(client, TOKEN, "?text=TRI") == ["trial"]


def test_a_forks_line_counts_only_what_it_has_spent_itself(server):
    client, desk = server
    source = desk.session("source")
    source("Hi.")
    fork = source.fork()

    def line():
        [row] = client.get("/console/logs?origin=fork", headers=as_(TOKEN)).json()["logs"]
        return row["turns"], row["tokens"], row["cost"]

    assert line() == (0, 0, 0)
    fork("Again.")
    own = desk.store.runs(forks=True)[0]
    assert line() == (1, own.tokens, own.cost)


def test_totals_follow_sub_agents_that_go_on_or_are_deleted_after_they_were_added_up(server):
    client, desk = server
    store = desk.store

    def tokens():
        found = report(client, "sam")
        expected = store.runs()
        assert names_in(found) == [each.session_id for each in expected]
        assert found["total"]["tokens"] == sum(each.tokens for each in expected)
        return found["total"]["tokens"]

    seen = []

    def peek() -> str:
        """Open the console while only the innermost log gets events."""
        seen.append(tokens())
        return "Seen."

    def calling(tool, name, **options):
        call = tool_call("peek") if tool is peek else tool_call(tool.name, prompt="Go.")
        return Agent(ScriptedModel([call, call, "Done."] * 4), tools=[tool], name=name, **options)

    inner = calling(peek, "inner")
    middle = calling(inner.as_tool(), "middle")
    with calling(middle.as_tool(), "outer", store=store) as outer:
        session = outer.session("outer", labels={"tenant": "acme"})
        session("Go.")
        assert len(seen) == 8 and seen == sorted(set(seen))
        whole = tokens()
        tally = catalog_of(store).tally(LogFilter())
        assert tally is None or not list(tally.others())

        session.feedback(0.25)
        assert tokens() == whole and report(client)["total"]["score"] == 0.25

    store.delete(store.find(agent="inner", children=True)[0].session_id)
    assert 0 < tokens() < whole
    store.delete("outer")
    orphans = report(client)
    assert names_in(orphans) == [each.session_id for each in store.runs()]
    assert [each["agent"] for each in orphans["runs"]] == ["middle", "middle"]


def test_a_search_says_when_it_has_not_read_every_run(server):
    client, _ = server
    for session, prompt in (("a", "A kettle."), ("b", "A lamp."), ("kettle", "Hi.")):
        run(client, "ada", session, prompt)
    shallow, whole = (report(client, text="Kettle", depth=depth) for depth in (2, 3))
    assert (names_in(shallow), shallow["searched_only"]) == (["desk/ada/kettle"], 2)
    assert (names_in(whole), whole["searched_only"]) == (["desk/ada/kettle", "desk/ada/a"], None)


BAD_QUERIES = {
    "label=": "KEY=VALUE",
    "label=caller%3D": "no value",
    "label=a%3D1&label=a%3D2": "only one value",
    "agent=+": "blank",
    "status=": "blank",
    "tool=": "blank",
    "text=": "blank",
    "since=yesterday": "since is a time",
    "before=2027-01-01T00:00": "before is a time",
    "since=0001-01-01T00:00Z": "from 1970",
    "since=2027-01-02T00:00Z&before=2027-01-01T00:00Z": "begin before it ends",
    "max_score=low": "from 0 to 1",
    "max_score=nan": "from 0 to 1",
    "sort=labels": "sort is one of",
    "by=model": "agent or label:KEY",
    "zone=../etc": "timezone is a name",
    "page=0": "page is a whole number",
}


def test_a_bad_filter_is_refused_and_never_means_everything():
    with served(None) as (client, _):
        for query, cause in BAD_QUERIES.items():
            refused = client.get(f"/console/runs?{query}", headers=as_(TOKEN))
            assert refused.status_code == 400 and cause in refused.json()["error"], query


@pytest.mark.parametrize(
    "zone", ["UTC", "Europe/Berlin", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Havana"]
)
def test_bars_begin_with_the_zones_own_days_and_leave_no_gap_when_its_clocks_change(zone):
    zone = ZoneInfo(zone)
    units = set()
    for day in range(0, 365, 2):
        since = datetime(2027, 1, 1, 7, 20, tzinfo=UTC) + timedelta(day)
        for days in (0.05, 3, 30) if day else (400, 2000, 50_000):
            unit, edges = periods_between(since, since + timedelta(days), zone)
            units.add(unit)
            assert edges[0] <= since < edges[1] and edges[-2] < since + timedelta(days) <= edges[-1]
            assert all(start < end for start, end in pairwise(edges)) and len(edges) < 150
            if unit == "day":
                dates = [edge.astimezone(zone).date() for edge in edges]
                assert all(later - earlier == timedelta(1) for earlier, later in pairwise(dates))
                moments_before = [(edge - timedelta(seconds=1)).astimezone(zone).date() for edge in edges]
                assert moments_before[1:] == dates[:-1]
    assert units == {"minute", "hour", "day", "week", "month", "year"}
