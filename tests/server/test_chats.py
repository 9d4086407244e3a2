"""What both UI protocols make of a chat client's requests, with no socket."""

import json
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import count

import pytest

from elsai import Agent, Wait, tool
from elsai import hooks as h
from elsai.core.data.frozen import fingerprint
from elsai.errors import ModelError
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from tests.server.serving import ag_ui, ai_sdk, as_caller, events_in, said
from tests.support import of_type, wait_until

S = "/agents/desk/sessions/s"
MESSAGES = "/agents/desk/ai-sdk/s/messages"
LOG = "desk/ada/s"
PHOTO = b"\x89PNG\r\n\x1a\n" + bytes(3000)


class Client:
    """Keeps the user's messages, and posts them all each time."""

    def __init__(self, http):
        self.http = http
        self.messages = []
        self.events = []
        self._numbers = count()

    def send(self, *parts):
        parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
        self.messages.append({"id": f"u{next(self._numbers)}", "role": "user", self.PARTS: parts})
        return self.post({})

    def edit(self, place, text):
        edited = self.messages[place] | {self.PARTS: [{"type": "text", "text": text}]}
        self.messages[place:] = [edited]
        return self.post({"messageId": edited["id"]})

    def regenerate(self, place=-1):
        self.messages[place:] = [self.messages[place]]
        return self.post({"trigger": "regenerate-message"})

    def post(self, more):
        self.prepare(more)
        return self.post_again()

    def prepare(self, more):
        name = f"r{next(self._numbers)}"
        body = {"id": "s", "threadId": "s", "runId": name, "messages": self.messages} | more
        headers = {"content-type": "application/json", "idempotency-key": name}
        self._request = {"content": json.dumps(body), "headers": headers}

    def post_again(self):
        """Give the reply's text, or the refusal."""
        response = self.http.post(f"/agents/desk/{self.ROUTE}", **self._request)
        if response.status_code != 200:
            return response.status_code, response.json()["error"]
        self.events = [event for _, event in events_in(response)]
        return "".join(event["delta"] for event in self.events if event["type"] == self.DELTA)

    def logged(self):
        return said(self.http.get(S).json()["messages"])


class AiSdk(Client):
    ROUTE, PARTS, DELTA, QUEUED = "ai-sdk", "parts", "text-delta", "data-queued"

    def file(self, name, media_type, data):
        url = f"data:{media_type};base64,{b64encode(data).decode()}"
        return {"type": "file", "filename": name, "mediaType": media_type, "url": url}

    def answer(self, **approval):
        [asked] = self.http.get(S).json()["interrupts"]
        part = {
            "type": "tool-pay",
            "state": "approval-responded",
            "approval": {"id": asked["id"], **approval},
        }
        return self.post({"messages": [*self.messages, {"id": "a", "role": "assistant", "parts": [part]}]})


class AgUi(Client):
    ROUTE, PARTS, DELTA, QUEUED = "ag-ui", "content", "TEXT_MESSAGE_CONTENT", "'queued'"

    def file(self, name, media_type, data):
        source = {"type": "data", "mimeType": media_type, "value": b64encode(data).decode()}
        return {"type": "document", "source": source, "metadata": {"filename": name}}

    def answer(self, **payload):
        [asked] = self.http.get(S).json()["interrupts"]
        self.resume = [{"interruptId": asked["id"], "status": "resolved", "payload": payload}]
        call = {"id": asked["call_id"], "role": "assistant", "toolCalls": []}
        return self.post({"messages": [*self.messages, call], "resume": self.resume})


class Desk:
    """An agent with a script, and what it has paid."""

    def __init__(self, *script, **options):
        self.paid = []

        def pay(euros: int) -> str:
            """Pay."""
            self.paid.append(euros)
            return "Paid."

        def track() -> Wait:
            """Wait for a parcel."""
            return Wait(signal="arrived")

        self.model = ScriptedModel(script, **options)
        tools = [pay, track, tool(pay, name="refund", approval=True)]
        self.agent = Agent(self.model, name="desk", tools=tools, store=MemoryStore())

    def serve(self, may_answer=True, **options):
        return as_caller(self.agent, may_answer=lambda *_: may_answer, **options)

    @property
    def session(self):
        return self.agent.session(LOG)

    @property
    def last_shown(self):
        return said(self.model.requests[-1].messages)

    def count(self, event_type):
        return len(of_type(list(self.agent.store.read(LOG)), event_type))


REFUND = tool_call("refund", euros=5)
both = pytest.mark.parametrize("client_of", [AiSdk, AgUi])


# Going back


@both
def test_an_edit_and_a_regenerate_find_their_message_after_a_restart_and_count_once(client_of):
    desk = Desk("One.", "Two.", "Three.", "Four.", "Five.")
    with desk.serve() as http:
        client = client_of(http)
        assert [client.send("A"), client.send("B"), client.post_again()] == ["One.", "Two.", "Two."]
    with desk.serve() as client.http:
        assert [client.edit(1, "C"), client.post_again()] == ["Three."] * 2
        assert desk.last_shown == ["A", "One.", "C"]
        assert [client.regenerate(), client.post_again()] == ["Four."] * 2
        assert [client.regenerate(0), client.post_again()] == ["Five."] * 2
        assert (client.logged(), desk.count(h.RewoundEvent)) == (["A", "Five."], 3)


@both
def test_a_message_that_was_loaded_from_the_server_is_regenerated_with_its_files(client_of):
    desk = Desk("One.", "Two.", "Three.", "Four.")
    with desk.serve() as http:
        first = client_of(http)
        first.send("What is it?", first.file("", "image/png", PHOTO))
        reloaded = client_of(http)
        reloaded.messages = [first.messages[0] | {"id": http.get(S).json()["messages"][0]["id"]}]
        reloaded.messages[0][first.PARTS] = [{"type": "text", "text": "What is it?"}]
        assert [reloaded.regenerate(), reloaded.regenerate()] == ["Two.", "Three."]
        assert desk.model.requests[-1].messages == desk.model.requests[0].messages
        assert (first.edit(0, "Never mind."), first.logged()) == ("Four.", ["Never mind.", "Four."])


@both
def test_a_regenerate_pays_nothing_twice(client_of):
    pay = tool_call("pay", euros=5)
    desk = Desk(pay, "One.", pay, "Two.", pay, "Three.")
    with desk.serve(show_tools=["pay"]) as http:
        client = client_of(http)
        assert [client.send("Pay."), client.regenerate(), client.regenerate()] == ["One.", "Two.", "Three."]
        assert client.logged() == ["Pay.", "pay", "Paid.", "Three."]
    assert desk.paid == [5]


@both
def test_a_regenerate_after_a_failure_retries_and_tells_the_whole_reply(client_of):
    desk = Desk(["Paying.", tool_call("pay", euros=5)], ModelError("Down."), ModelError("Down."), "Done.")
    with desk.serve() as http:
        client = client_of(http)
        assert [client.send("Pay."), client.regenerate()] == ["Paying."] * 2
        assert "error" in client.events[-1]["type"].lower()
        assert [client.regenerate(), client.post_again()] == ["Paying.Done."] * 2
    assert (desk.paid, desk.count(h.RewoundEvent)) == ([5], 0)


@both
@pytest.mark.parametrize(
    ("first", "rewinds"), [("One.", 1), (ModelError("Down."), 0)], ids=["ended", "failed"]
)
def test_a_crowd_of_one_regenerate_counts_once(client_of, first, rewinds):
    desk = Desk(first, "Two.", "Three.")
    with desk.serve() as http, ThreadPoolExecutor(8) as pool:
        client = client_of(http)
        client.send("A")
        client.prepare({"trigger": "regenerate-message"})
        assert list(pool.map(lambda _: copy(client).post_again(), range(8))) == ["Two."] * 8
    assert (len(desk.model.requests), desk.count(h.RewoundEvent)) == (2, rewinds)


def test_a_bare_regenerate_counts_each_time_but_one_that_names_its_reply_only_once():
    desk = Desk("One.", "Two.", "Three.", "Four.")
    regenerate = ai_sdk("Hi.") | {"trigger": "regenerate-message"}
    bodies = [ai_sdk("Hi."), regenerate, regenerate, *[regenerate | {"messageId": "a-reply"}] * 2]
    with desk.serve() as http:
        for body in bodies:
            http.post("/agents/desk/ai-sdk", json=body)
        assert said(http.get(S).json()["messages"]) == ["Hi.", "Four."]


def test_an_edit_of_a_message_that_never_got_through_drops_those_after_it():
    with Desk("One.", "Two.", "Three.").serve() as http:
        client = AiSdk(http)
        client.send("A")
        assert client.send(" ")[0] == 400
        client.send("C")
        client.edit(1, "B")
        assert client.logged() == ["A", "One.", "B", "Three."]


@both
def test_a_caller_cannot_go_back_to_or_past_anothers_prompt_and_is_still_answered(client_of):
    desk = Desk("One.", "Two.", "Three.")
    with desk.serve() as http:
        client = client_of(http)
        client.send("A")
        desk.session("From the shop.")
        assert client.edit(0, "B")[0] == 403
        opening = of_type(list(desk.agent.store.read(LOG)), h.BeforeInvocationEvent)[-1]
        client.messages[0]["id"] = f"elsai-{opening.seq}"
        assert client.edit(0, "From the shop.") == client.edit(0, "B") == (403, "That message is not yours.")
        assert (client.send("C"), desk.count(h.RewoundEvent)) == ("Three.", 0)


@both
def test_a_workflow_that_cannot_go_back_answers_the_next_message(client_of):
    def pay() -> str:
        return "Paid."

    async def job(flow, text: str):
        return f"{await flow.step('pay', pay)} {text}"

    with as_caller(Agent(workflow=job, name="desk")) as http:
        client = client_of(http)
        assert client.send("A") == "Paid. A"
        assert client.edit(0, "B") == (409, "That cannot be taken back, since a step may have acted.")
        assert client.send("C") == "Paid. C"


@both
def test_a_message_that_an_earlier_release_has_logged_is_not_run_again(client_of):
    desk = Desk("One.", "Two.")
    with desk.serve() as http:
        key = fingerprint(["u0", {"role": "user", "content": [{"text": "A"}]}])
        http.post(f"{S}/runs?wait=true", json={"prompt": "A"}, headers={"idempotency-key": key})
        client = client_of(http)
        client.send("A")
        assert client.logged()[::2] == ["A"]


# Typing on


@both
def test_a_message_that_is_typed_past_a_question_denies_it_and_any_that_follows(client_of):
    desk = Desk(REFUND, REFUND, "As you wish.", "Hello.")
    with desk.serve() as http:
        client = client_of(http)
        client.send("Refund.")
        assert client.send("Wait.").endswith("Hello.")
        assert client.logged()[-4:] == ["The call was denied.", "As you wish.", "Wait.", "Hello."]
    assert (desk.paid, desk.count(h.AnswerEvent)) == ([], 2)


@both
def test_a_message_that_is_typed_past_a_workflows_question_is_a_no_and_then_a_prompt(client_of):
    async def job(flow, text: str):
        return text if text == "B" else f"Approved: {await flow.ask('ok', 'Publish?')}"

    with as_caller(Agent(workflow=job, name="desk"), may_answer=lambda *_: True) as http:
        client = client_of(http)
        client.send("A")
        assert client.send("B").endswith("B")
        assert client.logged()[-3:] == ["Approved: False", "B", "B"]


def test_an_approval_that_was_never_sent_counts_with_the_next_message():
    desk = Desk(REFUND, "Paid.", "Hello.")
    with desk.serve() as http:
        client = AiSdk(http)
        client.send("Refund.")
        approval = {"id": desk.session.interrupts[0].id, "approved": True}
        part = {"type": "tool-refund", "state": "approval-responded", "approval": approval}
        client.messages.append({"id": "a", "role": "assistant", "parts": [part]})
        assert (client.send("Thanks."), desk.paid) == ("Hello.", [5])


@both
@pytest.mark.parametrize("call", [REFUND, tool_call("track")], ids=["anothers question", "asleep"])
def test_a_message_waits_its_turn_and_can_be_edited_meanwhile(client_of, call):
    desk = Desk(call, "Done.", "Hello.")
    with desk.serve(may_answer=False) as http:
        client = client_of(http)
        client.send("Go.")
        client.send("B")
        assert client.QUEUED in str(client.events) and "finish" in client.events[-1]["type"].lower()
        client.post_again()
        client.send("C")
        client.edit(1, "D")
        assert client.logged() == ["Go."]
        assert [each["parts"][0].get("text") for each in http.get(MESSAGES).json()] == ["Go.", "D", None]

        if questions := desk.session.interrupts:
            desk.session.submit(answers={questions[0].id: True})
        else:
            desk.session.signal("arrived", "Here.")
        wait_until(lambda: client.logged() == ["Go.", "Done.", "D", "Hello."])
        assert client.post_again() == "Hello."


@both
def test_only_so_many_messages_wait_and_a_cancel_drops_them(client_of):
    with Desk(tool_call("track"), "Hello.").serve() as http:
        client = client_of(http)
        for number in range(21):
            client.send(str(number))
        assert client.send("One too many.") == (
            429,
            "20 messages are waiting. Wait for the run, or cancel it.",
        )
        http.post(f"{S}/cancel")
        assert (client.send("Hi."), client.logged()) == ("Hello.", ["0", "Hi.", "Hello."])


def test_an_ag_ui_thread_goes_on_though_it_must_repeat_its_answer_after_a_failure():
    desk = Desk(REFUND, ModelError("Down."), "Hello again.")
    with desk.serve() as http:
        client = AgUi(http)
        client.send("Refund.")
        client.answer(approved=True)
        assert client.events[-1]["type"] == "RUN_ERROR"
        client.messages.append({"id": "next", "role": "user", "content": "Are you there?"})
        assert (client.post({"resume": client.resume}), desk.paid) == ("Hello again.", [5])


@both
def test_messages_that_are_typed_in_quick_succession_keep_their_order(client_of):
    desk = Desk(tool_call("track"), "Here.", "One.", "Two.", "Three.")
    with desk.serve() as http:
        client = client_of(http)
        for text in ("Go.", "A", "B", "C"):
            client.send(text)
        desk.session.signal("arrived", "Here.")
        wait_until(lambda: len(client.logged()) == 8)
        assert client.logged()[::2] == ["Go.", "A", "B", "C"]


# What is taken


@both
def test_a_callers_reason_for_a_denial_reaches_the_model(client_of):
    desk = Desk(REFUND, "I see.")
    with desk.serve() as http:
        client = client_of(http)
        client.send("Refund.")
        assert client.answer(approved=False, reason="It was 4 euros.") == "I see."
    assert "It was 4 euros." in desk.last_shown[-1]


@both
@pytest.mark.parametrize(
    ("name", "media_type", "encoding", "file_format"),
    [
        ("notes", "text/plain; charset=utf-8", "utf-8", "txt"),
        ("orders.csv", "text/csv", "utf-16", "csv"),
        ("orders.csv", "application/vnd.ms-excel", "cp1252", "csv"),
        ("main.rs", "", "utf-8", "txt"),
    ],
)
def test_a_text_file_reaches_the_model_with_its_name(client_of, name, media_type, encoding, file_format):
    desk, text = Desk("Read."), "city,euros\nZürich,40\nKöln,25\n"
    with desk.serve() as http:
        client = client_of(http)
        assert client.send(client.file(name, media_type, text.encode(encoding)), "") == "Read."
        [part] = http.get(MESSAGES).json()[0]["parts"]
    [block] = desk.model.requests[0].messages[0]["content"]
    document = block["document"]
    assert (document["name"], part["filename"], document["format"]) == (name, name, file_format)
    assert b64decode(document["source"]["bytes"]).decode() == text


@both
def test_data_an_images_name_and_half_an_emoji_reach_the_model(client_of):
    desk = Desk("One.", "Two.")
    with desk.serve() as http:
        client = client_of(http)
        data = {"type": "data-cart", "data": {"items": 2}}
        text = "\ud83d, \U0001f600, \\ud83d and \ude00"
        assert client.send(data, text, client.file("cat.png", "image/png", PHOTO)) == "One."
        assert client.send("And?") == "Two."
    cart, typed, name, image = desk.model.requests[0].messages[0]["content"]
    assert (json.loads(cart["text"]), typed["text"]) == (data, "\ufffd, \U0001f600, \\ud83d and \ufffd")
    assert (name["text"], image["image"]["format"]) == ("[Image: cat.png]", "png")


def test_a_reload_gives_data_and_an_images_name_as_they_were_sent():
    with Desk("Seen.").serve() as http:
        client = AiSdk(http)
        data = {"type": "data-cart", "data": {"items": 2}}
        typed = ['{"type": "data-cart", "data": 1}', '{"type":"cart","data":1}', "[Image: none.png]"]
        client.send(data, *typed, client.file("cat.png", "image/png", PHOTO))
        assert http.get(MESSAGES).json()[0] == client.messages[0]


@both
@pytest.mark.parametrize(("typed", "title"), [("What is it?", "What is it?"), ("", "cat.png, a.txt")])
def test_a_title_is_what_was_typed_or_else_the_names_of_the_files(client_of, typed, title):
    with Desk("Seen.").serve() as http:
        client = client_of(http)
        files = client.file("cat.png", "image/png", PHOTO), client.file("a.txt", "text/plain", b"A")
        client.send({"type": "data-cart", "data": 2}, *files, typed)
        assert http.get("/agents/desk/sessions").json()["sessions"][0]["title"] == title


@both
def test_only_the_new_message_counts_against_the_limit_and_a_refused_one_spoils_no_other(client_of):
    with Desk(*["Seen."] * 5).serve(max_body_bytes=5000, max_history_bytes=40_000) as http:
        client = client_of(http)
        assert [client.send(client.file("a.png", "image/png", PHOTO)) for _ in range(3)] == ["Seen."] * 3
        assert client.send("x" * 5000) == (413, "The message is over the limit of 5,000 bytes.")
        status, error = client.send(client.file("a.zip", "application/zip", b"PK\x03\x04\x00\x00\x08"))
        assert (status, "'a.zip' cannot be read" in error) == (400, True)
        assert client.send("Thank you.") == "Seen."
        assert client.send("x" * 30_000) == (413, "The body is over the limit of 45,000 bytes.")


@both
@pytest.mark.parametrize(
    ("data", "kind", "file_format"),
    [
        (b"%PDF-1.7\n\x00\x81", "document", "pdf"),
        (b"%PDF-1.4\n", "document", "pdf"),
        (b"\x89PNG\r\n\x1a\n\x00", "image", "png"),
        (b"\xff\xd8\xff\xe0\x00", "image", "jpeg"),
        (b"GIF89a\x01\x00", "image", "gif"),
        (b"RIFF\n\x00\x00\x00WEBP", "image", "webp"),
    ],
)
def test_a_file_with_no_known_type_is_told_by_its_bytes(client_of, data, kind, file_format):
    desk = Desk("Seen.")
    with desk.serve() as http:
        client = client_of(http)
        assert client.send(client.file("scan", "application/octet-stream", data)) == "Seen."
    assert desk.model.requests[0].messages[0]["content"][-1][kind]["format"] == file_format


# What is told


def test_a_resume_tells_a_reply_that_has_ended_under_the_id_that_the_client_has():
    with Desk(["Paying.", tool_call("pay", euros=5)], "Done.").serve(show_tools=["pay"]) as http:
        assert http.get(MESSAGES).json() == []
        client = AiSdk(http)
        client.send("Pay.")
        resumed = [event for _, event in events_in(http.get("/agents/desk/ai-sdk/s/stream"))]
        prompt, reply = http.get(MESSAGES).json()
    assert resumed == client.events
    assert (prompt, reply["id"]) == (client.messages[0], resumed[0]["messageId"])
    kinds = ["step-start", "text", "tool-pay", "step-start", "text"]
    assert ([part["type"] for part in reply["parts"]], reply["parts"][2]["output"]) == (kinds, "Paid.")


def test_each_ag_ui_run_reports_only_its_own_tokens():
    def tokens():
        return client.events[-1]["usage"][0]["inputTokens"]

    with Desk(REFUND, "Done.", usage={"inputTokens": 100}).serve() as http:
        client = AgUi(http)
        counts = [(client.send("Refund."), tokens()), (client.answer(approved=True), tokens())]
        assert [*counts, (client.post_again(), tokens())] == [("", 100), ("Done.", 100), ("Done.", 0)]


def test_a_new_message_from_a_tab_that_is_behind_rewinds_nothing():
    with Desk("One.", "Two.").serve() as http:
        for name in "AB":
            http.post("/agents/desk/ag-ui", json=ag_ui(name, message_id=name))
        assert said(http.get(S).json()["messages"]) == ["A", "One.", "B", "Two."]
