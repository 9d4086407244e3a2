"""A clock that tests move, and the stores that go by it."""

from datetime import UTC, datetime

import pytest
import time_machine

from elsai.stores._open import open_store

START = datetime(2031, 3, 3, 9, tzinfo=UTC)


@pytest.fixture
def clock():
    with time_machine.travel(START, tick=False) as traveller:
        yield traveller


@pytest.fixture(params=["memory", "sqlite"])
def local_store(request, tmp_path):
    store = open_store(None if request.param == "memory" else tmp_path / "logs.db")
    yield store
    store.close()
