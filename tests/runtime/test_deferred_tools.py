"""Tools that are hidden until the model finds them."""

import pytest

from elsai import Agent, tool
from elsai import hooks as h
from elsai.agent.conversation_manager import SlidingWindowConversationManager
from elsai.core.loop.shown import MAX_REVEALED
from elsai.errors import ConfigError
from elsai.replay import verify
from elsai.testing import ScriptedModel, tool_call
from tests.support import ADD, add, assert_the_log_agrees, offered, results, scripted

DEFERRED = [
    tool(add, name="listOpenInvoices", description="Show what customers still owe.", defer=True),
    tool(add, name="send_mail", description="Send an e-mail to a customer.", defer=True),
    tool(add, name="wetter", description="Größe der Wolken, 天气.", defer=True, approval=True),
]
TOOLS = [add, *DEFERRED]


def search(query):
    return tool_call("search_tools", query=query)


def test_a_tool_is_hidden_and_cannot_run_until_it_is_found(any_store):
    mail = tool_call("send_mail", a=1, b=2)
    agent, model = scripted(
        [mail, tool_call("nothing")], search("mail"), mail, "Done.", tools=TOOLS, store=any_store
    )
    agent("Go.")
    assert [offered(request)[2:] for request in model.requests] == [[], [], ["send_mail"], ["send_mail"]]
    assert offered(model.requests[0]) == ["add", "search_tools"]
    (_, too_soon), (_, unknown), _, ran = results(agent)
    assert "Call search_tools" in too_soon and "send_mail" not in unknown
    assert ran == ("success", "3")
    assert_the_log_agrees(agent, model)
    assert verify(agent.log, agent, live_tools=True).ok


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("unpaid invoice", ["listOpenInvoices"]),
        ("MAIL a customer", ["send_mail", "listOpenInvoices"]),
        ("send_mail", ["send_mail"]),
        ("größe", ["wetter"]),
        ("天气", ["wetter"]),
        ("(x+x+)+y .*", []),
        ("", []),
    ],
)
def test_a_search_is_for_words_and_puts_the_best_first(query, found):
    agent, model = scripted(search(query), "Done.", tools=TOOLS)
    agent("Go.")
    assert offered(model.requests[1])[2 : 2 + max(len(found), 1)] == found


def test_what_is_revealed_outlives_trims_resumes_and_forks_and_keeps_its_place():
    script = [
        search("mail"),
        search("invoices"),
        search("mail"),
        *[ADD] * 3,
        search("wetter"),
        tool_call("wetter", a=1, b=2),
    ]
    options = {"tools": TOOLS, "conversation_manager": SlidingWindowConversationManager(3)}
    agent, model = scripted(*script, "Done.", "Done.", **options)
    [asked] = agent("Go.").interrupts
    for each in (agent.fork(), agent.session(agent.session_id)):
        each.resume({asked.id: True})
        assert offered(model.requests[-1])[2:] == ["send_mail", "listOpenInvoices", "wetter"]
        assert verify(each.log, each).ok
    for earlier, later in zip(model.requests, model.requests[1:], strict=False):
        assert later.tools[: len(earlier.tools)] == earlier.tools


def test_only_so_many_stay_revealed_and_one_that_is_in_use_does():
    many = [tool(add, name=f"t{number}x", description="", defer=True) for number in range(80)]
    script = [[search(f"{number}"), tool_call("t0x", a=1, b=2)] for number in range(80)]
    agent, model = scripted(*script, "Done.", tools=many)
    agent("Go.")
    revealed = offered(model.requests[-1])[1:]
    assert (len(revealed), revealed[0], revealed[-1]) == (MAX_REVEALED, "t0x", "t79x")


def test_a_search_finds_nothing_that_is_hidden_and_reveals_nothing_that_a_hook_took_out():
    def censor(event: h.AfterToolCallEvent):
        return h.Replace(event.result["content"][0]["text"].replace("wetter", "…"))

    agent, model = scripted(search("customer wetter"), "Done.", tools=TOOLS, hooks=[censor])
    agent.add_hook(lambda event: h.Configure(hide_tools=["send_mail"]), h.BeforeModelCallEvent)
    agent("Go.")
    assert "send_mail" not in str(agent.messages)
    assert offered(model.requests[1])[2:] == ["listOpenInvoices"]
    assert_the_log_agrees(agent, model)


def test_verify_notices_a_change_in_a_tool_that_was_revealed_and_not_in_one_that_never_was():
    agent, _ = scripted(search("mail"), "Done.", tools=TOOLS)
    agent("Go.")
    for index, agrees in [(0, True), (1, False)]:
        changed = [tool(each, description="New.") if each is DEFERRED[index] else each for each in TOOLS]
        assert verify(agent.log, scripted(tools=changed)[0]).ok is agrees


def test_a_sub_agent_can_be_deferred_and_the_search_tools_name_cannot_be_taken():
    child = Agent(ScriptedModel(["Found."]), name="researcher").as_tool(defer=True)
    agent, _ = scripted(search("researcher"), tool_call("researcher", prompt="Go."), "Done.", tools=[child])
    agent("Go.")
    assert results(agent)[1] == ("success", "Found.")
    with pytest.raises(ConfigError, match="Two tools are named 'search_tools'"):
        scripted(tools=[child, tool(add, name="search_tools")])[0]("Go.")
