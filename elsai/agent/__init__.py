"""The agent and its configuration."""

from typing import TYPE_CHECKING

from elsai._util.lazy import lazy
from elsai.agent._agent import Agent
from elsai.agent._config import AgentConfig
from elsai.core.data.metrics import Metrics, ModelMetrics, ToolMetrics
from elsai.core.data.prices import Price
from elsai.core.data.retry import ModelRetryStrategy
from elsai.core.data.user_state import AgentState
from elsai.core.interrupt import Interrupt
from elsai.core.result import AgentResult
from elsai.runtime import Run, Subscription

if TYPE_CHECKING:
    from elsai.agent._submission import Submission
    from elsai.runtime import Budget
else:
    __getattr__, __dir__ = lazy(__name__, Budget=".runtime", Submission="_submission")

__all__ = [
    "Agent",
    "AgentConfig",
    "AgentResult",
    "AgentState",
    "Budget",
    "Interrupt",
    "Metrics",
    "ModelMetrics",
    "ModelRetryStrategy",
    "Price",
    "Run",
    "Submission",
    "Subscription",
    "ToolMetrics",
]
