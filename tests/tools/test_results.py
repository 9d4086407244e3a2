"""Which of a tool's return values are errors, and which media are refused."""

import pytest

from elsai import tool
from elsai.testing import tool_call
from tests.support import results, scripted


def result_of(value):
    agent, _ = scripted(tool_call("it"), ".", tools=[tool(lambda: value, name="it")])
    agent("Go.")
    return results(agent)[0]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"status": "error", "content": "No route."}, "No route."),
        ({"status": "error", "content": "No route.", "target": "x"}, 'No route.{"target":"x"}'),
        ({"status": "error", "content": [{"text": "No route."}], "code": 4}, 'No route.{"code":4}'),
        ({"status": "error", "content": ["No route."]}, '{"status":"error","content":["No route."]}'),
        ({"status": "error", "content": []}, '{"status":"error","content":[]}'),
        ({"status": "error", "content": {"code": 4}}, '{"status":"error","content":{"code":4}}'),
    ],
)
def test_an_error_with_any_content_is_an_error_and_loses_nothing(value, text):
    assert result_of(value) == ("error", text)


def test_data_that_has_a_status_is_no_error():
    assert result_of({"job": 7, "status": "error"}) == ("success", '{"job":7,"status":"error"}')


def test_a_document_whose_bytes_are_plain_text_is_an_error_that_says_so():
    status, text = result_of({"document": {"format": "txt", "source": {"bytes": "Dear Zoë"}}})
    assert (status, "not base64" in text) == ("error", True)
