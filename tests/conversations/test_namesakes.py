"""After a rewind, a call gets no result of another tool that has the same name and input."""

import pytest

from elsai import Agent, tool
from elsai.hooks import AfterToolCallEvent
from elsai.testing import tool_call
from elsai.tools import MCPServer, Tool
from tests.conversations.support import Till, refund
from tests.evals.agents import calls_then_repeats, has_results, last_text, ruled
from tests.support import ROOT, of_type, results, scripted
from tests.waiting.support import assert_sound


def asks_those_named(request):
    """Call the sub-agents that the prompt names."""
    if has_results(request):
        return "Done."
    names = request.messages[-1]["content"][-1]["text"].split()
    return [tool_call(name, prompt="Go.") for name in names]


def refunds_and_repeats(request):
    return last_text(request) if has_results(request) else refund(40)


def desk_over(**tools):
    clerks = [ruled(refunds_and_repeats, tools=[each], name=name) for name, each in tools.items()]
    return ruled(asks_those_named, tools=[clerk.as_tool() for clerk in clerks])


def vouchers_in(given):
    def give(euros: int) -> str:
        given.append(euros)
        return "A voucher."

    return tool(give, name="refund")


def test_each_sub_agent_gets_the_result_of_its_own_tool():
    eu, us = Till(), Till()
    us.refunds.append(1)
    agent = desk_over(eu=eu.tool, us=us.tool)
    agent("eu us")
    for _ in range(2):
        agent.rewind()
        agent("us eu")
        assert [text for _, text in results(agent)[-2:]] == ["Refund 2.", "Refund 1."]
    assert (eu.refunds, us.refunds) == ([40], [1, 40])
    assert_sound(agent)


def test_another_sub_agents_other_tool_runs():
    till, given = Till(), []
    agent = desk_over(bank=till.tool, shop=vouchers_in(given))
    agent("bank")
    agent.rewind()
    agent("shop")
    assert (till.refunds, given, results(agent)[-1]) == ([40], [40], ("success", "A voucher."))
    assert 'refund {"euros":40}, by bank: it ran' in agent.messages[0]["content"][0]["text"]


def test_a_function_that_two_sub_agents_share_runs_once():
    till = Till()
    agent = desk_over(eu=till.tool, us=tool(till.tool.function, description="Pay back."))
    agent("eu")
    agent.rewind()
    agent("us")
    assert (till.refunds, results(agent)[-1]) == ([40], ("success", "Refund 1."))


def test_a_tool_that_may_be_the_same_neither_runs_nor_gets_the_result_until_the_next_turn():
    eu, us = Till(), Till()
    agent = desk_over(eu=eu.tool, us=us.tool)
    agent("eu")
    agent.rewind()
    agent("us")
    assert results(agent)[-1][1].startswith("The call did not run.") and not us.refunds
    agent("us")
    assert (eu.refunds, us.refunds) == ([40], [40])


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_team_mate_gets_the_result_and_the_writes_only_of_a_tool_that_it_shares(is_shared):
    till, given = Till(), []
    shop, _ = scripted(
        refund(40), "Done.", tools=[till.tool if is_shared else vouchers_in(given)], name="shop"
    )
    script = [refund(40), "Done.", tool_call("transfer_to_shop")]
    agent, _ = scripted(*script, tools=[till.tool], handoffs=[shop], name="front")
    agent("go")
    agent.rewind()
    agent("go")
    expected = ([], 40, "Refund 1.") if is_shared else ([40], None, "A voucher.")
    assert (given, agent.state.get("refunded"), results(agent)[-1][1]) == expected
    assert till.refunds == [40]
    assert_sound(agent)


def test_a_clients_tool_is_one_for_all_agents_and_another_than_a_function():
    def in_the_browser():
        return Tool.from_schema("refund", "Pay back.", {}, client=True)

    till = Till()
    agent = desk_over(one=in_the_browser(), two=in_the_browser(), bank=till.tool)
    [wait] = agent("one").waits
    agent.signal(wait.signal, {"result": "Paid."})
    agent.resume()
    agent.rewind()
    agent("two bank")
    assert [text for _, text in results(agent)[-2:]] == ["Paid.", "Refund 1."]


def test_a_workflow_is_not_told_that_an_item_ran_because_an_equal_one_did():
    till = Till()
    is_the_first_time = True

    async def wages(flow, text):
        await flow.map("pay", till.tool, [40] if is_the_first_time else [40, 40])
        return "All paid."

    agent = ruled(asks_those_named, tools=[Agent(workflow=wages, name="wages").as_tool()])
    agent("wages")
    is_the_first_time = False
    agent.rewind()
    agent("wages")
    status, text = results(agent)[-1]
    assert (till.refunds, status, "did not run" in text) == ([40], "error", True)


@pytest.mark.parametrize(
    ("other", "expected"), [("itself", "recorded"), ("its twin", "held back"), ("another", "ran")]
)
def test_servers_are_told_apart_by_their_addresses(other, expected):
    def server(*options):
        return MCPServer("python", [*options, str(ROOT / "specs/agents/orders_server.py")])

    def clerk(name, orders):
        return ruled(calls_then_repeats("cancel_order", order=7), tools=[orders], name=name).as_tool()

    first = server()
    second = {"itself": first, "its twin": server(), "another": server("-u")}[other]
    with ruled(asks_those_named, tools=[clerk("one", first), clerk("two", second)]) as agent:
        agent("one")
        agent.rewind()
        agent("two")
        log = agent.store.read(of_type(agent, AfterToolCallEvent)[-1].child)
        [closing] = of_type(list(log), AfterToolCallEvent)
    assert ("held back" if "did not run" in str(closing.result) else closing.outcome) == expected
