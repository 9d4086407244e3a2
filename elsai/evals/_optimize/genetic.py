"""Has `gepa` choose which prompt to rewrite, on which cases, and which rewrites are worth a full test.

It is synchronous, so it runs in a thread. It only decides: all that costs money is done on the caller's task,
where a cancel reaches it. Its choices are seeded, so given the same scores, a resume retraces them.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol

from elsai.errors import missing_extra_error

try:
    from gepa.api import optimize
    from gepa.core.adapter import EvaluationBatch
    from gepa.strategies.instruction_proposal import InstructionProposalSignature
except ImportError:
    raise missing_extra_error("optimize", "Optimizing a prompt") from None

_KEY = "system_prompt"


class Landscape(Protocol):
    """What is searched. Cases go by their indexes."""

    async def scores(self, prompt: str, cases: Sequence[int]) -> list[float]:
        """Give a prompt's score on each of these."""

    async def rewrite(self, prompt: str, cases: Sequence[int]) -> str:
        """Give a new prompt that is to do better on cases like these, or else nothing."""

    def is_over(self) -> bool:
        """Whether to begin no further round."""


class _Abandoned(BaseException):
    """Ends the thread. `gepa` would take an ordinary exception for one bad round, and go on."""


def prompt_in(reply: str) -> str:
    """Give what a reply has between lines of backticks, or else all of it."""
    return InstructionProposalSignature.output_extractor(reply)["new_instruction"]


async def search(landscape: Landscape, first_prompt: str, cases: int) -> None:
    """Search until it is over, or the landscape raises."""
    adapter = _Adapter(landscape)
    thread = threading.Thread(
        target=adapter.run, args=(first_prompt, cases), name="elsai-search", daemon=True
    )
    thread.start()
    try:
        while (work := await adapter.requests.get()) is not None:
            adapter.answers.put(await work())
    finally:
        adapter.answers.put(_Abandoned())


class _Adapter:
    """The landscape, as `gepa` calls it from its thread."""

    def __init__(self, landscape: Landscape) -> None:
        self.requests: asyncio.Queue[Callable[[], Awaitable[object]] | None] = asyncio.Queue()
        self.answers: SimpleQueue[Any] = SimpleQueue()
        self._landscape = landscape
        self._loop = asyncio.get_running_loop()

    def run(self, first_prompt: str, cases: int) -> None:
        adapter: Any = self
        try:
            optimize(
                {_KEY: first_prompt},
                trainset=list(range(cases)),
                adapter=adapter,
                stop_callbacks=lambda gepa_state: self._landscape.is_over(),
                logger=self,
                track_best_outputs=False,
            )
            self._request(None)
        except _Abandoned:
            pass
        except Exception as error:
            self._request(partial(_raise, error))

    def evaluate(self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False) -> object:
        scores = self._ask(partial(self._landscape.scores, candidate[_KEY], batch))
        return EvaluationBatch(outputs=batch, scores=scores, trajectories=batch)

    def make_reflective_dataset(self, candidate: object, batch: Any, components: object) -> object:
        return {_KEY: [{"case": case} for case in batch.trajectories]}

    def propose_new_texts(
        self, candidate: dict[str, str], dataset: Mapping[str, Any], components: object
    ) -> dict[str, str]:
        cases = [record["case"] for record in dataset[_KEY]]
        prompt = self._ask(partial(self._landscape.rewrite, candidate[_KEY], cases))
        return {_KEY: prompt} if prompt else {}

    def log(self, message: str) -> None:
        """Drop what it would print, which has whole prompts in it."""

    def _ask(self, work: Callable[[], Awaitable[object]]) -> Any:
        self._request(work)
        answer = self.answers.get()
        if isinstance(answer, _Abandoned):
            raise answer
        return answer

    def _request(self, work: Callable[[], Awaitable[object]] | None) -> None:
        with suppress(RuntimeError):  # the loop has closed, and so the search has been abandoned
            self._loop.call_soon_threadsafe(self.requests.put_nowait, work)


async def _raise(error: Exception) -> None:
    raise error
