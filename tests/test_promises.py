"""What a release must keep: its surface, its stored logs, its types and its wheel."""

import json
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes

import attrs
import jsonschema
import pytest

from elsai import hooks as h
from elsai.core.codec import VERSION
from elsai.replay import read_log, replay
from elsai.stores import SQLiteStore
from tests.support import ROOT, assert_is_its_log, scripted
from tools.generators import surface

FORMATS = [ROOT / "specs" / "logs" / f"v{version}" for version in range(1, VERSION + 1)]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_no_public_name_argument_or_flag_has_gone_or_changed():
    promised = (ROOT / "specs" / "surface.txt").read_text("utf-8").splitlines()
    assert set(promised) - set(surface.describe().splitlines()) == set()


def test_generated_files_are_up_to_date():
    assert python(ROOT / "tools" / "generate", "--check") == ""


@pytest.mark.parametrize("golden", FORMATS, ids=lambda path: path.name)
def test_a_golden_log_opens_whole_and_goes_on(golden, tmp_path):
    with SQLiteStore(shutil.copy(golden / "logs.db", tmp_path)) as store:
        log = read_log(store, "everything")
        assert log == read_log(golden / "everything.jsonl")
        assert all(read_log(store, info.session_id) for info in store.logs())
        snapshot = json.loads(json.dumps(attrs.asdict(replay(log))))
        assert json.loads((golden / "snapshot.json").read_bytes()).items() <= snapshot.items()
        agent, _ = scripted("Still here.", store=store, session_id="everything")
        assert_is_its_log(agent)  # if only this fails, raise the revision in core/checkpoint.py
        assert str(agent("Hello?")) == "Still here."


def test_the_newest_golden_log_has_every_event_and_verdict_and_fits_the_schema():
    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "specs" / "event.schema.json").read_bytes()))
    lines = [event.to_dict() for event in read_log(FORMATS[-1] / "everything.jsonl")]
    assert all(map(schema.is_valid, lines))
    assert not schema.is_valid(lines[0] | {"seq": "1"})
    absent = {name for name in h.__all__ if f'"type": "{name}"' not in json.dumps(lines)}
    assert absent == {"Event", "UnknownEvent", "HookContext", "HookProvider", "HookRegistry"}


def test_a_users_program_passes_strict_mypy(tmp_path):
    program = shutil.copy(ROOT / "tests" / "typed_program.py", tmp_path)
    assert "Success" in python(
        "-m", "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache" / "user", program, cwd=ROOT
    )
    python(program)


def test_the_wheel_has_its_files_and_needs_no_extra(tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
        metadata = message_from_bytes(wheel.read(next(name for name in names if name.endswith("METADATA"))))
    viewer = {f"elsai/viewer/{file.name}" for file in (ROOT / "elsai" / "viewer").glob("*.*")}
    assert {"elsai/py.typed", "elsai/models/chatml_tools.jinja", *viewer} <= names
    base = " ".join(line for line in metadata.get_all("Requires-Dist") if "extra ==" not in line)
    assert not [heavy for heavy in EXTRAS.values() if heavy in base]


EXTRAS = {
    "local": "xllamacpp",
    "mcp": "mcp",
    "otel": "opentelemetry",
    "bedrock": "botocore",
    "postgres": "psycopg",
    "temporal": "temporalio",
}


def test_it_runs_without_extras_or_posix_modules_and_names_the_extra_that_is_missing(tmp_path):
    program = f"""
import asyncio, subprocess, sys
sys.modules.update(dict.fromkeys({[*EXTRAS.values(), "fcntl", "termios", "resource", "readline", "pytest"]}))
import elsai, elsai.cli, elsai.models, elsai.subscribers, elsai.tools, elsai.viewer
from elsai.testing import ScriptedModel
elsai.cli.load_app()
print(elsai.Agent(ScriptedModel(["Hi."]), store="log.db")("Go."))
for use in [
    lambda: elsai.Agent("local")("Go."),
    lambda: elsai.tools.MCPServer("python"),
    lambda: elsai.subscribers.OpenTelemetrySubscriber(),
    lambda: elsai.Agent(elsai.models.BedrockModel("m", base_url="http://127.0.0.1:1"))("Go."),
    lambda: elsai.Agent(store="postgresql://127.0.0.1:1/logs"),
    lambda: __import__("elsai.temporal"),
    lambda: elsai.Agent()("Go."),
]:
    try:
        use()
    except elsai.errors.ConfigError as error:
        print(error)
"""
    greeting, *errors, no_model = python("-c", program, cwd=tmp_path).splitlines()
    assert greeting == "Hi." and "ELSAI_MODEL" in no_model
    assert [error.rpartition("pip install ")[2] for error in errors] == [f"'.[{extra}]'" for extra in EXTRAS]
