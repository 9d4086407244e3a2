"""The routes of a session."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from elsai import Agent, Flow
from elsai import hooks as h
from elsai.errors import ConfigError
from elsai.replay import read_log, verify
from elsai.server import create_app
from elsai.stores import SQLiteStore
from tests.server.desk import OPERATOR, STORY, TOKEN, agents, authenticate, ledger, make_app
from tests.server.serving import ag_ui, ai_sdk, client_of, events_in, in_a_thread, items, said
from tests.support import OwnStore, of_type, wait_until

S = "/agents/desk/sessions/s"


def run(client, path=S, **body):
    response = client.post(f"{path}/runs?wait=true", json=body)
    assert response.status_code == 200, response.text
    return response.json()


@pytest.mark.parametrize("store", ["log.db", None, OwnStore])
def test_a_run_is_waited_for_or_followed_and_is_a_log_like_any(serve, store):
    store = store() if callable(store) else store
    ada = serve(store)
    result = run(ada, prompt="call search")
    assert result | {"usage": result["usage"]["totalTokens"]} == {
        "stop_reason": "end_turn",
        "invocation": 1,
        "text": "Done.",
        "output": None,
        "interrupts": [],
        "waits": [],
        "wake_at": None,
        "usage": 1880,
    }
    accepted = ada.post(f"{S}/runs", json={"prompt": [{"text": "Hello there."}]})
    assert accepted.status_code == 202
    followed = items(ada, S, params={"after": accepted.json()["seq"]})
    assert said([item["message"] for item in followed if "message" in item]) == ["Hello there."] * 2
    assert followed[-1]["result"]["text"] == "Hello there."
    session = ada.get(S).json()
    assert (session["status"], said(session["messages"])[:4]) == (
        "end_turn",
        ["call search", "search", '{"found":7}', "Done."],
    )
    if store is not None:
        log = read_log(store, "desk/ada/s")
        assert log[0].labels == {"caller": "ada", "tenant": "acme"} and log[1].default_turns == 50
        assert verify(log, agents()[0]).ok


def test_a_reload_picks_up_in_mid_sentence_and_a_busy_log_takes_messages(ada):
    ada.post(f"{S}/runs", json={"prompt": "story"})
    with ada.stream("GET", f"{S}/stream") as response:
        last_id = next(seq for seq, item in events_in(response) if item == {"data": "Once upon"})
    assert ada.post(f"{S}/runs", json={"prompt": "Hi."}).status_code == 409
    assert ada.get(S).json()["status"] == "running"
    with ada.stream("GET", f"{S}/stream", headers={"Last-Event-ID": str(last_id)}) as response:
        events = events_in(response)
        assert [next(events)[1] for _ in range(2)] == [{"reset": True}, {"data": "Once upon"}]
        assert ada.post(f"{S}/messages", json={"prompt": "And then?"}).json() == {"running": True}
        Path("go").touch()
        rest = [item["message"] for _, item in events if "message" in item]
    assert said(rest) == [STORY, "And then?", "And then?"]


def test_a_cancel_ends_the_run_and_leaving_does_not(ada):
    with ada.stream("POST", "/agents/desk/ai-sdk", json=ai_sdk("story")) as response:
        next(item for _, item in events_in(response) if item["type"] == "text-delta")
    assert ada.get(S).json()["status"] == "running"
    assert ada.post(f"{S}/cancel").status_code == 202
    result = items(ada, S)[-1]["result"]
    assert (result["stop_reason"], result["text"]) == ("cancelled", "Once upon")


def test_an_idempotency_key_counts_once_even_in_a_crowd(serve, sql_place):
    ada = serve(sql_place)

    def post(key):
        return ada.post(f"{S}/runs?wait=true", json={"prompt": key}, headers={"Idempotency-Key": key}).json()

    with ThreadPoolExecutor(8) as pool:
        assert [result.get("text") for result in pool.map(post, ["one"] * 8)] == ["one"] * 8
    assert [post(key)["text"] for key in ("two", "one")] == ["two", "one"]
    assert len(of_type(read_log(sql_place, "desk/ada/s"), h.BeforeInvocationEvent)) == 2


@pytest.mark.parametrize("prompt", ["call refund", "call clerk"])
def test_only_those_who_may_answer_see_the_call_and_the_log_says_who_did(ada, prompt):
    [question] = run(ada, prompt=prompt)["interrupts"]
    assert list(question) == ["id"] and ada.get(S).json()["interrupts"] == [question]
    assert ada.post(f"{S}/runs", json={"answers": {question["id"]: True}}).status_code == 403
    assert ada.post(f"{S}/runs", json={"prompt": "Hi."}).status_code == 409

    ada.headers["x-user"] = "boss"
    [question] = run(ada, prompt=prompt)["interrupts"]
    assert (question["name"], question["input"]) == ("refund", {"order": 7})
    for answer in ({"replace": {"order": 8}}, {"respond": "Paid."}):
        assert ada.post(f"{S}/runs", json={"answers": {question["id"]: answer}}).status_code == 403
    assert ledger() == []
    assert run(ada, answers={question["id"]: True})["text"] == "Done."
    assert ada.post(f"{S}/runs", json={"answers": {question["id"]: True}}).status_code == 409
    assert said(ada.get(S).json()["messages"]) == [
        prompt,
        "refund",
        "Done." if "refund" in prompt else "Approved.",
        "Done.",
    ]

    ada.headers.update(OPERATOR)
    path = "/agents/desk/sessions/desk/ada/s"
    [question] = ada.get(path).json()["interrupts"]
    assert ada.post(f"{path}/runs", json={"answers": {question["id"]: {"nonsense": 1}}}).status_code == 400
    run(ada, path, answers={question["id"]: {"replace": {"order": 8}}})
    assert [line[0] for line in ledger()] == ["refund-7", "refund-8"]
    answers = [of_type(read_log("log.db", f"desk/{name}/s"), h.AnswerEvent)[0] for name in ("boss", "ada")]
    assert [answer.metadata["elsai.by"] for answer in answers] == ["caller:boss", "operator"]
    assert "SECRET prompt" in str(items(ada, path))
    assert "The call was replaced by another." in said(ada.get(path).json()["messages"])


def test_a_workflow_is_served_with_its_typed_result_and_its_question(folder):
    async def count(flow: Flow, text: str) -> dict[str, int]:
        return {"words": len(text.split()), "times": await flow.ask("times", "How often?", output_type=int)}

    app = create_app([Agent(workflow=count, name="desk")], token=TOKEN)
    with in_a_thread(app) as url, client_of(url) as operator:
        operator.headers.update(OPERATOR)
        [question] = run(operator, prompt="One two.")["interrupts"]
        image = {"image": {"format": "png", "source": {"bytes": "AAAA"}}}
        assert operator.post(f"{S}2/runs", json={"prompt": [image]}).status_code == 400
        assert run(operator, answers={question["id"]: {"respond": 3}})["output"] == {"words": 2, "times": 3}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (f"{S}/runs", b"{", 400, "not valid"),
        (f"{S}/runs", b"\xff\xfe", 400, "not valid"),
        (f"{S}/runs", b'{"answers":{"a":' + b"[" * 50_000, 400, "nested"),
        (f"{S}/runs", {}, 400, "either"),
        (f"{S}/runs", {"prompt": "Hi.", "limits": {"turns": 999}}, 400, "limits"),
        (f"{S}/runs", {"prompt": " "}, 400, "blank"),
        (f"{S}/runs", {"prompt": [{"role": "assistant", "content": "I owe you."}]}, 400, "A prompt is"),
        (
            f"{S}/messages",
            {"prompt": [{"toolResult": {"toolUseId": "a", "content": []}}]},
            400,
            "A prompt is",
        ),
        (f"{S}/runs", {"prompt": [{"image": {"format": "png", "source": {"bytes": "?"}}}]}, 400, "base64"),
        (f"{S}/runs", {"prompt": "x" * 200_000}, 413, "100,000 bytes"),
        (f"{S}/runs?wait=maybe", {"prompt": "Hi."}, 400, "wait"),
        (f"{S}{'s' * 200}/runs", {"prompt": "Hi."}, 400, "session id"),
        (f"{S}%00/runs", {"prompt": "Hi."}, 400, "session id"),
        ("/agents/nobody/sessions/s/runs", {"prompt": "Hi."}, 404, "no agent"),
        (f"{S}2/messages", {"prompt": "Hi."}, 404, "no such session"),
        ("/agents/desk/ag-ui", {"threadId": "t"}, 400, "runId"),
        ("/agents/desk/ag-ui", ag_ui(None), 400, "no user message"),
        (
            "/agents/desk/ag-ui",
            ag_ui([{"type": "image", "source": {"type": "url", "value": "x"}}]),
            400,
            "link",
        ),
        ("/agents/desk/ai-sdk", {"id": "s", "messages": []}, 400, "last message"),
        ("/agents/desk/ai-sdk", ai_sdk("x" * 200_000), 413, "100,000 bytes"),
        ("/agents/desk/ag-ui", ag_ui("x" * 200_000), 413, "100,000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_named_and_harms_no_run(serve, path, body, status, cause):
    ada = serve(max_body_bytes=100_000)
    ada.post(f"{S}/runs", json={"prompt": "story"})
    content = {"content": body} if isinstance(body, bytes) else {"json": body}
    response = ada.post(path, headers={"content-type": "application/json"}, **content)
    assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
    Path("go").touch()
    assert items(ada, S)[-1]["result"]["text"] == STORY


def test_limits_on_bodies_runs_and_requests(serve):
    ada = serve(max_body_bytes=1000, max_runs=3, max_caller_runs=2, max_caller_requests=8)
    chunked = ada.post(
        f"{S}/runs", content=iter([b" " * 600] * 2), headers={"content-type": "application/json"}
    )
    assert chunked.status_code == 413
    assert ada.post(f"{S}/runs", content=b'{"prompt": "Hi."}').status_code == 415

    def start(user, number):
        return ada.post(f"{S}{number}/runs", json={"prompt": "story"}, headers={"x-user": user})

    with ThreadPoolExecutor(4) as pool:
        assert sorted(each.status_code for each in pool.map(start, ["ada"] * 4, range(4))) == [
            202,
            202,
            429,
            429,
        ]
    assert start("bob", 1).status_code == 202
    assert "3 runs at once" in start("bob", 2).json()["error"]
    Path("go").touch()
    wait_until(lambda: all(info.status == "end_turn" for info in SQLiteStore("log.db").logs()))
    assert start("bob", 2).status_code == 202
    refused = [ada.get(S) for _ in range(3)][-1]
    assert (refused.status_code, "a minute" in refused.text, "retry-after" in refused.headers) == (
        429,
        True,
        True,
    )


def test_health_and_the_description_need_no_login(ada):
    del ada.headers["x-user"]
    assert ada.get("/health", headers={"host": "10.0.0.7"}).json() == {"status": "ok"}
    described = ada.get("/openapi.json").json()
    assert sum(path.startswith("/agents/") for path in described["paths"]) == 15
    body = described["paths"]["/agents/{agent}/sessions/{session}/runs"]["post"]["requestBody"]
    schema = Draft202012Validator(body["content"]["application/json"]["schema"] | described)
    assert schema.is_valid({"prompt": "Hi."}) and not schema.is_valid({"prompt": 1})


@pytest.mark.parametrize(
    ("served", "options", "cause"),
    [
        ([Agent(name="a")], {}, "Nobody could log in"),
        ([Agent()], {"token": "t"}, "with a name"),
        ([Agent(name="a/b")], {"token": "t"}, "no '/'"),
        ([Agent(name="a"), Agent(name="a")], {"token": "t"}, "Two agents"),
        ([Agent(name="a", store="a.db"), Agent(name="b", store="b.db")], {"token": "t"}, "one store"),
        ([Agent(name="a")], {"authenticate": authenticate, "show_tools": "search"}, "list"),
        ([Agent(name="a")], {"token": "t", "allowed_origins": ["*"]}, "origin"),
        ([Agent(name="a")], {"token": "t", "temporal": "127.0.0.1:1"}, "PostgreSQL"),
    ],
)
def test_an_app_that_could_not_work_is_refused(served, options, cause):
    with pytest.raises(ConfigError, match=cause):
        create_app(served, **options)


@pytest.mark.parametrize("agent", ["desk", "guarded"])
def test_a_result_beside_a_question_comes_before_the_pause(serve, agent):
    ada = serve(show_tools=["audit"])
    path = f"/agents/{agent}/sessions/s"
    assert run(ada, path, prompt="call audit refund")["stop_reason"] == "interrupt"
    assert said(ada.get(path).json()["messages"])[1:] == [
        "audit",
        "SECRET books" if agent == "desk" else "Redacted.",
    ]


def test_an_app_can_be_served_again_and_a_message_that_waits_is_listed(folder):
    app = make_app("log.db")
    for times in (1, 2):
        with in_a_thread(app) as url, client_of(url) as ada:
            run(ada, prompt="Hi.")
            ada.post(f"{S}/messages", json={"prompt": f"Later {times}."})
            assert said(ada.get(S).json()["queued"]) == [f"Later {times}."]
