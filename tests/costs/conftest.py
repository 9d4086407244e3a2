import pytest

from elsai.runtime.effects.call_observers import CALL_OBSERVERS


@pytest.fixture(autouse=True)
def without_observers():
    """An earlier test may have set up tracing, which then hears of every call in this process."""
    observers = CALL_OBSERVERS.copy()
    CALL_OBSERVERS.clear()
    yield
    CALL_OBSERVERS[:] = observers
