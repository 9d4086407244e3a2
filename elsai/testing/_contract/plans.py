"""Which logs are due for a worker."""

from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from itertools import product
from typing import Any

from elsai.stores import Store
from elsai.stores.contract import Plan, Settlement, due_time
from elsai.testing._contract.support import in_hours, put, write, writing


def _hours_until_due(
    store: Store, *agents: str, limit: int = 99, latest: bool = False
) -> list[tuple[str, int]]:
    logs = store.due_logs(agents or ["clerk"], limit, latest=latest)
    return [(due.session_id, round(due.seconds / 3600)) for due in logs]


class Plans:
    """The tests of plans, due times and obstacles."""

    def test_a_log_is_due_as_due_time_says(self, store: Store) -> None:
        now = in_hours(0)
        expected = {}
        statuses = ("end_turn", "paused", "sleeping")
        cases = product(statuses, (None, 2, 6), (None, "Stuck."), (None, 4), (None, 1, 5))
        for status, wake, obstacle, urgent, queued in cases:
            name = f"{status} {wake} {obstacle} {urgent} {queued}"
            lanes = {"urgent": urgent, "queued": queued, "mail": -1}
            orders = [
                put(store, lane, lane, name, due=in_hours(hours)) for lane, hours in lanes.items() if hours
            ]
            plan = Plan("clerk", in_hours(wake) if wake else None, obstacle)
            write(store, name, status, plan=plan)
            assert store.head(name).plan == plan
            if (due := due_time(status, plan, orders)) is not None:
                expected[name] = round((due - now) / timedelta(hours=1))
        assert dict(_hours_until_due(store)) == expected

    def test_due_logs_are_the_earliest_of_these_agents(self, store: Store) -> None:
        assert store.due_logs(["clerk"], 9) == []
        for name, agent, hours in (
            ("c", "clerk", 3),
            ("a", "clerk", -2),
            ("b", "helper", 1),
            ("x", "other", -9),
        ):
            put(store, "prompt", session_id=name, agent=agent, due=in_hours(hours))
        assert _hours_until_due(store, "clerk", "helper") == [("a", -2), ("b", 1), ("c", 3)]
        assert [due.agent for due in store.due_logs(["clerk", "helper"], 2)] == ["clerk", "helper"]
        assert store.due_logs([], 9) == []

    def test_the_latest_due_logs_are_those_whose_time_has_come_last(self, store: Store) -> None:
        assert store.due_logs(["clerk"], 9, latest=True) == []
        for name, agent, hours in (
            ("b", "helper", -2),
            ("to come", "clerk", 1),
            ("a", "clerk", -3),
            ("c", "clerk", -1),
            ("x", "other", -1),
        ):
            put(store, "prompt", session_id=name, agent=agent, due=in_hours(hours))
        put(store, "prompt", session_id="new")
        latest = _hours_until_due(store, "clerk", "helper", latest=True)
        assert latest == [("new", 0), ("c", -1), ("b", -2), ("a", -3)]
        with writing(store, "new"):
            assert _hours_until_due(store, "clerk", "helper", limit=1, latest=True) == [("c", -1)]

    def test_a_log_is_due_only_for_its_last_agent(self, store: Store) -> None:
        wake_at = in_hours(1)
        for agent in ("clerk", "helper"):
            write(store, plan=Plan(agent, wake_at))
        assert (_hours_until_due(store), _hours_until_due(store, "helper")) == ([], [("log", 1)])

    def test_a_log_is_not_due_while_it_has_a_writer(self, store: Store) -> None:
        for hours, name in enumerate("abc"):
            put(store, "prompt", session_id=name, due=in_hours(hours))
        with writing(store, "a"), writing(store, "b"):
            assert _hours_until_due(store, limit=1) == [("c", 2)]
        assert _hours_until_due(store, limit=1) == [("a", 0)]

    def test_a_log_is_due_for_the_first_order_that_still_waits(self, store: Store) -> None:
        for hours, lane in enumerate(("urgent", "queued", "queued"), 1):
            put(store, str(hours), lane, due=in_hours(hours))
        store.settle("log", "1", Settlement())
        assert _hours_until_due(store) == [("log", 2)]
        write(store, settles={"2": Settlement(1, 0)})
        assert _hours_until_due(store) == [("log", 3)]
        store.settle("log", "3", Settlement())
        assert _hours_until_due(store) == []

    def test_a_sleeping_log_is_listed_as_running_only_while_it_has_a_writer(self, store: Store) -> None:
        write(store, status="sleeping")
        with writing(store):
            assert store.logs()[0].status == "running"
        assert store.logs()[0].status == "sleeping"

    def test_a_plan_that_names_no_agent_keeps_only_the_agent(self, store: Store) -> None:
        write(store, plan=Plan("clerk", in_hours(1), "\0 Stuck."))
        write(store)
        assert store.head("log").plan == Plan("clerk")
        put(store, "a", agent=None)
        assert store.head("log").plan == Plan("clerk")
        put(store, "b", agent="helper")
        assert store.head("log").plan == Plan("helper")

    def test_an_append_hides_no_order_that_is_put_beside_it(self, store: Store) -> None:
        names = [str(number) for number in range(20)]
        for name in names:
            write(store, name)
        with ThreadPoolExecutor(2) as pool:
            for name in names:
                both: list[Future[Any]] = [
                    pool.submit(write, store, name),
                    pool.submit(put, store, "prompt", session_id=name),
                ]
                for job in both:
                    job.result()
        assert {name for name, _ in _hours_until_due(store)} == set(names)

    def test_any_order_but_mail_lifts_an_obstacle(self, store: Store) -> None:
        write(store, status="unfinished", plan=Plan("clerk", obstacle="Stuck."))
        put(store, "message", "mail")
        assert (store.logs()[0].status, _hours_until_due(store)) == ("stuck", [])
        prompt = put(store, "prompt", due=in_hours(5))
        assert store.head("log").plan == Plan("clerk", wake_at=prompt.received)
        assert (store.logs()[0].status, _hours_until_due(store)) == ("abandoned", [("log", 0)])

    def test_lifting_obstacles_makes_these_agents_stuck_logs_due(self, store: Store) -> None:
        store.lift_obstacles(["clerk"])
        write(store, "stuck", plan=Plan("clerk", obstacle="Stuck."))
        write(store, "asleep", plan=Plan("clerk", in_hours(5)))
        write(store, "another's", plan=Plan("helper", obstacle="Stuck."))
        store.lift_obstacles(["clerk"])
        assert _hours_until_due(store, "clerk", "helper") == [("stuck", 0), ("asleep", 5)]
        assert store.head("stuck").plan.obstacle is None
