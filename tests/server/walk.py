"""A person at a real chat page, who presses what it offers, while the model fails and the server restarts.

After each press the page must come to show what the log has. In the end a message must be answered, by a
model that is shown the prompts on the page and no others. No order may ever be paid twice.
"""

import asyncio
import os
import random
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from elsai import Agent, Wait, tool
from elsai.errors import ModelError
from elsai.models import ModelResponse, TextDelta
from elsai.server import create_app
from tests.server.desk import OPERATOR, TOKEN
from tests.server.serving import client_of, in_a_thread
from tests.servers import free_port
from tests.support import ROOT, example, unavailable

CLIENTS = ROOT / "tests" / "server" / "clients"
BEGINNING = "Once upon"
VERBS = ("say", "say", "pay", "refund", "refund", "story", "story", "escalate", "track")
FILES = (
    {"name": "cat.png", "mimeType": "image/png", "buffer": b"\x89PNG\r\n\x1a\n"},
    {"name": "orders.csv", "mimeType": "text/csv", "buffer": b"order,euros\n7,40\n"},
)
SEEN = """() => ({
    lines: [...document.querySelectorAll("p")].map(({ dataset }) => [dataset.kind, dataset.text]),
    ...document.querySelector("main")?.dataset,
    unanswered: window.unanswered ?? 1,
})"""


def bundle(folder, page="page.jsx"):
    """Give the page's script, with the manual's examples in it."""
    programs = sorted((CLIENTS / "node_modules" / "@esbuild").glob("*/bin/esbuild"))
    if not programs:
        unavailable("There is no Node 22 with the chat clients. Install micromamba, and run tools/test.")
    (folder / "agent.js").write_text(example("serving.md", "js"))
    (folder / "use-agent.jsx").write_text(example("serving.md", "jsx"))
    shutil.copy(CLIENTS / page, folder)
    options = ["--bundle", "--format=esm", "--jsx=automatic", "--minify"]
    environment = os.environ | {"NODE_PATH": str(CLIENTS / "node_modules")}
    command = [programs[0], folder / page, *options]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout


class Clerk:
    """A model that does as a prompt such as "refund 7" says. A story stalls until it is let go on."""

    def __init__(self):
        self.is_down = False
        self.stalled = []
        self.prompts = []

    async def stream(self, request):
        blocks = [block for each in request.messages if each["role"] == "user" for block in each["content"]]
        self.prompts = [block["text"] for block in blocks if not block.get("text", "[").startswith("[")]
        verb, number, *_ = self.prompts[-1].split()
        if self.is_down:
            self.is_down = False
            raise ModelError("The model is down.")
        if "toolResult" in request.messages[-1]["content"][-1]:
            block = {"text": f"Done with {number}."}
        elif verb == "say":
            block = {"text": f"Said {number}."}
        elif verb == "story":
            yield TextDelta(BEGINNING)
            await self._stall()
            block = {"text": f"{BEGINNING} a time, {number}."}
        else:
            block = {"toolUse": {"toolUseId": "same", "name": verb, "input": {"order": int(number)}}}
        yield ModelResponse({"role": "assistant", "content": [block]})

    async def _stall(self):
        self.stalled.append(ticket := object())
        try:
            while ticket in self.stalled:
                await asyncio.sleep(0.005)
        finally:
            if ticket in self.stalled:
                self.stalled.remove(ticket)


class Shop(ExitStack):
    """The server, on one port and one store through all its restarts."""

    def __init__(self, script, folder):
        super().__init__()
        self.model = Clerk()
        self.paid = Counter()
        self._script = script
        self._store = Path(folder) / "shop.db"
        self._port = free_port()
        self.restart()

    def restart(self):
        self.close()
        with ThreadPoolExecutor() as pool:  # or the app would begin to work on Playwright's event loop
            app = pool.submit(self._app).result()
        self.url = self.enter_context(in_a_thread(app, self._port))
        self.client = self.enter_context(client_of(f"{self.url}/api/agents/shop"))

    def _app(self):
        def pay(order: int) -> str:
            """Pay money back."""
            self.paid[order] += 1
            return "Paid."

        def track(order: int) -> Wait:
            """Wait for a parcel."""
            return Wait(signal="arrived")

        asking = [tool(pay, name=name, approval=True) for name in ("refund", "escalate")]
        app = create_app(
            [Agent(self.model, name="shop", tools=[pay, *asking, track], store=self._store)],
            token=TOKEN,
            authenticate=lambda request: {"caller": "ada"},
            may_answer=lambda labels, info, asked: asked.tool_use["name"] == "refund",
            show_tools=["pay", "refund", "track"],
            max_caller_requests=10**6,
        )
        page = '<link rel="icon" href="data:,"><div></div><script type="module" src="page.js"></script>'
        routes = [
            Route("/", lambda _: HTMLResponse(page)),
            Route("/page.js", lambda _: Response(self._script, media_type="text/javascript")),
            Mount("/api", app),
        ]
        return Starlette(routes=routes, lifespan=app.lifespan)


def lines_in(messages):
    """Give a session's messages as the page shows them."""
    blocks = [(message["role"], message["content"][-1]) for message in messages]
    closed = {block["toolResult"]["toolUseId"] for _, block in blocks if "toolResult" in block}
    lines = []
    for role, block in blocks:
        if use := block.get("toolUse"):
            ending = " closed" if use["toolUseId"] in closed else ""
            lines.append(["call", f"{use['name']} {use['input']['order']}{ending}"])
        elif "text" in block:
            lines.append([role, block["text"]])
    return lines


class Person:
    """Each public method is one thing that they do, or that befalls them."""

    def __init__(self, page, shop, protocol, session):
        self.done = []
        self._page = page
        self._shop = shop
        self._session = session
        self._may_be_dropped = set()
        self._is_following = True
        page.goto(f"{shop.url}/?protocol={protocol}&id={session}")
        self._wait_until_it_shows_the_log()

    def do(self, action, *details):
        """Do one thing, and give the lines that the page then shows."""
        self.done.append((action, *details))
        self._is_following = action != "hang_up"
        getattr(self, action)(*details)
        self._wait_until_it_shows_the_log()
        assert set(self._shop.paid.values()) <= {1}, (self._shop.paid, self.done)
        return [text for _, text in self.seen["lines"]]

    def send(self, text):
        self._press("send", text=text)

    def attach(self, text, file):
        self._page.set_input_files("[name=file]", FILES[file])
        self._press("attach", text=text)

    def edit(self, place, text):
        self._press("edit", place, text)

    def regenerate(self, place):
        self._may_be_dropped |= self._queued()
        self._press("regenerate", place)

    def retry(self):
        self._may_be_dropped |= self._queued()
        self._press("retry")

    def approve(self):
        self._press("approve")

    def deny(self, reason=""):
        self._press("deny", text=reason)

    def stop(self):
        self._may_be_dropped |= self._queued()
        self._press("stop")

    def hang_up(self):
        self._press("hang-up")

    def reload(self):
        self._page.reload()

    def outage(self):
        self._shop.model.is_down = True

    def restart(self):
        self._shop.restart()
        self._press("reconnect")

    def go_on(self):
        """Whatever the run waits for comes about, other than this person's answer."""
        theirs = f"/sessions/shop/ada/{self._session}"
        is_streaming = self.seen["busy"] == "true"
        if self._shop.model.stalled:
            self._shop.model.stalled.clear()
        elif self.log["status"] == "sleeping":
            self._shop.client.post(f"{theirs}/signals/arrived", json={"value": "Here."}, headers=OPERATOR)
        else:
            answers = {asked["id"]: True for asked in self.log["interrupts"]}
            self._shop.client.post(f"{theirs}/runs", json={"answers": answers}, headers=OPERATOR)
        if not is_streaming:
            self._wait(self._is_at_rest)
            self._press("reconnect")

    @property
    def prompts(self):
        return [text for kind, text in self.seen["lines"] if kind == "user"]

    @property
    def is_asked(self):
        return any("call_id" in asked for asked in self.log.get("interrupts", ()))

    @property
    def is_held_up(self):
        return self.log.get("status") in ("running", "paused", "sleeping")

    def _queued(self):
        """A cancel drops these, and a client may keep showing them."""
        return set(self.prompts) - {text for _, text in lines_in(self.log["messages"])}

    def _press(self, name, place=-1, text=""):
        press = """([name, place, text]) => {
            document.querySelector("[name=text]").value = text;
            [...document.querySelectorAll(`button[name=${name}]`)].at(place).click();
        }"""
        self._page.evaluate(press, [name, place, text])

    def _is_at_rest(self):
        self.seen = self._page.evaluate(SEEN)
        is_stalled = bool(self._shop.model.stalled)
        self.log = self._shop.client.get(f"/sessions/{self._session}").json()
        return not self.seen["unanswered"] and is_stalled == (self.log.get("status") == "running")

    def _shows_the_log(self):
        """A story that is being told is not in the log yet, and nor is a message that waits its turn."""
        if not self._is_at_rest():
            return False
        if self._shop.model.stalled:
            return (self.seen["busy"] == "true") == self._is_following
        logged = lines_in(self.log.get("messages", ()))
        shown = [line for line in self.seen["lines"] if line[0] != "notice"]
        shown = [line for line in shown if line in logged or line[1] not in self._may_be_dropped]
        is_queued = self.is_held_up and self.seen["lines"][-1:] == [["notice", "Queued."]]
        while is_queued and len(shown) > len(logged) and shown[-1][0] == "user":
            shown.pop()
        is_offered = not self.is_asked or self._page.locator("[name=approve]").count() == 1
        return self.seen["busy"] == "false" and shown == logged and is_offered

    def _wait_until_it_shows_the_log(self):
        self._wait(self._shows_the_log)
        assert self.seen["error"] in ("", "The run stopped: error."), (self.seen, self.done)

    def _wait(self, holds):
        deadline = time.monotonic() + 20
        while not holds():
            logged = (self.log.get("status"), lines_in(self.log.get("messages", ())))
            assert time.monotonic() < deadline, f"After {self.done}\nshown: {self.seen}\nlogged: {logged}"
            self._page.wait_for_timeout(10)


def walk(page, shop, protocol, seed, steps):
    """Take one walk, and give how often each thing was done."""
    chance = random.Random(seed)
    shop.paid.clear()
    person = Person(page, shop, protocol, f"{protocol}-{seed}")
    person.do("send", "say 0")
    for number in range(1, steps):
        person.do(*_choose(chance, person, shop, number))

    shop.model.is_down = False
    lines = person.do("send", f"say {steps}")
    while person.is_held_up:
        lines = person.do("go_on")
    assert lines[-2:] == [f"say {steps}", f"Said {steps}."], (lines, person.done)
    logged = [text for kind, text in lines_in(person.log["messages"]) if kind == "user"]
    assert shop.model.prompts == logged[-len(shop.model.prompts) :], (shop.model.prompts, logged, person.done)
    return Counter(action for action, *_ in person.done)


def _choose(chance, person, shop, number):
    text = f"{chance.choice(VERBS)} {number}"
    place = -1 if chance.random() < 0.6 else chance.randrange(len(person.prompts))
    reworded = chance.choice([text, f"{person.prompts[place]} please"])
    choices = [
        *[("send", text)] * 4,
        ("attach", text, chance.randrange(len(FILES))),
        *[("edit", place, reworded), ("regenerate", place)] * 2,
        ("retry",),
        ("reload",),
        ("restart",),
    ]
    if not shop.model.stalled:
        choices += [("outage",)]
    if person.is_held_up:
        choices += [("stop",), ("go_on",)] * 2
    if person.is_asked:
        choices += [("approve",), ("approve",), ("deny", "Too much.")] * 3
    if person.seen["busy"] == "true":
        choices += [("hang_up",)] * 3
    return chance.choice(choices)
