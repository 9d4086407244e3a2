"""Every store passes the contract that `elsai.testing` ships."""

import inspect
import re

import pytest

from elsai.stores import MemoryStore, PostgresStore, SQLiteStore
from elsai.stores.contract import Storage
from elsai.testing import StoreContract
from tests.support import OwnStore


def test_the_suite_exercises_every_method_of_the_contract():
    tests = "".join(inspect.getsource(subject) for subject in StoreContract.__bases__)
    used = set(re.findall(r"\bstore\.(\w+)", tests))
    methods = {name for name in vars(Storage) if not name.startswith("_")} - {"blocking"}
    assert methods - used == set()


class TestMemory(StoreContract):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestAUsersOwn(StoreContract):
    @pytest.fixture
    def store(self):
        return OwnStore()


class TestSQLite(StoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        with SQLiteStore(tmp_path / "a folder?#%é" / "log.db") as store:
            yield store


class TestPostgres(StoreContract):
    @pytest.fixture
    def store(self, database):
        with PostgresStore(database) as store:
            yield store
