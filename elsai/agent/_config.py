"""The options of the loop."""

from collections.abc import Mapping

from attrs import field, frozen

from elsai.core.limits import merge_limits
from elsai.core.retry import ModelRetryStrategy
from elsai.errors import ConfigError
from elsai.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor


def _checked(limits: Mapping[str, int | None] | None) -> Mapping[str, int | None] | None:
    return None if limits is None else merge_limits(limits)


@frozen(kw_only=True)
class AgentConfig:
    """`retry_strategy=None` turns retries off. `limits` caps turns, total_tokens and output_tokens."""

    retry_strategy: ModelRetryStrategy | None = ModelRetryStrategy()
    tool_executor: ConcurrentToolExecutor | SequentialToolExecutor = ConcurrentToolExecutor()
    limits: Mapping[str, int | None] | None = field(default=None, converter=_checked)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.retry_strategy, ModelRetryStrategy | None):
            raise ConfigError(
                f"retry_strategy must be ModelRetryStrategy(...) or None, not {self.retry_strategy!r}."
            )
        if not isinstance(self.tool_executor, ConcurrentToolExecutor | SequentialToolExecutor):
            raise ConfigError(
                "tool_executor must be ConcurrentToolExecutor() or SequentialToolExecutor(), "
                f"not {self.tool_executor!r}."
            )
