"""What a model is sent besides the history: its settings, and a stateful model's cursor."""

from elsai import Agent
from elsai import hooks as h
from elsai.testing import ScriptedModel
from tests.support import of_type, reply, user


def test_a_stateful_model_gets_its_cursor_until_the_history_is_edited():
    model = ScriptedModel([reply("1", cursor="one"), reply("2", cursor="two"), "3"])
    model.stateful = True
    agent = Agent(model)
    agent("A.")
    agent("B.")
    agent.messages = [user("Edited."), *agent.messages[1:]]
    agent("C.")
    assert [(r.cursor, r.cursor_covers) for r in model.requests] == [(None, 0), ("one", 2), (None, 0)]


def test_settings_are_logged_when_they_change_and_another_model_loses_the_cursor():
    def stateful(name):
        model = ScriptedModel([reply("a", cursor=name)] * 2)
        model.stateful = True
        model.model_id = name
        return model

    agent = Agent(stateful("one"))
    agent("A.")
    agent("B.")
    assert [event.settings is None for event in of_type(agent, h.BeforeModelCallEvent)] == [False, True]
    assert agent.fork(system_prompt="New.", model=(same := stateful("one")))("C.")
    assert agent.fork(model=(other := stateful("two")))("C.")
    assert (same.requests[0].cursor, other.requests[0].cursor) == ("one", None)
    assert same.requests[0].messages == [*agent.messages, user("C.")]
