"""Deliveries wait too, so they share those tests' clock and stores."""

from tests.waiting.conftest import clock, local_store  # noqa: F401
