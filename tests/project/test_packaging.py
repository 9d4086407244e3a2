"""The wheel, and an installation without extras."""

import zipfile
from email import message_from_bytes

from tests.support import ROOT, run_python

EXTRAS = {
    "local": "xllamacpp",
    "mcp": "mcp",
    "otel": "opentelemetry",
    "bedrock": "botocore",
    "vertex": "google.auth",
    "postgres": "psycopg",
    "temporal": "temporalio",
    "server": "starlette",
    "optimize": "gepa",
}


def test_the_wheel_has_its_files_and_needs_no_extra(tmp_path):
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
        metadata = message_from_bytes(wheel.read(next(name for name in names if name.endswith("METADATA"))))
    viewer = {
        str(file.relative_to(ROOT))
        for file in ROOT.glob("elsai/**/*")
        if file.suffix in (".js", ".css", ".html")
    }
    assert {"elsai/py.typed", "elsai/models/chatml_tools.jinja", *viewer} <= names
    base = " ".join(line for line in metadata.get_all("Requires-Dist") if "extra ==" not in line)
    assert not [heavy for heavy in EXTRAS.values() if heavy in base]


def test_elsai_runs_without_extras_or_posix_modules_and_names_the_extra_that_is_missing(tmp_path):
    program = f"""
import asyncio, subprocess, sys
sys.modules.update(dict.fromkeys({[*EXTRAS.values(), "fcntl", "termios", "resource", "readline", "pytest"]}))
import elsai, elsai.cli, elsai.evals, elsai.models, elsai.subscribers, elsai.tools, elsai.viewer
from elsai.testing import ScriptedModel
elsai.cli.load_app()
print(elsai.Agent(ScriptedModel(["Hi."]), store="log.db")("Go."))
for use in [
    lambda: elsai.Agent("local")("Go."),
    lambda: elsai.tools.MCPServer("python"),
    lambda: elsai.subscribers.OpenTelemetrySubscriber(),
    lambda: elsai.Agent(elsai.models.BedrockModel("m", base_url="http://127.0.0.1:1"))("Go."),
    lambda: elsai.Agent("vertex:gemini")("Go."),
    lambda: elsai.Agent(store="postgresql://127.0.0.1:1/logs"),
    lambda: __import__("elsai.temporal"),
    lambda: __import__("elsai.server"),
    lambda: elsai.evals.optimize(elsai.Agent(), []),
    lambda: elsai.Agent()("Go."),
]:
    try:
        use()
    except elsai.errors.ConfigError as error:
        print(error)
"""
    greeting, *errors, no_model = run_python("-c", program, cwd=tmp_path).splitlines()
    assert greeting == "Hi." and "ELSAI_MODEL" in no_model
    assert [error.rpartition("pip install ")[2] for error in errors] == [f"'.[{extra}]'" for extra in EXTRAS]
