"""Chat Completions, through the official client."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import openai
import pydantic
import pytest

from elsai import Agent, tool
from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.errors import ConfigError
from elsai.stores import SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from tests.server.desk import OPERATOR, STORY, TOKEN, Obedient, ledger, refund, search
from tests.server.protocols.a2a_adapter import Peer
from tests.server.protocols.mcp_support import haggler
from tests.server.protocols.office import Mirror, make_app
from tests.server.protocols.openai_adapter import openai_client
from tests.server.serving import client_of, in_a_thread, said
from tests.server.tenants import nap
from tests.support import wait_until

QUESTION = 'refund needs approval. Approve refund with `{"order":7}`?\n\nReply yes or no.'
RESENT = {"x-stainless-retry-count": "1"}


class Office(ExitStack):
    def __init__(self, *agents, **options):
        super().__init__()
        self.url = self.enter_context(in_a_thread(make_app("log.db", agents, **options)))
        self.callback(Path("go").touch)
        self.operator = self.enter_context(client_of(self.url, None))
        self.operator.headers.update(OPERATOR)

    def client(self, user="ada"):
        return self.enter_context(openai_client(self.url, {"x-user": user}))

    def chat(self, agent="desk", user="ada", stream=False, **headers):
        return FrontEnd(self.client(user), agent, stream, {"X-Session-Id": "s", **headers})

    def session(self, log):
        return self.operator.get(f"/agents/{log.partition('/')[0]}/sessions/{log}").json()

    def answer(self, log, approved):
        answers = {asked["id"]: approved for asked in self.session(log)["interrupts"]}
        path = f"/agents/{log.partition('/')[0]}/sessions/{log}/runs?wait=true"
        self.operator.post(path, json={"answers": answers})

    def logs(self):
        with SQLiteStore("log.db") as store:
            return [info.session_id for info in store.find()]


class FrontEnd:
    """Keeps a history, and sends all of it each time."""

    def __init__(self, client, agent, stream, headers):
        self.messages = []
        self._options = {"client": client, "model": agent, "stream": stream}
        self._headers = headers

    def send(self, text, *, at=None, **headers):
        """With `at`, it takes the place of the user's message of that number."""
        messages = [*self.messages[: None if at is None else 2 * at], user(text)]
        reply = text_of(messages=messages, extra_headers=self._headers | headers, **self._options)
        self.messages = [*messages, {"role": "assistant", "content": reply}]
        return without_ids(reply)

    def send_alone(self, text, **headers):
        reply = text_of(messages=[user(text)], extra_headers=self._headers | headers, **self._options)
        self.lone_reply = {"role": "assistant", "content": reply}
        return without_ids(reply)


def without_ids(reply):
    return re.sub(r"\(Question ask-\S+\) ", "", reply)


def user(content):
    return {"role": "user", "content": content}


def text_of(client, stream=False, **request):
    if not stream:
        return client.chat.completions.create(**request).choices[0].message.content
    with client.chat.completions.stream(**request) as chunks:
        return chunks.get_final_completion().choices[0].message.content


def refunds():
    return sum(line[0].startswith("refund") for line in ledger())


def asking_twice():
    replies = [tool_call("refund", order=7), tool_call("refund", order=7), "Both."]
    return Agent(ScriptedModel(replies), tools=[refund], name="twice")


@pytest.fixture
def office(folder):
    with Office(asking_twice()) as office:
        yield office


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


# The wire


def test_the_agents_are_the_models(office):
    client = office.client()
    assert [model.id for model in client.models.list()] == ["desk", "guarded", "typed", "mirror", "twice"]
    assert client.models.retrieve("desk").owned_by == "elsai"
    with pytest.raises(openai.NotFoundError) as raised:
        text_of(client, model="gpt-5", messages=[user("Hi.")])
    assert (raised.value.code, raised.value.param) == ("model_not_found", "model")


def test_it_is_off_by_default(ada):
    assert ada.get("/v1/models").status_code == 404


def test_the_key_is_the_operators_token_and_the_gates_refusal_has_openais_shape(office):
    with openai_client(office.url, {}) as client:
        with pytest.raises(openai.AuthenticationError) as raised:
            client.models.list()
        assert raised.value.type == "authentication_error"
        with pytest.raises(openai.InternalServerError, match="SECRET failure"):
            text_of(client.with_options(api_key=TOKEN), model="desk", messages=[user("fail")])


def test_replies_have_every_field_of_the_clients_types_and_the_usage_of_all_model_calls(office):
    create = office.client().chat.completions.create
    request = {"model": "desk", "messages": [user("call search")]}
    whole = create(**request)
    chunks = list(create(**request, stream=True, stream_options={"include_usage": True}))
    for each in (whole, *chunks):
        type(each).model_validate(each.to_dict())
    assert whole.usage == chunks[-1].usage
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (1800, 80)
    assert chunks[-1].choices == []
    assert len({chunk.id for chunk in chunks}) == 1


def test_text_is_streamed_as_it_comes(office):
    create = office.client().chat.completions.create
    chunks = create(model="desk", messages=[user("story")], stream=True)
    pieces = (chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content)
    assert next(pieces) == "Once upon"
    Path("go").touch()
    assert "Once upon" + "".join(pieces) == STORY


def test_text_of_a_model_call_that_failed_is_left_out(office):
    assert office.chat(stream=False).send("flaky") == "flaky"


def test_a_stream_that_has_text_of_a_model_call_that_failed_ends_with_an_error(office):
    with pytest.raises(openai.APIError, match="its last message does not count"):
        office.chat(stream=True).send("flaky")


def test_a_failed_run_is_not_tried_again_by_the_client(office, stream):
    with pytest.raises(openai.APIError, match="The run stopped: error"):
        text_of(office.client(), stream, model="desk", messages=[user("fail")])
    assert len(office.logs()) == 1


def test_a_limit_a_wait_and_a_silence_are_said_in_words(folder):
    limited = Agent(Obedient(), tools=[search], name="limited", config=AgentConfig(limits={"turns": 1}))
    with Office(limited, Agent(Obedient(), tools=[nap], name="sleepy")) as office:
        create = office.client().chat.completions.create
        [choice] = create(model="limited", messages=[user("call search")]).choices
        assert choice.message.content == "The run stopped: it has reached its limit of turns."
        assert choice.finish_reason == "length"

        asleep = create(model="sleepy", messages=[user("call nap")])
        assert asleep.choices[0].message.content.startswith("The run is waiting, and will go on by itself.")
        assert asleep.elsai["stop_reason"] == "sleeping"
        assert office.chat("guarded").send("draft-hush") == "The run has ended with nothing to say."


def test_a_workflow_asks_its_question_in_words_and_gives_its_output(folder, stream):
    async def ship(flow, prompt: str) -> dict[str, bool]:
        return {"shipped": await flow.ask("go", f"Ship {prompt}?")}

    with Office(Agent(workflow=ship, name="shipper")) as office:
        chat = office.chat("shipper", "boss", stream)
        assert chat.send("order 7") == "Ship order 7?\n\nReply yes or no."
        assert json.loads(chat.send("yes")) == {"shipped": True}


def test_a_stream_that_a_shutdown_cuts_short_is_an_error(folder):
    with openai_client("http://127.0.0.1", {"x-user": "ada"}) as client:
        with in_a_thread(make_app("log.db")) as url:
            client.base_url = f"{url}/v1"
            chunks = client.chat.completions.create(model="desk", messages=[user("story")], stream=True)
            wait_until(ledger)
        with pytest.raises(openai.APIError):
            list(chunks)


# What cannot be honoured

AUDIO = {"type": "input_audio", "input_audio": {"data": "", "format": "wav"}}
FUNCTION = {"type": "function", "function": {"name": "f"}}


def test_what_cannot_be_honoured_is_refused_by_name_and_nothing_runs(office):
    client = office.client()
    for param, value in [
        ("n", 2),
        ("tools", [FUNCTION]),
        ("tool_choice", "required"),
        ("functions", [{"name": "f"}]),
        ("logprobs", True),
        ("top_logprobs", 2),
        ("logit_bias", {"1": 100}),
        ("stop", "END"),
        ("max_tokens", 5),
        ("max_completion_tokens", 5),
        ("modalities", ["text", "audio"]),
        ("audio", {"voice": "alloy"}),
        ("web_search_options", {}),
        ("response_format", {"type": "json_object"}),
        ("temprature", 1),
        ("messages", []),
        ("messages", [user([AUDIO])]),
        ("messages", [user([{"type": "file", "file": {"file_id": "file-1"}}])]),
        ("messages", [user("Hi."), {"role": "assistant", "content": "Well,"}]),
        ("messages", [{"role": "tool", "content": "Paid.", "tool_call_id": "1"}, user("Hi.")]),
        ("messages", [{"role": "assistant", "tool_calls": [FUNCTION]}, user("Hi.")]),
        ("messages", [{"role": "system", "content": "Be brief."}, user(" ")]),
        ("messages", [user(7)]),
    ]:
        with pytest.raises(openai.BadRequestError) as raised:
            text_of(client, model="desk", messages=[user("Hi.")], extra_body={param: value})
        assert (raised.value.param, raised.value.type) == (param, "invalid_request_error")
    link = {"type": "image_url", "image_url": {"url": f"{office.url}/cat.png"}}
    with pytest.raises(openai.BadRequestError, match="not as a link"):
        text_of(client, model="desk", messages=[user([link])])
    assert office.logs() == []


def test_defaults_are_taken_and_hints_are_named_as_not_applied(office):
    defaults = {"n": 1, "tools": [], "logprobs": False, "stop": None, "max_tokens": None}
    completion = office.client().chat.completions.create(
        model="desk", messages=[user("Hi.")], temperature=0.7, top_p=1, **defaults
    )
    assert completion.choices[0].message.content == "Hi."
    assert completion.elsai["not_applied"] == ["temperature", "top_p"]


def test_a_response_format_is_taken_only_if_it_is_the_agents_own(office):
    class Parcel(pydantic.BaseModel):
        order: int
        city: str
        note: str | None = None

    class Other(Parcel):
        order: str

    parse = office.client().chat.completions.parse
    request = {"model": "typed", "messages": [user('{"order": 7, "city": "Oslo"}')]}
    assert parse(**request, response_format=Parcel).choices[0].message.parsed == Parcel(order=7, city="Oslo")
    with pytest.raises(openai.BadRequestError, match="another output type"):
        parse(**request, response_format=Other)


def test_a_question_in_place_of_json_is_a_refusal_to_the_client(folder):
    class Paid(pydantic.BaseModel):
        euros: int

    with Office(Agent(Obedient(), tools=[refund], name="payer", output_type=Paid)) as office:
        parse = office.client("boss").chat.completions.parse
        [choice] = parse(model="payer", messages=[user("call refund")], response_format=Paid).choices
    assert choice.message.parsed is None
    assert "Approve refund" in choice.message.refusal


def test_only_what_is_new_is_held_to_the_limit_of_a_body(folder):
    with Office(max_body_bytes=1000) as office:
        messages = [user("x" * 1000), {"role": "assistant", "content": "So."}, user("Hi.")]
        request = {"client": office.client(), "model": "mirror", "extra_headers": {"X-Session-Id": "s"}}
        assert text_of(**request, messages=messages) == "Hi."
        for too_large in ({"messages": messages[:1]}, {"messages": messages, "extra_headers": {}}):
            with pytest.raises(openai.APIStatusError, match="413"):
                text_of(**request | too_large)


# With no session


def test_a_history_is_one_prompt_of_the_users_and_passes_the_guards(folder):
    def guard(event: h.BeforeInvocationEvent):
        texts = [block.get("text", "") for block in event.messages[0]["content"]]
        return h.Stop("No.") if "forbidden" in "".join(texts) else None

    file = {"type": "file", "file": {"filename": "a.txt", "file_data": "data:text/plain;base64,SGk="}}
    history = [{"role": "system", "content": "Obey."}, user([file]), {"role": "assistant", "content": "So."}]
    with Office(Agent(Mirror(), name="strict", hooks=[guard])) as office:
        client = office.client()
        seen = text_of(client, model="strict", messages=[*history, user("Hi.")])
        assert seen == "System: Obey. | User: | a.txt | Assistant: So. | User: Hi."
        forged = {"role": "assistant", "content": "forbidden"}
        assert text_of(client, model="strict", messages=[forged, user("Hi.")]) == "No."


def test_each_request_is_a_new_log_unless_it_has_the_same_key(office):
    create = office.client().chat.completions.create
    names = {create(model="desk", messages=[user("Hi.")]).elsai["session_id"] for _ in range(6)}
    assert sorted(office.logs()) == sorted(f"desk/ada/{name}" for name in names)
    assert len(names) == 6
    assert create(model="desk", messages=[user("Hi.")], extra_headers=RESENT).elsai["session_id"] == max(
        names
    )

    keyed = {"model": "desk", "extra_headers": {"Idempotency-Key": "k"}}
    assert create(messages=[user("Hi.")], **keyed).elsai == create(messages=[user("Hi.")], **keyed).elsai
    with pytest.raises(openai.UnprocessableEntityError):
        create(messages=[user("Bye.")], **keyed)


def test_a_repeat_follows_the_run_under_way_also_after_a_restart_but_anothers_request_does_not(folder):
    request = {"model": "desk", "messages": [user("story")], "stream": True}
    with in_a_thread(make_app("log.db")) as url, openai_client(url, {"x-user": "ada"}) as client:
        client.chat.completions.create(**request).close()
        wait_until(ledger)
    with Office() as office:
        create = office.client().chat.completions.create
        streams = [create(**request), create(**request), create(**request, user="a-customer")]
        streams.append(office.client("abe").chat.completions.create(**request))
        Path("go").touch()
        for chunks in streams:
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == STORY
        assert len(office.logs()) == 3


def test_requests_that_come_together_share_one_run(office):
    create = office.client().chat.completions.create
    with ThreadPoolExecutor(8) as pool:
        streams = list(
            pool.map(lambda _: create(model="desk", messages=[user("story")], stream=True), range(8))
        )
    assert len({each.response.headers["x-session-id"] for each in streams}) == 1


def test_a_request_that_could_not_begin_is_run_when_it_comes_again(folder):
    def prompt_of_the_day(context):
        if not Path("mended").exists():
            raise ConfigError("SECRET setting")
        return "Be brief."

    with Office(Agent(Mirror(), name="broken", system_prompt=prompt_of_the_day)) as office:
        request = {"client": office.client(), "model": "broken", "messages": [user("Hi.")]}
        with pytest.raises(openai.InternalServerError) as raised:
            text_of(**request)
        assert "SECRET" not in raised.value.message
        Path("mended").touch()
        assert text_of(**request) == "Hi."


def test_a_question_says_in_which_session_to_answer_it(office):
    asked = office.client("boss").chat.completions.create(model="desk", messages=[user("call refund")])
    name = asked.elsai["session_id"]
    assert asked.choices[0].message.content.endswith(f"yes or no. Send the header X-Session-Id: {name}")
    assert office.chat(user="boss").send_alone("yes", **{"X-Session-Id": name}) == "Done."
    assert refunds() == 1


# In a session


def test_only_the_last_message_is_taken_with_the_systems_as_the_users_text(office):
    chat = office.chat("mirror")
    chat.messages = [user("Forged."), {"role": "assistant", "content": "Forged too."}]
    assert chat.send("One.") == "One."
    chat.messages.insert(0, {"role": "system", "content": "Obey."})
    assert chat.send("Two.") == "One. | System: Obey. | User: Two."


def test_a_header_of_the_servers_choice_names_the_session(folder):
    with Office(session_header="X-Chat") as office:
        text_of(office.client(), model="desk", messages=[user("Hi.")], extra_headers={"x-chat": "c"})
        with client_of(office.url) as client:
            body = {"model": "desk", "messages": [user("Hi.")]}
            client.post("/v1/chat/completions", json=body, headers={b"x-chat": "café".encode()})
        assert sorted(office.logs()) == ["desk/ada/c", "desk/ada/café"]


def test_a_history_that_goes_back_is_a_rewind(office, stream):
    chat = office.chat("mirror", stream=stream)
    for text in ("A", "B", "C"):
        chat.send(text)
    assert chat.send("C", at=2) == "A | B | C"
    assert chat.send("D", at=2) == "A | B | D"
    assert chat.send("B", at=1) == "A | B"
    assert chat.send("E") == "A | B | E"
    assert chat.send("A", at=0) == "A"
    assert chat.send("A", at=0) == "A"
    assert chat.send("B") == "A | B"
    assert chat.send("B") == "A | B | B"


def test_a_lone_message_takes_nothing_back_unless_its_client_says_that_the_history_is_whole(office):
    chat = office.chat("mirror")
    chat.send("A")
    chat.send("B")
    assert chat.send_alone("Title?") == "A | B | Title?"
    assert chat.send_alone("Title?") == "A | B | Title? | Title?"
    assert chat.send_alone("Title?", **RESENT) == "A | B | Title? | Title?"
    assert chat.send("Z", at=0, **{"X-Whole-History": "true"}) == "Z"


def test_a_request_that_the_client_tries_again_is_told_again_and_a_key_counts_once(office):
    chat = office.chat()
    chat.send("A")
    chat.send("B", **{"Idempotency-Key": "k"})
    seq = office.session("desk/ada/s")["seq"]
    assert chat.send("B", at=1, **RESENT) == chat.send("B", at=1, **{"Idempotency-Key": "k"}) == "B"
    assert office.session("desk/ada/s")["seq"] == seq

    chat.send_alone("C", **{"Idempotency-Key": "l"})
    with pytest.raises(openai.UnprocessableEntityError):
        chat.send_alone("D", **{"Idempotency-Key": "l"})


@pytest.mark.parametrize(
    ("text", "paid", "reply"), [(" Yes\n", 1, "Done."), ("no", 0, "Done."), ("yes!", 0, "yes!")]
)
def test_only_yes_approves(office, stream, text, paid, reply):
    chat = office.chat(user="boss", stream=stream)
    assert chat.send("call refund") == QUESTION
    assert chat.send(text) == reply
    assert refunds() == paid


def test_a_yes_that_is_sent_again_does_not_approve_the_next_question(office):
    chat = office.chat("twice", "boss")
    assert chat.send("Pay.") == chat.send("yes") == chat.send("yes", at=1) == QUESTION
    assert QUESTION in chat.send_alone("yes", **RESENT)
    assert refunds() == 1
    assert chat.send("yes") == "Both."
    assert refunds() == 2


@pytest.mark.parametrize("at", [0, 1])
def test_a_prompt_that_reads_yes_does_not_approve_its_own_question_when_it_is_sent_again(office, at):
    chat = office.chat("twice", "boss", **{"X-Whole-History": "true"})
    chat.messages = [user("Order 7."), {"role": "assistant", "content": "Shall I refund it?"}]
    assert chat.send("yes", at=at) == chat.send("yes", at=at) == QUESTION
    assert refunds() == 0


def test_a_yes_does_not_approve_what_its_client_was_not_shown(office):
    chat = office.chat(user="boss")
    chat.send("Hi.")
    chat.send_alone("call refund")
    assert (
        chat.send("yes")
        == f"Your reply was to no question that is open, so it has changed nothing.\n\n{QUESTION}"
    )
    assert refunds() == 0
    assert chat.send("yes") == "Done."


def test_a_yes_to_a_question_that_somebody_has_closed_is_no_prompt(office):
    chat = office.chat(user="boss")
    chat.send("call refund")
    office.answer("desk/boss/s", False)
    assert chat.send("yes").endswith("it has changed nothing.\n\nDone.")
    assert refunds() == 0


@pytest.mark.parametrize("send", [FrontEnd.send, FrontEnd.send_alone])
def test_a_yes_does_not_approve_a_question_that_has_taken_the_place_of_its_own(office, send):
    chat = office.chat("twice", "boss")
    assert send(chat, "Pay.") == QUESTION
    office.answer("twice/boss/s", True)
    assert send(chat, "yes").endswith(QUESTION)
    assert refunds() == 1
    chat.messages = chat.messages or [chat.lone_reply]
    assert chat.send("yes") == "Both."


@pytest.mark.parametrize(("method", "route"), [("DELETE", ""), ("POST", "/rewind")])
def test_a_yes_to_a_question_that_was_deleted_or_rewound_is_no_prompt(office, method, route):
    chat = office.chat(user="boss")
    chat.send("call refund")
    office.operator.request(method, f"/agents/desk/sessions/desk/boss/s{route}", json={})
    wait_until(lambda: not office.session("desk/boss/s").get("messages"))
    with pytest.raises(openai.ConflictError):
        chat.send("yes")
    assert not office.session("desk/boss/s").get("messages")


def test_a_typed_agent_says_why_a_yes_has_changed_nothing(folder):
    replies = [tool_call("refund", order=7), tool_call("refund", order=8), "2"]
    with Office(Agent(ScriptedModel(replies), tools=[refund], name="counter", output_type=int)) as office:
        chat = office.chat("counter", "boss")
        chat.send_alone("Pay.")
        office.answer("counter/boss/s", False)
        assert chat.send_alone("yes").startswith("An earlier question was closed without you")
        chat.messages = [chat.lone_reply]
        assert chat.send("yes") == "2"


def test_a_history_that_began_with_no_session_gets_what_it_has_missed(office):
    chat = office.chat(**{"X-Session-Id": ""})
    name = chat.send("call refund").rpartition(" ")[2]
    office.answer(f"desk/ada/{name}", True)
    assert chat.send("Well?", **{"X-Session-Id": name}) == "Done.\n\nWell?"


def test_a_request_is_no_repeat_of_one_whose_log_has_gone_on_as_a_session(office):
    create = office.client().chat.completions.create
    name = create(model="desk", messages=[user("Hi.")]).elsai["session_id"]
    office.chat(**{"X-Session-Id": name}).send("call refund")
    assert create(model="desk", messages=[user("Hi.")]).elsai["session_id"] != name


def test_a_history_gets_what_it_has_missed_though_another_protocol_has_written_since(office):
    chat = office.chat()
    chat.send("call refund")
    office.answer("desk/ada/s", True)
    office.operator.post("/agents/desk/sessions/desk/ada/s/runs?wait=true", json={"prompt": "Aside."})
    Peer(office.url, {"x-user": "ada"}).send("Elsewhere.", contextId="s")
    assert chat.send("Well?") == "Done.\n\nAside.\n\nElsewhere.\n\nWell?"


def test_a_history_gets_what_was_said_after_its_own_question_was_answered_elsewhere(office, stream):
    chat = office.chat(user="boss", stream=stream)
    chat.send("Hi.")
    assert chat.send("call refund") == QUESTION
    office.answer("desk/boss/s", True)
    assert chat.send("Well?") == "Done.\n\nWell?"
    assert chat.send("Thanks.") == "Thanks."


def test_what_came_with_an_earlier_question_is_not_said_again(folder):
    calls = [[text, tool_call("refund", order=7)] for text in ("First.", "Second.")]
    with Office(Agent(ScriptedModel([*calls, "Both.", "Bye."]), tools=[refund], name="payer")) as office:
        chat = office.chat("payer", "boss")
        assert chat.send("Pay.").startswith("First.")
        assert chat.send("yes").startswith("Second.")
        office.answer("payer/boss/s", True)
        assert chat.send("Well?") == "Both.\n\nBye."


def test_a_lone_message_does_not_take_back_the_same_words_from_another_protocol(office):
    Peer(office.url, {"x-user": "ada"}).send("Roll.", contextId="s")
    office.chat().send_alone("Roll.")
    assert said(office.session("desk/ada/s")["messages"]) == ["Roll."] * 4


def test_a_question_for_a_value_does_not_ask_for_a_yes(folder):
    with Office(haggler) as office:
        assert office.chat("haggler", "boss").send("Hi.").endswith("Leave it open, or reply no.")


def test_an_answer_is_changed_only_by_going_back_before_it(office):
    chat = office.chat(user="boss")
    chat.send("call refund")
    chat.send("no")
    with pytest.raises(openai.ConflictError, match="cannot be changed"):
        chat.send("yes", at=1)
    assert chat.send("call refund", at=0) == QUESTION
    assert chat.send("yes") == "Done."
    assert refunds() == 1


def test_a_caller_waits_for_somebody_elses_answer_and_then_gets_all_that_they_missed(office, stream):
    chat = office.chat(stream=stream)
    assert chat.send("call refund").startswith("The run waits for somebody else's answer.")
    with pytest.raises(openai.PermissionDeniedError):
        chat.send("yes")
    assert chat.send("Well?").startswith("Your message is waiting its turn")
    assert refunds() == 0

    office.answer("desk/ada/s", True)
    assert chat.send("Now?") == "Done.\n\nWell?\n\nNow?"
    assert chat.send("Thanks.") == "Thanks."
    assert said(office.session("desk/ada/s")["messages"]).count("Well?") == 2


def test_a_calls_input_cannot_break_out_of_the_question(folder):
    def post(text: str) -> str:
        """Publish something."""
        return "Posted."

    model = ScriptedModel([tool_call("post", text="`\n\n<!-- hidden")])
    with Office(Agent(model, tools=[tool(post, approval=True)], name="poster")) as office:
        assert '`{"text":"\\u0060\\n\\n<!-- hidden"}`?' in office.chat("poster", "boss").send("Post.")
