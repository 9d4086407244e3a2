"""Every Python, YAML and console block of the manual runs, in order, against a mock model."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from elsai import load_agent
from elsai.errors import ModelError
from elsai.testing import ScriptedModel
from tests.loopback import chat_call, chat_text
from tests.servers import free_port
from tests.support import ROOT, elsai_here, example, run_python, unavailable

PAGES = sorted(str(page.relative_to(ROOT)) for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
NOT_PROGRAMS = ("mermaid", "text", "pyi")  # pictures, the output of a real model, and signatures
# In tests/server/test_clients.py
RUN_ELSEWHERE = [
    ("docs/operate/serving.md", "js"),
    ("docs/operate/serving.md", "jsx"),
    ("docs/operate/deploying.md", "nginx"),
]


def obliging(request):
    """Calls the first tool with the prompt's numbers, and then repeats the result."""
    messages = request.json["messages"]
    text = messages[-1]["content"]
    numbers = iter([*map(int, re.findall(r"\d+", text)), 1, 1])

    def fill(schema):
        kinds = {name: schema["properties"][name]["type"] for name in schema.get("required", ())}
        words = {"expression": re.sub(r"[^\d+* ]", "", text)}
        others = {"boolean": lambda _: True, "string": lambda name: words.get(name, text)}
        return {name: others[kind](name) if kind in others else next(numbers) for name, kind in kinds.items()}

    if "JSON Schema:" in messages[0]["content"]:
        return chat_text(json.dumps(fill(json.loads(messages[0]["content"].rpartition("\n")[2]))))
    if messages[-1]["role"] == "user" and "tools" in request.json:
        function = request.json["tools"][0]["function"]
        return chat_call(function["name"], **fill(function["parameters"]))
    return chat_text(text)


def run_console(block, environment):
    commands = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
    script = "".join(f'{line}\necho "@@ $?"\n' for line, _ in commands)
    done = subprocess.run(
        ["bash", "-c", script],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    for (line, shown), (output, code) in zip(
        commands, re.findall(r"(?s)(.*?)@@ (\d+)\n", done.stdout), strict=True
    ):
        assert code == (line.partition("# exits ")[2] or "0"), f"{line}\n{output}"
        for expected in shown.splitlines():
            assert re.search(".*".join(map(re.escape, expected.split("…"))), output), f"{line}\n{output}"


def with_a_mock_model(server, folder):
    server.will(*[obliging] * 400)
    (folder / "specs").symlink_to(ROOT / "specs")
    environment = os.environ | {"ELSAI_MODEL": "openai:mock", "OPENAI_BASE_URL": server.url}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return environment


def needs_the_local_model():
    from elsai.models._local_files import fetch

    try:
        fetch(None)
    except ModelError as error:
        unavailable(f"The local model is not here; tools/quickstart fetches it. {error}")


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run(page, server, folder, request):
    environment = with_a_mock_model(server, folder)
    text = re.sub(
        r"(?<=--port )8000|(?<=127\.0\.0\.1:)8000", str(free_port()), (ROOT / page).read_text("utf-8")
    )
    program = ""
    if "$DATABASE_URL" in text:
        environment["DATABASE_URL"] = request.getfixturevalue("database")
        environment["TEMPORAL_ADDRESS"] = request.getfixturevalue("temporal").address
    if 'Agent("local"' in text:
        needs_the_local_model()
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
        if name := re.match(r"# (\w+\.\w+)\n", block):
            Path(name[1]).write_text(block)
        elif language == "python":
            program += block
        elif language == "console":
            run_console(block, environment)
        elif language == "sh":  # the scripts that set up a venv; the next test runs what the quickstart runs
            assert all(os.access(ROOT / shlex.split(line)[0], os.X_OK) for line in block.splitlines())
        else:
            assert language in NOT_PROGRAMS or (page, language) in RUN_ELSEWHERE
    if program:
        done = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    for link in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"(?ms)^```.*?^```", "", text)):
        target = (ROOT / page).parent / link[0] if link[0] else ROOT / page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if link[1] else []
        assert not link[1] or link[1] in [
            re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
        ]


RECIPES = """\
$ elsai run specs/agents/orders.yaml "Where is order 7?"
shipped
$ elsai run specs/agents/researcher.yaml "What happens to a tool call after a crash?"
$ elsai show last --type AfterToolCall
reader (…, log …
$ mkdir inbox; echo "Invoice 1, for 250 euros." > inbox/a.txt; echo "Invoice 2, for 4000 euros." > inbox/b.txt
$ python specs/agents/process_invoices.py inbox
a.txt: Booked.
b.txt: It waits for a person.
$ echo "Invoice 1, for 25 euros." > inbox/a.txt; python specs/agents/process_invoices.py inbox
a.txt: …IntegrityError
"""


def test_the_recipes_that_the_manual_only_names_run(server, folder):
    run_console(RECIPES, with_a_mock_model(server, folder))


def test_the_quickstarts_command_calls_the_calculator(folder):
    needs_the_local_model()
    done = elsai_here("run", ROOT / "specs" / "agents" / "calculator.yaml", "What is 1234 * 5678?")
    assert "ExecutingTools" in done.stderr and "7006652" in done.stderr
    assert done.stdout.strip()


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((.*?)\)", (ROOT / "README.md").read_text("utf-8"))
    assert sorted(["README.md", *listed]) == PAGES


def test_the_manual_builds_into_a_site_that_can_be_searched(tmp_path):
    run_python("-m", "sphinx", "--quiet", "--fail-on-warning", "--conf-dir", "docs", ".", tmp_path, cwd=ROOT)
    assert 'href="docs/start/tutorial.html"' in (tmp_path / "index.html").read_text("utf-8")
    concepts = (tmp_path / "docs" / "start" / "concepts.html").read_text("utf-8")
    assert '<pre class="mermaid"' in concepts and "_static/mermaid.min.js" in concepts
    assert "backtest" in (tmp_path / "searchindex.js").read_text("utf-8")


def test_the_batch_recipe_survives_failed_items_and_a_crash_and_repeats_no_finished_one(folder):
    class Crash(BaseException):
        pass

    def reply(request):
        name = request.messages[0]["content"][0]["text"]
        asked.append(name)
        fault = faults.get(name)
        if isinstance(fault, BaseException):
            raise fault
        return fault or '{"order": 7, "complaint": "Late."}'

    recipe = {}
    exec(example("examples.md", "python").partition("\nextractor = ")[0], recipe)
    model = ScriptedModel([reply] * 99)
    extractor = load_agent(ROOT / "specs" / "agents" / "extractor.yaml", model=model, store="batch.db")
    mails = {name: name for name in ("good", "down", "garbled", "cut off")} | {"blank": ""}
    asked = []

    faults = {"cut off": Crash()}
    with pytest.raises(Crash):
        extractor.session("cut off")("cut off")
    faults = {"down": ModelError("No credit."), "garbled": "Not JSON."}
    found, failed = asyncio.run(recipe["extract_all"](extractor, mails))
    assert (set(found), set(failed)) == ({"good", "cut off"}, {"down", "garbled", "blank"})

    faults = {}
    asked.clear()
    found, failed = asyncio.run(recipe["extract_all"](extractor, mails))
    assert (len(found), set(failed), sorted(asked)) == (4, {"blank"}, ["down", "garbled"])
