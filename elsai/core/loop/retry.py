"""Retrying: the wait between a failed model call and the next try.

The end of the wait is in the log, so a resumed run waits only for what is left of it.
"""

from datetime import datetime, timedelta

from msgspec import Struct, field

from elsai.core import events as e
from elsai.core.data.model import Failure
from elsai.core.data.policy import Policy
from elsai.core.data.retry import may_retry
from elsai.core.effects import Pause, PlanRetry, Step
from elsai.core.loop.common import CommonState, end_broken_off, end_with_failure


class RetryProgress(Struct, gc=False):
    """The failures of the model call that is being tried."""

    last_failure: Failure | None = None
    """A failure that is yet to be retried or given up on."""
    failed_attempts: int = 0
    """Failed tries in a row. Summaries keep a count of their own."""
    retry_at: datetime | None = None


class RetryState(CommonState):
    """The state, as far as retrying needs it."""

    retry: RetryProgress = field(default_factory=RetryProgress)


# Evolve


def on_before_retry(state: RetryState, event: e.BeforeRetryEvent) -> None:
    """Begin the wait."""
    if state.retry.last_failure is None:
        raise ValueError("no model call has failed")
    state.retry.retry_at = event.time + timedelta(seconds=event.delay)
    state.retry.last_failure = None
    state.current.tally.retries += 1


def on_after_retry(state: RetryState, event: e.AfterRetryEvent) -> None:
    """End the wait."""
    state.retry.retry_at = None


# Decide


def decide(state: RetryState, policy: Policy) -> Step:
    """Wait until the next try is due."""
    if state.ending.is_broken_off:
        return end_broken_off(state)
    if state.retry.retry_at is None:  # a fork does not wait out its source's backoff
        return e.AfterRetryEvent()
    return Pause()


def retry_or_fail(failure: Failure, failed_attempts: int, policy: Policy) -> Step:
    """Plan another try of a failed model call if the policy allows one, and else end the invocation."""
    if policy.retry is not None and may_retry(policy.retry, failure, failed_attempts):
        return PlanRetry(policy.retry, failure, failed_attempts)
    return end_with_failure(failure)
