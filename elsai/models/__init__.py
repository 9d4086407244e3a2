"""Models: the protocol, what passes through it, and the built-in providers.

Every hosted provider takes `timeout`, the longest silence, `connect_timeout` and `total_timeout`, which are
300, 10 and 3,600 seconds by default. A function for `api_key` is called for each request. `None` in `params`
removes a field, and `tools` there join the agent's.

With `structured_output`, the prompt alone still asks for a schema that is no object, has a free-form part, or
for Claude is recursive. So it does in a request with tools, except on OpenAI, Azure, Anthropic and Bedrock.
DeepSeek is only held to JSON as such.
"""

from typing import TYPE_CHECKING

from elsai._util.lazy import lazy
from elsai.core.data.model import (
    ModelRequest,
    ModelResponse,
    ReasoningDelta,
    TextDelta,
    ToolSpec,
    ToolUseDelta,
)
from elsai.models._model import Model

if TYPE_CHECKING:
    from elsai.models._anthropic import AnthropicModel
    from elsai.models._bedrock import BedrockModel
    from elsai.models._fallback import FallbackModel
    from elsai.models._local import LocalModel
    from elsai.models._openai import OpenAIModel
    from elsai.models._responses import OpenAIResponsesModel
    from elsai.models._vertex import VertexModel
else:
    __getattr__, __dir__ = lazy(
        __name__,
        AnthropicModel="_anthropic",
        BedrockModel="_bedrock",
        FallbackModel="_fallback",
        LocalModel="_local",
        OpenAIModel="_openai",
        OpenAIResponsesModel="_responses",
        VertexModel="_vertex",
    )

__all__ = [
    "AnthropicModel",
    "BedrockModel",
    "FallbackModel",
    "LocalModel",
    "Model",
    "ModelRequest",
    "ModelResponse",
    "OpenAIModel",
    "OpenAIResponsesModel",
    "ReasoningDelta",
    "TextDelta",
    "ToolSpec",
    "ToolUseDelta",
    "VertexModel",
]
