"""The subscriber that logs events through structlog."""

import pytest
import structlog

from elsai.subscribers import StructlogSubscriber
from elsai.testing import tool_call
from tests.support import scripted


@pytest.mark.parametrize("content", [False, True])
def test_structlog_gets_content_only_when_asked(content):
    agent, _ = scripted(tool_call("add", a="private", b=1), RuntimeError("private"))
    agent.subscribe(StructlogSubscriber(content=content))
    with structlog.testing.capture_logs() as lines, pytest.raises(RuntimeError):
        agent("private")
    assert [line["event"] for line in lines] == [type(event).__name__ for event in agent.log]
    assert ("private" in str(lines)) is content
    assert lines[-1]["log_level"] == "error"
    assert lines[-1]["error_type"] == "RuntimeError"
    assert lines[3]["inputTokens"] == 10


def test_lines_have_the_logs_labels():
    agent, _ = scripted("Hi.", "Hi.", labels={"tenant": "acme"}, subscribers=[StructlogSubscriber()])
    agent("Go.")
    agent.label(rating="bad")
    with structlog.testing.capture_logs() as lines:
        agent("Go.")
    assert lines and all(line["labels"] == {"tenant": "acme", "rating": "bad"} for line in lines)
