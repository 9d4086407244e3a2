"""One thin workflow a log. It holds a session id and never content, and it ends when the log can rest."""

import hashlib
import re
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig

from elsai.errors import ConfigError, ElsaiError

DRIVE = "elsai.drive"
HEARTBEAT_TIMEOUTS: dict[str, float] = {}  # by task queue; a replay does not compare timeouts

_MAX_ROUNDS = 200
_MAX_HISTORY = 200  # events; no workflow is cached, so each of its tasks replays them all
# Attempts are unlimited, because a frozen worker's open polls can use up several. The log counts poison.
_RETRIES = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=30))


@workflow.defn(name="elsai.log", sandboxed=False)
class LogWorkflow:
    """Has a worker take the log, again and again, until one says that it can rest."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        """Hear that there is something new in the inbox."""
        self._woken = True

    @workflow.run
    async def run(self, session_id: str) -> None:
        """Go on until the log can rest, and start afresh before the workflow's history grows long."""
        for _ in range(_MAX_ROUNDS):
            self._woken = False
            wait: float | None = await workflow.execute_activity(
                DRIVE,
                session_id,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=HEARTBEAT_TIMEOUTS[workflow.info().task_queue]),
                retry_policy=_RETRIES,
            )
            if wait is None and not self._woken:
                return
            if wait:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=wait)
            is_long = workflow.info().get_current_history_length() > _MAX_HISTORY
            if is_long and workflow.patched("short-history"):  # older workers' histories must still replay
                break
        workflow.continue_as_new(session_id)


def queue_of(agent: object) -> str:
    """Name the task queue of the agent that has this name."""
    if not (isinstance(agent, str) and 0 < len(agent) <= 200 and agent.isprintable()):
        raise ConfigError(f"Workers find an agent by its name, and {agent!r:.60} is not one.")
    return f"elsai-{agent}"


def workflow_of(agent: str, session_id: str) -> str:
    """Name a log's workflow. An id that is long or unusual is hashed."""
    is_plain = re.fullmatch(r"[\w-]{1,63}", session_id, re.ASCII)
    log = session_id if is_plain else hashlib.sha256(session_id.encode()).hexdigest()
    return f"{queue_of(agent)}/{log}"


async def connect(temporal: str | Client) -> Client:
    """Connect to Temporal. The namespace, TLS and an API key come from its own variables and profile."""
    if isinstance(temporal, Client):
        return temporal
    options: dict[str, Any] = {**ClientConfig.load_client_connect_config(), "target_host": temporal}
    try:
        return await Client.connect(**options)
    except (RuntimeError, ValueError) as error:
        raise ElsaiError(f"Could not reach Temporal at {temporal}: {error}") from None
