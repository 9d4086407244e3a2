"""A page holds each large value once, however many events and requests show it."""

from elsai.core.data.frozen import freeze
from elsai.testing import tool_call
from elsai.viewer._payloads import Payloads
from tests.support import elsai_here, scripted


def test_each_payload_is_in_the_page_once(folder):
    def read(query: str) -> str:
        return "a-long-result " * 1000

    replies = [tool_call("read", query="a-long-argument " * 1000), "a-long-answer " * 1000, "Again."]
    agent, _ = scripted(*replies, tools=[read], store="log.db", system_prompt="a-long-brief " * 1000)
    agent("a-long-prompt " * 1000)
    agent("Once more.")
    elsai_here("view", "last", "--store", "log.db", "-o", "page.html")

    page = (folder / "page.html").read_text()
    for payload in ("result", "argument", "answer", "brief", "prompt"):
        assert 1000 <= page.count(f"a-long-{payload}") < 1200, payload  # each summary has a few words


def test_text_that_looks_like_a_reference_is_not_taken_for_one():
    payloads = Payloads()
    compacted = payloads.compact([freeze({"long": "x" * 5000}), freeze({"short": ["§0", "plain"]})])
    assert compacted == [{"long": "§0"}, {"short": ["§1", "plain"]}]
    assert payloads.entries == ["x" * 5000, "§0"]
