"""What the console's inbox and chat read from logs, and what they may send."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path

import pytest

from elsai import Agent, tool
from elsai import hooks as h
from elsai.errors import ConfigError, ModelError
from elsai.models import ModelResponse, TextDelta
from elsai.runtime import Invoke, Session
from elsai.server import Operator, create_app
from elsai.server._transcripts import inbox
from elsai.server._transcripts.markdown import html_of
from elsai.server._transcripts.reading import Reading
from elsai.stores import SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from tests.server.desk import TOKEN, ledger, until_told
from tests.server.serving import client_of, in_a_thread
from tests.support import of_type, wait_until
from tests.viewer import shop
from tests.viewer.shop import answer, run, served


@pytest.fixture
def client(folder):
    with served() as client:
        yield client


def as_(who):
    return {"authorization": f"Bearer {who}"}


def conversation(client, log, **query):
    response = client.get("/console/conversation", params={"id": log, **query})
    assert response.status_code == 200, response.text
    return response.json()


def all_entries(client, log):
    page = conversation(client, log)["page"]
    entries = page["entries"]
    while page["has_earlier"]:
        page = conversation(client, log, before=page["start"])["page"]
        entries = page["entries"] + entries
    return entries


def record_of(client, log, question):
    asked = client.get("/console/questions", params={"id": log, "question": question}).json()["questions"]
    return next(each for each in asked if each["id"] == question)


def ask(client, session, prompt="call refund"):
    return f"shop/ada/{session}", run(client, session, prompt)["interrupts"][0]["id"]


# Markdown


class Markup(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def test_no_markdown_gives_html_that_runs_or_loads_anything():
    pieces = [
        *"[]()<>\"'`!*|\\\n &#",
        *("![a](", "[a](", "[a]: ", "<script>", "<img src=x onerror=1>", "```", "\n|a|\n|:-:|\n", "\n# "),
        *("javascript:1", "JaVa&#x73;cript:1", "data:image/png;base64,AA", "//host/x", "#token=1", "/health"),
        *("https://a.example/x", "mailto:a@b", ' "t" onclick="1'),
    ]
    in_text = {"a", "em", "strong", "s", "code", "br"}
    in_tables = {"table", "thead", "tbody", "tr", "th", "td"}
    harmless = {"p", "h3", "pre", "ul", "ol", "li", "hr", "blockquote", *in_text, *in_tables}
    chance = random.Random(0)
    links = 0
    for _ in range(3000):
        for tag, attributes in Markup(html_of("".join(chance.choices(pieces, k=12)))).tags:
            assert tag in harmless
            assert attributes.keys() <= {"class", "start", "href", "title", "target", "rel"}
            if "href" in attributes:
                links += 1
                assert attributes["href"].startswith(("https://", "mailto:"))
                assert attributes["rel"] == "noopener noreferrer"
    assert links


def test_a_typed_answer_is_code_and_keeps_its_digits_and_stars():
    shown = '{\n  "a": "*b*",\n  "n": 90071992547409931\n}'.replace('"', "&quot;")
    assert shown in html_of('{"a":"*b*","n":90071992547409931}')
    assert html_of("[1] *says* so") == "<p>[1] <em>says</em> so</p>\n"


@pytest.mark.parametrize(
    "text",
    [f"[x]: https://a.example/{'b' * 2000}\n\n{'[x] ' * 500}", f"{'[' * 200}{'1,' * 2000}1{']' * 200}"],
    ids=["references", "nested JSON"],
)
def test_a_short_reply_gives_no_huge_page(text):
    assert len(html_of(text)) < 2 * len(text)


def test_a_list_of_sources_is_not_hidden():
    assert "https://a.example/x" in html_of("It is so.\n\n[1]: https://a.example/x")


# Conversations


def test_pages_add_up_to_what_stands_with_the_right_speakers_whatever_was_rewound(client):
    chance = random.Random(1)
    prompts = ["Hi.", "Hi.", "call search", "call search search", "fail"]
    with shop.agents("log.db")[0] as agent:
        session = agent.session("long")
        standing = []
        for number in range(90):
            if standing and chance.random() < 0.12:
                discarded = chance.randint(1, min(len(standing), 4))
                session.rewind(before=standing[-discarded])
                del standing[-discarded:]
            prompt = "call transfer_to_billing" if number == 50 else chance.choice(prompts)
            with suppress(ModelError):
                session(f"{number} {prompt}")
            standing.append(number + 1)

    assert conversation(client, "long")["page"]["has_earlier"]
    messages = client.get("/agents/shop/sessions/long").json()["messages"]
    texts = [(each.get("agent"), each["content"][0].get("text")) for each in messages]
    entries = all_entries(client, "long")
    said = [(each.get("agent"), each["text"]) for each in entries if each["type"] in ("prompt", "reply")]
    assert {agent for agent, _ in said} == {None, "shop", "billing"}
    assert said == [each for each in texts if each[1] is not None]
    assert [each["run"] for each in entries if each["type"] == "ending"] == standing


def test_one_long_run_is_read_in_pages_too_and_an_update_has_only_its_last_turn(client):
    calls = [tool_call("search", order=number) for number in range(80)]
    with Agent(ScriptedModel([*calls, "Found."]), tools=[shop.search], name="shop", store="log.db") as agent:
        agent.session("deep")("Look.", limits={"turns": 100})
    latest = conversation(client, "deep")
    assert len(latest["page"]["entries"]) < 50
    orders = [json.loads(each["input"])["order"] for each in all_entries(client, "deep") if "input" in each]
    assert orders == list(range(80))
    update = conversation(client, "deep", seq=latest["seq"])["page"]["entries"]
    assert [each["type"] for each in update] == ["reply", "ending"]


def test_a_sent_message_is_queued_until_the_run_takes_it_and_says_if_a_guard_refused_it(folder):
    def no_secrets(event: h.MessageReceivedEvent):
        return h.Deny("It has a secret.") if "secret" in str(event.message) else None

    agent = Agent(shop.Model(), tools=[shop.refund], hooks=[no_secrets], name="shop", store="log.db")
    app = create_app([agent], token=TOKEN, authenticate=shop.authenticate)
    with in_a_thread(app) as url, client_of(url) as client:
        client.headers.update(as_(TOKEN))
        log, question = ask(client, "a")
        for text in ("A secret.", "Hurry."):
            client.post(f"/agents/shop/sessions/{log}/messages", json={"prompt": text})
        assert [each["text"] for each in conversation(client, log)["queued"]] == ["A secret.", "Hurry."]
        answer(client, log, question, True)
        assert conversation(client, log)["queued"] == []
        prompts = [
            (each["text"], each["refusal"]) for each in all_entries(client, log) if each["type"] == "prompt"
        ]
    assert prompts == [("call refund", None), ("A secret.", "It has a secret."), ("Hurry.", None)]


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_draft_outlasts_half_an_emoji_and_has_nothing_that_a_guard_replaces(folder, is_guarded):
    class Model:
        model_id = "halves"

        async def stream(self, request):
            yield TextDelta("Secret \ud83d")
            await until_told()
            yield ModelResponse({"role": "assistant", "content": [{"text": "Secret \ud83d"}]})

    def redact(event: h.AfterModelCallEvent):
        return h.Replace({"role": "assistant", "content": [{"text": "Hidden."}]})

    agent = Agent(Model(), name="shop", hooks=[redact] if is_guarded else [], store="log.db")
    with in_a_thread(create_app([agent], token=TOKEN)) as url, client_of(url) as client:
        client.headers.update(as_(TOKEN))
        log = chat(client).json()["log"]
        shown = set()
        with client.stream("GET", "/console/draft/shop", params={"id": log}) as draft:
            for line in filter(lambda line: line.startswith("data: "), draft.iter_lines()):
                reply = json.loads(line.removeprefix("data: "))["reply"]
                shown |= {reply["html"]} if reply else set()
                if reply or is_guarded:
                    Path("go").touch()
    assert shown == {"<p>Hidden.</p>\n" if is_guarded else "<p>Secret \\ud83d</p>\n"}


# Sending


def chat(client, who=TOKEN, key=None, **body):
    headers = as_(who) | ({"Idempotency-Key": key} if key else {})
    return client.post("/console/chat", json={"agent": "shop", "text": "Hi.", **body}, headers=headers)


def test_a_first_message_that_is_sent_twice_begins_one_chat_for_each_operator(client):
    logs = [chat(client, who, key="same").json()["log"] for who in ("sam", "sam", "gus", TOKEN)]
    assert len(set(logs)) == 3
    wait_until(lambda: conversation(client, logs[0])["status"] == "end_turn")
    assert [each["type"] for each in all_entries(client, logs[0])] == ["prompt", "reply", "ending"]
    listed = {who: client.get("/console/chats", headers=as_(who)).json()["chats"] for who in ("sam", "kim")}
    assert ([each["id"] for each in listed["sam"]], listed["kim"]) == ([logs[0]], [])


def test_a_tenants_operator_chooses_no_label_and_so_reaches_nobody_elses_notes(client, monkeypatch):
    monkeypatch.setitem(shop.LOGINS, "other-sam", Operator("sam", labels={"tenant": "globex"}))
    assert chat(client, "sam", agent="butler", labels={"caller": "ada"}).status_code == 403
    assert "Notes are kept per 'caller'" in chat(client, agent="butler").json()["error"]
    logs = [chat(client, who, agent="butler").json()["log"] for who in ("sam", "sam", "other-sam")]
    first, second, others = (conversation(client, log)["labels"]["caller"] for log in logs)
    assert first == second != others


def test_only_so_many_messages_wait_and_one_that_is_taken_back_comes_whole(client):
    log, _ = ask(client, "a")
    file = {"name": "a.txt", "type": "text/plain", "data": "SGku"}
    assert [chat(client, log=log, files=[file]).status_code for _ in range(21)] == [202] * 20 + [429]
    body = {"agent": "shop", "log": log, "order": conversation(client, log)["queued"][0]["order"]}
    assert client.post("/console/chat-withdrawal", json=body).json() == {"text": "Hi.", "files": [file]}
    assert client.post("/console/chat-withdrawal", json=body).status_code == 409
    assert len(conversation(client, log)["queued"]) == 19


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"text": " "}, "blank"),
        (
            {"files": [{"name": "a.zip", "type": "application/zip", "data": "UEsDBAAA"}]},
            "'a.zip' cannot be read",
        ),
        ({"labels": {"a=b": "c"}}, "A label's key"),
    ],
)
def test_a_message_that_cannot_be_taken_is_refused_with_its_cause(client, body, cause):
    refusal = chat(client, **body)
    assert (refusal.status_code, cause in refusal.json()["error"]) == (400, True), refusal.text


def test_to_regenerate_a_retried_run_gives_its_prompt_again_and_pays_no_refund_twice(client):
    log, question = ask(client, "a")
    answer(client, log, question, True)
    again = {"agent": "shop", "log": log, "seen": 10**6}
    assert client.post("/console/chat-again", json=again | {"run": 1}).status_code == 202
    wait_until(lambda: conversation(client, log)["status"] == "end_turn")
    assert [each["status"] for each in all_entries(client, log) if each["type"] == "call"] == ["recorded"]
    assert (len(ledger()), record_of(client, log, question)["effect"]["kind"]) == (1, "ran")

    run(client, "a", "fail")
    Path("mended").touch()
    client.post(f"/agents/shop/sessions/{log}/runs?wait=true", json={"retry": True})
    assert client.post("/console/chat-again", json=again | {"run": 4}).status_code == 202
    wait_until(lambda: conversation(client, log)["status"] == "end_turn")
    assert [(each["type"], each["run"]) for each in all_entries(client, log)[-4:-2]] == [
        ("ending", 2),
        ("prompt", 5),
    ]
    for gone in (0, 1, 99):
        assert client.post("/console/chat-again", json=again | {"run": gone}).status_code == 409


def test_a_run_that_is_given_again_keeps_the_limits_of_its_call(folder):
    agent = Agent(ScriptedModel(["One.", "Two."]), name="echo", store="log.db")
    session = agent.session("t-7")
    session("Hi.", limits={"turns": 3})
    with in_a_thread(create_app([agent], token=TOKEN)) as url, client_of(url) as client:
        again = {"agent": "echo", "log": "t-7", "run": 1, "seen": 10**6}
        assert client.post("/console/chat-again", json=again, headers=as_(TOKEN)).status_code == 202
        wait_until(lambda: len(of_type(session, h.AfterInvocationEvent)) == 2)
    assert [each.limits["turns"] for each in of_type(session, h.BeforeInvocationEvent)] == [3, 3]


def test_an_edit_takes_back_no_message_that_its_operator_has_not_seen(client):
    run(client, "a", "One.")
    log = "shop/ada/a"
    edit = {"agent": "shop", "log": log, "run": 1, "text": "Uno.", "seen": conversation(client, log)["seq"]}
    run(client, "a", "call refund")
    assert client.post("/console/chat-again", json=edit).status_code == 409
    chat(client, log=log, text="Three.")
    standing = conversation(client, log)
    assert client.post("/console/chat-again", json=edit | {"seen": standing["seq"]}).status_code == 409
    assert conversation(client, log) == standing


def fate_of(client, log, order):
    return client.get("/console/chat-order", params={"id": log, "order": order}).json()


def test_a_queued_message_that_cannot_begin_says_why(client, monkeypatch):
    log, question = ask(client, "a")
    order = chat(client, log=log).json()["order"]
    assert fate_of(client, log, order) == {"is_waiting": True, "refusal": None}
    start = Session.start

    async def start_all_but_a_prompt(session, command, context):
        if isinstance(command, Invoke):
            raise ConfigError("There is no key.")
        return await start(session, command, context)

    monkeypatch.setattr(Session, "start", start_all_but_a_prompt)
    answer(client, log, question, False)
    wait_until(lambda: not fate_of(client, log, order)["is_waiting"])
    assert fate_of(client, log, order)["refusal"] == "There is no key."


def test_every_route_of_the_chat_and_the_inbox_works_on_each_sql_store(folder, sql_place):
    file = {"name": "a.txt", "type": "text/plain", "data": "SGku"}
    with served(sql_place) as client:
        client.headers.update(as_("sam"))

        def get(route, **query):
            return client.get(f"/console/{route}", params=query).raise_for_status().json()

        def post(route, **body):
            response = client.post(f"/console/{route}", json={"agent": "shop", "log": log, **body})
            return response.raise_for_status().json()

        def replies():
            return [each["text"] for each in all_entries(client, log) if each["type"] == "reply"]

        assert get("chat-terms/shop")["labels"] == []
        log = chat(client, "sam", text="Nul \0 call refund", files=[file]).json()["log"]
        wait_until(lambda: conversation(client, log)["status"] == "paused")
        assert [(each["id"], each["status"]) for each in get("chats")["chats"]] == [(log, "paused")]
        assert get("attachment", id=log, seq=all_entries(client, log)[0]["source"], index=0) == file
        assert [each["prompt"] for each in get("inbox")["questions"]] == ["Nul \0 call refund"]

        dropped, kept = (post("chat", text=text)["order"] for text in ("Dropped.", "Kept."))
        assert post("chat-withdrawal", order=dropped) == {"text": "Dropped.", "files": []}
        [question] = get("questions", id=log)["questions"]
        client.post(f"/agents/shop/sessions/{log}/runs", json={"answers": {question["id"]: True}})
        wait_until(
            lambda: replies() == ["Done.", "Kept."] and conversation(client, log)["status"] == "end_turn"
        )
        refusals = [fate_of(client, log, order)["refusal"] for order in (dropped, kept)]
        assert refusals == ["It was cancelled before it began.", None]
        [row] = get("answered", past='["2999-01-01T00:00:00Z", "z", 1]')["questions"]
        assert (row["answer"]["by"], row["effect"]["kind"]) == ("operator:sam", "ran")

        post("chat-again", run=2, text="story", seen=conversation(client, log)["seq"])
        with client.stream("GET", "/console/draft/shop", params={"id": log}) as draft:
            assert any("<strong>upon</strong>" in line for line in draft.iter_lines())
        Path("go").touch()
        wait_until(lambda: replies() == ["Done.", "Once **upon** a time."])
        rating = {"invocation": 1, "score": 1, "name": "operator:sam"}
        client.post(f"/agents/shop/sessions/{log}/feedback", json=rating).raise_for_status()
        wait_until(lambda: get("chat", id=log)["ratings"] == {"1": 1})

        far = 10**17
        assert get("conversation", id=log, before=far, seq=far)["agent"] == "shop"
        assert get("questions", id=log, question=f"ask-{far}")["questions"] == []
        assert not fate_of(client, log, "\0")["is_waiting"]
        assert get("answered", past=f'["2020-01-01T00:00:00Z", "\\u0000", {far}]')["questions"] == []
        assert client.get("/console/attachment", params={"id": log, "seq": far}).status_code == 404
        client.headers.update(as_("gus"))
        assert get("chats")["chats"] == get("inbox")["questions"] == get("answered")["questions"] == []


# Questions


def test_an_approval_never_reaches_the_question_of_a_new_log_with_the_same_name(client):
    log, shown = ask(client, "a")
    client.delete("/agents/shop/sessions/a", headers=as_("ada"))
    _, new = ask(client, "a")
    assert answer(client, log, shown, True).status_code == 409
    assert (record_of(client, log, new)["is_open"], ledger()) == (True, [])


def test_the_inbox_shows_nothing_of_another_tenants_log_that_takes_a_name_as_it_is_read(client, monkeypatch):
    monkeypatch.setitem(shop.LOGINS, "other-ada", {"caller": "ada", "tenant": "globex"})
    ask(client, "a")

    def read_too_late(*arguments):
        session = "/agents/shop/sessions/a"
        client.delete(session, headers=as_("ada"))
        secret = {"prompt": "A secret. call refund"}
        client.post(f"{session}/runs?wait=true", json=secret, headers=as_("other-ada")).raise_for_status()
        return Reading(*arguments)

    monkeypatch.setattr(inbox, "Reading", read_too_late)
    assert client.get("/console/inbox", headers=as_("sam")).json()["questions"] == []


def test_answers_that_race_through_two_servers_leave_one_winner_whom_both_name(client):
    with served() as other, ThreadPoolExecutor(2) as pool:
        for number in range(6):
            log, question = ask(client, str(number))
            before = len(ledger())
            given = [(client, log, question, True, "sam"), (other, log, question, {"deny": "No."}, "kim")]
            list(pool.map(lambda arguments: answer(*arguments), given))
            wait_until(lambda log=log: conversation(client, log)["status"] == "end_turn")
            winner = ("approved", "operator:sam") if len(ledger()) > before else ("denied", "operator:kim")
            for server in (client, other):
                recorded = record_of(server, log, question)["answer"]
                assert (recorded["kind"], recorded["by"]) == winner


def test_a_sub_agents_question_has_its_tools_schema_and_says_what_its_guard_did(client):
    log, question = ask(client, "a", "call clerk")
    assert "speed" in record_of(client, log, question)["schema"]["properties"]
    answer(client, log, question, {"replace": {"order": 7, "euros": 5000}})
    effect = record_of(client, log, question)["effect"]
    assert (effect["kind"], effect["guard"], ledger()) == ("overruled", "cap", [])


def test_the_record_says_when_a_call_failed_or_ran_with_what_a_guard_made_of_an_edit(folder):
    @tool
    def pay(euros: int) -> str:
        """Pay."""
        raise RuntimeError(f"No funds for {euros}.")

    def check(event: h.BeforeToolCallEvent):
        return h.Ask("Sure?") if event.tool_use["input"]["euros"] == 1 else h.Replace({"euros": 3})

    model = ScriptedModel([tool_call("pay", euros=1), "Sorry."])
    with Agent(model, tools=[pay], hooks=[check], name="shop", store="log.db", session_id="a") as agent:
        [question] = agent("Pay.").interrupts
        agent.resume({question.id: h.Replace({"euros": 2})})
    with served() as client:
        record = record_of(client, "a", question.id)
    assert (record["answer"]["detail"], record["answer"]["by"]) == ({"euros": 2}, None)
    effect = record["effect"]
    assert (effect["kind"], effect["guard"], effect["input"]) == ("failed", "check", {"euros": 3})
    assert "No funds for 3." in effect["text"]


def test_a_fork_asks_again_what_its_source_had_answered_and_both_are_in_the_record(client):
    log, question = ask(client, "a")
    answer(client, log, question, True, who="sam")
    with SQLiteStore("log.db") as store:
        answered_at = next(each.seq for each in store.read(log) if isinstance(each, h.AnswerEvent))
    fork = client.post("/console/fork", json={"log": log, "at": answered_at}).json()["log"]
    wait_until(lambda: conversation(client, fork)["status"] == "paused")
    [row] = client.get("/console/inbox").json()["questions"]
    assert (row["log"], row["is_in_a_fork"], row["answer"]) == (fork, True, None)

    client.post(f"/agents/shop/sessions/{fork}/runs?wait=true", json={"answers": {question: False}})
    rows = client.get("/console/answered").json()["questions"]
    assert [(each["log"], each["answer"]["kind"]) for each in rows] == [(fork, "denied"), (log, "approved")]


def test_both_lists_are_paged_with_the_nearest_deadline_first_and_keep_to_an_operators_rule(
    client, monkeypatch
):
    only_refunds = Operator(
        "sue", labels={"tenant": "acme"}, may_answer=lambda *about: about[2].expires is not None
    )
    monkeypatch.setitem(shop.LOGINS, "sue", only_refunds)
    shipping = ask(client, "first", "call ship")
    asked = [ask(client, str(number)) for number in range(32)]
    page = client.get("/console/inbox").json()
    assert ([each["log"] for each in page["questions"]], page["more"]) == ([log for log, _ in asked[:30]], 3)
    assert len(client.get("/console/inbox?limit=60", headers=as_("sue")).json()["questions"]) == 32

    for log, question in (shipping, *asked):
        answer(client, log, question, False)
    for who, expected in ((TOKEN, [shipping, *asked]), ("sue", asked), ("gus", [])):
        page = client.get("/console/answered", headers=as_(who)).json()
        rows = page["questions"]
        if page["next"]:
            rows += client.get("/console/answered", params={"past": page["next"]}, headers=as_(who)).json()[
                "questions"
            ]
        assert [(each["log"], each["id"]) for each in rows] == expected[::-1]
    assert client.get("/console/answered?past=soon").status_code == 400
