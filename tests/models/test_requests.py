"""What each service is sent."""

import itertools
import re

import pytest

from elsai import Agent, tool
from elsai import hooks as h
from elsai.agent.conversation_manager import SlidingWindowConversationManager
from elsai.errors import ModelError
from tests.loopback import chat_text, chunk, failure, fragment, sse
from tests.models.vendors import assert_accepted
from tests.models.wire import (
    KINDS,
    converse_stream,
    messages_stream,
    model_at,
    responses_stream,
    said,
    says,
    thinks_and_adds,
)
from tests.support import add, assistant, of_type, results, scripted, user

IMAGE = {"image": {"format": "png", "source": {"bytes": b"PNG"}}}
PDF = {"document": {"format": "pdf", "name": "terms.pdf", "source": {"bytes": b"PDF"}}}
NOTES = {"document": {"format": "md", "name": "notes", "source": {"bytes": b"Remember the milk."}}}


def awkward_history():
    """Media, reused and unusable ids, blank text, an error, an empty result and two users in a row."""

    def call(use_id, name="show"):
        return {"toolUse": {"toolUseId": use_id, "name": name, "input": {}}}

    tools = [tool(lambda: [{"text": "Here."}, IMAGE], name="show"), tool(lambda: "", name="blank")]
    agent, _ = scripted(
        [" ", call("same"), call("a b/" * 30, "blank")], [call("same", "no.such")], tools=tools
    )
    agent([{"text": "Look."}, IMAGE, PDF, PDF, NOTES], limits={"turns": 2})
    return agent.messages


def sent(server, kind, **options):
    server.will(says(kind, "Fine."))
    model = model_at(server, kind, max_tokens=50, **options.pop("model", {}))
    assert str(Agent(model, **{"tools": [add], "system_prompt": "Be kind."} | options)("And?")) == "Fine."
    return server.requests[-1].json


@pytest.mark.parametrize("tools", [[add], []])
@pytest.mark.parametrize("kind", KINDS)
def test_an_awkward_history_fits_the_vendors_definition(server, kind, tools):
    body = sent(server, kind, messages=awkward_history(), tools=tools)
    raw = server.requests[0].raw.decode()
    assert raw.count("UERG") == 2
    assert raw.count("UE5H") == (1 if (kind, tools) == ("bedrock", []) else 2)
    ids = re.findall(r'"(?:id|tool_call_id|tool_use_id|call_id|toolUseId)":"(.*?)"', raw)
    assert all(re.fullmatch(r"[\w-]{1,40}", wire) and ids.count(wire) == 2 for wire in ids)
    assert '"no.such"' not in raw
    assert len(ids) == (0 if (kind, tools) == ("bedrock", []) else 6)
    if kind in ("anthropic", "bedrock"):
        assert all(a["role"] != b["role"] for a, b in itertools.pairwise(body["messages"]))
        assert '"text":" "' not in raw and '"text":""' not in raw


@pytest.mark.parametrize("kind", KINDS)
def test_the_vendors_definitions_refuse_a_malformed_request(kind):
    with pytest.raises(AssertionError):
        assert_accepted(
            kind, {"model": "m", "stream": True, "max_tokens": 1, "messages": [{"role": "user", "text": "a"}]}
        )


@pytest.mark.parametrize("kind", KINDS)
def test_reasoning_goes_back_and_claudes_only_until_something_before_it_changes(server, kind):
    server.will(thinks_and_adds(kind), *[says(kind, "Three.")] * 4)
    agent = Agent(model_at(server, kind), tools=[add], messages=[user("Old."), assistant("Older.")])
    agent("Add.")
    assert results(agent) == [("success", "3")]
    assert agent.messages[3]["content"][0]["reasoning"] == "Hmm."
    agent.fork()("Same.")
    agent.fork(system_prompt="Other.")("Forked.")
    agent.fork(conversation_manager=SlidingWindowConversationManager(5))("Trimmed.")
    assert [b"SIGNED" in request.raw for request in server.requests] == [
        False,
        True,
        True,
        *[kind == "responses"] * 2,
    ]
    assert all(b"call_1" in request.raw for request in server.requests[1:])


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(KINDS, 2)))
def test_a_conversation_goes_on_with_another_provider(server, first, second):
    server.will(thinks_and_adds(first), says(first, "Three."))
    agent = Agent(model_at(server, first), tools=[add])
    agent("Add.")
    sent(server, second, messages=agent.messages)
    assert [word in server.requests[-1].raw for word in (b"SIGNED", b"Hmm.", b"Three.")] == [
        False,
        False,
        True,
    ]


def test_mistral_gets_short_ids_no_stream_options_and_no_user_after_a_tool(server):
    body = sent(server, "chat", messages=awkward_history(), model={"provider": "mistral"})
    assert ("stream_options" in body, body["max_tokens"]) == (False, 50)
    assert all(
        re.fullmatch("[a-zA-Z0-9]{9}", m["tool_call_id"]) for m in body["messages"] if m["role"] == "tool"
    )
    assert ("tool", "user") not in itertools.pairwise(message["role"] for message in body["messages"])


SIGNATURE = {"google": {"thought_signature": "SIGNED"}}


@pytest.mark.parametrize(
    ("provider", "frames", "own", "foreign"),
    [
        (
            "deepseek",
            [chunk(reasoning_content="Hmm.")],
            b'"reasoning_content":"Hmm."',
            b'"reasoning_content":""',
        ),
        (
            "gemini",
            [chunk(tool_calls=[{"extra_content": SIGNATURE}])],
            b'"SIGNED"',
            b"skip_thought_signature_validator",
        ),
    ],
)
def test_a_provider_that_insists_on_its_reasoning_gets_it_back(server, provider, frames, own, foreign):
    server.will(
        sse(fragment('{"a": 1, "b": 2}', "add", id="call_1"), *frames, chunk("stop")), chat_text("Three.")
    )
    Agent(model_at(server, provider=provider), tools=[add])("Add.")
    assert own in server.requests[1].raw
    sent(server, "chat", messages=awkward_history(), model={"provider": provider})
    assert foreign in server.requests[-1].raw
    server.refusals.clear()  # DeepSeek's, of that history's images


@pytest.mark.parametrize("use_id", ["functions.add:0", "tool_add_" + "x" * 60])
@pytest.mark.parametrize("kind", ["chat", "bedrock"])
def test_a_model_gets_its_own_unusual_id_back_and_another_does_not(server, kind, use_id):
    start = {"start": {"toolUse": {"toolUseId": use_id, "name": "add"}}}
    calls = {"chat": sse(fragment("", "add", id=use_id), chunk("stop")), "bedrock": converse_stream(start)}
    server.will(calls[kind], calls[kind], says(kind, "Fine."))
    agent = Agent(model_at(server, kind), tools=[add])
    agent("Add.")
    sent(server, kind, messages=agent.messages, model={"model_id": "other"})
    assert [request.raw.count(use_id.encode()) for request in server.requests] == [0, 2, 2, 0]


def test_plain_reasoning_and_a_calls_namespace_go_back_to_the_responses_api(server):
    content = [{"type": "reasoning_text", "text": "Hmm."}]
    thought = {"type": "reasoning", "id": "rs", "summary": [], "content": content}
    call = {"type": "function_call", "id": "fc", "call_id": "a", "name": "add", "arguments": "{}"}
    server.will(responses_stream(thought, call | {"namespace": "sums"}), says("responses", "Fine."))
    Agent(model_at(server, "responses"), tools=[add])("Add.")
    assert server.requests[1].json["input"][1:3] == [thought, call | {"namespace": "sums"}]


def test_anthropics_container_goes_back_for_the_rest_of_its_turn(server):
    call = [{"type": "tool_use", "id": "a", "name": "add", "input": {}}]
    waiting = messages_stream(call, stop="tool_use", container={"id": "box"})
    server.will(waiting, messages_stream(call, stop="tool_use"), *[says("anthropic", "Fine.")] * 2)
    agent = Agent(model_at(server, "anthropic"), tools=[add])
    agent("Add."), agent("Thanks.")
    assert [request.json.get("container") for request in server.requests] == [None, "box", "box", None]


def test_bedrocks_cache_point_does_not_follow_a_text_document(server):
    server.will(says("bedrock", "Fine."))
    Agent(model_at(server, "bedrock", cache=True))([{"text": "Read."}, PDF, NOTES])
    kinds = [key for block in server.requests[0].json["messages"][0]["content"] for key in block]
    assert kinds == ["text", "document", "cachePoint", "document"]


@pytest.mark.parametrize(("name", "field"), [("gpt", "max_completion_tokens"), ("Mistral-3", "max_tokens")])
def test_azure_takes_the_cap_as_its_model_does(server, name, field):
    assert sent(server, "chat", model={"provider": "azure", "model_id": name})[field] == 50


def test_params_are_added_and_none_removes_a_field(server):
    body = sent(server, "chat", model={"params": {"temperature": 0, "stream_options": None}})
    assert body["temperature"] == 0
    assert body["max_completion_tokens"] == 50
    assert "stream_options" not in body


@pytest.mark.parametrize(("kind", "mark"), [("anthropic", b"cache_control"), ("bedrock", b"cachePoint")])
@pytest.mark.parametrize("cache", [True, False])
def test_caching_marks_the_system_prompt_and_the_end(server, kind, mark, cache):
    sent(server, kind, model={"cache": cache})
    assert server.requests[0].raw.count(mark) == 2 * cache


@pytest.mark.parametrize("kind", ["anthropic", "bedrock"])
def test_a_tool_turn_that_lost_its_thinking_goes_on_without_a_budget(server, kind):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    model = model_at(
        server, kind, params=thinking if kind == "anthropic" else {"additionalModelRequestFields": thinking}
    )
    server.will(*[thinks_and_adds(kind)] * 2, *[says(kind, "Three.")] * 2)
    agent = Agent(model, tools=[add], conversation_manager=SlidingWindowConversationManager(3))
    agent("Add."), agent("Thanks.")
    assert [b"budget_tokens" in request.raw for request in server.requests] == [True, True, False, True]


@pytest.mark.parametrize("kind", ["anthropic", "bedrock"])
def test_a_reply_that_was_cut_short_does_not_end_in_thinking(server, kind):
    server.will(thinks_and_adds(kind), says(kind, "Fine."))
    agent = Agent(model_at(server, kind), tools=[add])
    agent("Add.", limits={"turns": 1})
    agent.messages = [agent.messages[0], {"role": "assistant", "content": agent.messages[1]["content"][:1]}]
    agent("Go on.")
    assert b"SIGNED" not in server.requests[1].raw


SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
PAUSED = messages_stream(
    [{"type": "text", "text": "Looking."}], [SEARCH, {"partial_json": '{"query": "x"}'}], stop="pause_turn"
)


def test_a_paused_turn_goes_on_with_its_server_blocks_in_order(server):
    server.will(
        PAUSED, messages_stream([FOUND], [{"type": "text", "text": "Found."}]), says("anthropic", "Bye.")
    )
    model = model_at(
        server, "anthropic", params={"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    )
    agent = Agent(model, tools=[add])
    assert str(agent("Search.")) == "Found."
    agent("Thanks.")
    body = server.requests[2].json
    assert [block["type"] for block in body["messages"][1]["content"]] == [
        "text",
        SEARCH["type"],
        FOUND["type"],
        "text",
    ]
    assert body["messages"][1]["content"][1]["input"] == {"query": "x"}
    assert len(body["tools"]) == 2
    assert not of_type(agent, h.BeforeToolsEvent)


def test_a_paused_turn_that_was_dropped_leaves_no_open_server_call(server):
    server.will(PAUSED, says("anthropic", "Fine."))
    agent = Agent(model_at(server, "anthropic"))
    agent("Search.", limits={"turns": 1})
    agent("Never mind.")
    assert b"srv_1" not in server.requests[1].raw


def test_anthropic_names_a_document_it_cannot_read(server):
    with pytest.raises(ModelError, match=r"a\.docx"):
        Agent(model_at(server, "anthropic"))(
            [{"document": {"format": "docx", "name": "a", "source": {"bytes": b"x"}}}]
        )


def shape(request):
    body = request.json
    return body.get("previous_response_id"), [item.get("role", item["type"]) for item in body["input"]]


def test_a_cursor_survives_a_restart_a_cancel_and_a_fork_and_is_dropped_when_forgotten(server, tmp_path):
    def build():
        model = model_at(server, "responses", stateful=True)
        return Agent(
            model,
            tools=[tool(add, approval=True)],
            system_prompt="Add.",
            store=tmp_path / "db",
            session_id="s",
        )

    forgotten = failure(400, {"error": {"code": "previous_response_not_found", "message": "Gone."}})
    server.will(
        thinks_and_adds("responses"),
        responses_stream(said("Fine."), response_id="resp_2"),
        forgotten,
        says("responses", "Back."),
    )
    build()("Go.")
    build().cancel()
    build()("Never mind.")
    assert str(build().fork()("Still there?")) == "Back."
    assert [shape(request) for request in server.requests] == [
        (None, ["user"]),
        ("resp_1", ["function_call_output", "user"]),
        ("resp_2", ["user"]),
        (None, ["user", "reasoning", "function_call", "function_call_output", "user", "assistant", "user"]),
    ]
    assert all(request.json["store"] and request.json["instructions"] for request in server.requests)


def test_a_stateless_model_stores_nothing_and_keeps_the_phase(server):
    server.will(*[says("responses", "Hi.")] * 2)
    agent = Agent(model_at(server, "responses"))
    agent("One."), agent("Two.")
    assert shape(server.requests[1]) == (None, ["user", "assistant", "user"])
    assert server.requests[1].json["store"] is False
    assert server.requests[1].json["input"][1]["phase"] == "final_answer"
