"""Fixtures for servers, stores and folders, and an environment without keys or addresses."""

import gc
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from elsai.stores._open import open_store
from tests.loopback import Loopback
from tests.models.services import Service
from tests.servers import Postgres, Temporal
from tests.support import unavailable

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["pytester"]

_SERVICES = (
    "OPENAI",
    "ANTHROPIC",
    "AZURE",
    "AWS",
    "GROQ",
    "OLLAMA",
    "OPENROUTER",
    "DEEPSEEK",
    "MISTRAL",
    "GEMINI",
    "GOOGLE",
    "CLOUD_ML",
    "OTEL",
    "TEMPORAL",
    "PG",
)
for name in list(os.environ):
    if name.startswith(_SERVICES) or name in ("ELSAI_MODEL", "ELSAI_STORE", "ELSAI_TOKEN"):
        del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    CLOUDSDK_CONFIG=os.devnull,
    NO_GCE_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",  # tools/test fetches the local model beforehand
    OTEL_INSTRUMENTATION_A2A_SDK_ENABLED="false",
    TEMPORAL_VERSION_CHECK_DISABLED="1",
)


def pytest_collection_finish():
    """Spare every later collection the modules and tests that are loaded by now, which takes it seconds."""
    gc.freeze()


@pytest.fixture
def server():
    """A model service that refuses what the real one would. A test that expects refusals must take them."""
    service = Service()
    with Loopback(service.refusal) as running:
        running.service = service
        yield running
    assert running.refusals == []


@pytest.fixture(scope="module")
def alone():
    """Calls a module's function in a fresh process, for measures that would count other tests' leftovers."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


def _started(kind, **options):
    if (reason := kind.missing()) is not None:
        unavailable(reason)
    with kind(**options) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    yield from _started(Postgres, syncs=False)  # only the server is ever made to crash, and not the machine


@pytest.fixture(scope="session")
def temporal():
    yield from _started(Temporal)


@pytest.fixture
def database(postgres):
    """The URL of an empty database."""
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def sql_place(request, tmp_path):
    """The path or the URL of an empty store, of each kind."""
    return str(tmp_path / "log.db") if request.param == "sqlite" else request.getfixturevalue("database")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_store(request, tmp_path):
    """An empty store, of each kind."""
    if request.param == "postgres":
        place = request.getfixturevalue("database")
    else:
        place = tmp_path / "log.db" if request.param == "sqlite" else None
    with open_store(place) as store:
        yield store


@pytest.fixture
def open_folder():
    """An empty folder that another user can reach, as pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)
