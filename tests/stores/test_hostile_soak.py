"""A short sample of `tools/soak --only sqlite`."""

from tests.hostile import soak


def test_kills_deletes_and_snooping_tools_lose_no_event_and_repeat_no_payment(folder):
    outcome = soak(kills=6)

    assert outcome.faults == dict.fromkeys(outcome.faults, 0)
    assert outcome.payments > outcome.kills
