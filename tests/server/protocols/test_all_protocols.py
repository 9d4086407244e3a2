"""What holds in every protocol. See adapters.py for how to add one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.server.desk import STORY, ledger
from tests.server.protocols.adapters import all_adapters
from tests.server.protocols.office import make_app
from tests.server.serving import client_of, in_a_thread, said
from tests.servers import free_port, listens
from tests.support import ROOT, wait_until

ADAPTERS = all_adapters()
PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture
def url(folder):
    with in_a_thread(make_app("log.db")) as url:
        yield url
        Path("go").touch()


@pytest.fixture(params=ADAPTERS.values(), ids=ADAPTERS)
def adapter(request):
    return request.param


@contextmanager
def killed_afterwards():
    """Give the URL of a server in a process of its own."""
    port = free_port()
    command = [sys.executable, "-m", "tests.server.protocols.office", "log.db", str(port)]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}) as process:
        try:
            wait_until(lambda: listens(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def session_of(url, user, session="s"):
    with client_of(url, user) as client:
        return client.get(f"/agents/desk/sessions/{session}").json()


def times(what):
    return [line[0] for line in ledger()].count(what)


def test_a_message_is_answered_and_the_next_goes_on_from_it(url, adapter):
    client = adapter(url, "ada", "mirror")
    assert client.say("s", "One.", message_id="1").text == "One."
    assert client.say("s", "Two.", message_id="2").text == "One. | Two."
    assert client.say("t", "Three.", message_id="3").text == "Three."


def test_nothing_from_behind_the_conversation_is_shown(url, adapter):
    outcome = adapter(url, "ada").say("s", "call audit crash", message_id="1")
    assert (outcome.text, outcome.error) == ("Done.", None)
    assert "Done." in outcome.wire
    assert "SECRET" not in outcome.wire


def test_typed_output_comes_as_data(url, adapter):
    outcome = adapter(url, "ada", "typed").say("s", '{"order": 7, "city": "Oslo"}', message_id="1")
    assert outcome.output == {"order": 7, "city": "Oslo"}


def test_typed_output_has_its_type_even_if_the_model_was_lax(url, adapter):
    outcome = adapter(url, "ada", "typed").say("s", '{"order": "7", "city": "Oslo"}', message_id="1")
    has_only_the_models_text = adapter.name == "ai-sdk"
    assert outcome.output["order"] == ("7" if has_only_the_models_text else 7)


def test_an_image_reaches_the_model(url, adapter):
    outcome = adapter(url, "ada", "mirror").say("s", "What is this?", message_id="1", image=PNG)
    assert set(outcome.text.split(" | ")) == {PNG.hex(), "What is this?"}


@pytest.mark.parametrize("approved", [True, False])
def test_a_call_waits_for_its_approval(url, adapter, approved):
    client = adapter(url, "boss")
    asked = client.say("s", "call refund", message_id="1")
    assert asked.question is not None
    assert times("refund-7") == 0

    outcome = client.answer("s", asked.question, approved)
    assert (outcome.text, outcome.question, outcome.error) == ("Done.", None, None)
    assert times("refund-7") == approved
    assert "SECRET" not in asked.wire + outcome.wire


def test_a_caller_who_may_not_answer_is_not_shown_the_call(url, adapter):
    outcome = adapter(url, "ada").say("s", "call clerk", message_id="1")
    assert outcome.question is None
    assert "refund" not in outcome.wire
    assert session_of(url, "ada")["status"] == "paused"


def test_a_failure_is_an_error_without_its_cause(url, adapter):
    outcome = adapter(url, "ada").say("s", "fail", message_id="1")
    assert "The run stopped: error." in outcome.error
    assert "SECRET" not in outcome.wire


def test_a_run_outlives_its_connection(url, adapter):
    adapter(url, "ada").hang_up("s", "call ship", message_id="1", when=lambda: wait_until(ledger))
    assert session_of(url, "ada")["status"] == "running"
    Path("go").touch()
    wait_until(lambda: session_of(url, "ada")["status"] != "running")
    assert said(session_of(url, "ada")["messages"]) == ["call ship", "Done."]


def test_a_repeated_request_runs_once(url, adapter):
    client = adapter(url, "ada")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.say, "s", "call ship", message_id="1")
        wait_until(ledger)
        meanwhile = pool.submit(client.say, "s", "call ship", message_id="1")
        client.say("other", "Hi.", message_id="2")  # by when the repeat has arrived too
        Path("go").touch()
    assert first.result().text == meanwhile.result().text == "Done."
    assert times("ship") == 1
    assert said(session_of(url, "ada")["messages"]) == ["call ship", "Done."]


def test_a_caller_cannot_reach_anothers_session(url, adapter):
    asked = adapter(url, "boss").say("s", "call refund", message_id="1")
    adapter(url, "boss", "mirror").say("s", "Private.", message_id="2")
    before = session_of(url, "boss")
    for name in ("s", "desk/boss/s", "mirror/boss/s", "../boss/s"):
        adapter(url, "boss-2").answer(name, asked.question, True)
        assert "Private" not in adapter(url, "boss-2", "mirror").say(name, "Mine.", message_id="2").wire
    assert session_of(url, "boss") == before
    assert times("refund-7") == 0


def test_a_request_that_is_repeated_after_a_kill_in_mid_run_gets_that_runs_answer(folder):
    """All protocols share the one kill, since a process takes a while to start."""
    with ThreadPoolExecutor(len(ADAPTERS)) as pool, killed_afterwards() as url:
        cut_off = [
            pool.submit(adapter(url, "ada").say, name, "story", message_id="1")
            for name, adapter in ADAPTERS.items()
        ]
        wait_until(lambda: times("telling") == len(ADAPTERS))
    assert all(each.exception() or each.result().error for each in cut_off)

    Path("go").touch()
    with in_a_thread(make_app("log.db")) as url:
        for name, adapter in ADAPTERS.items():
            assert adapter(url, "ada").say(name, "story", message_id="1").text == STORY, name
            assert said(session_of(url, "ada", name)["messages"]) == ["story", STORY], name


def test_a_run_begun_in_one_protocol_is_approved_in_another_after_a_kill(folder):
    """Each protocol begins a run for Chat Completions to approve, and that begins one for the AI SDK."""
    with killed_afterwards() as url:
        for name, adapter in ADAPTERS.items():
            assert adapter(url, "boss").say(name, "call refund", message_id="1").question is not None, name

    with in_a_thread(make_app("log.db")) as url:
        for count, name in enumerate(ADAPTERS, 1):
            [question] = session_of(url, "boss", name)["interrupts"]
            other = ADAPTERS["ai-sdk" if name.startswith("openai") else "openai"]
            assert other(url, "boss").answer(name, question["id"], True).text == "Done.", name
            assert times("refund-7") == count, name
