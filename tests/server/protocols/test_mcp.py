"""MCP over HTTP, with the official client in both eras of the specification."""

import asyncio
import functools
from contextlib import ExitStack

import httpx2
import pytest
from mcp import MCPError

from elsai import Agent
from elsai.errors import ConfigError
from elsai.server import create_app
from elsai.stores import SQLiteStore
from tests.server.desk import OPERATOR, STORY, ledger
from tests.server.protocols.mcp_support import ERAS, Person, agents, ask, make_app, over_http, until, words_of
from tests.server.serving import client_of, in_a_thread
from tests.servers import free_port

ADA, BOSS = {"x-user": "ada"}, {"x-user": "boss"}
YES = {"approve": True}


def in_both_eras(test):
    @pytest.mark.parametrize("era", ERAS)
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


@pytest.fixture
def url(folder):
    with in_a_thread(make_app()) as url:
        yield url
        (folder / "go").touch()


def done():
    return [line[0] for line in ledger()]


def answer_as_the_operator(url, log, answer=True):
    with client_of(url, None) as client:
        path = f"/agents/desk/sessions/{log}"
        [asked] = client.get(path, headers=OPERATOR).json()["interrupts"]
        response = client.post(f"{path}/runs", json={"answers": {asked["id"]: answer}}, headers=OPERATOR)
        assert response.status_code == 202


@in_both_eras
async def test_each_agent_is_a_tool_whose_result_gives_back_its_session(url, era):
    async with over_http(url, era, ADA) as client:
        tools = {each.name: each for each in (await client.list_tools()).tools}
        first = await ask(client, "Hello there.")
        session_id = first.structured_content["session_id"]
        await ask(client, "And again.", session_id)
        other = await ask(client, "Another.")
    assert list(tools) == ["desk", "parts_list", "haggler"]
    assert tools["desk"].description == "Answers about orders."
    assert tools["desk"].input_schema["required"] == ["prompt"]
    assert [block.text for block in first.content] == ["Hello there.", f"session_id: {session_id}"]
    assert first.structured_content == {
        "session_id": session_id,
        "stop_reason": "end_turn",
        "text": "Hello there.",
    }
    assert other.structured_content["session_id"] != session_id
    with client_of(url) as ada:
        assert len(ada.get(f"/agents/desk/sessions/{session_id}").json()["messages"]) == 4


@in_both_eras
async def test_typed_output_fits_the_tools_schema_even_if_the_model_was_lax(url, era):
    async with over_http(url, era, ADA) as client:
        result = await ask(client, '{"count": "2", "parts": [{"count": 3}]}', agent="parts_list")
        assert result.structured_content["output"] == {"count": 2, "parts": [{"count": 3, "parts": []}]}
        result.structured_content["output"]["parts"][0]["count"] = "many"
        with pytest.raises(RuntimeError, match="'many' is not of type 'integer'"):
            await client.session.validate_tool_result("parts_list", result)


@in_both_eras
async def test_progress_names_the_session_first_and_then_only_the_calls_that_are_shown(url, era):
    reports = []

    async def report(progress, total, message):
        reports.append((progress, message))

    async with over_http(url, era, ADA) as client:
        result = await ask(client, "call search crash", "s", progress_callback=report)
    assert reports == [(1, "session_id: s"), (2, "Calling search"), (3, "Searching: 1 of 2")]
    assert "SECRET" not in result.model_dump_json()


@in_both_eras
async def test_a_failure_is_an_error_whose_cause_only_the_operator_gets(url, era):
    async with over_http(url, era, ADA) as ada, over_http(url, era, OPERATOR) as operator:
        hers, theirs = await ask(ada, "fail"), await ask(operator, "fail")
    assert hers.is_error and words_of(hers) == "The run stopped: error."
    assert "SECRET" not in hers.model_dump_json()
    assert theirs.is_error and "SECRET failure" in words_of(theirs)


@in_both_eras
async def test_each_question_is_a_form_that_shows_the_call(url, era):
    async def only_the_refund():
        return {"approve": "refund" in boss.forms[-1].message, "reason": "Too late."}

    boss = Person(only_the_refund, only_the_refund)
    async with over_http(url, era, BOSS, elicitation_callback=boss) as client:
        result = await ask(client, "call refund cancel", "s")
    assert words_of(result) == "Done."
    assert done() == ["refund-7"]
    assert 'Approve refund with `{"order":7}`?' in boss.forms[0].message
    with SQLiteStore("log.db") as store:
        answers = [event for event in store.read("desk/boss/s") if hasattr(event, "answer")]
    assert [each.metadata["elsai.by"] for each in answers] == ["caller:boss"] * 2
    assert answers[1].answer.reason == "Too late."


@in_both_eras
async def test_only_an_outright_yes_approves_and_a_closed_form_is_asked_again_later(url, era):
    boss = Person("cancel", {}, {"approve": "yes"}, "decline")
    async with over_http(url, era, BOSS, elicitation_callback=boss) as client:
        closed = await ask(client, "call refund", "s")
        assert not closed.is_error and closed.structured_content["stop_reason"] == "interrupt"
        assert "the question stays open" in words_of(closed)
        for _ in range(2):
            assert "The form needs `approve`" in words_of(await ask(client, "", "s"))
        assert words_of(await ask(client, "", "s")) == "Done."
    assert len(boss.forms) == 4 and done() == []


@in_both_eras
async def test_a_workflows_typed_question_is_a_form_for_whoever_may_give_a_value(url, era):
    offer = {"euros": 40, "by": "cash", "notes": '["used"]'}
    person = Person(offer | {"by": "cheque"}, offer, {"answer": 3})
    async with over_http(url, era, OPERATOR, elicitation_callback=person) as client:
        assert "is not valid" in words_of(await ask(client, "Hi.", "s", agent="haggler"))
        assert words_of(await ask(client, "", "s", agent="haggler")) == "40 by cash in 3: ['used']"
    fields = person.forms[0].requested_schema["properties"]
    assert fields["euros"] == {"type": "integer"} and set(fields["by"]["enum"]) == {"card", "cash"}
    assert fields["code"] == {"type": "string"}
    async with over_http(url, era, BOSS, elicitation_callback=Person()) as client:
        assert "What do you offer?" in words_of(await ask(client, "Hi.", agent="haggler"))


@in_both_eras
async def test_anothers_question_is_said_in_words_and_its_outcome_is_there_later(url, era):
    async with over_http(url, era, ADA, elicitation_callback=Person()) as client:
        waiting = await ask(client, "call refund", "s")
        assert words_of(waiting) == (
            "The run waits for somebody else's answer.\n\n"
            'For the outcome, call this tool later with session_id "s" and an empty prompt.'
        )
        assert not waiting.is_error
        answer_as_the_operator(url, "desk/ada/s")
        assert words_of(await ask(client, "", "s")) == "Done."
    assert done() == ["refund-7"]


@in_both_eras
async def test_a_client_with_no_forms_is_told_the_question_which_no_prompt_answers(url, era):
    async with over_http(url, era, BOSS) as client:
        assert 'Approve refund with `{"order":7}`?' in words_of(await ask(client, "call refund", "s"))
        refused = await ask(client, "yes", "s")
    assert refused.is_error and "waits for an answer" in words_of(refused)
    assert done() == []


@in_both_eras
async def test_a_wait_is_said_in_words_and_its_outcome_is_there_later(url, era):
    async with over_http(url, era, ADA) as client:
        asleep = await ask(client, "call track", "s")
        assert "The run is waiting" in words_of(asleep) and "empty prompt" in words_of(asleep)
        with client_of(url, None) as operator:
            operator.post("/agents/desk/sessions/desk/ada/s/signals/SECRET-signal", json={}, headers=OPERATOR)
        assert words_of(await ask(client, "", "s")) == "Done."


def test_the_latest_outcome_is_that_of_a_prompt_which_no_worker_has_begun_yet(url):
    async def converse():
        async with over_http(url, "stateless", OPERATOR) as client:
            await ask(client, "First.", "s")
            with agents("log.db")[0] as desk:
                await desk.session("s").submit_async("Second.")
            return await ask(client, "", "s")

    assert words_of(asyncio.run(converse())) == "Second."


@in_both_eras
async def test_a_client_that_gives_up_cancels_nothing(url, era, folder):
    async with over_http(url, era, ADA) as client:
        calling = asyncio.create_task(ask(client, "story", "s"))
        await until(done)
        calling.cancel()
        await asyncio.wait([calling])
    (folder / "go").touch()
    async with over_http(url, era, ADA) as client:
        assert words_of(await ask(client, "", "s")) == STORY
    assert done() == ["telling"]


@in_both_eras
async def test_a_call_with_a_key_counts_once_for_each_caller(url, era, folder):
    (folder / "go").touch()
    key = {"elsai/idempotencyKey": "k"}
    async with over_http(url, era, ADA) as ada, over_http(url, era, BOSS) as boss:
        first, again = [await ask(ada, "call ship", meta=key) for _ in range(2)]
        assert first == again and done() == ["ship"]
        assert "used for another request" in words_of(await ask(ada, "Other.", meta=key))
        assert words_of(await ask(boss, "Other.", meta=key)) == "Other."


@in_both_eras
async def test_a_question_that_is_answered_elsewhere_meanwhile_keeps_that_answer(url, era):
    async def too_slow():
        await asyncio.to_thread(answer_as_the_operator, url, "desk/boss/s", False)
        return YES if era == "stateless" else await asyncio.Event().wait()

    async with over_http(url, era, BOSS, elicitation_callback=Person(too_slow)) as client:
        assert words_of(await ask(client, "call refund", "s")) == "Done."
    assert done() == []


def test_a_yes_to_a_question_that_has_expired_is_told_so(url):
    async def too_late():
        await asyncio.sleep(1.1)
        return YES

    async def call():
        async with over_http(url, "stateless", BOSS, elicitation_callback=Person(too_late)) as client:
            return await ask(client, "call hurry")

    result = asyncio.run(call())
    assert result.is_error and "came too late" in words_of(result)


@in_both_eras
async def test_a_form_outlives_a_restart(folder, era):
    port = free_port()
    with ExitStack() as stack:

        def restart():
            stack.close()
            return stack.enter_context(in_a_thread(make_app(), port))

        async def after_a_restart():
            await asyncio.to_thread(restart)
            return YES

        url = await asyncio.to_thread(restart)
        async with over_http(url, era, BOSS, elicitation_callback=Person(after_a_restart)) as client:
            assert words_of(await ask(client, "call refund")) == "Done."
    assert done() == ["refund-7"]


class TakingTurns(httpx2.AsyncHTTPTransport):
    """A balancer, which sends each POST to the other server."""

    def __init__(self, *urls):
        super().__init__()
        self.urls = list(urls)

    async def handle_async_request(self, request):
        if request.method == "POST":
            self.urls.reverse()
        request.url = httpx2.URL(f"{self.urls[0]}/mcp")
        return await super().handle_async_request(request)


@in_both_eras
async def test_a_form_is_answered_through_another_server(url, era):
    with in_a_thread(await asyncio.to_thread(make_app)) as second:
        options = {"transport": TakingTurns(url, second), "elicitation_callback": Person(YES)}
        async with over_http(url, era, BOSS, **options) as client:
            assert words_of(await ask(client, "call refund")) == "Done."
    assert done() == ["refund-7"]


@in_both_eras
async def test_a_mistake_is_named_and_nothing_is_stored(url, era):
    mistakes = {
        "Give a prompt": {},
        "Expected `str`": {"prompt": 7},
        "unknown field `temperature`": {"prompt": "Hi.", "temperature": 0},
        "1 to 200 printable": {"prompt": "Hi.", "session_id": "a\nb"},
        "no such session": {"prompt": "", "session_id": "s"},
        "cannot be read": {"prompt": "Hi.", "files": [{"data": "AAAA", "mimeType": "audio/wav"}]},
    }
    async with over_http(url, era, ADA) as client:
        for words, arguments in mistakes.items():
            result = await client.call_tool("desk", arguments)
            assert result.is_error and words in words_of(result)
        with pytest.raises(MCPError, match="no tool 'nobody'") as unknown:
            await ask(client, "Hi.", agent="nobody")
        assert unknown.value.code == -32602
    with SQLiteStore("log.db") as store:
        assert store.find() == []


def test_agents_whose_tools_would_share_a_name_are_refused():
    with pytest.raises(ConfigError, match="'a b' and 'a_b' would both be the MCP tool 'a_b'"):
        create_app([Agent(name="a b"), Agent(name="a_b")], token="dummy", protocols=["mcp"])
