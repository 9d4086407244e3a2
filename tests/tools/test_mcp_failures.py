"""An MCP call is said not to have run only where that is certain, and only then is it sent again."""

import threading

import pytest

from elsai.hooks import AfterToolCallEvent
from elsai.testing import tool_call
from elsai.tools import MCPServer, ToolRetryStrategy
from tests.mcp_http_server import EVENTS, JSON, NEW, OLD, SSE, Error, McpOverHttp, Raw, event
from tests.support import of_type, results, scripted, wait_until

PAY = tool_call("pay")
PAID = ("success", "Paid.")

IN_DOUBT = [
    *map(Raw, (504, 502, 503, 500, 408, 409, 499, 303, 202)),
    Raw(200, "<html>Sign in</html>"),
    Raw(200, '{"jsonrpc": "2.0", "resu', JSON),
    Raw(200, "data: {broken\n\n", EVENTS),
    Error(-32602, status=502),
    *map(Error, (-32603, -32000, -32001, -32600, -32700, 7)),
    Error(-32021, status=400),
    Error(-32602, "Output validation error: Invalid structured content for tool pay"),
    Error(-32602, "Invalid request parameters", data=""),
    {"content": "not a list"},
    Raw(200, ": cut\n\n", EVENTS),
    Raw(None),
]
TURNED_AWAY = [
    *map(Raw, (400, 401, 403, 413, 429)),
    Error(-32000, status=429),
]


def paying(server, *script, **options):
    return scripted(*script, tools=[MCPServer(url=server.url, **options)])[0]


def verdicts(agent):
    """Say what the model read of each call's outcome."""
    words = {
        "taken effect.": "unknown",
        "did not run.": "did not run",
        "Paid.": "paid",
        "(HTTP 400).": "error",
    }
    return [next(word for end, word in words.items() if text.endswith(end)) for _, text in results(agent)]


@pytest.mark.parametrize("protocol", [OLD, NEW])
def test_a_failure_is_in_doubt_unless_the_call_was_turned_away_and_none_is_sent_twice(protocol):
    failures = [*IN_DOUBT, *TURNED_AWAY]
    with McpOverHttp(protocol) as server, paying(server, *[PAY] * len(failures), PAY, ".") as agent:
        server.next["tools/call"] += failures
        agent("Pay.")
    assert verdicts(agent) == ["unknown"] * len(IN_DOUBT) + ["did not run"] * len(TURNED_AWAY) + ["paid"]
    assert len(server.taken["tools/call"]) == len(failures) + 1
    assert {each.outcome for each in of_type(agent, AfterToolCallEvent)[: len(IN_DOUBT)]} == {"unknown"}
    assert "HTTP 504" in results(agent)[0][1]


@pytest.mark.parametrize("protocol", [OLD, NEW])
def test_of_a_refusal_that_the_tool_itself_may_have_raised_the_model_gets_only_the_servers_words(protocol):
    with McpOverHttp(protocol) as server, paying(server, PAY, PAY, ".") as agent:
        server.next["tools/call"] += [
            Error(code, "Charged, but no such address") for code in (-32602, -32601)
        ]
        agent("Pay.")
    endings = [(status, text.partition(" answered: ")[2]) for status, text in results(agent)]
    assert endings == [("error", "Charged, but no such address.")] * 2
    assert len(server.taken["tools/call"]) == 2


def test_a_tools_own_error_that_comes_with_http_400_is_judged_by_its_code_and_never_sent_again():
    failures = [
        Error(-32602, "Invalid request parameters", status=400, data=""),
        Error(-32600, "The checkout session has expired", status=400),
        Error(-32602, "No such checkout session", status=400),
    ]
    with McpOverHttp(NEW) as server, paying(server, *[PAY] * 4, ".") as agent:
        server.next["tools/call"] += failures
        agent("Pay.")
    assert verdicts(agent) == ["unknown", "unknown", "error", "paid"]
    assert len(server.taken["tools/call"]) == 4


def test_on_the_older_transport_a_failed_post_ends_the_call_at_once():
    with McpOverHttp(SSE) as server, paying(server, *[PAY] * 4, ".") as agent:
        server.next["tools/call"] += [Raw(504), Raw(429), Raw(None)]
        agent("Pay.")
    assert verdicts(agent) == ["unknown", "did not run", "unknown", "paid"]
    assert len(server.taken["tools/call"]) == 4


def test_a_call_that_is_turned_away_after_it_began_is_in_doubt():
    with McpOverHttp(NEW) as server, paying(server, PAY, ".") as agent:
        server.next["tools/call"] += [{"resultType": "input_required", "requestState": "half"}, Raw(429)]
        agent("Pay.")
    assert verdicts(agent) == ["unknown"]


def test_each_of_parallel_calls_is_judged_by_its_own_answer_and_one_that_is_cut_leaves_the_others():
    together = threading.Barrier(4, timeout=30)

    def with_the_others(reply):
        return lambda: (together.wait(), reply)[1]

    def last():
        together.wait()
        wait_until(lambda: len(of_type(agent, AfterToolCallEvent)) == 3)
        return {"content": [{"type": "text", "text": "Paid."}]}

    with McpOverHttp() as server, paying(server, [PAY] * 4, ".") as agent:
        server.next["tools/call"] += [*map(with_the_others, [Raw(401), Raw(504), Raw(None)]), last]
        agent("Pay.")
    assert sorted(verdicts(agent)) == ["did not run", "paid", "unknown", "unknown"]


def test_a_call_that_never_left_did_not_run():
    tokens = [{}]
    with McpOverHttp(NEW) as server:
        agent = paying(server, "Hello.", PAY, ".", PAY, ".", headers=lambda: tokens[0])
        agent("Hello.")
        tokens.clear()
        agent("Pay.")
        tokens.append({})
    with agent:
        agent("Pay.")
    assert verdicts(agent) == ["did not run"] * 2
    assert "function for headers" in results(agent)[0][1]


@pytest.mark.parametrize(
    ("protocol", "no_session", "calls"),
    [
        (OLD, Raw(404), 8),
        (OLD, Error(-32000, "No valid session ID provided", 400), 2),
        (OLD, Error(-32600, "No valid session ID provided", 400), 1),
        (SSE, Raw(404), 1),
    ],
)
def test_calls_that_meet_an_expired_session_each_run_once_in_one_new_session(protocol, no_session, calls):
    def expire(request):
        server.sessions.clear()
        return [PAY] * calls

    with McpOverHttp(protocol) as server, paying(server, expire, ".") as agent:
        server.no_session = no_session
        agent("Pay.")
    assert results(agent) == [PAID] * calls
    assert (len(server.taken["tools/call"]), len(server.taken["initialize"])) == (calls, 2)


def test_a_server_that_ends_every_session_is_given_up_on():
    with McpOverHttp() as server, paying(server, PAY, ".") as agent:
        server.next["tools/call"] += [Raw(404)] * 10
        agent("Pay.")
    assert (verdicts(agent), len(server.taken["tools/call"])) == (["did not run"], 3)


def test_a_session_that_expires_while_a_call_is_answered_does_not_repeat_it():
    def pay_and_expire():
        server.sessions.clear()
        return Raw(200, "id: 1\nretry: 1\ndata:\n\n", EVENTS)

    with McpOverHttp() as server, paying(server, PAY, ".") as agent:
        server.next["tools/call"].append(pay_and_expire)
        agent("Pay.")
    assert (verdicts(agent), len(server.taken["tools/call"])) == (["unknown"], 1)


def test_a_tool_that_runs_only_as_a_task_is_waited_for_and_is_in_doubt_once_it_has_begun():
    began = {"task": {"taskId": "t1", "status": "working"}}
    paid = {"content": [{"type": "text", "text": "Paid."}]}
    with McpOverHttp() as server, paying(server, PAY, PAY, PAY, ".") as agent:
        server.pages[None]["tools"][0]["execution"] = {"taskSupport": "required"}
        server.next["tools/call"] += [began] * 3
        server.next["tasks/result"] += [paid, Error(-32602, "Task not found"), Raw(404)]
        agent("Pay.")
    assert verdicts(agent) == ["paid", "unknown", "unknown"]
    assert [call["task"] for call in server.taken["tools/call"]] == [{}] * 3
    assert server.taken["tasks/result"][0]["taskId"] == "t1"


def test_a_large_result_arrives_in_an_event_too():
    blocks = [{"type": "text", "text": "Paid.", "_meta": {"padding": "x" * 2**20}}]
    with McpOverHttp() as server, paying(server, PAY, ".") as agent:
        server.next["tools/call"].append(Raw(200, event(id=0, result={"content": blocks}), EVENTS))
        agent("Pay.")
    assert results(agent) == [PAID]


TWICE = ToolRetryStrategy(max_attempts=2, initial_delay=0, on=ConnectionError)


@pytest.mark.parametrize(
    ("failures", "verdict"),
    [
        ([Raw(429)], "paid"),
        ([Raw(504)], "paid"),
        ([Raw(429), Raw(504)], "unknown"),
        ([Raw(504), Raw(429)], "unknown"),
    ],
)
def test_a_retry_strategy_sends_a_call_again_and_never_says_that_an_earlier_try_did_not_run(
    failures, verdict
):
    with McpOverHttp() as server, paying(server, PAY, ".", retry_strategy=TWICE) as agent:
        server.next["tools/call"] += failures
        agent("Pay.")
    assert (verdicts(agent), len(server.taken["tools/call"])) == ([verdict], 2)


def test_an_error_that_is_the_calls_result_is_not_retried():
    with McpOverHttp() as server, paying(server, PAY, ".", retry_strategy=TWICE) as agent:
        server.next["tools/call"].append(
            {"content": [{"type": "text", "text": "No funds."}], "isError": True}
        )
        agent("Pay.")
    assert results(agent) == [("error", "No funds.")]
