"""The one async loop: decide, append, commit, publish, perform. It is private to elsai.

The rest of the package uses only the names below, those of `marks`, and those of `flow`, `workflow`, `tree`,
`sampling`, `schedule` and `cron`, which most programs never load. Only the rehearsal, in `elsai.replay`,
reaches further. To read it, start with `session`, then `runner`.
"""

from typing import TYPE_CHECKING

from elsai._util.lazy import lazy
from elsai.core.loop.stopping import StopRequest
from elsai.runtime.background import BackgroundRuns, Run
from elsai.runtime.definition.agent import AgentDefinition, Member
from elsai.runtime.definition.commands import CancelIdle, Command, Invoke, Resume, resume_for
from elsai.runtime.definition.from_context import FromContext, checked_function, write_prompt
from elsai.runtime.definition.prices import require_prices
from elsai.runtime.definition.seed import Seed
from elsai.runtime.effects.hook_runner import CUT_OFF, StreamedReplyError
from elsai.runtime.effects.subagent.tool import AgentOptions, AgentTool
from elsai.runtime.log.child_logs import MAX_TAKEOVERS, count_resumes_in_vain, open_child_logs, parent_log_of
from elsai.runtime.log.writer import log_exists_error
from elsai.runtime.meters.in_flight import CallsInFlight, Reservation, Room
from elsai.runtime.meters.meter import Billed, Meter
from elsai.runtime.output.subscriptions import Subscribers, Subscription, labels_at
from elsai.runtime.run_handle import RunHandle
from elsai.runtime.session import Session, open_without_agent
from elsai.runtime.session_state import SessionState
from elsai.runtime.trials import as_a_trial, in_mode, is_in_a_trial

if TYPE_CHECKING:
    from elsai.runtime.definition.budget import Budget
    from elsai.runtime.effects.answers import answer_events
    from elsai.runtime.log.forks import adopted_by, copy_log, fork_log
    from elsai.runtime.sending import Sender, Terms
else:
    __getattr__, __dir__ = lazy(
        __name__,
        Budget="definition.budget",
        Sender="sending",
        Terms="sending",
        adopted_by="log.forks",
        answer_events="effects.answers",
        copy_log="log.forks",
        fork_log="log.forks",
    )

__all__ = [
    "CUT_OFF",
    "MAX_TAKEOVERS",
    "AgentDefinition",
    "AgentOptions",
    "AgentTool",
    "BackgroundRuns",
    "Billed",
    "Budget",
    "CallsInFlight",
    "CancelIdle",
    "Command",
    "FromContext",
    "Invoke",
    "Member",
    "Meter",
    "Reservation",
    "Resume",
    "Room",
    "Run",
    "RunHandle",
    "Seed",
    "Sender",
    "Session",
    "SessionState",
    "StopRequest",
    "StreamedReplyError",
    "Subscribers",
    "Subscription",
    "Terms",
    "adopted_by",
    "answer_events",
    "as_a_trial",
    "checked_function",
    "copy_log",
    "count_resumes_in_vain",
    "fork_log",
    "in_mode",
    "is_in_a_trial",
    "labels_at",
    "log_exists_error",
    "open_child_logs",
    "open_without_agent",
    "parent_log_of",
    "require_prices",
    "resume_for",
    "write_prompt",
]
