"""A short sample of `tools/soak --only budgets`."""

from tests.runtime.budget_soak import USUAL, overshoot


def test_real_processes_share_a_budget_and_count_each_call_once(folder):
    *_, faults = overshoot("logs.db", USUAL._replace(cap=0.5), processes=2)
    assert not any(faults.values()), faults
