"""The pytest plugin. Every pytest run imports it, so it loads the rest of elsai only when used."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from elsai.testing._recorded import RecordedRun


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--elsai-record", action="store_true", help="run agents live, and record their logs again"
    )


@pytest.fixture
def recorded_run(request: pytest.FixtureRequest) -> "RecordedRun":
    """Runs an agent once and keeps its log. From then on, verifies the agent against that log, offline."""
    from elsai.testing._recorded import RecordedRun

    return RecordedRun(request)
