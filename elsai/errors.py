"""Every error that elsai raises."""

from collections.abc import Sequence
from typing import Any

__all__ = [
    "ConcurrencyError",
    "ConfigError",
    "ConflictError",
    "ContextOverflowError",
    "ElsaiError",
    "ExpiredError",
    "LogFormatError",
    "ModelError",
    "ModelThrottledError",
    "ModelTransientError",
    "OutputError",
    "StepError",
    "StoreError",
    "UndeliveredError",
    "UnfinishedError",
]


class ElsaiError(Exception):
    """The base of all elsai's errors."""


class ConfigError(ElsaiError, ValueError):
    """An argument, an option or an agent file is wrong."""


class ConcurrencyError(ElsaiError):
    """Someone else is running this conversation. Nothing was changed."""


class UndeliveredError(ConcurrencyError):
    """A log has events that a durable subscriber has yet to get, so nothing was deleted."""


class UnfinishedError(ElsaiError):
    """The last invocation is paused or was cut off: resume or cancel it first."""


class OutputError(ElsaiError):
    """The model gave no acceptable answer, or there is no typed output to read."""


class StepError(ElsaiError):
    """A workflow's step failed, was denied or has an unknown outcome.

    `step` is its name. `outcome` is that of its `AfterToolCallEvent`, such as "ran", "denied" or "unknown".

    On a retry, a denied step is asked about again, and a failed agent goes on in its own log. To say that a
    step with an unknown outcome did take effect, answer with `Respond(value)`.
    """

    def __init__(self, message: str = "", *, step: str = "", outcome: str = "") -> None:
        super().__init__(message)
        self.step = step
        self.outcome = outcome


class ExpiredError(StepError):
    """A workflow's question got no answer in time, or its wait got no signal."""


class TakeoverError(ConfigError):
    """This agent cannot go on with an unfinished log. The log, and any that waits for it, stays resumable."""


class NoLogError(ConfigError):
    """There is no such log, and only a prompt creates one."""


class NoInvocationError(ConfigError):
    """A signal was sent to a log that has no invocation under way, and none queued."""


class TooLateError(ConfigError):
    """An answer came after its question had expired."""


class KeyReusedError(ConfigError):
    """An idempotency key came again, with other content."""


class LogFormatError(ElsaiError):
    """A log is damaged, breaks the machine's rules or comes from a newer release.

    From `read_log`, `events` holds what came before the fault.
    """

    events: Sequence[Any] = ()
    _needs_upgrade = False


class StoreError(ElsaiError):
    """A store could not be read or written."""


class ConflictError(StoreError):
    """Another writer has taken the log over."""


class ModelError(ElsaiError):
    """A model call failed. Only its subclasses are retried or recovered from.

    `retry_after` is the wait that the server asked for, in seconds.
    """

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ModelThrottledError(ModelError):
    """The service asked for fewer requests."""


class ModelTransientError(ModelError):
    """A server fault, a timeout, a lost connection or a stream that ended early."""


class ContextOverflowError(ModelError):
    """The request is too long for the model."""


def newer_format_error(message: str) -> LogFormatError:
    """The error for a log that is sound, but in a format that only a newer release reads."""
    error = LogFormatError(message)
    error._needs_upgrade = True  # noqa: SLF001
    return error


def needs_upgrade(error: LogFormatError) -> bool:
    """Whether a newer release could read the log."""
    return error._needs_upgrade  # noqa: SLF001


def missing_extra_error(extra: str, feature: str) -> ConfigError:
    """The error for a feature whose packages are not installed. Private, like all outside `__all__`."""
    return ConfigError(
        f"{feature} needs the '{extra}' extra. Reinstall with it; in a clone: pip install '.[{extra}]'"
    )
