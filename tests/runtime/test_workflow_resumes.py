"""Workflows that are taken up again: after answers, by changed code, by a retry and in a fork."""

import asyncio
import itertools
import json
from collections import Counter

import pytest

from elsai import Agent, Phase, ToolContext, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, Price
from elsai.errors import ConcurrencyError, ConfigError, ModelError, StepError
from elsai.replay import read_log, verify
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from tests.support import ADD, add, assert_is_its_log, of_type, python, reply, scripted

NESTED = """
import asyncio, json, sys
from elsai import Agent

async def leaf(flow, text):
    return await asyncio.gather(*(flow.ask(name, text + name, output_type=str) for name in "12"))

async def branch(flow, text):
    return await flow.map("leaves", Agent(workflow=leaf), [text + "x", text + "y"])

async def root(flow, text):
    own = flow.ask("own", "own", output_type=str)
    return await asyncio.gather(own, flow.map("branches", Agent(workflow=branch), ["a", "b"]))

agent = Agent(workflow=root, store=sys.argv[1], session_id="s")
wanted = sys.argv[2:]
answers = {asked.id: asked.reason.upper() for asked in agent.interrupts if asked.reason in wanted}
result = agent.resume(answers) if wanted else agent("Go.")
print(json.dumps([asked.reason for asked in result.interrupts] or result.output))
"""


def test_questions_from_parallel_nested_steps_each_reach_their_own_from_other_processes(sql_place):
    waiting = json.loads(python(NESTED, sql_place))
    assert len(waiting) == 9
    for answered in (["by2"], ["ax1", "bx2"], ["ay2", "own", "ax2"], ["by1"]):
        waiting = [reason for reason in waiting if reason not in answered]
        assert sorted(json.loads(python(NESTED, sql_place, *answered))) == sorted(waiting)
    leaves = [[[f"{a}{b}1", f"{a}{b}2"] for b in "XY"] for a in "AB"]
    assert json.loads(python(NESTED, sql_place, *waiting)) == ["OWN", leaves]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_approvals_in_parallel_agents_go_to_their_own_steps_in_any_order(order):
    def worker(number):
        script = [
            tool_call("add", a=number, b=0),
            lambda request: request.messages[-1]["content"][0]["toolResult"]["status"],
        ]
        return scripted(*script, tools=[tool(add, approval=True)])[0]

    workers = list(map(worker, range(3)))

    async def workflow(flow, text):
        return await asyncio.gather(*(flow.step(f"w{n}", each, text) for n, each in enumerate(workers)))

    agent = Agent(workflow=workflow)
    ids = {asked.tool_use["input"]["a"]: asked.id for asked in agent("Go.").interrupts}
    for number in order:
        result = agent.resume({ids[number]: number != 1})
    assert result.output == ["success", "error", "success"]


class Versions:
    """One log, and workflows that are written as lists: of steps, and of tuples of steps side by side."""

    def __init__(self, *, nested=False):
        self.store = MemoryStore()
        self.ran = []
        self.nested = nested

    def agent(self, *plan):
        async def work(text: str) -> str:
            self.ran.append(text)
            return text

        def take(flow, step):
            name, _, text = step.partition("=")
            if name == "raise":
                raise KeyError("a bug")
            if name.endswith("?"):
                return flow.ask(name[:-1], text or name)
            return flow.step(name.rstrip("!"), tool(work, approval=name.endswith("!")), text or name)

        async def workflow(flow, text):
            values = []
            for batch in plan:
                steps = batch if isinstance(batch, tuple) else (batch,)
                values += await asyncio.gather(*(take(flow, step) for step in steps))
            return values

        workflow.__doc__ = f"Takes {plan}."

        async def outer(flow, text):
            return await flow.step("inner", Agent(workflow=workflow), text)

        return Agent(workflow=outer if self.nested else workflow, store=self.store, session_id="s")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("plan", "output", "ran"),
    [
        (["a", "ok?", "z"], ["a", True, "z"], ["z"]),
        (["new", "a", "ok?"], ["new", "a", True], ["new"]),
        (["a", "b", "new", "ok?"], ["a", "b", "new", True], ["new"]),
        (["b", ("new", "ok?"), "a"], ["b", "new", True, "a"], ["new"]),
        (["a", "z"], ["a", "z"], ["z"]),
        ([], [], []),
    ],
)
def test_changed_code_takes_over_added_steps_run_and_removed_ones_are_passed_over(nested, plan, output, ran):
    versions = Versions(nested=nested)
    [asked] = versions.agent("a", "b", "ok?")("Go.").interrupts
    agent = versions.agent(*plan)
    assert agent.resume({asked.id: True}).output == output
    assert versions.ran == ["a", "b", *ran]
    assert_is_its_log(agent)


def test_a_question_that_is_set_aside_keeps_its_id_and_an_approved_step_that_is_removed_never_runs():
    versions = Versions()
    question, approval = versions.agent(("ok?", "pay!"))("Go.").interrupts
    agent = versions.agent("new", ("other", "ok?"))
    assert agent.resume({approval.id: True}).interrupts == (question,)
    assert agent.resume({question.id: False}).output == ["new", "other", False]
    assert versions.ran == ["new", "other"]


@pytest.mark.parametrize("step", ["ok?", "pay!"])
def test_an_answer_holds_only_for_what_was_asked(step):
    versions = Versions()
    [asked] = versions.agent(f"{step}=5 euros")("Go.").interrupts
    [again] = versions.agent(f"{step}=500 euros").resume({asked.id: True}).interrupts
    assert "500 euros" in str(again.tool_use) and versions.ran == []


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("plan", "complaint"),
    [
        (
            ["a=other", "ok?"],
            r"""Step 'a' .* has finished with the input \{"text":"a"\}, and now has \{"text":"other"\}""",
        ),
        (["a?", "ok?"], "Step 'a' .* has finished with the tool work, and now has the question"),
        (["a", "raise", "ok?"], "before it got back to step 'ok'.*KeyError"),
    ],
)
def test_a_change_that_cannot_be_taken_names_the_step_and_loses_nothing(nested, plan, complaint):
    versions = Versions(nested=nested)
    [asked] = versions.agent("a", "ok?")("Go.").interrupts
    with pytest.raises(ConfigError, match=complaint):
        versions.agent(*plan).resume({asked.id: True})
    agent = versions.agent("a", "ok?")
    assert agent.resume({} if nested else {asked.id: True}).output == ["a", True]
    assert versions.ran == ["a"] and len(of_type(agent, h.BeforeInvocationEvent)) == 1


def test_a_paused_agent_whose_step_is_removed_is_cancelled_at_the_end():
    worker, _ = scripted(ADD, tools=[tool(add, approval=True)])

    async def before(flow, text):
        return await flow.step("work", worker, text)

    async def after(flow, text):
        return "Nothing to do."

    old = Agent(workflow=before, name="job")
    old("Go.")
    assert (
        str(Agent(workflow=after, name="job", store=old.store, session_id=old.session_id).resume())
        == "Nothing to do."
    )
    assert sorted(info.status for info in old.store.logs()) == ["cancelled", "end_turn"]


def test_an_agent_of_the_other_kind_cannot_resume_but_can_cancel():
    versions = Versions()
    versions.agent("ok?")("Go.")
    other, _ = scripted(store=versions.store, session_id="s")
    with pytest.raises(ConfigError, match="was running a workflow"):
        other.resume()
    other.cancel()
    with pytest.raises(ConfigError, match="was running a workflow"):
        other.resume(retry=True)
    assert len(versions.agent("ok?").resume(retry=True).interrupts) == 1


class Flaky:
    """Steps that fail a given number of times, and note each run's key."""

    def __init__(self, **failures):
        self.failures = Counter(failures)
        self.keys = []

    async def __call__(self, name: str, context: ToolContext) -> str:
        self.keys.append((name, context.idempotency_key))
        self.failures[name] -= 1
        if self.failures[name] >= 0:
            raise OSError(name)
        return name

    @property
    def runs(self):
        return "".join(name for name, _ in self.keys)


def test_a_retry_runs_the_failed_and_unstarted_steps_under_their_first_keys(any_store):
    flaky = Flaky(c=1, d=2)

    async def workflow(flow, text):
        return [
            await flow.step("a", flaky, "a"),
            *await flow.map("m", flaky, list("bcd")),
            await flow.step("e", flaky, "e"),
        ]

    def agent():
        return Agent(workflow=workflow, store=any_store, session_id="s")

    for attempt in (lambda: agent()("Go."), lambda: agent().resume(retry=True)):
        with pytest.raises(StepError):
            attempt()
    assert agent().resume(retry=True).output == list("abcde")
    assert ("".join(sorted(flaky.runs)), len(set(flaky.keys))) == (
        "abccddde",
        5,
    )  # threads start in any order
    assert verify(agent().log, agent()).ok
    assert agent()("Again.").output == list("abcde") and sorted(flaky.runs[8:]) == list("abcde")


def test_a_failure_that_was_dealt_with_stays_and_one_that_was_raised_again_is_retried():
    flaky = Flaky(a=1, c=1)

    async def workflow(flow, text):
        try:
            first = await flow.step("a", flaky, "a")
        except StepError:
            first = await flow.step("b", flaky, "b")
        try:
            return first + await flow.step("c", flaky, "c")
        except StepError as error:
            await flow.step("undo", flaky, "u")
            raise RuntimeError("It was undone.") from error

    agent = Agent(workflow=workflow)
    with pytest.raises(RuntimeError):
        agent("Go.")
    assert (str(agent.resume(retry=True)), flaky.runs) == ("bc", "abcuc")


def test_a_retry_asks_again_for_a_denied_step():
    async def workflow(flow, text):
        return await flow.step("sum", tool(add, approval=True), 1, 2)

    agent = Agent(workflow=workflow)
    [asked] = agent("Go.").interrupts
    with pytest.raises(StepError, match="denied"):
        agent.resume({asked.id: False})
    [again] = agent.resume(retry=True).interrupts
    assert again.kind == "approval" and agent.resume({again.id: True}).output == 3


@pytest.mark.parametrize("cause", ["timeout", "withheld"])
def test_a_retry_asks_a_person_about_a_step_that_may_have_taken_effect_until_one_decides(cause):
    runs = []

    async def pay() -> int:
        runs.append(True)
        await asyncio.sleep(60 if cause == "timeout" and len(runs) == 1 else 0)
        return len(runs)

    def check(event: h.AfterToolCallEvent):
        if cause == "withheld" and event.invocation == 1:
            raise StepError("The check is down.")

    async def workflow(flow, text):
        return await flow.step("pay", tool(pay, timeout=0.05))

    agent = Agent(workflow=workflow, hooks=[check])
    with pytest.raises(StepError):
        agent("Go.")
    agent.resume(retry=True)
    agent.cancel()
    [asked] = agent.resume(retry=True).interrupts
    assert (asked.kind, len(runs)) == ("crash", 1)
    assert agent.fork().resume({asked.id: h.Respond(7)}).output == 7
    assert agent.resume({asked.id: True}).output == 2


def failing_agent(*, then):
    runs = []
    count = tool(lambda: runs.append(True), name="count")
    worker = Agent(ScriptedModel([tool_call("count"), ModelError("Down."), *then]), tools=[count])

    async def workflow(flow, text):
        return await flow.step("work", worker, text)

    agent = Agent(workflow=workflow)
    with pytest.raises(StepError, match="Down"):
        agent("Go.")
    return agent, of_type(agent, h.ToolStartedEvent)[0].child, runs


def test_a_failed_agent_keeps_its_log_and_goes_on_from_where_it_failed():
    agent, child, runs = failing_agent(then=["Done."])
    result = agent.resume(retry=True)
    assert (str(result), len(runs), result.metrics.accumulated_usage["totalTokens"]) == ("Done.", 1, 15)
    assert [event.goes_on for event in of_type(read_log(agent.store, child), h.BeforeInvocationEvent)] == [
        False,
        True,
    ]


def test_a_retried_fork_has_its_own_copy_of_a_failed_agents_log():
    agent, child, runs = failing_agent(then=["In the fork."])
    before = read_log(agent.store, child)
    fork = agent.fork()
    assert (str(fork.resume(retry=True)), len(runs)) == ("In the fork.", 1)
    assert read_log(agent.store, child) == before and verify(fork.log, fork).ok


def test_an_agent_that_a_guard_stopped_is_given_its_prompt_again_and_is_not_told_to_go_on():
    def guard(event: h.BeforeInvocationEvent):
        return h.Stop("No.") if "secret" in str(event.messages) else None

    worker, model = scripted(reply("Leaked."), hooks=[guard])

    async def workflow(flow, text):
        return await flow.step("work", worker, text)

    agent = Agent(workflow=workflow)
    for attempt in (lambda: agent("A secret."), lambda: agent.resume(retry=True)):
        with pytest.raises(StepError, match="stopped"):
            attempt()
    assert model.requests == []


def test_a_fork_at_every_event_gives_the_same_result():
    async def inner(flow, text):
        return await flow.map("sums", tool(lambda n: n + 1, name="next", on_crash="rerun"), [1, 2])

    async def workflow(flow, text):
        return await asyncio.gather(flow.step("inner", Agent(workflow=inner), text), flow.ask("ok", "Fine?"))

    def finish(agent, result):
        while agent.phase is not Phase.DONE:
            result = agent.resume({asked.id: True for asked in agent.interrupts})
        return result.output

    source = Agent(workflow=workflow)
    assert finish(source, source("Go.")) == [[2, 3], True]
    for event in source.log:
        fork = source.fork(event.seq)
        assert finish(fork, fork.resume()) == [[2, 3], True]
        outcome = verify(fork.log, fork)
        assert outcome.ok, str(outcome)


def test_a_nested_workflow_that_a_hook_stopped_goes_on_without_running_a_step_again():
    flaky = Flaky()

    async def inner(flow, text):
        return await flow.step("a", flaky, "a") + await flow.step("b", flaky, "b")

    def stop_once(event: h.AfterToolsEvent):
        return h.Stop() if event.invocation == 1 else None

    async def outer(flow, text):
        return await flow.step("inner", Agent(workflow=inner, hooks=[stop_once]), text)

    agent = Agent(workflow=outer)
    with pytest.raises(StepError, match="stopped"):
        agent("Go.")
    assert (str(agent.resume(retry=True)), flaky.runs) == ("ab", "ab")


def test_a_retry_after_the_functions_own_error_leaves_a_failure_that_a_fallback_has_covered():
    flaky = Flaky(c=1)
    typos = iter([KeyError("a typo")])

    async def workflow(flow, text):
        try:
            await flow.step("card", flaky, "c")
        except StepError:
            await flow.step("bank", flaky, "b")
        for typo in typos:
            raise typo

    agent = Agent(workflow=workflow)
    with pytest.raises(KeyError):
        agent("Go.")
    assert (agent.resume(retry=True).stop_reason, flaky.runs) == ("end_turn", "cb")


def test_a_retry_takes_every_failure_of_a_map_though_another_step_followed():
    flaky = Flaky(a=1, b=1)

    async def workflow(flow, text):
        try:
            return await flow.map("all", flaky, ["a", "b"])
        except StepError:
            await flow.step("undo", flaky, "u")
            raise

    agent = Agent(workflow=workflow)
    with pytest.raises(StepError):
        agent("Go.")
    assert agent.resume(retry=True).output == ["a", "b"]


def test_a_retry_keeps_a_persons_edit_along_with_its_key():
    flaky = Flaky(small=1)

    async def workflow(flow, text):
        return await flow.step("pay", tool(flaky, approval=True), "large")

    agent = Agent(workflow=workflow)
    [asked] = agent("Go.").interrupts
    with pytest.raises(StepError):
        agent.resume({asked.id: h.Replace({"name": "small"})})
    [again] = agent.resume(retry=True).interrupts
    assert str(agent.resume({again.id: True})) == "small" and len(set(flaky.keys)) == 1


def test_a_step_whose_value_did_not_fit_is_asked_about_on_a_retry():
    values = iter([None, 7])

    def count() -> int:
        return next(values)

    async def workflow(flow, text):
        return await flow.step("count", count)

    agent = Agent(workflow=workflow)
    with pytest.raises(StepError, match="does not fit"):
        agent("Go.")
    [asked] = agent.resume(retry=True).interrupts
    assert agent.resume({asked.id: True}).output == 7


@pytest.mark.parametrize(("steps", "cost"), [(["new", "work"], 0.07), (["work"], 0.07), (["new"], 0.03)])
def test_the_budget_and_the_account_follow_an_agent_whose_step_has_moved_or_gone(steps, cost):
    pause = tool(lambda: None, name="pause", approval=True)
    worker, _ = scripted(ADD, ADD, tool_call("pause"), *[ADD] * 20, tools=[add, pause])
    config = AgentConfig(prices={"scripted": Price(input=1000, output=0)}, limits={"cost": 0.07})
    store = MemoryStore()

    def version(names):
        async def workflow(flow, text):
            targets = {name: worker if name == "work" else lambda text: text for name in names}
            await asyncio.gather(*(flow.step(name, target, text) for name, target in targets.items()))

        workflow.__doc__ = f"Takes {names}."
        return Agent(workflow=workflow, config=config, store=store, session_id="s")

    [asked] = version(["old", "other", "work"])("Go.").interrupts
    assert version(steps).resume({asked.id: True}).metrics.cost == cost


def test_a_workflow_of_another_name_takes_over_only_if_it_was_renamed():
    async def workflow(flow, text):
        return await flow.ask("ok", "Fine?")

    first = Agent(workflow=workflow, name="refund")
    [asked] = first("Go.").interrupts
    other = Agent(workflow=workflow, name="payout", store=first.store, session_id=first.session_id)
    with pytest.raises(ConfigError, match="was running the workflow 'refund'"):
        other.resume({asked.id: True}, force=True)
    writer = first.store.claim(first.session_id, lambda _: None)
    with pytest.raises(ConcurrencyError):
        other.resume({asked.id: True}, renamed=True)
    first.store.release(writer)
    assert other.resume({asked.id: True}, renamed=True).output is True


WITH_SETS = """
import sys
from elsai import Agent

async def workflow(flow, text):
    await flow.map("each", lambda tag: tag, set("abcdefgh"))
    await flow.step("all", lambda data: None, {"tags": set("abcdefgh")})
    await flow.ask("pause", "Go on?")

agent = Agent(workflow=workflow, store=sys.argv[1], session_id="s")
print((agent.resume({agent.interrupts[0].id: True}) if agent.interrupts else agent("Go.")).stop_reason)
"""


def test_sets_are_the_same_input_in_a_process_that_orders_them_otherwise(tmp_path, monkeypatch):
    for seed, stop_reason in (("1", "interrupt"), ("2", "end_turn")):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        assert python(WITH_SETS, tmp_path / "log.db").strip() == stop_reason


def test_the_functions_other_tasks_get_their_turn_while_it_passes_finished_steps():
    async def nothing() -> None:
        pass

    async def workflow(flow, text):
        beside = asyncio.create_task(asyncio.sleep(0, "Ready."))
        await flow.step("first", nothing)
        await flow.step("second", nothing)
        outcome = beside.result()
        await flow.ask("pause", "Go on?")
        return outcome

    agent = Agent(workflow=workflow)
    [asked] = agent("Go.").interrupts
    assert str(agent.resume({asked.id: True})) == "Ready."
