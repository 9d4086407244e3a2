"""`replay` and `request_at`: the state, and the request, at any event."""

import pytest

from elsai import Phase
from elsai import hooks as h
from elsai.errors import ConfigError
from elsai.replay import replay, request_at
from tests.replay.recorded import recorded
from tests.support import of_type


def test_a_replay_stops_at_any_event_and_shows_subscribers_what_it_passes():
    agent = recorded()
    seen = []
    started = of_type(agent, h.ToolStartedEvent)[0].seq
    snapshot = replay(agent.log, until=started, subscribers=[seen.append])
    assert snapshot.phase == Phase.EXECUTING_TOOLS
    assert snapshot.messages == agent.messages[:2]
    assert snapshot.result is None
    assert seen == agent.log[:started]
    assert replay(agent.log).metrics == agent.metrics
    assert str(replay(agent.log).result) == "Done."
    with pytest.raises(ConfigError, match="events 1 to"):
        replay(agent.log, until=999)


def test_request_at_names_the_nearest_model_call():
    with pytest.raises(ConfigError, match="nearest is event 3"):
        request_at(recorded().log, 2)
