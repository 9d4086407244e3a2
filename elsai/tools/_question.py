"""The target of a workflow's `ask`."""

from typing import Any

from elsai.core.data.durations import optional_seconds
from elsai.core.data.frozen import FrozenDict
from elsai.tools._output import OutputShape
from elsai.tools._tool import BaseTool


class QuestionTool(BaseTool):
    """A person gives its result, so there is nothing to run. With no `output`, that is yes or no."""

    timing = "timeout"

    def __init__(self, output: OutputShape | None) -> None:
        super().__init__("ask", "Ask a person.", {"type": "object"})
        self._output = output

    def input_for(self, question: str, timeout: float | None) -> FrozenDict:
        """Give the input of a call, which has all that it takes to check an answer in another process."""
        arguments: dict[str, Any] = {"question": question}
        if self._output is not None:
            arguments["schema"] = self._output.schema
        if timeout is not None:
            arguments["timeout"] = timeout
        return FrozenDict(arguments)

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """Let a hook reword the question or give it another timeout, and change nothing else."""
        question = arguments.get("question")
        timeout = optional_seconds("its timeout", arguments.get("timeout"))
        if not isinstance(question, str) or arguments != self.input_for(question, timeout):
            raise ValueError("only its `question` can be changed, to other text, and its `timeout`")
        return arguments

    def read(self, answer: Any) -> Any:
        """Give the value that an answer stands for, or raise `ValueError`."""
        if self._output is not None:
            return self._output.read(answer)
        if not isinstance(answer, bool):
            raise ValueError(f"expected true or false, not {answer!r:.60}")
        return answer
