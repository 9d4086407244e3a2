"""A server whose store has yet to be indexed."""

import threading

from elsai.stores import SQLiteStore
from tests.server.desk import OPERATOR
from tests.server.test_own_sessions import ALL, listed
from tests.server.test_sessions import run
from tests.support import wait_until


class SlowToIndex(SQLiteStore):
    """Its index is far behind until it is told otherwise."""

    def __init__(self, path):
        super().__init__(path)
        self.may_finish = threading.Event()
        self.builds = 0

    def index(self, on_progress):
        self.builds += 1
        while not self.may_finish.wait(0.01):
            on_progress("Indexing", 1, 2)
        return super().index(on_progress)


def test_listings_are_refused_and_runs_go_on_until_the_index_is_made(serve, tmp_path):
    store = SlowToIndex(tmp_path / "slow.db")
    ada = serve(store)
    try:
        for refused in (ada.get(ALL), ada.get("/console/log/forks?id=a", headers=OPERATOR)):
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
            assert "being indexed" in refused.json()["error"]
        run(ada, f"{ALL}/a", prompt="Hello.")
        assert store.builds == 1
    finally:
        store.may_finish.set()
    wait_until(lambda: ada.get(ALL).status_code == 200)
    assert listed(ada, "id") == [("a",)]
