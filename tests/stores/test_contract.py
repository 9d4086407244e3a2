"""Every store passes the contract that `elsai.testing` ships."""

import pytest

from elsai.stores import MemoryStore, PostgresStore, SQLiteStore
from elsai.testing import StoreContract
from tests.support import OwnStore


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
