"""The recipe for approvals in a chat, against a mock of that service."""

import hmac
import json
import runpy
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from elsai.hooks import AnswerEvent
from tests.loopback import Answer, Loopback, chat_call, chat_text, failure
from tests.support import ROOT, of_type, wait_until
from tests.waiting.support import DAY, HOUR, status, work

NOT_OPEN = "This question is no longer open."


def model(request):
    """Calls the tool that the prompt names, and then repeats its result."""
    last = request.json["messages"][-1]
    calls = {
        "Cancel.": chat_call("cancel_order", order=7),
        "Ask billing.": chat_call("billing", prompt="Refund."),
        "Refund.": chat_call("refund", order=7, euros=40),
    }
    return calls.get(last["content"]) or chat_text(last["content"])


class Chat:
    """Shows one message for each key. While it `loses_replies`, it takes a message and reports a failure."""

    def __init__(self):
        self.by_key = {}
        self.loses_replies = False

    def __call__(self, request):
        assert (request.path, request.headers["authorization"]) == ("/messages", "Bearer a dummy token")
        self.by_key.setdefault(request.headers["idempotency-key"], request.json)
        return failure(502, "Bad gateway.") if self.loses_replies else Answer(b"{}")

    @property
    def messages(self):
        return list(self.by_key.values())


@pytest.fixture
def office(folder, monkeypatch, clock, server):
    chat = Chat()
    server.will(*[model] * 20)
    with Loopback() as service:
        service.will(*[chat] * 20)
        monkeypatch.setenv("ELSAI_MODEL", "openai:mock")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("CHAT_URL", service.url)
        monkeypatch.setenv("CHAT_TOKEN", "a dummy token")
        monkeypatch.setenv("CHAT_SECRET", "a dummy")
        recipe = SimpleNamespace(**runpy.run_path(str(ROOT / "specs" / "agents" / "chat_approvals.py")))

        def click(message, button="Approve", user="ada", secret=b"a dummy"):
            body = json.dumps({"user": user, "button": button, "question": message["question"]}).encode()
            headers = {"X-Signature": hmac.new(secret, body, "sha256").hexdigest()}
            response = TestClient(recipe.app).post("/chat", content=body, headers=headers)
            return response.json()["text"] if response.is_success else response.status_code

        with recipe.support as agent:
            yield SimpleNamespace(
                app=recipe.app,
                agent=agent,
                session=agent.session("t-7"),
                chat=chat,
                posts=service.requests,
                click=click,
            )


def answers_in(session):
    return [(each.answer, each.metadata.get("by")) for each in of_type(session, AnswerEvent)]


def last_text(session):
    return session.log[-2].message["content"][0]["text"]


@pytest.mark.parametrize(
    ("prompt", "asked", "result"),
    [
        ("Cancel.", 'cancel_order with {"order": 7}', "Cancelled order 7."),
        ("Ask billing.", 'refund with {"order": 7, "euros": 40}', "Refunded 40 euros on order 7."),
    ],
)
def test_a_question_is_posted_once_and_a_click_lets_the_run_go_on(office, prompt, asked, result):
    with TestClient(office.app):  # which starts its worker
        office.session.submit(prompt)
        wait_until(lambda: office.chat.messages)
        assert office.click(office.chat.messages[0]) == "ada has answered: Approve."
        wait_until(lambda: status(office.session) == "end_turn")
    assert [each.json["text"] for each in office.posts] == [f"May I call {asked}?"]
    assert last_text(office.session) == result


def test_a_post_that_is_repeated_shows_one_message(office, clock):
    office.chat.loses_replies = True
    office.session("Cancel.")
    office.chat.loses_replies = False
    clock.shift(HOUR)
    work(office.agent)
    assert (len(office.posts), len(office.chat.messages)) == (2, 1)


def test_a_repeated_callback_counts_once_and_any_other_click_is_refused(office, clock):
    office.session("Cancel.")
    [message] = office.chat.messages
    assert office.click(message, secret=b"a guess") == 401
    for _ in ("before the worker comes", "after it", "after the deadline"):
        assert office.click(message, "Deny") == "ada has answered: Deny."
        assert office.click(message, "Approve", "bob") == NOT_OPEN
        work(office.agent)
        clock.shift(2 * DAY)
    assert answers_in(office.session) == [(False, "ada")]


@pytest.mark.parametrize("prompt", ["Cancel.", "Ask billing."])
def test_a_late_click_is_told_so_and_approves_nothing(office, clock, prompt):
    office.session(prompt)
    clock.shift(3 * DAY + HOUR)
    for _ in ("before the worker comes", "after it"):
        assert office.click(office.chat.messages[0]).startswith("Too late")
        work(office.agent)
    assert [each.expired for each in of_type(office.session, AnswerEvent)] == [True]


def test_a_click_after_a_cancel_is_refused(office):
    office.session("Cancel.")
    office.session.cancel()
    assert office.click(office.chat.messages[0]) == NOT_OPEN


def test_an_old_button_approves_nothing_in_a_new_log_of_the_same_name(office):
    office.session("Cancel.")
    [old] = office.chat.messages
    office.agent.store.erase("t-7")
    assert office.click(old) == NOT_OPEN
    office.agent.session("t-7")("Cancel.")
    assert office.click(old) == NOT_OPEN
    work(office.agent)
    assert status(office.session) == "paused"
