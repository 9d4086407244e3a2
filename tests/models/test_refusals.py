"""A part of the history that a service refuses never ends the session."""

import base64
import struct

import pytest

from elsai import Agent, tool
from elsai.agent.conversation_manager import SummarizingConversationManager
from elsai.core.data.model import ModelRequest
from elsai.errors import ModelError
from elsai.hooks import AfterModelCallEvent
from elsai.models import FallbackModel
from elsai.replay import verify
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace
from tests.loopback import chunk, failure, sse
from tests.models.services import require
from tests.models.wire import KINDS, SERVICES, exchange, model_at, says, thinks_and_adds
from tests.support import add, assistant, chat, of_type, scripted, user

JPEG = b"\xff\xd8\xff\xe0\0\x10JFIF\0"
PDF = {"document": {"format": "pdf", "name": "terms", "source": {"bytes": b"%PDF-1"}}}


def png(height=10):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 10, height) + b"\x08\x02\0\0\0"


def image(data, named="png"):
    return {"image": {"format": named, "source": {"bytes": data}}}


def was_sent(data, request):
    return base64.b64encode(data) in request.raw


def returning(*blocks, status="success"):
    """A tool named `add`, which is what `thinks_and_adds` calls."""
    return tool(lambda a, b: {"status": status, "content": [{"text": "The page:"}, *blocks]}, name="add")


def refusing(server, word, message):
    server.service.also.append(lambda request: require(word not in request.raw, message))


def take_refusals(server):
    count = len(server.refusals)
    server.refusals.clear()
    return count


@pytest.mark.parametrize("kind", KINDS)
def test_a_refused_image_is_left_out_alone_and_stays_out_in_another_process(server, kind, tmp_path):
    def build():
        tools = [returning(image(png(9000)), image(png(20)))]
        return Agent(model_at(server, kind), tools=tools, store=tmp_path / "db", session_id="s")

    server.will(thinks_and_adds(kind), *[says(kind, "Seen.")] * 2)
    agent = build()
    assert str(agent([{"text": "Look."}, image(png(30))])) == "Seen."
    assert take_refusals(server) == 2
    assert str(build()("Again.")) == "Seen."
    for request in server.requests[-2:]:
        assert [was_sent(png(height), request) for height in (30, 20, 9000)] == [True, True, False]
        assert b"An image was left out here" in request.raw and b"8000 pixels" in request.raw

    [refusal] = of_type(agent, AfterModelCallEvent)[1].fallbacks
    assert (refusal.error.type, "8000 pixels" in refusal.error.message) == ("ModelError", True)
    assert verify(build().log, build())


def test_a_corrupt_image_that_a_workspace_has_read_fails_no_request(server, tmp_path):
    (tmp_path / "cut.png").write_bytes(png())
    refusing(server, base64.b64encode(png()), "Could not process image")
    reader = ScriptedModel([tool_call("read_file", path="cut.png"), "Read."])
    tools = [Workspace(tmp_path, read_only=True)]
    first = Agent(reader, tools=tools)
    first("Look.")
    server.will(*[says("anthropic", "Seen.")] * 2)
    agent = Agent(model_at(server, "anthropic"), tools=tools, messages=first.messages)
    assert (str(agent("And?")), take_refusals(server)) == ("Seen.", 1)
    assert (str(agent("Again.")), take_refusals(server)) == ("Seen.", 0)


def test_a_text_only_model_goes_on_and_another_model_still_gets_the_image(server):
    server.will(thinks_and_adds("chat"), *[says("chat", "Fine.")] * 2)
    agent = Agent(model_at(server, provider="deepseek"), tools=[returning(image(png()))])
    assert str(agent("Look.")) == "Fine."
    assert take_refusals(server) == 1
    agent.fork(model=model_at(server, model_id="sighted"))("And you?")
    assert was_sent(png(), server.requests[-1])


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (500, "image input is not supported - hint: mmproj"),
        (404, "No endpoints found that support image input"),
    ],
)
def test_an_image_is_known_to_be_the_fault_under_any_status(server, status, words):
    server.will(
        thinks_and_adds("chat"), failure(status, {"error": {"message": words}}), says("chat", "Fine.")
    )
    assert str(Agent(model_at(server), tools=[returning(image(png()))])("Look.")) == "Fine."


@pytest.mark.parametrize("status", ["success", "error"])
@pytest.mark.parametrize("service", sorted(SERVICES.keys() - {"deepseek"}))
def test_a_misnamed_image_and_one_in_an_error_reach_the_model(server, service, status):
    kind, options = SERVICES[service]
    server.will(thinks_and_adds(kind), says(kind, "Seen."))
    Agent(model_at(server, kind, **options), tools=[returning(image(JPEG, "png"), status=status)])("Look.")
    assert was_sent(JPEG, server.requests[1])


def test_when_there_are_too_many_images_the_old_ones_go(server):
    def at_most_two(request):
        require(request.raw.count(b'"type":"image"') <= 2, "Too many images in the request.")

    server.service.also.append(at_most_two)
    server.will(*[says("anthropic", "Seen.")] * 2, thinks_and_adds("anthropic"), says("anthropic", "Seen."))
    agent = Agent(model_at(server, "anthropic"), tools=[returning(image(png(3)))])
    agent([image(png(1))]), agent([image(png(2))]), agent("Look.")
    assert [was_sent(png(height), server.requests[-1]) for height in (1, 2, 3)] == [False, False, True]
    assert take_refusals(server) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("block", [image(png(9000)), {"text": "FORBIDDEN"}], ids=["image", "text"])
def test_a_refused_prompt_is_an_error_and_the_next_one_is_answered(server, kind, block):
    refusing(server, b"FORBIDDEN", "The prompt triggered the content management policy.")
    server.will(*[says(kind, "Fine.")] * 3)
    agent = Agent(model_at(server, kind), messages=chat(2))
    with pytest.raises(ModelError, match=r"8000 pixels|policy") as raised:
        agent([block])
    assert type(raised.value) is ModelError
    assert take_refusals(server) <= 2
    assert str(agent("Never mind.")) == "Fine."
    assert all(word in server.requests[-1].raw for word in (b"Question 0", b"Answer 1", b"left out"))
    take_refusals(server)


@pytest.mark.parametrize("kind", KINDS)
def test_a_tools_text_that_a_filter_refuses_is_left_out_also_from_a_summary(server, kind):
    refusing(server, b"FORBIDDEN", "Content filter: 'FORBIDDEN' is not allowed.")
    server.will(thinks_and_adds(kind), *[says(kind, "Fine.")] * 5)
    manager = SummarizingConversationManager(
        max_input_tokens=1, preserve_recent_messages=1, summary_ratio=0.8
    )
    agent = Agent(model_at(server, kind), tools=[returning({"text": "FORBIDDEN"})])
    assert str(agent("Read.")) == "Fine."
    assert b"The page:" in server.requests[-1].raw
    assert take_refusals(server)
    summarising = agent.fork(conversation_manager=manager)
    assert str(summarising("Go on.")) == "Fine."
    assert "Summary of" in str(summarising.messages[0])


def test_refused_text_deep_in_a_loaded_history_costs_only_its_neighbours(server):
    refusing(server, b'Question 3"', "messages.6.content: flagged")
    server.will(*[says("anthropic", "Fine.")] * 2)
    assert str(Agent(model_at(server, "anthropic"), messages=chat(10))("And?")) == "Fine."
    assert sum(f"Question {n}".encode() in server.requests[-1].raw for n in range(10)) >= 7
    assert take_refusals(server) <= 10


@pytest.mark.parametrize("kind", KINDS)
def test_reasoning_whose_signature_is_refused_is_no_longer_sent(server, kind):
    refusing(server, b"SIGNED", "Invalid `signature` in `thinking` block")
    server.will(thinks_and_adds(kind), *[says(kind, "Three.")] * 2)
    agent = Agent(model_at(server, kind), tools=[add])
    assert [str(agent("Add.")), str(agent("Thanks."))] == ["Three."] * 2
    assert take_refusals(server) == 1


@pytest.mark.parametrize(
    ("answer", "requests"),
    [
        (failure(401, {"error": {"message": "Invalid image of a key."}}), 1),
        (failure(400, {"error": {"message": "Your credit balance is too low."}}), 1),
        (failure(400, {"error": {"message": "Unsupported value: 'temperature'."}}), 3),
        (failure(400, {"error": {"message": "messages: something else is wrong."}}), 4),
    ],
)
def test_a_fault_that_is_not_in_the_history_is_raised_after_few_requests(server, answer, requests):
    server.will(*[answer] * 20)
    history = [{"role": "user", "content": [image(png())]}, assistant("Seen."), *chat(20)]
    with pytest.raises(ModelError):
        Agent(model_at(server), messages=history)("And?")
    assert len(server.requests) == requests


@pytest.mark.parametrize("service", SERVICES)
def test_a_pdf_is_sent_in_the_services_own_form_or_is_a_clear_error(server, service):
    kind, options = SERVICES[service]
    server.will(thinks_and_adds(kind), says(kind, "Fine."))
    agent = Agent(model_at(server, kind, **options), tools=[returning(PDF)])
    if service in ("azure", "ollama", "groq", "deepseek"):
        with pytest.raises(ModelError, match=rf"terms\.pdf cannot be sent to {service}:test.*no PDF"):
            agent([PDF])
        agent("Then fetch it.")
        assert server.requests[-1].raw.count(b"The document terms.pdf was left out here") == 2
    else:
        agent([PDF])
        assert server.requests[-1].raw.count(base64.b64encode(b"%PDF-1")) == 2


def test_a_logged_document_that_was_never_base64_is_named_and_left_out(server):
    server.will(says("chat", "Fine."))
    document = {"document": {"format": "txt", "name": "note", "source": {"bytes": "Dear Zoë"}}}
    exchange(model_at(server), ModelRequest([{"role": "user", "content": [document]}, user("Hello?")]))
    assert b"note.txt was left out here. Its bytes are not base64." in server.requests[0].raw


@pytest.mark.parametrize("attachment", [image(png()), PDF], ids=["image", "pdf"])
def test_a_fallback_that_takes_the_whole_history_comes_before_leaving_a_part_out(server, attachment):
    server.will(*[thinks_and_adds("chat"), says("chat", "Blind.")] * 2)
    blind = model_at(server, provider="deepseek")
    _, sighted = scripted("Seen.")
    assert str(Agent(FallbackModel(blind, sighted), tools=[returning(attachment)])("Look.")) == "Seen."
    server.answers.popleft()
    agent = Agent(FallbackModel(blind, blind), tools=[returning(attachment)])
    assert str(agent("Look.")) == "Blind."
    assert {each.error.type for each in of_type(agent, AfterModelCallEvent)[1].fallbacks} == {"ModelError"}
    take_refusals(server)


def test_what_was_left_out_does_not_hide_a_later_copy_or_the_prompt(server):
    refusing(server, b'"image"', "Invalid image.")
    server.will(*[thinks_and_adds("anthropic"), says("anthropic", "Fine.")] * 2)
    agent = Agent(model_at(server, "anthropic"), tools=[returning(image(png()))])
    agent("Look.")
    server.service.also.clear()
    agent([image(png())])
    assert server.requests[-1].raw.count(base64.b64encode(png())) == 2
    assert take_refusals(server) == 1


def test_a_refusal_that_passes_by_itself_or_comes_in_mid_reply_costs_no_history(server):
    filtered = sse(chunk(content="So"), {"error": {"code": "content_filter", "message": "Output filtered."}})
    server.will(
        failure(400, {"error": {"message": "Provider returned error"}}), says("chat", "Fine."), filtered
    )
    agent = Agent(
        model_at(server), messages=[{"role": "user", "content": [image(png())]}, assistant("Seen.")]
    )
    agent("And?")
    with pytest.raises(ModelError, match="Output filtered"):
        agent("More?")
    assert [was_sent(png(), request) for request in server.requests] == [True] * 3
