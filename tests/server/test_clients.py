"""The official clients chat, see tools, approve, stop and reconnect."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from elsai import Agent
from elsai.server import create_app
from elsai.testing import ScriptedModel, tool_call
from tests.server import test_client_tools, waiter
from tests.server.desk import ledger
from tests.server.serving import client_of, events_in, in_a_thread, items
from tests.servers import find, free_port, listens
from tests.support import ROOT, elsai_here, example, unavailable, wait_until

CLIENTS = Path(__file__).with_name("clients")
NODE = ROOT / ".venv-servers" / "bin" / "node"

NGINX_FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def assert_all_is_well(script, *arguments):
    if not (NODE.exists() and (CLIENTS / "node_modules").exists()):
        unavailable("There is no Node 22 with the chat clients. Install micromamba, and run tools/test.")
    done = subprocess.run([NODE, CLIENTS / script, *arguments], capture_output=True, text=True, timeout=90)
    assert done.stdout.endswith("All is well.\n"), done.stdout + done.stderr


@pytest.mark.parametrize("script", [["ag-ui.js"], ["ai-sdk.js", "ai6"], ["ai-sdk.js", "ai7"]], ids=str)
def test_an_official_client(ada, script):
    options = [*script[1:], example("serving.md", "js")] if script[1:] else []
    assert_all_is_well(script[0], *options, str(ada.base_url))
    assert [line[0] for line in ledger()] == ["refund-7", "refund-7", "telling", "telling"]


@pytest.mark.parametrize("version", ["ai6", "ai7"])
def test_the_official_clients_rest_while_a_run_sleeps_and_go_on_after_an_expiry(version):
    with in_a_thread(waiter.make_app()) as url:
        assert_all_is_well("waiting.js", version, url)


@pytest.mark.parametrize("version", ["ai6", "ai7"])
def test_the_official_clients_run_their_own_tools(version):
    with in_a_thread(test_client_tools.make_app()) as url:
        assert_all_is_well("client-tools.js", version, url)


@contextmanager
def behind_nginx(url, folder):
    """Give the origin of an nginx with the manual's configuration, in front of this server."""
    if (nginx := find("nginx")) is None:
        unavailable("There is no nginx. Install micromamba, and run tools/test.")
    port = free_port()
    location = example("deploying.md", "nginx").replace("http://127.0.0.1:8000", url)
    folders = " ".join(f"{kind}_temp_path {folder};" for kind in NGINX_FOLDERS)
    as_root = "user root;" if os.geteuid() == 0 else ""  # or it looks for the group "nobody"
    Path("nginx.conf").write_text(
        f"{as_root} daemon off; master_process off; pid {folder}/pid; events {{}} "
        f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port}; {location} }} }}"
    )
    with subprocess.Popen([nginx, "-e", "stderr", "-c", folder / "nginx.conf"]) as proxy:
        try:
            wait_until(lambda: listens(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            proxy.kill()


def test_a_stream_gets_through_the_manuals_nginx_as_it_is_written(folder):
    was_heard = threading.Event()

    def wait() -> bool:
        return was_heard.wait(30)

    model = ScriptedModel([["One moment.", tool_call("wait")], "Done."])
    agent = Agent(model, name="desk", tools=[wait], store="logs.db")
    served = create_app([agent], authenticate=lambda request: {"caller": "ada"})
    with (
        in_a_thread(Starlette(routes=[Mount("/ai", served)], lifespan=served.lifespan)) as url,
        behind_nginx(url, folder) as origin,
        client_of(f"{origin}/ai/agents/desk/sessions/s") as client,
    ):
        assert client.post("/runs", json={"prompt": "Go."}, headers={"origin": origin}).status_code == 202
        with client.stream("GET", "/stream") as response:
            for _, item in events_in(response):
                if "One moment." in str(item):
                    was_heard.set()
    assert item["result"]["text"] == "Done."
    assert model.requests[-1].messages[-1]["content"][0]["toolResult"]["content"] == [{"text": "true"}]


def test_the_command_serves_under_the_prefix_of_the_manuals_nginx(folder):
    port = free_port()
    options = ["--port", str(port), "--token", "t", "--store", "log.db", "--root-path", "/ai/"]
    options += ["--protocol", "a2a"]
    command = [sys.executable, "-m", "elsai", "serve", "tests.server.desk:desk", *options]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(
        command, env=os.environ | {"PYTHONPATH": str(ROOT)}, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            process.stderr.readline()
            assert process.stderr.readline() == f"The console: {url}/ai/\n"
            with behind_nginx(url, folder) as origin, client_of(origin) as client:
                client.headers.update({"authorization": "Bearer t", "origin": origin})
                session = "/ai/agents/desk/sessions/s"
                assert client.post(f"{session}/runs", json={"prompt": "Hi."}).status_code == 202
                assert items(client, session)[-1]["result"]["stop_reason"] == "end_turn"
                for page in ("/ai", "/ai/console/static/any/log/viewer.js", "/ai/console/logs"):
                    assert client.get(page, follow_redirects=True).status_code == 200
                assert client.get("/ai/openapi.json").json()["servers"] == [{"url": "/ai"}]
                card = client.get("/ai/agents/desk/a2a/.well-known/agent-card.json").json()
                assert card["supportedInterfaces"][0]["url"] == f"{origin}/ai/agents/desk/a2a"
                assert "/ai/openapi.json" in client.get("/ai/nothing").json()["error"]
                as_a_proxy_that_strips_it = client.get(f"{url}/health")
                assert as_a_proxy_that_strips_it.json() == {"status": "ok"}
        finally:
            process.kill()


def test_a_whole_url_is_refused_as_a_root_path(folder):
    assert "such as /ai" in elsai_here("serve", "--root-path", "https://shop.example/ai", code=2).output
