"""When to try a failed model call or tool call again, and after how long."""

from attrs import field, frozen

from elsai.core.data.by_fields import ByFields
from elsai.core.data.durations import Duration, seconds_of
from elsai.core.data.model import Failure
from elsai.core.data.options import check_count
from elsai.errors import ConfigError


def _initial_delay(duration: Duration) -> float:
    return seconds_of("initial_delay", duration)


def _max_delay(duration: Duration) -> float:
    return seconds_of("max_delay", duration)


def _exception_types(given: type[Exception] | tuple[type[Exception], ...]) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not (kinds and all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds)):
        raise ConfigError(f"on is a type of exception, or a tuple of them, not {given!r:.60}.")
    return kinds


@frozen(eq=False, repr=False)
class Backoff(ByFields):
    """How often to try, and how long to wait between tries. Each delay is about twice the last."""

    max_attempts: int = 6
    initial_delay: float = field(default=4.0, converter=_initial_delay)
    max_delay: float = field(default=240.0, converter=_max_delay)

    def __attrs_post_init__(self) -> None:
        check_count("max_attempts", self.max_attempts)


@frozen(eq=False, repr=False)
class ModelRetryStrategy(Backoff):
    """Exponential backoff. `max_attempts` counts every try of one model call.

    The wait doubles, with up to 25% jitter. A server's hint is a floor, and one past `max_delay` fails at
    once.
    """


@frozen(eq=False, repr=False)
class ToolRetryStrategy(Backoff):
    """Exponential backoff for a tool that raises one of the exceptions in `on`.

    `max_attempts` counts every try of one tool call, and all have one idempotency key. A try that the tool's
    `timeout` ends counts as a `TimeoutError`.

    If the tries run out, and one timed out or was lost in a crash, the call's outcome is unknown. What a try
    writes to `agent.state` before it raises is logged, and the next try sees it.
    """

    on: tuple[type[Exception], ...] = field(default=(Exception,), converter=_exception_types, kw_only=True)


def may_retry(strategy: ModelRetryStrategy, failure: Failure, failed_attempts: int) -> bool:
    """Whether a model call that has failed this many times in a row gets another try."""
    may_pass = failure.kind in ("throttled", "transient")
    has_attempts_left = failed_attempts < strategy.max_attempts
    wait_is_bearable = (failure.retry_after or 0) <= strategy.max_delay
    return may_pass and has_attempts_left and wait_is_bearable


def may_retry_tool(strategy: ToolRetryStrategy, error: BaseException, failed_attempts: int) -> bool:
    """Whether a tool call that has failed this many times gets another try."""
    return isinstance(error, strategy.on) and failed_attempts < strategy.max_attempts


def backoff(strategy: Backoff, failure: Failure, failed_attempts: int, jitter: float) -> float:
    """Give the seconds to wait after this many failures in a row. `jitter` is between 0 and 1."""
    doublings = min(failed_attempts - 1, 64)  # more would overflow, and change nothing
    delay = strategy.initial_delay * 2.0**doublings * (1 + jitter / 4)
    delay = max(delay, failure.retry_after or 0)
    return float(min(delay, strategy.max_delay))
