"""A workflow goes one way: no resume takes another branch, and no other workflow takes its log."""

import asyncio

import pytest

from elsai import Agent, load_agent
from elsai.errors import ConfigError, StepError
from elsai.replay import verify
from elsai.stores import MemoryStore
from elsai.testing import tool_call
from tests.support import approve, assert_is_its_log, scripted


@pytest.fixture
def done():
    return []


@pytest.fixture
def act(done):
    async def act(what: str, seconds: float = 0) -> str:
        await asyncio.sleep(seconds)
        done.append(what)
        return what

    return act


async def with_timeout(awaitable):
    async with asyncio.timeout(60):
        return await awaitable


async def late_wait_for(awaitable):
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0)
    return await asyncio.wait_for(task, 60)


TIMERS = {
    "wait_for": lambda awaitable: asyncio.wait_for(awaitable, 60),
    "timeout": with_timeout,
    "wait": lambda awaitable: asyncio.wait([asyncio.ensure_future(awaitable)], timeout=60),
    "as_completed": lambda awaitable: next(iter(asyncio.as_completed([awaitable], timeout=60))),
    "in another task": lambda awaitable: asyncio.gather(with_timeout(asyncio.gather(awaitable))),
    "set late": late_wait_for,
}


@pytest.mark.parametrize("timer", TIMERS.values(), ids=TIMERS)
@pytest.mark.parametrize("kind", ["step", "map", "ask"])
def test_a_timeout_around_anything_of_the_flows_is_refused_before_it_runs(timer, kind, act, done):
    async def workflow(flow, text):
        ways = {
            "step": lambda: flow.step("charge", act, "charge"),
            "map": lambda: flow.map("charge", act, ["charge"]),
            "ask": lambda: flow.ask("charge", "Charge?"),
        }
        try:
            await timer(ways[kind]())
        except BaseException:
            await flow.step("refund", act, "refund")

    agent = Agent(workflow=workflow)
    with pytest.raises(ConfigError, match=r"@tool\(timeout="):
        agent("Go.")
    assert done == []
    assert verify(agent.log, agent).ok


def test_timers_that_are_around_no_step_are_fine(act):
    async def inside() -> str:
        return await asyncio.wait_for(act("inside", 0.01), 60)

    async def workflow(flow, text):
        await asyncio.wait_for(asyncio.sleep(0.001), 60)
        return await flow.step("one", inside)

    async def main():
        return await asyncio.wait_for(Agent(workflow=workflow).invoke_async("Go."), 60)

    assert str(asyncio.run(main())) == "inside"


@pytest.mark.parametrize("cancels_the_loser", [False, True])
def test_a_race_against_a_sleep_never_takes_both_branches(act, done, cancels_the_loser):
    async def workflow(flow, text):
        charge = asyncio.ensure_future(flow.step("charge", act, "charge", 0.2))
        await asyncio.wait(
            [charge, asyncio.ensure_future(asyncio.sleep(0.05))], return_when="FIRST_COMPLETED"
        )
        way = "ship" if charge.done() else "refund"
        if cancels_the_loser:
            charge.cancel()
        await flow.step(way, act, way)
        await flow.ask("close", "Close?")

    agent = Agent(workflow=workflow)
    with pytest.raises(ConfigError):
        agent("Go.")
        approve(agent)
    assert "ship" not in done


@pytest.mark.parametrize("other_way", ["takes another step", "ends early"])
@pytest.mark.parametrize("how", ["answer", "retry"])
def test_unchanged_code_that_goes_another_way_is_refused_and_loses_nothing(act, done, other_way, how):
    stock = {"kettle": 0}

    def fail_once() -> None:
        if "failed" not in done:
            done.append("failed")
            raise ConnectionError

    async def workflow(flow, text):
        if not stock[text]:
            await flow.step("refund", act, "refund")
        elif other_way == "ends early":
            return
        else:
            await flow.step("ship", act, "ship")
        await (flow.ask("close", "Close?") if how == "answer" else flow.step("close", fail_once))

    agent = Agent(workflow=workflow)
    try:
        agent("kettle")
    except StepError:
        assert how == "retry"
    stock["kettle"] = 1
    with pytest.raises(ConfigError, match="no longer gets to step 'refund'"):
        approve(agent, retry=True)
    stock["kettle"] = 0
    assert approve(agent).stop_reason == "end_turn"
    assert "ship" not in done and done.count("refund") == 1
    assert_is_its_log(agent)


def test_force_does_not_let_it_go_the_other_way_and_another_docstring_does(act, done):
    ways = ["old"]

    async def workflow(flow, text):
        await flow.step(ways[-1], act, ways[-1])
        await flow.ask("first", "Go on?")
        await flow.ask("second", "Go on?")

    agent = Agent(workflow=workflow)
    agent("Go.")
    ways.append("new")
    with pytest.raises(ConfigError, match="no longer gets to step 'old'"):
        approve(agent, force=True, renamed=True)
    workflow.__doc__ = "The new way."
    agent = Agent(workflow=workflow, store=agent.store, session_id=agent.session_id)
    approve(agent)
    assert (approve(agent).stop_reason, done) == ("end_turn", ["old", "new"])


def test_a_task_group_may_cancel_a_step_because_another_task_has_failed(act):
    async def fail():
        await asyncio.sleep(0.01)
        raise KeyError

    async def workflow(flow, text):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(flow.step("slow", act, "slow", 0.1))
                group.create_task(fail())
        except ExceptionGroup:
            return "Dealt with."

    assert str(Agent(workflow=workflow)("Go.")) == "Dealt with."


def test_a_change_in_a_function_that_it_calls_is_a_change_of_code(act, done):
    def build(helper):
        async def workflow(flow, text):
            await helper(flow)
            await flow.ask("close", "Close?")

        return Agent(workflow=workflow, store=store, session_id="s")

    store = MemoryStore()
    build(lambda flow: flow.step("old", act, "old"))("Go.")
    assert approve(build(lambda flow: flow.step("new", act, "new"))).stop_reason == "end_turn"
    assert done == ["old", "new"]


def test_a_task_that_sleeps_on_its_way_to_logged_steps_is_waited_for(act, done):
    async def workflow(flow, text):
        async def early():
            await flow.step("a", act, "a", 0.2)
            await flow.step("b", act, "b")
            await flow.step("e", act, "e")
            await flow.ask("close", "Close?")

        async def late():
            await asyncio.sleep(0.05)
            await flow.step("c", act, "c")
            await flow.step("d", act, "d")

        await asyncio.gather(early(), late())

    agent = Agent(workflow=workflow)
    agent("Go.")
    assert (approve(agent).stop_reason, sorted(done)) == ("end_turn", list("abcde"))


async def refund(flow, text):
    return "Refunded." if await flow.ask("sure", "Refund?") else "No."


async def close_account(flow, text):
    return "Closed." if await flow.ask("sure", "Refund?") else "No."


@pytest.mark.parametrize("names", [(None, None), ("refunds", None), (None, "accounts")])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_workflow_with_no_name_goes_by_its_functions(names, is_nested):
    store = MemoryStore()

    def build(function, name):
        if not is_nested:
            return Agent(workflow=function, name=name, store=store, session_id="s")
        tools = [Agent(workflow=function, name=name).as_tool(name="job")]
        first = [] if store.logs() else [tool_call("job", prompt="7")]
        return scripted(
            *first, lambda request: str(request.messages[-1]), tools=tools, store=store, session_id="s"
        )[0]

    build(refund, names[0])("7")
    with pytest.raises(ConfigError, match="'refund', and this is 'close_account'"):
        approve(build(close_account, names[1]))
    assert "Closed." in str(approve(build(close_account, names[1]), renamed=True))


def test_a_file_with_no_name_goes_by_its_own(folder):
    for name in ("refund", "close"):
        (folder / f"{name}.yaml").write_text("steps: [{id: sure, ask: 'Sure?'}]")
    load_agent("refund.yaml", store="logs.db", session_id="s")("7")
    with pytest.raises(ConfigError, match="'refund', and this is 'close'"):
        approve(load_agent("close.yaml", store="logs.db", session_id="s"))


def test_a_namesake_in_another_folder_is_refused_unless_it_is_the_very_same(folder):
    for home, answer in (("refunds", "Refunded."), ("accounts", "Closed."), ("moved", "Refunded.")):
        (folder / home).mkdir()
        (folder / home / "flow.yaml").write_text(f"steps: [{{id: sure, ask: 'Sure?'}}]\noutput: {answer}")
    load_agent("refunds/flow.yaml", store="logs.db", session_id="s")("7")
    with pytest.raises(ConfigError, match="'refunds/flow', and this is 'accounts/flow'"):
        approve(load_agent("accounts/flow.yaml", store="logs.db", session_id="s"))
    assert str(approve(load_agent("moved/flow.yaml", store="logs.db", session_id="s"))) == "Refunded."


def test_a_fork_is_held_to_the_workflow_that_it_was_given():
    agent = Agent(workflow=refund)
    agent("7")
    with pytest.raises(ConfigError, match="close_account"):
        approve(Agent(workflow=close_account, store=agent.store, session_id=agent.fork().session_id))
    assert str(approve(agent.fork(workflow=close_account))) == "Closed."


SKIPPING = {
    "itself": "{id: sure, if: 'round < 2', ask: 'Pay?'}",
    "in a parallel": "{if: 'round < 2', parallel: [{id: sure, ask: 'Pay?'}]}",
    "in a loop": "{if: 'round < 2', max: 1, repeat: [{id: sure, ask: 'Pay?'}]}",
}


@pytest.mark.parametrize("question", SKIPPING.values(), ids=SKIPPING)
def test_a_step_that_a_round_skips_is_empty_and_false(folder, question):
    (folder / "loop.yaml").write_text(f"""
steps:
  - max: 2
    repeat:
      - {{id: count, use: "elsai.tools.builtin:calculator", with: {{expression: "{{{{ count or 0 }}}} + 1"}}}}
      - {question.replace("round", "count | int")}
      - {{id: pay, if: sure, use: "elsai.tools.builtin:calculator", with: {{expression: "1 * 10"}}}}
output: "{{{{ count }}}}:{{{{ sure }}}}:{{{{ pay }}}}"
""")
    agent = load_agent("loop.yaml")
    agent("Go.")
    result = approve(agent)
    assert (str(result), result.metrics.tools["calculator"].calls) == ("2::", 3)
    assert verify(agent.log, agent).ok
