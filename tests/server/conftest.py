"""A served app, on SQLite in an empty folder."""

from contextlib import ExitStack

import pytest

from tests.server.desk import make_app
from tests.server.serving import client_of, in_a_thread


@pytest.fixture
def serve(folder):
    """Serves the desk with these options, and gives a client for the caller ada."""
    with ExitStack() as stack:

        def serve(store="log.db", **options):
            url = stack.enter_context(in_a_thread(make_app(store, **options)))
            return stack.enter_context(client_of(url))

        yield serve
        (folder / "go").touch()


@pytest.fixture
def ada(serve):
    return serve()
