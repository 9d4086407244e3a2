"""Workflows: steps, their values, batches, limits and hooks."""

import asyncio
import dataclasses
import datetime
import threading

import pytest
from pydantic import BaseModel, Field, field_validator

from elsai import Agent, Flow, Phase, ToolContext, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, Price
from elsai.errors import ConfigError, OutputError, StepError
from elsai.replay import diff, read_log, verify
from elsai.stores import SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Tool
from tests.support import ADD, add, assert_is_its_log, assistant, of_type, results, scripted, streamed, user


@dataclasses.dataclass
class Kind:
    topics: list[str]


def batches(agent):
    return [[step.name for step in event.steps] for event in of_type(agent, h.StepsRequestedEvent)]


def run(workflow, prompt="Go.", **options):
    agent = Agent(workflow=workflow, **options)
    result = agent(prompt)
    assert_is_its_log(agent)
    outcome = verify(agent.log, agent)
    assert outcome.ok, str(outcome)
    return agent, result


def test_a_workflow_of_agents_a_question_and_a_function_goes_on_in_another_agent(any_store):
    sent = []
    classifier, _ = scripted('{"topics": ["leak", "lid"]}', output_type=Kind)
    researcher = Agent(ScriptedModel([lambda request: request.messages[0]["content"][0]["text"].upper()] * 2))

    def send_mail(body: str) -> None:
        sent.append(body)

    async def ticket(flow: Flow, text: str) -> str:
        kind = await flow.step("classify", classifier, text)
        notes = await flow.map("research", researcher, kind.topics, max_concurrency=4)
        if await flow.ask("approve", f"Send {notes}?"):
            await flow.step("send", send_mail, body=" ".join(notes))
        return " ".join(notes)

    options = {"workflow": ticket, "store": any_store, "session_id": "t"}
    [asked] = Agent(**options)("My kettle leaks.").interrupts
    assert (asked.kind, asked.reason, sent) == ("question", "Send ['LEAK', 'LID']?", [])
    agent = Agent(**options)
    result = agent.resume({asked.id: True})
    assert (str(result), result.stop_reason, sent) == ("LEAK LID", "end_turn", ["LEAK LID"])
    assert agent.messages == [user("My kettle leaks."), assistant("LEAK LID")]
    assert (result.metrics.turns, result.metrics.accumulated_usage["totalTokens"]) == (0, 45)
    assert not of_type(agent, h.BeforeModelCallEvent)
    assert batches(agent) == [["classify"], ["research[0]", "research[1]"], ["approve"], ["send"]]
    assert read_log(any_store, "t") == agent.log and verify(agent.log, agent).ok


class Order(BaseModel):
    total: float = Field(alias="Total")


def gives(value, annotation=...):
    def function():
        return value

    if annotation is not ...:
        function.__annotations__ = {"return": annotation}
    return function


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (gives((1, 2)), [1, 2]),
        (gives((1, 2), tuple[int, int]), (1, 2)),
        (gives("7"), "7"),
        (gives('{"a": 1}'), '{"a": 1}'),
        (gives(""), ""),
        (gives(None, None), None),
        (gives(Kind(["a"])), {"topics": ["a"]}),
        (gives(Kind(["a"]), Kind), Kind(["a"])),
        (gives(Order(Total=1), Order), Order(Total=1)),
        (gives(b"\xff", bytes), b"\xff"),
        (gives({1: {"a"}}, dict[int, set[str]]), {1: {"a"}}),
        (gives(datetime.date(2026, 1, 2), datetime.date), datetime.date(2026, 1, 2)),
        (gives([{"text": "data"}]), [{"text": "data"}]),
        (
            gives({"status": "success", "content": [{"text": "a"}]}),
            {"status": "success", "content": [{"text": "a"}]},
        ),
        (gives({"image": "cat.png"}), {"image": "cat.png"}),
    ],
)
def test_a_value_goes_through_json_and_its_annotation_live_as_on_a_resume(tmp_path, function, expected):
    seen = []

    async def workflow(flow, text):
        seen.append(await flow.step("value", function))
        await flow.ask("pause", "Go on?")

    options = {"workflow": workflow, "store": tmp_path / "log.db", "session_id": "s"}
    [asked] = Agent(**options)("Go.").interrupts
    assert Agent(**options).resume({asked.id: True}).output is None
    assert seen == [expected] * 2 and {type(value) for value in seen} == {type(expected)}


def test_arguments_go_by_position_or_name_to_functions_methods_lambdas_and_tools():
    class Shop:
        def price(self, context: ToolContext, order: Order, times: int = Field(2, alias="x")) -> float:
            return order.total * times

    echo = Tool.from_schema("echo", "", {"type": "object"}, lambda **arguments: arguments)

    async def workflow(flow, kind: Kind) -> list:
        return [
            await flow.step("a", Shop().price, Order(Total=2)),
            await flow.step("b", Shop().price, Order(Total=2), times=5),
            await flow.step("c", lambda name, target: name + target, name="a", target="b"),
            await flow.step("d", echo, key={"b", "a"}),
            await flow.map("e", lambda item: item * 2, iter(kind.topics)),
            await flow.map("f", add, []),
        ]

    _, result = run(workflow, '{"topics": ["x"]}')
    assert result.output == [4.0, 10.0, "ab", {"key": ["a", "b"]}, ["xx"], []]


def test_what_is_asked_for_before_the_function_blocks_is_one_batch_however_it_is_nested():
    async def workflow(flow, text):
        async def chain(name):
            await asyncio.gather(flow.step(f"{name}1", add, 1, 1), flow.map(f"{name}2", str, []))
            return await flow.step(f"{name}3", add, 1, 1)

        await asyncio.gather(
            flow.step("x", add, 1, 1), asyncio.gather(chain("a"), asyncio.gather(chain("b")))
        )
        async with asyncio.TaskGroup() as group:
            for name in "cd":
                group.create_task(flow.step(name, add, 1, 1))

    def str(value):
        return value

    agent, _ = run(workflow)
    assert batches(agent) == [["x", "b1", "a1"], ["b3", "a3"], ["c", "d"]]


def test_a_map_keeps_to_its_own_concurrency_and_gives_values_in_order():
    running = {"a": 0, "b": 0}
    most = dict(running)

    async def work(item: tuple[str, int]) -> int:
        pool, number = item
        running[pool] += 1
        most[pool] = max(most[pool], running[pool])
        await asyncio.sleep(0.001 * (9 - number))
        running[pool] -= 1
        return number

    async def workflow(flow, text):
        return await asyncio.gather(
            *(
                flow.map(pool, work, [(pool, n) for n in range(9)], max_concurrency=size)
                for pool, size in [("a", 2), ("b", 3)]
            )
        )

    assert run(workflow)[1].output == [list(range(9))] * 2 and most == {"a": 2, "b": 3}


def test_a_failed_step_raises_for_the_function_to_catch_and_else_fails_the_invocation_with_its_cause():
    def broken():
        raise KeyError("gone")

    async def workflow(flow, text):
        try:
            await flow.step("first", broken)
        except StepError as error:
            assert (error.step, error.outcome) == ("first", "ran")
        await flow.step("second", broken)

    agent = Agent(workflow=workflow)
    with pytest.raises(StepError, match="Step 'second' failed: KeyError") as caught:
        agent("Go.")
    assert isinstance(caught.value.__cause__, KeyError)
    assert agent.resume().error.type == "StepError" and verify(agent.log, agent).ok


@pytest.mark.parametrize(
    "options",
    [
        {"config": AgentConfig(limits={"turns": 1})},
        {"hooks": [lambda event: h.Stop("No.") if isinstance(event, h.BeforeModelCallEvent) else None]},
    ],
)
def test_an_agent_that_ends_with_anything_but_its_answer_is_a_failed_step(options):
    async def workflow(flow, text):
        return await flow.step("work", scripted(ADD, "Done.", **options)[0], text)

    with pytest.raises(StepError, match="stopped early"):
        Agent(workflow=workflow)("Go.")


def test_hooks_guard_steps_as_they_do_calls():
    def before(event: h.BeforeToolCallEvent):
        verdicts = {"capped": h.Replace({"a": 1, "b": 1}), "cached": h.Respond(40), "no": h.Deny("No.")}
        return (verdicts | {"ok": h.Respond(True)}).get(event.tool_use["step"])

    def after(event: h.AfterToolCallEvent):
        return h.Replace(0) if event.tool_use["step"] == "hidden" else None

    async def workflow(flow, text):
        steps = [flow.step(name, add, 5, 5) for name in ("capped", "cached", "hidden", "no")]
        *values, refusal = await asyncio.gather(*steps, return_exceptions=True)
        return [*values, refusal.outcome, await flow.ask("ok", "Fine?")]

    assert run(workflow, hooks=[before, after])[1].output == [2, 40, 0, "denied", True]


class Refund(BaseModel):
    euros: int

    @field_validator("euros")
    @classmethod
    def even(cls, euros):
        if euros % 2:
            raise ValueError("it must be even")
        return euros


def test_a_typed_answer_is_checked_before_it_is_logged():
    async def workflow(flow, text) -> Refund | None:
        if not await flow.ask("sure", "Sure?"):
            return None
        return await flow.ask("amount", "How much?", output_type=Refund)

    agent = Agent(workflow=workflow)
    [asked] = agent("Go.").interrupts
    for wrong in ("yes", h.Replace({})):
        with pytest.raises(ConfigError, match="True or False"):
            agent.resume({asked.id: wrong})
    assert agent.fork().resume({asked.id: h.Deny("No.")}).output is None
    [asked] = agent.resume({asked.id: True}).interrupts
    for wrong in (True, {"euros": "many"}, {"euros": 3}):
        with pytest.raises(ConfigError, match="not valid"):
            agent.resume({asked.id: wrong})
    with pytest.raises(StepError, match="refused"):
        agent.fork().resume({asked.id: False})
    for right in (Refund(euros=4), {"euros": 4}, h.Respond({"euros": 4})):
        assert agent.fork().resume({asked.id: right}).output == Refund(euros=4)


PRICED = AgentConfig(prices={"scripted": Price(input=1000, output=0)})


@pytest.mark.parametrize("depth", [0, 2])
def test_one_budget_covers_every_step_and_a_retry_counts_only_what_is_spent_anew(depth):
    worker, model = scripted(*[ADD] * 4, "Done.")

    async def inner(flow, text):
        return await flow.step("work", worker, text)

    agent = Agent(workflow=inner, config=PRICED)
    for _ in range(depth):

        async def outer(flow, text, nested=agent):
            return await flow.step("nested", nested, text)

        agent = Agent(workflow=outer, config=PRICED)
    result = agent("Go.", limits={"cost": 0.03})
    assert (result.stop_reason, result.metrics.cost) == ("limit_cost", 0.03)
    result = agent.resume(retry=True)
    assert (str(result), result.metrics.cost, agent.metrics.cost, model.remaining) == ("Done.", 0.02, 0.05, 0)
    assert verify(agent.log, agent).ok


def test_time_is_checked_before_each_batch_and_money_only_before_agents():
    async def workflow(flow, text):
        await flow.step("spend", scripted("Done.")[0], text)
        await flow.step("free", asyncio.sleep, 0.05)
        await flow.step("again", scripted("Done.")[0], text)

    for limits in ({"cost": 0.01}, {"seconds": 0.05}):
        agent = Agent(workflow=workflow, config=PRICED)
        assert agent("Go.", limits=limits).stop_reason == f"limit_{next(iter(limits))}"
        assert ["again"] not in batches(agent) and verify(agent.log, agent).ok
        assert "seconds" in limits or ["free"] in batches(agent)


def test_a_workflow_is_a_tool_and_streams_its_steps_pieces():
    async def shout(flow, text):
        return (await flow.step("draft", scripted("quiet words")[0], text)).upper()

    boss, _ = scripted(
        tool_call("shout", prompt="Say."), "Done.", tools=[Agent(workflow=shout, name="shout").as_tool()]
    )
    boss("Go.")
    assert results(boss) == [("success", "QUIET WORDS")]
    pieces = [item["child"] for item in streamed(Agent(workflow=shout), "Go.") if "child" in item]
    assert [each["item"].get("data") for each in pieces if each["toolUseId"] == "draft"][1:3] == [
        "quiet",
        " words",
    ]


def test_a_message_that_is_sent_during_a_run_waits_and_goes_ahead_of_the_next_prompt():
    async def workflow(flow, text):
        await flow.step("tell", lambda: agent.send("Also this.") if text == "One." else None)
        return text

    agent = Agent(workflow=workflow)
    assert str(agent("One.")) == "One." and agent.queued == [user("Also this.")]
    assert str(agent("Two.")) == "Also this.\n\nTwo." and verify(agent.log, agent).ok


@pytest.mark.parametrize("how", ["cancel", "suspend"])
@pytest.mark.parametrize("where", ["step", "function"])
def test_a_workflow_stops_in_a_step_or_in_its_own_code_and_goes_on(how, where):
    ran = []
    stopped = threading.Event()

    async def stop_once(place):
        if place == where and not stopped.is_set():
            stopped.set()
            getattr(agent, how)()
            await asyncio.sleep(0.01 if (how, where) == ("suspend", "step") else 60)

    async def work(name: str):
        ran.append(name)
        await stop_once("step" if name == "b" else None)

    async def workflow(flow, text):
        await flow.step("a", work, "a")
        await stop_once("function")
        await flow.step("b", tool(work, on_crash="rerun"), "b")
        return "Done."

    agent = Agent(workflow=workflow)
    assert agent("Go.").stop_reason == {"cancel": "cancelled", "suspend": "suspended"}[how]
    assert str(agent.resume(retry=True)) == "Done."
    assert ran == ["a", "b", *["b"] * ((how, where) == ("cancel", "step"))]
    assert verify(agent.log, agent).ok


def test_verify_and_diff_compare_names_targets_and_inputs():
    def workflow_with(name="sum", target=add, b=2, extra=0):
        async def workflow(flow, text):
            return await flow.step(name, target, 1, b) + extra

        return Agent(workflow=workflow)

    agent = workflow_with()
    agent("Go.")
    changes = {
        "steps[0].name": {"name": "total"},
        "steps[0].target": {"target": tool(add, name="plus")},
        "steps[0].input.b": {"b": 3},
        "output": {"extra": 1},
    }
    for path, change in changes.items():
        changed = workflow_with(**change)
        assert verify(agent.log, changed).divergence.path == path
        changed("Go.")
        assert diff(agent.log, changed.log)[0].path == path
    assert verify(agent.log, scripted()[0]).divergence.path == "workflow"
    assert (
        verify(
            agent.log, workflow_with(target=tool(lambda a, b: 0, name="add")), live_tools=True
        ).divergence.type
        == "AfterToolCallEvent"
    )


def test_a_reader_may_begin_at_any_event_of_a_stored_workflow_and_a_new_writer_anywhere(tmp_path):
    async def workflow(flow, text):
        for number in range(3):
            await asyncio.gather(flow.step(f"s{number}", add, number, 1), flow.ask(f"q{number}", "Go on?"))

    options = {"workflow": workflow, "store": tmp_path / "log.db", "session_id": "s"}
    heard = []
    result = Agent(**options, subscribers=[heard.append])("Go.")
    while result.interrupts:
        result = Agent(**options, subscribers=[heard.append]).resume({result.interrupts[0].id: True})
    with SQLiteStore(tmp_path / "log.db") as store:
        assert all(list(store.read("s", after)) == heard[after:] for after in range(len(heard)))


def not_json() -> threading.Event:
    return threading.Event()


async def nested(flow, text):
    return text


@pytest.mark.parametrize(
    ("misuse", "kind", "complaint"),
    [
        (
            lambda flow: asyncio.gather(*[flow.step("a", add, 1, 1) for _ in "12"]),
            ConfigError,
            "Two steps are named 'a'",
        ),
        (lambda flow: flow.step("", add), ConfigError, "name is text"),
        (lambda flow: flow.step("a", 7), ConfigError, "a function, a tool or an agent"),
        (lambda flow: flow.step("a", nested, "x"), ConfigError, r"Agent\(workflow=nested\)"),
        (lambda flow: flow.step("a", add, 1, 2, 3), ConfigError, "3 arguments by position"),
        (lambda flow: flow.step("a", add, 1, a=2), ConfigError, "'a' twice"),
        (lambda flow: flow.step("a", add, object(), 1), ConfigError, "input of step 'a' cannot be encoded"),
        (lambda flow: flow.step("a", not_json), ConfigError, "result of not_json"),
        (lambda flow: flow.map("a", add, "text"), ConfigError, "must be a list"),
        (lambda flow: flow.map("a", add, [1], max_concurrency=0), ConfigError, "max_concurrency"),
        (lambda flow: flow.ask("a", 7), ConfigError, "must be text"),
        (lambda flow: flow.step("a", add, "one", 1), StepError, "did not run: Invalid arguments"),
        (lambda flow: flow.step("a", gives("x", int)), StepError, "does not fit its type"),
        (lambda flow: flow.step("a", gives(object())), StepError, "unknown outcome.*result was lost"),
        (lambda flow: flow.step("a", lambda: flow.step("b", add, 1, 1)), StepError, "nest a workflow"),
        (lambda flow: asyncio.sleep(0, bool(flow.ask("a", "Pay?"))), ConfigError, "until it is awaited"),
        (
            lambda flow: asyncio.sleep(0, not asyncio.ensure_future(flow.ask("a", "Pay?"))),
            ConfigError,
            "without waiting",
        ),
        (lambda flow: asyncio.sleep(0, object()), OutputError, "result is not valid"),
    ],
)
def test_a_misuse_fails_the_invocation_and_names_its_cause(misuse, kind, complaint):
    async def workflow(flow, text):
        return await misuse(flow)

    agent = Agent(workflow=workflow)
    with pytest.raises(kind, match=complaint):
        agent("Go.")
    assert agent.phase is Phase.DONE


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"workflow": add}, "must be an async function"),
        ({"workflow": asyncio.Event().wait}, "two arguments"),
        ({"workflow": nested, "tools": [add]}, "Give tools to the agents"),
        ({"workflow": nested, "system_prompt": "Hi."}, "Give system_prompt"),
    ],
)
def test_a_bad_workflow_is_refused_at_once(options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Agent(**options)


def test_a_step_that_the_function_has_cancelled_never_runs_and_a_groups_error_names_its_step():
    async def workflow(flow, text):
        async def deliver():
            await flow.step("pack", add, 1, 1)
            await flow.step("ship", add, 1, 1)

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(deliver())
                group.create_task(flow.step("charge", lambda: 1 / 0))
        finally:
            await flow.step("apologise", add, 1, 1)

    agent = Agent(workflow=workflow)
    with pytest.raises(StepError, match="'charge' failed: ZeroDivisionError"):
        agent("Go.")
    assert batches(agent) == [["pack", "charge"], ["apologise"]]


def test_a_nested_workflow_gets_a_typed_input_as_it_was_and_its_output_is_only_data():
    async def inner(flow, value: int | str):
        return {"status": "error", "content": value}

    async def outer(flow, text):
        return await flow.map("inner", Agent(workflow=inner), ["12", 12])

    assert [each["content"] for each in run(outer)[1].output] == ["12", 12]
    with pytest.raises(ConfigError, match="prompt is JSON"):
        Agent(workflow=inner).send("Hurry.")


def test_every_question_of_a_map_is_asked_whatever_its_concurrency():
    async def workflow(flow, text):
        return await flow.map(
            "all", tool(lambda n: n, name="same", approval=True), range(5), max_concurrency=2
        )

    agent = Agent(workflow=workflow)
    asked = agent("Go.").interrupts
    assert len(asked) == 5 and agent.resume({each.id: True for each in asked}).output == list(range(5))


PDF = {"document": {"format": "pdf", "name": "a", "source": {"bytes": "JVBERg=="}}}


@pytest.mark.parametrize(
    ("prompt", "content"),
    [
        ([{"text": "Read it."}, PDF], [{"text": "Read it."}, PDF]),
        ([{"document": PDF["document"] | {"source": {"bytes": b"%PDF"}}}], [PDF]),
        ([{"text": "Only data."}], [{"text": '[{"text":"Only data."}]'}]),
        ([{"document": "a.pdf"}], [{"text": '[{"document":"a.pdf"}]'}]),
    ],
)
def test_an_agents_step_takes_attachments_as_they_are_and_other_data_as_json(prompt, content):
    reader, model = scripted("Read.", name="reader")

    async def read(flow: Flow, _: str) -> str:
        return await flow.step("read", reader, prompt)

    agent = Agent(workflow=read)
    assert str(agent("Go.")) == "Read."
    assert model.requests[0].messages[0]["content"] == content
    assert verify(agent.log, agent).ok


def test_a_model_cannot_give_a_sub_agent_attachments():
    reader, _ = scripted(name="reader")
    agent, _ = scripted(tool_call("reader", prompt=[PDF]), "Done.", tools=[reader.as_tool()])
    agent("Go.")
    [(status, text)] = results(agent)
    assert status == "error" and "as text" in text


def test_the_error_of_a_map_names_all_its_failures():
    async def invert(flow: Flow, _: str) -> list:
        return await flow.map("invert", lambda number: 1 / number, [0, 1, 0, 0])

    with pytest.raises(StepError, match=r"(?s)'invert\[0\]'.*2 more failed: invert\[2\], invert\[3\]$"):
        Agent(workflow=invert)("Go.")


@pytest.mark.parametrize("prompt", [["Read it.", PDF], PDF])
def test_a_document_in_what_is_no_prompt_is_refused(prompt):
    async def read(flow: Flow, _: str) -> str:
        return await flow.step("read", scripted(name="reader")[0], prompt)

    with pytest.raises(ConfigError, match="must be a list of content blocks"):
        Agent(workflow=read)("Go.")


def test_a_map_takes_each_item_as_it_is_when_its_iterator_gives_it():
    def rows():
        row = {}
        for row["number"] in range(3):
            yield row

    async def workflow(flow, text):
        return await flow.map("all", lambda row: row["number"], rows())

    assert Agent(workflow=workflow)("Go.").output == [0, 1, 2]


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize(
    "forget",
    [
        lambda flow: flow.sleep("first", 60),
        lambda flow: flow.wait("first"),
        lambda flow: flow.ask("first", "Pay?"),
        lambda flow: flow.step("first", add, 1, 1),
        lambda flow: flow.map("first", add, [1]),
    ],
)
def test_a_step_that_is_never_awaited_fails_the_run_before_the_next(forget, is_last):
    paid = []

    async def workflow(flow, text):
        forget(flow)
        if not is_last:
            await flow.step("pay", lambda: paid.append(40))
        return "Done."

    with pytest.raises(ConfigError, match="Step 'first' was never awaited"):
        Agent(workflow=workflow)("Go.")
    assert paid == []


def test_a_step_may_be_awaited_later_or_closed():
    async def workflow(flow, text):
        later = flow.step("later", add, 1, 1)
        flow.sleep("unwanted", 60).close()
        return await flow.step("sooner", add, 1, 2) + await later

    assert Agent(workflow=workflow)("Go.").output == 5
