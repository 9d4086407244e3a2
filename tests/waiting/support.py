"""What the tests of waiting share."""

from datetime import timedelta

from elsai import Worker
from elsai.core.checkpoint import from_checkpoint, to_checkpoint
from elsai.core.evolve import fold
from elsai.core.loop.waiting import due_at
from elsai.core.result import result_of
from elsai.replay import replay, verify

HOUR = timedelta(hours=1)
DAY = timedelta(days=1)


def work(*agents):
    Worker(agents).run(once=True)


def stored_result(agent):
    return replay(agent.log).result


def status(agent):
    return agent.store.head(agent.session_id).listed_status


def assert_sound(session, agent=None):
    """The log verifies, and at every event a checkpoint waits for the same."""
    log = session.log
    verification = verify(log, agent or session)
    assert verification.ok, str(verification)
    for count in range(1, len(log) + 1):
        state = fold(log[:count])
        restored = from_checkpoint(to_checkpoint(state))
        assert (result_of(restored), due_at(restored)) == (result_of(state), due_at(state))
        assert restored.current.signals == state.current.signals
