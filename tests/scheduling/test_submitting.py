"""What is submitted runs once, in its turn, and only in the log that it was meant for."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from attrs import frozen

from elsai import Agent, Worker, tool
from elsai import hooks as h
from elsai.agent._agent import session_of
from elsai.agent._submission import Request, submit
from elsai.errors import ConcurrencyError, ConfigError, ModelError, StoreError
from elsai.replay import verify
from elsai.runtime import Terms
from elsai.stores import MemoryStore
from elsai.stores.contract import Order
from elsai.testing import tool_call
from tests.support import ADD, OwnStore, add, of_type, scripted, sql, user

APPROVED_ADD = tool(add, approval=True)


def echo(request):
    return request.messages[-1]["content"][0]["text"]


def clerk(*script, store=None, **options):
    return scripted(*(script or [echo] * 50), name="clerk", store=store, **options)[0]


def work(agent):
    Worker([agent]).run(once=True)


def prompts_of(session):
    return [each.messages[0]["content"][0]["text"] for each in of_type(session, h.BeforeInvocationEvent)]


def test_a_worker_in_the_background_runs_a_prompt_and_then_the_log_is_free(any_store):
    agent = clerk(store=any_store)
    session = agent.session("s")
    with Worker([agent]):
        assert str(session.submit("Hello.", metadata={"from": "mail"}).result(60)) == "Hello."
        assert str(session("Directly.")) == "Directly."
    assert session.log[0].metadata == {"from": "mail"}
    assert verify(session.log, agent).ok


def test_a_worker_runs_on_the_callers_event_loop_and_in_a_store_of_a_users():
    async def where() -> bool:
        return asyncio.get_running_loop() is loop

    async def main():
        nonlocal loop
        loop = asyncio.get_running_loop()
        sent = await agent.submit_async("Where?")
        async with Worker([agent]):
            return await sent.result_async(60)

    loop = None
    agent = clerk(tool_call("where"), "Here.", tools=[where], store=OwnStore())
    assert str(asyncio.run(main())) == "Here."
    assert of_type(agent.store.read(agent.session_id), h.AfterToolCallEvent)[0].result["content"] == [
        {"text": "true"}
    ]


def test_prompts_run_in_the_order_in_which_they_are_due_and_each_keeps_its_result(any_store):
    agent = clerk(store=any_store)
    yesterday = datetime.now(UTC) - timedelta(days=1)
    sent = {"first": agent.submit("first"), "tomorrow": agent.submit("tomorrow", due=timedelta(days=1))}
    sent |= {str(number): agent.submit(str(number)) for number in range(12)}
    sent["overdue"] = agent.submit("overdue", due=yesterday)
    work(agent)
    assert prompts_of(agent) == ["overdue", "first", *map(str, range(12))]
    with pytest.raises(TimeoutError, match="no result yet"):
        sent.pop("tomorrow").result(0)
    assert {name: str(each.result(0)) for name, each in sent.items()} == {name: name for name in sent}


def test_a_servers_head_start_does_not_put_its_prompt_behind_one_that_is_not_yet_due(any_store):
    agent = clerk(store=any_store)
    agent.submit("Later.", due=timedelta(hours=1))
    submit(session_of(agent), Request("Now."), Terms(head_start=timedelta(hours=2)))
    work(agent)
    assert prompts_of(agent) == ["Now."]


def test_a_worker_wakes_for_a_prompt_that_falls_due(any_store):
    agent = clerk(store=any_store)
    due = datetime.now(UTC) + timedelta(seconds=0.2)
    with Worker([agent]):
        agent.submit("Later.", due=due).result(60)
    assert agent.log[0].time >= due


def test_a_key_counts_once_in_its_log_even_in_a_crowd(any_store):
    agent = clerk(store=any_store)

    def submit(log):
        return str(agent.session(log).submit("Pay.", idempotency_key="mail-81").result(60))

    with Worker([agent]), Worker([agent]), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(submit, "abababab")) == ["Pay."] * 8
    assert submit("a") == "Pay."
    assert prompts_of(agent.session("a")) == prompts_of(agent.session("b")) == ["Pay."]


@pytest.mark.parametrize(
    "other",
    [
        lambda agent: agent.submit("Cancel.", idempotency_key="k"),
        lambda agent: agent.submit("Pay.", idempotency_key="k", limits={"turns": 1}),
        lambda agent: agent.submit("Pay.", idempotency_key="k", due=60),
        lambda agent: agent.submit(retry=True, idempotency_key="k"),
        lambda agent: agent.send("Pay.", idempotency_key="k"),
    ],
)
def test_a_key_with_other_content_is_refused_before_and_after_its_run(other):
    agent = clerk()
    agent.submit("Pay.", idempotency_key="k")
    for _ in range(2):
        with pytest.raises(ConfigError, match="other content"):
            other(agent)
        work(agent)
    assert prompts_of(agent) == ["Pay."]


def test_a_sent_message_with_a_key_counts_once(any_store):
    agent = clerk(store=any_store)
    for _ in range(2):
        agent.send("Hurry.", idempotency_key="k")
        agent.send("Hurry.", idempotency_key="k")
        agent("Go.")
    assert agent.messages.count(user("Hurry.")) == 1


def test_what_has_not_begun_can_be_withdrawn(any_store):
    agent = clerk(store=any_store)
    agent.submit("Now.", idempotency_key="now")
    later = agent.submit("Later.", idempotency_key="later")
    elsewhere = Agent(store=any_store, session_id=agent.session_id)
    assert elsewhere.withdraw("later") is True
    agent.submit("Later.", idempotency_key="later")
    work(agent)
    assert (elsewhere.withdraw("now"), asyncio.run(elsewhere.withdraw_async("never"))) == (False, False)
    assert prompts_of(agent) == ["Now."]
    with pytest.raises(ConfigError, match="withdrawn"):
        later.result(0)


def test_a_prompt_that_is_withdrawn_while_its_run_is_set_up_never_begins(any_store):
    def withdraw(context):
        outcomes.append(Agent(store=any_store, session_id="s").withdraw("k"))
        return {}

    outcomes = []
    agent = clerk(store=any_store, session_id="s", invocation_state=withdraw)
    agent.submit("Pay.", idempotency_key="k")
    work(agent)
    assert (outcomes, agent.log) == ([True], [])


def test_an_answer_does_not_queue_behind_prompts_and_counts_once(any_store):
    agent = clerk(ADD, "Added.", echo, tools=[APPROVED_ADD], store=any_store)
    first, second = agent.submit("Add."), agent.submit("Next.")
    work(agent)
    [asked] = first.result(0).interrupts
    assert prompts_of(agent) == ["Add."]

    answer = agent.submit(answers={asked.id: True}, idempotency_key="yes")
    rival = agent.submit(answers={asked.id: False})
    with pytest.raises(TimeoutError):
        first.result(0)
    work(agent)
    again = agent.submit(answers={asked.id: True}, idempotency_key="yes")
    assert [str(each.result(0)) for each in (first, answer, again, second)] == [*["Added."] * 3, "Next."]
    with pytest.raises(ConfigError, match="no longer open"):
        rival.result(0)
    with pytest.raises(ConfigError, match="no open interrupt"):
        agent.submit(answers={asked.id: True})


def test_an_answer_that_does_not_fit_the_tool_is_refused_and_the_question_stays():
    agent = clerk(ADD, tools=[APPROVED_ADD])
    [asked] = agent("Add.").interrupts
    sent = agent.submit(answers={asked.id: h.Replace({"a": "many"})})
    work(agent)
    with pytest.raises(ConfigError, match="not valid"):
        sent.result(0)
    assert agent.store.info(agent.session_id).status == "paused"


def test_a_failure_is_a_result_and_a_retry_goes_on_from_it(any_store):
    agent = clerk(ADD, ModelError("No credit."), "Three.", store=any_store)
    failed = agent.submit("Add.")
    retries = [agent.submit(retry=True), agent.submit(retry=True)]
    work(agent)
    assert failed.result(0).error.message == "No credit."
    assert [str(each.result(0)) for each in retries] == ["Three."] * 2
    assert len(of_type(agent, h.BeforeInvocationEvent)) == 2


@frozen
class Sum:
    total: int


def test_the_answer_has_the_agents_type_or_the_one_that_was_asked_for():
    agent = clerk('{"total": 3}', "7", output_type=Sum)
    own, asked_for = agent.submit("Add."), agent.submit("Count.", output_type=int)
    work(agent)
    assert (own.result(0).output, asked_for.result(0).output) == (Sum(3), 7)


def test_a_cancel_drops_only_the_prompts_that_were_due(any_store):
    agent = clerk(ADD, echo, tools=[APPROVED_ADD], store=any_store)
    paused, due = agent.submit("Add."), agent.submit("Due.")
    agent.submit("Tomorrow.", due=timedelta(days=1), idempotency_key="tomorrow")
    work(agent)
    Agent(store=any_store, session_id=agent.session_id).cancel()
    agent.submit("After.")
    work(agent)
    assert paused.result(0).stop_reason == "cancelled"
    with pytest.raises(ConfigError, match="cancelled before it began"):
        due.result(0)
    assert prompts_of(agent) == ["Add.", "After."]
    assert agent.withdraw("tomorrow") is True


def test_a_cancel_reaches_a_workers_run_and_not_the_next(any_store):
    async def hang() -> None:
        Agent(store=any_store, session_id="s").cancel()
        agent.submit("Next.")
        await asyncio.Event().wait()

    agent = clerk(tool_call("hang"), echo, tools=[hang], store=any_store, session_id="s")
    agent.submit("Hang.")
    work(agent)
    assert [each.stop_reason for each in of_type(agent, h.AfterInvocationEvent)] == ["cancelled", "end_turn"]
    assert any_store.waiting("s", "urgent") == []


@pytest.mark.parametrize(
    "leave",
    [
        lambda session: session.send("My card is 4111."),
        lambda session: session.label(card="4111"),
        lambda session: session.submit(retry=True),
        lambda session: session.submit(answers={"ask-8": True}),
    ],
)
def test_only_a_prompt_creates_a_log_under_a_given_id(any_store, leave):
    with pytest.raises(ConfigError, match="no log 'ticket-8'"):
        leave(clerk(store=any_store).session("ticket-8"))
    assert any_store.logs() == []


def test_a_prompt_fixes_its_logs_agent_and_labels_at_once(any_store):
    agent = clerk(store=any_store)
    agent.session("s", labels={"tenant": "acme"}).submit("Secret.", due=60)
    agent.session("s").send("Another secret.")
    stranger = agent.session("s", labels={"tenant": "globex"})
    for attempt in (
        lambda: stranger("Hi."),
        lambda: stranger.submit("Hi."),
        lambda: stranger.send("Hi."),
        lambda: stranger.queued,
        lambda: stranger.state.set("a", 1),
        stranger.cancel,
        lambda: stranger.withdraw("k"),
    ):
        with pytest.raises(ConfigError, match="not begun with 'globex'"):
            attempt()
    with pytest.raises(ConfigError, match="belongs to the agent 'clerk'"):
        Agent(name="other", store=any_store, session_id="s").submit("Hi.")
    agent.session("s")("Directly.")
    assert agent.session("s").labels == {"tenant": "acme"}


def test_what_waits_is_listed_and_erased_with_its_log(any_store):
    agent = clerk(store=any_store)
    sent = agent.session("s", labels={"tenant": "acme"}).submit("Secret.")
    assert [(info.session_id, info.agent) for info in any_store.find(labels={"tenant": "acme"})] == [
        ("s", "clerk")
    ]
    assert any_store.erase("s") == ["s"]
    work(agent)
    assert any_store.logs() == []
    with pytest.raises(ConfigError, match="erased"):
        sent.result(0)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "one of"),
        ({"prompt": "Hi.", "retry": True}, "one of"),
        ({"prompt": " "}, "blank"),
        ({"prompt": "Hi.", "limits": {"turn": 1}}, "turn"),
        ({"prompt": "Hi.", "metadata": {"a": object()}}, "metadata"),
        ({"prompt": "Hi.", "idempotency_key": ""}, "idempotency key"),
        ({"prompt": "Hi.", "idempotency_key": 81}, "idempotency key"),
        ({"prompt": "Hi.", "due": datetime(2030, 1, 1)}, "time zone"),
        ({"prompt": "Hi.", "due": "3d"}, "seconds"),
        ({"prompt": "Hi.", "due": -1}, "positive"),
        ({"prompt": "Hi.", "due": timedelta.max}, "at most"),
        ({"prompt": "Hi.", "due": datetime.max.replace(tzinfo=UTC)}, "at most"),
        ({"answers": {"ask-8": True}, "due": 1}, "at once"),
        ({"answers": {}}, "no answers"),
    ],
)
def test_a_bad_submission_is_refused_before_anything_is_stored(arguments, complaint):
    agent = clerk()
    with pytest.raises(ConfigError, match=complaint):
        agent.submit(**arguments)
    assert agent.store.logs() == []


def test_an_agent_needs_a_name_to_be_submitted_to_or_served():
    with pytest.raises(ConfigError, match="by its name"):
        Agent().submit("Hi.")
    for agents, complaint in (
        ([Agent()], "with a name"),
        ([], "at least one"),
        ([clerk(), clerk()], "Two agents"),
    ):
        with pytest.raises(ConfigError, match=complaint):
            Worker(agents)


def test_a_sub_agents_log_is_reached_only_through_its_caller():
    helper = clerk(ADD, tools=[APPROVED_ADD])
    boss, _ = scripted(tool_call("clerk", prompt="Add."), tools=[helper.as_tool()], session_id="top")
    boss("Go.")
    [child] = boss.store.find(agent="clerk", children=True)
    direct = clerk(store=boss.store, session_id=child.session_id)
    for arguments in ({"prompt": "Hi."}, {"answers": {direct.interrupts[0].id: True}}):
        with pytest.raises(ConfigError, match="Submit to its caller, 'top'"):
            direct.submit(**arguments)


def test_a_damaged_prompt_is_refused_and_holds_up_no_other(sql_place):
    agent = clerk(store=sql_place)
    damaged = agent.submit("Damaged.")
    sql(sql_place, "UPDATE elsai_orders SET content = ?", b"{")
    agent.submit("Sound.")
    work(agent)
    with pytest.raises(ConfigError, match="damaged"):
        damaged.result(0)
    assert prompts_of(agent) == ["Sound."]
    agent.close()


@pytest.mark.parametrize("lane", ["queued", "urgent", "mail"])
def test_a_kind_of_order_that_only_a_newer_release_knows_is_left_for_it(lane):
    agent = clerk()
    agent("Hello.")
    store, name = agent.store, agent.session_id
    store.put(Order("1", "novelty", lane, b'{"kind": "novelty"}', agent="clerk"), store.head(name))
    work(agent)
    agent("Again.")
    agent.cancel()
    assert [order.kind for order in store.waiting(name, lane)] == ["novelty"]


def test_a_prompt_whose_set_up_finds_another_log_busy_is_tried_again_only_after_a_pause():
    def connect(context):
        tries.append(datetime.now(UTC))
        if len(tries) == 1:
            raise ConcurrencyError("The directory's agent is busy.")
        return {}

    tries = []
    agent = clerk(invocation_state=connect)
    sent = agent.submit("Hello.")
    work(agent)
    assert str(sent.result(0)) == "Hello."
    assert tries[1] - tries[0] > timedelta(seconds=0.1)


def test_working_once_ends_with_the_error_of_a_log_that_cannot_be_written_and_does_the_rest():
    class PartlyFull(OwnStore):
        def append(self, claim, change):
            if claim.head.session_id == "large":
                failures.append(change)
                if len(failures) < 3:  # so that a worker which goes on trying fails this test, and ends
                    raise StoreError("The disk is full.")
            super().append(claim, change)

    failures = []
    agent = clerk(store=PartlyFull())
    large, small = (agent.session(name).submit(name) for name in ("large", "small"))
    with pytest.raises(StoreError, match="full"):
        Worker([agent], concurrency=1).run(once=True)
    assert str(small.result(0)) == "small"
    with pytest.raises(TimeoutError):
        large.result(0)


def test_a_worker_outlasts_any_error_in_looking_for_work(caplog):
    class Unsteady(OwnStore):
        def due_logs(self, agents, limit):
            if errors:
                raise errors.pop()
            return super().due_logs(agents, limit)

    errors = [OSError("The network is down.")]
    agent = clerk(store=Unsteady())
    with Worker([agent]):
        assert str(agent.submit("Hello.").result(10)) == "Hello."
    assert "The network is down." in caplog.text


def test_a_session_with_other_labels_drops_no_prompt_by_cancelling_a_call_that_is_yet_to_be_refused():
    async def call_and_cancel():
        call = asyncio.create_task(stranger.invoke_async("Mine?"))
        await asyncio.sleep(0)
        with pytest.raises(ConfigError, match="tenant"):
            stranger.cancel()
        await asyncio.gather(call, return_exceptions=True)

    agent = clerk(store=MemoryStore())
    sent = agent.session("s", labels={"tenant": "a"}).submit("Hello.")
    stranger = agent.session("s", labels={"tenant": "b"})
    asyncio.run(call_and_cancel())
    work(agent)
    assert str(sent.result(0)) == "Hello."


def test_a_hook_submits_nothing_while_its_log_is_verified():
    def follow_up(event: h.AfterInvocationEvent):
        agent.submit("Follow up.", due=timedelta(days=3))

    agent = clerk(hooks=[follow_up], store=MemoryStore())
    agent("Hello.")
    assert verify(agent.log, agent).ok
    assert len(agent.store.waiting(agent.session_id, "queued")) == 1
