"""Nobody goes on with an invocation who lacks one of its guards."""

import pytest

from elsai import Agent, tool
from elsai import hooks as h
from elsai.errors import ConfigError, ModelError
from elsai.replay import verify
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from tests.support import approve, assert_is_its_log

ASK = tool_call("ask_first")
WIPE = tool_call("wipe")


def forbidding(name):
    def forbid(event: h.BeforeToolCallEvent):
        return h.Deny("No.") if event.tool_use["name"] == name else None

    return forbid


def harmless(event: h.BeforeToolCallEvent):
    return None


def observer(event: h.BeforeToolCallEvent) -> None:
    return None


class Desk:
    """Builds agents on one log, as one process after another would."""

    def __init__(self):
        self.store = MemoryStore()
        self.wiped = 0

        @tool(approval=True)
        def ask_first() -> str:
            return "Fine."

        def wipe() -> str:
            self.wiped += 1
            return "Wiped."

        self.tools = [ask_first, wipe]

    def agent(self, *script, **options):
        options = {"name": "desk", "tools": self.tools, "store": self.store, "session_id": "s"} | options
        return Agent(ScriptedModel(script), **options)

    def helper(self, *script, **options):
        return Agent(ScriptedModel(script), name="helper", tools=self.tools, **options)


@pytest.fixture
def desk():
    return Desk()


@pytest.mark.parametrize("hooks", [[], [harmless], [observer]], ids=["none", "another", "an observer"])
@pytest.mark.parametrize("force", [False, True])
def test_an_agent_that_lacks_a_guard_is_told_which_and_changes_nothing(desk, hooks, force):
    desk.agent(ASK, hooks=[forbidding("wipe")])("Go.")
    careless = desk.agent(WIPE, "Done.", hooks=hooks)
    before = list(careless.log)
    with pytest.raises(ConfigError, match=r"forbid on BeforeToolCallEvent.*without_hooks=\['forbid'\]"):
        approve(careless, force=force)
    assert (list(careless.log), desk.wiped) == (before, 0)


def test_guards_of_one_name_are_counted(desk):
    desk.agent(ASK, hooks=[forbidding("wipe"), forbidding("other")])("Go.")
    with pytest.raises(ConfigError, match="forbid"):
        approve(desk.agent(WIPE, "Done.", hooks=[forbidding("other")]))


def test_a_guard_on_another_event_is_no_stand_in(desk):
    desk.agent(ASK, hooks=[harmless])("Go.")
    moved = desk.agent("Done.")
    moved.add_hook(harmless, h.AfterToolCallEvent)
    with pytest.raises(ConfigError, match="harmless on BeforeToolCallEvent"):
        approve(moved)


def test_hooks_that_cannot_steer_are_not_needed(desk):
    def on_the_end(event: h.AfterInvocationEvent):
        return None

    def on_everything(event) -> "None":
        return None

    desk.agent(ASK, hooks=[observer, on_the_end, on_everything])("Go.")
    assert str(approve(desk.agent("Done."))) == "Done."


def test_a_guard_that_is_let_go_stays_so_for_that_invocation_alone(desk):
    desk.agent(ASK, hooks=[forbidding("wipe"), harmless])("Go.")
    with pytest.raises(ConfigError, match=r"\['harmless'\]"):
        approve(desk.agent(), without_hooks=["forbid"])
    approve(desk.agent(ASK, hooks=[harmless]), without_hooks=["forbid"])
    later = desk.agent(WIPE, "Done.", hooks=[harmless])
    approve(later)
    assert desk.wiped == 1
    assert_is_its_log(later)

    desk.agent(ASK, hooks=[forbidding("wipe")])("Again.")
    with pytest.raises(ConfigError, match="forbid"):
        approve(desk.agent())


@pytest.mark.parametrize("bad", ["forbid", [harmless]])
def test_hooks_are_let_go_by_a_list_of_names(desk, bad):
    with pytest.raises(ConfigError, match="without_hooks"):
        desk.agent().resume(without_hooks=bad)


def test_a_guard_that_joined_at_a_resume_is_needed_from_then_on(desk):
    desk.agent(ASK)("Go.")
    approve(desk.agent(ASK, hooks=[forbidding("wipe")]))
    with pytest.raises(ConfigError, match="forbid"):
        approve(desk.agent(WIPE, "Done."))


def test_a_retry_needs_the_guards_too(desk):
    with pytest.raises(ModelError):
        desk.agent(ModelError("Down."), hooks=[forbidding("wipe")])("Go.")
    with pytest.raises(ConfigError, match="forbid"):
        desk.agent(WIPE, "Done.").resume(retry=True)
    assert str(desk.agent("Done.").resume(retry=True, without_hooks=["forbid"])) == "Done."


@pytest.mark.parametrize("is_answering", [False, True])
def test_a_members_guard_is_needed_whether_or_not_it_answers_yet(desk, is_answering):
    script = tool_call("transfer_to_helper") if is_answering else ASK
    desk.agent(script, handoffs=[desk.helper(ASK, hooks=[forbidding("wipe")])])("Go.")
    with pytest.raises(ConfigError, match="forbid on BeforeToolCallEvent, of helper"):
        approve(desk.agent(handoffs=[desk.helper(WIPE, "Done.")], hooks=[forbidding("wipe")]))


def test_a_sub_agents_guard_is_needed_until_it_is_let_go(desk):
    def team(*script, hooks=()):
        return desk.agent(*script[:1], tools=[desk.helper(*script[1:], hooks=hooks).as_tool()])

    team(tool_call("helper", prompt="Go."), ASK, hooks=[forbidding("wipe")])("Go.")
    with pytest.raises(ConfigError, match="forbid"):
        approve(team("Done.", WIPE, "Wiped."))
    assert desk.wiped == 0
    assert str(approve(team("Done.", WIPE, "Wiped."), without_hooks=["forbid"])) == "Done."
    assert desk.wiped == 1


def test_a_sub_agents_log_cannot_be_resumed_apart_from_its_callers_guards(desk):
    helper = desk.helper(ASK)
    caller = desk.agent(tool_call("helper", prompt="Go."), tools=[helper.as_tool()], hooks=[harmless])
    caller("Go.")
    [child] = [info.session_id for info in desk.store.logs() if info.session_id != "s"]
    with pytest.raises(ConfigError, match="harmless on BeforeToolCallEvent, of the agent that called it"):
        approve(desk.helper(WIPE, "Done.", store=desk.store, session_id=child))


def test_a_fork_is_held_to_the_guards_that_it_was_given(desk):
    source = desk.agent(ASK, hooks=[forbidding("wipe")])
    source("Go.")
    with pytest.raises(ConfigError, match="forbid"):
        approve(desk.agent(session_id=source.fork().session_id))
    free = source.fork(hooks=[], model=ScriptedModel([WIPE, "Done."]))
    approve(free)
    assert desk.wiped == 1
    assert verify(free.log, free).ok


@pytest.mark.parametrize("kind", [h.BeforeModelCallEvent, h.AfterModelCallEvent | h.AfterToolCallEvent])
def test_a_workflow_refuses_a_hook_on_model_calls_however_it_is_given(kind):
    async def workflow(flow, text):
        return text

    def censor(event: kind):
        return None

    chatty = Agent(ScriptedModel(["Hi."]), hooks=[censor])
    chatty("Hi.")
    for attempt in (
        lambda: Agent(workflow=workflow, hooks=[censor]),
        lambda: Agent(workflow=workflow).add_hook(censor),
        lambda: chatty.fork(workflow=workflow),
    ):
        with pytest.raises(ConfigError, match="censor would never get"):
            attempt()
    assert str(Agent(workflow=workflow, hooks=[lambda event: None])("Hi.")) == "Hi."


@pytest.mark.parametrize(
    "verdict",
    [h.Configure(hide_tools=["wipe"]), h.Configure(tools=["wipe"]), h.Configure(tool_choice="wipe")],
)
def test_a_tool_that_only_another_member_has_is_passed_over(desk, verdict):
    def configure(event: h.BeforeModelCallEvent, context):
        return verdict if context.agent.active == "plain" else None

    plain = ScriptedModel(["Hello."])
    team = desk.agent(
        tool_call("transfer_to_plain"), hooks=[configure], handoffs=[Agent(plain, name="plain")]
    )
    assert str(team("Hi.")) == "Hello."
    assert (plain.requests[0].tools, plain.requests[0].tool_choice) == ((), None)


def test_a_tool_that_no_member_has_is_still_a_mistake(desk):
    def configure(event: h.BeforeModelCallEvent):
        return h.Configure(hide_tools=["wype"])

    with pytest.raises(ConfigError, match="no tool named 'wype'"):
        desk.agent("Hello.", hooks=[configure], handoffs=[desk.helper()])("Hi.")


@pytest.mark.parametrize("has_handed_off", [False, True])
def test_no_message_is_accepted_that_a_member_would_drop(desk, has_handed_off):
    def on_prompts(event: h.BeforeInvocationEvent):
        return None

    script = tool_call("transfer_to_helper") if has_handed_off else "Hello."
    team = desk.agent(script, handoffs=[desk.helper("Hello.", hooks=[on_prompts])])
    team("Hi.")
    for sender in (team, Agent(store=desk.store, session_id="s")):
        with pytest.raises(ConfigError, match="MessageReceivedEvent"):
            sender.send("Use my new address.")
    assert team.queued == []


def test_a_step_whose_agent_lacks_its_guard_holds_the_workflow_up_and_loses_no_answer(desk):
    def build(*script, hooks=()):
        helper = desk.helper(*script, hooks=hooks)

        async def workflow(flow, text):
            return await flow.step("help", helper, text)

        return Agent(workflow=workflow, store=desk.store, session_id="s")

    build(ASK, hooks=[forbidding("wipe")])("Go.")
    with pytest.raises(ConfigError, match="forbid"):
        approve(build(WIPE, "Done."))
    assert str(build(WIPE, "Done.", hooks=[forbidding("wipe")]).resume()) == "Done."
    assert desk.wiped == 0


def allowing(name):
    def forbid(event: h.BeforeToolCallEvent):
        return None

    return forbid


@pytest.mark.parametrize(
    ("logged", "namesake"),
    [
        (forbidding("wipe"), allowing("wipe")),
        (lambda event: h.Deny("No.") if "wipe" in str(event) else None, lambda event: None),
    ],
    ids=["from another factory", "another lambda"],
)
def test_a_namesake_is_no_stand_in(desk, logged, namesake):
    def build(hook, *script):
        agent = desk.agent(*script)
        agent.add_hook(hook, h.BeforeToolCallEvent)
        return agent

    build(logged, ASK)("Go.")
    with pytest.raises(ConfigError, match="on BeforeToolCallEvent"):
        approve(build(namesake, WIPE, "Done."))
    approve(build(logged, WIPE, "Done."))
    assert desk.wiped == 0


def test_the_guard_of_a_sub_agent_that_is_yet_to_be_called_is_needed(desk):
    def build(hooks, *script):
        middle = Agent(ScriptedModel([]), name="middle", tools=[desk.helper(hooks=hooks).as_tool()])
        return desk.agent(*script, tools=[*desk.tools, middle.as_tool()])

    build([forbidding("wipe")], ASK)("Go.")
    with pytest.raises(ConfigError, match="forbid on BeforeToolCallEvent, of helper"):
        approve(build([], "Done."))
    assert str(approve(desk.agent("Done."))) == "Done."  # with no such sub-agent at all


def test_a_message_that_was_accepted_is_delivered_past_a_members_observer(desk):
    def on_prompts(event: h.BeforeInvocationEvent) -> None:
        return None

    def send_and_hand_off(request):
        Agent(store=desk.store, session_id="s").send("My new address.")
        return tool_call("transfer_to_helper")

    team = desk.agent(send_and_hand_off, handoffs=[desk.helper("Done.", hooks=[on_prompts])])
    team("Ship it.")
    assert "My new address." in str(team.messages)


def unless_read_only(event: h.BeforeToolCallEvent, context):
    is_forbidden = context.invocation_state.get("read_only") and event.tool_use["name"] == "wipe"
    return h.Deny("No.") if is_forbidden else None


@pytest.mark.parametrize(("passed_again", "wiped"), [({"read_only": True}, 0), ({}, 1)])
def test_a_resume_needs_the_invocation_state_that_guards_judged_by(passed_again, wiped):
    desk = Desk()
    desk.agent(ASK, hooks=[unless_read_only])("Go.", invocation_state={"read_only": True})
    agent = desk.agent(WIPE, "Done.", hooks=[unless_read_only])
    before = list(agent.log)

    with pytest.raises(ConfigError, match="was begun with an invocation_state"):
        approve(agent, force=True)
    assert list(agent.log) == before

    assert approve(agent, invocation_state=passed_again).stop_reason == "end_turn"
    assert desk.wiped == wiped


def test_each_retry_needs_the_invocation_state_too():
    desk = Desk()
    agent = desk.agent(WIPE, WIPE, "Done.", hooks=[unless_read_only])
    agent("Go.", limits={"turns": 1}, invocation_state={"read_only": True})
    for stop_reason in ("limit_turns", "end_turn"):
        with pytest.raises(ConfigError, match="was begun with an invocation_state"):
            agent.resume(retry=True)
        assert agent.resume(retry=True, invocation_state={"read_only": True}).stop_reason == stop_reason
    assert desk.wiped == 0


def test_a_run_without_its_invocation_state_can_be_forked_and_cancelled():
    desk = Desk()
    desk.agent(ASK)("Go.", invocation_state={"read_only": True})
    agent = desk.agent("Done.")
    assert approve(agent.fork()).stop_reason == "end_turn"
    agent.cancel()
    assert agent.resume().stop_reason == "cancelled"
