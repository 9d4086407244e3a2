"""`max_result_chars`, and `read_result`."""

import re

import pytest

from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.errors import ConfigError
from elsai.replay import verify
from elsai.testing import tool_call
from tests.support import ADD, add, assert_the_log_agrees, of_type, offered, results, scripted

TEXT = "".join(f"Line {number} é.\n" for number in range(1000))
DUMP = tool_call("dump")
PIXEL = {"image": {"format": "gif", "source": {"bytes": "R0lGODlhAQABAAAAADs="}}}


def dump() -> str:
    return TEXT


def limited(*script, limit=500, **options):
    return scripted(
        *script, **{"tools": [dump, add], "config": AgentConfig(max_result_chars=limit)} | options
    )


def read(**arguments):
    """Read the first result that was shortened."""

    def respond(request):
        seq = int(re.search(r"seq=(\d+)", str(list(request.messages)))[1])
        return tool_call("read_result", seq=seq, **arguments)

    return respond


def test_the_model_gets_the_start_and_the_end_and_the_log_keeps_all(any_store):
    agent, model = limited([DUMP, ADD], read(offset=6000), "Done.", store=any_store)
    agent("Go.")
    (_, short), (_, small), (_, page) = results(agent)
    assert len(short) == 500 and short.startswith("Line 0 é.") and short.endswith("Line 999 é.\n")
    assert small == "3"
    assert page.startswith(TEXT[6000:6400]) and len(page) <= 500
    assert TEXT in [event.result["content"][0]["text"] for event in of_type(agent, h.AfterToolCallEvent)]
    assert {tuple(offered(request)) for request in model.requests} == {("dump", "add", "read_result")}
    assert_the_log_agrees(agent, model)
    assert verify(agent.log, agent, live_tools=True).ok
    assert not verify(agent.log, limited(limit=600)[0]).ok


@pytest.mark.parametrize("limit", [1, 150, 3000])
def test_the_pages_add_up_to_the_whole(limit):
    text = TEXT[: limit * 4]

    def next_page(request):
        more = re.search(
            r"offset=(\d+)\.\]$", request.messages[-1]["content"][0]["toolResult"]["content"][0]["text"]
        )
        return read(offset=int(more[1]))(request) if more else "Done."

    def dump() -> str:
        return text

    agent, _ = limited(DUMP, read(), *[next_page] * 20, limit=limit, tools=[dump])
    agent("Go.")
    assert "".join(page.rpartition("\n[Characters")[0] for _, page in results(agent)[1:]) == text


def test_a_search_is_for_plain_text_in_any_case_and_no_pattern_can_hang_it():
    def dump() -> str:
        return f"{TEXT}{'a' * 100_000}!"

    searches = ["LINE 777 É", "(a+)+$", "é", "a" * 501]
    agent, _ = limited(DUMP, *(read(search=search) for search in searches), "Done.", tools=[dump])
    agent("Go.")
    _, (_, one), (_, none), (_, many), (status, _) = results(agent)
    assert "Line 777 é." in one and one.startswith(f"[{TEXT.index('Line 777') - 120}] ")
    assert "not there" in none
    assert len(many) <= 500 and "There are more" in many
    assert status == "error"


def test_results_whose_calls_share_an_id_are_told_apart_also_after_a_trim_a_resume_and_a_fork():
    def echo(letter: str) -> str:
        return letter * 900

    calls = [{"toolUse": {"toolUseId": "call_0", "name": "echo", "input": {"letter": each}}} for each in "xy"]
    agent, _ = limited(*calls, "Done.", tools=[echo])
    agent("Go.")
    reads = [tool_call("read_result", seq=event.seq) for event in of_type(agent, h.AfterToolCallEvent)]
    fork = agent.fork(model=limited(reads, "Done.")[1])
    fork("Read them.")
    assert [text[:3] for _, text in results(fork)[2:]] == ["xxx", "yyy"]


def test_only_what_hooks_let_through_can_be_read():
    def scrub(event: h.AfterToolCallEvent):
        if event.tool_use["name"] == "leak":
            raise RuntimeError("The check is down.")
        return h.Replace("clean " * 200) if event.tool_use["name"] == "dump" else None

    def leak() -> str:
        return TEXT

    def try_every_seq(request):
        return [DUMP, *(tool_call("read_result", seq=seq) for seq in range(-1, 400))]

    agent, model = limited(DUMP, tool_call("leak"), try_every_seq, "Done.", tools=[dump, leak], hooks=[scrub])
    with pytest.raises(RuntimeError):
        agent("Go.")
    agent("Find it.")
    assert "Line" not in str(list(model.requests[-1].messages))
    assert [text[:5] for status, text in results(agent)[3:] if status == "success"] == ["clean"]


def test_nothing_from_before_the_history_was_assigned_can_be_read():
    agent, _ = limited(DUMP, "One.", lambda _: tool_call("read_result", seq=seq), "Two.")
    agent("Go.")
    seq = of_type(agent, h.AfterToolCallEvent)[0].seq
    agent.messages = []
    agent("Read it.")
    assert results(agent)[0][0] == "error"


def test_an_error_keeps_its_status_and_an_image_stays():
    def mixed() -> dict:
        return {"status": "error", "content": [{"text": TEXT}, PIXEL, {"json": {"last": "word"}}]}

    agent, _ = limited(tool_call("mixed"), "Done.", tools=[mixed])
    agent("Go.")
    result = agent.messages[2]["content"][0]["toolResult"]
    assert (result["status"], result["content"][1]) == ("error", PIXEL)
    assert result["content"][0]["text"].endswith('{"last":"word"}')


def test_an_agent_without_tools_gets_none_and_a_bad_limit_is_refused():
    agent, model = limited("Hi.", tools=[])
    agent("Go.")
    assert offered(model.requests[0]) == []
    with pytest.raises(ConfigError, match="max_result_chars"):
        AgentConfig(max_result_chars=0)
