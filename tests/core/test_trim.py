"""What the loop does with any conversation manager's plan."""

import pytest

from elsai import hooks as h
from elsai.agent.conversation_manager import Shorten, TrimPlan
from elsai.errors import ConfigError, ContextOverflowError, ModelError
from tests.support import ADD, chat, of_type, scripted, user

CHAT = chat(20)


class Fixed:
    """A manager with one answer, once the history has a tool round."""

    def __init__(self, plan, reason="before_call"):
        self.plan = lambda request: plan if len(request.messages) > 2 and request.reason == reason else None


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ([(0, 1)], "not a TrimPlan"),
        (TrimPlan(drop=[(0, 1)]), "would not open"),
        (TrimPlan(drop=[(0, 3)]), "would not open"),
        (TrimPlan(drop=[(1, 4)]), "outside the history"),
        (TrimPlan(summary_prompt="Sum up."), "nothing to summarise"),
        (TrimPlan(shorten=[Shorten(0, 0, 1, 1, "")]), "not a tool result"),
        (TrimPlan(shorten=[Shorten(2, 1, 1, 1, "")]), "not a tool result"),
    ],
)
def test_an_invalid_plan_is_refused(plan, words):
    with pytest.raises(ConfigError, match=words):
        scripted(ADD, conversation_manager=Fixed(plan))[0]("Go.")


def test_a_plan_that_breaks_the_history_is_refused():
    class Careless:
        def plan(self, request):
            return TrimPlan(drop=[(1, 2)]) if len(request.messages) > 2 else None

    agent, _ = scripted(ADD, "Done.", conversation_manager=Careless())
    with pytest.raises(ConfigError, match=r"Careless.*parts a tool call"):
        agent("Go.")
    assert len(agent.messages) == 3


@pytest.mark.parametrize(
    "manager", [Fixed(TrimPlan()), Fixed(TrimPlan(drop=[(1, 3)], summary_prompt="Sum up."), "end")]
)
def test_an_empty_plan_or_a_summary_at_the_end_is_not_acted_on(manager):
    agent, _ = scripted(ADD, "Done.", conversation_manager=manager)
    agent("Go.")
    assert not of_type(agent, h.BeforeTrimEvent)


def test_a_manager_that_makes_no_progress_is_given_up_on():
    futile = Fixed(TrimPlan(shorten=[Shorten(2, 0, 9, 0, "")]), "overflow")
    agent, model = scripted(ADD, *[ContextOverflowError] * 40, conversation_manager=futile)
    with pytest.raises(ContextOverflowError):
        agent("Go.")
    assert len(model.requests) == 34


def test_a_trim_at_the_end_does_not_hide_a_failure():
    agent, model = scripted(
        ADD, ADD, ModelError("Fatal."), "Unused.", conversation_manager=Fixed(TrimPlan(drop=[(1, 3)]), "end")
    )
    with pytest.raises(ModelError, match="Fatal"):
        agent("Go.")
    assert (len(agent.messages), model.remaining) == (3, 1)


class Watched:
    """A manager that keeps what it is asked, and cuts once the history has a tool round."""

    def __init__(self, plan):
        self.asked = []
        self._plan = plan

    def plan(self, request):
        self.asked.append(request)
        return self._plan if request.messages[0] == CHAT[0] and len(request.messages) > 41 else None


@pytest.mark.parametrize(
    ("plan", "prompt"),
    [
        (TrimPlan(drop=[(0, 4)]), 36),
        (TrimPlan(drop=[(0, 2), (6, 40)]), 4),
        (TrimPlan(drop=[(0, 40)], summary_prompt="Sum up."), 1),
        (TrimPlan(drop=[(0, 2), (41, 43)], summary_prompt="Sum up."), 38),
    ],
)
def test_after_a_trim_the_manager_is_told_where_the_prompt_is_and_not_the_old_size(plan, prompt):
    summary = ["The gist."] if plan.summary_prompt else []
    script = [ADD, *summary, ContextOverflowError]
    agent, _ = scripted(*script, messages=CHAT, conversation_manager=(manager := Watched(plan)))
    with pytest.raises(ContextOverflowError):
        agent("Go.")
    before = manager.asked[1]
    after = manager.asked[-1]
    assert before.prompt == 40
    assert before.input_tokens == 10
    assert after.prompt == prompt
    assert after.input_tokens == 0
    assert after.messages[prompt] == user("Go.")
