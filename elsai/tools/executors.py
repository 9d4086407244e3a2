"""How the tool calls of one reply are run."""

from attrs import frozen

from elsai.core.data.by_fields import ByFields
from elsai.core.data.options import check_count

__all__ = ["ConcurrentToolExecutor", "SequentialToolExecutor"]


@frozen(eq=False, repr=False)
class ConcurrentToolExecutor(ByFields):
    """All at once, or at most `max_concurrency` at a time."""

    max_concurrency: int | None = None

    def __attrs_post_init__(self) -> None:
        if self.max_concurrency is not None:
            check_count("max_concurrency", self.max_concurrency)


@frozen(eq=False, repr=False)
class SequentialToolExecutor(ByFields):
    """One at a time, in request order. One that waits for a person holds up those after it."""
