"""When to try a failed model call again, and after how long."""

from attrs import frozen

from elsai.core.model import Failure
from elsai.core.options import check_count, check_seconds


@frozen
class ModelRetryStrategy:
    """Exponential backoff. `max_attempts` counts every try of one model call."""

    max_attempts: int = 6
    initial_delay: float = 4.0
    max_delay: float = 240.0

    def __attrs_post_init__(self) -> None:
        check_count("max_attempts", self.max_attempts)
        check_seconds("initial_delay", self.initial_delay, zero=True)
        check_seconds("max_delay", self.max_delay, zero=True)


def may_retry(strategy: ModelRetryStrategy, failure: Failure, failures: int) -> bool:
    return (
        failure.kind in ("throttled", "transient")
        and failures < strategy.max_attempts
        and (failure.retry_after or 0) <= strategy.max_delay
    )


def backoff(strategy: ModelRetryStrategy, failure: Failure, failures: int, jitter: float) -> float:
    """Seconds to wait after this many failures in a row. `jitter` is between 0 and 1."""
    doubled = strategy.initial_delay * 2.0 ** min(failures - 1, 64)
    return float(min(max(doubled * (1 + jitter / 4), failure.retry_after or 0), strategy.max_delay))
