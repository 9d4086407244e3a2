"""One try of one model call."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import TYPE_CHECKING

from elsai.core.data.frozen import FrozenDict, escape_surrogates, validate_and_freeze
from elsai.core.data.messages import PARAGRAPH_BREAK, text_message
from elsai.core.data.metrics import DOLLAR_DIGITS, add_costs
from elsai.core.data.model import (
    Charge,
    Failure,
    Fallback,
    ModelRequest,
    ModelResponse,
    ReasoningDelta,
    ServiceToolDelta,
    TextDelta,
    ToolUseDelta,
    Usage,
)
from elsai.core.data.prices import is_an_amount
from elsai.core.data.reply import freeze_reply, freeze_usage
from elsai.core.data.tool_names import renamed
from elsai.core.events import AfterModelCallEvent
from elsai.errors import ConfigError, ModelError
from elsai.models._model import MemberResponse, Model, ended_early, model_name, read_stream
from elsai.models._pricing import Pricing, guess_usage
from elsai.runtime.meters.meter import Meters
from elsai.runtime.output.outlet import Outlet
from elsai.runtime.output.stream import MAX_BUFFERED_ITEMS
from elsai.runtime.stop import StopSignal

if TYPE_CHECKING:
    from elsai.tools._partial_answer import PartialAnswer

# What a result or a listing says of a run that did not finish. From a model, it would be taken for that.
_RESERVED_STOP_REASONS = frozenset(
    {
        "",
        "cancelled",
        "interrupt",
        "suspended",
        "unfinished",
        "paused",
        "sleeping",
        "rewound",
        "running",
        "abandoned",
    }
)


def milliseconds_since(start: float) -> float:
    """Give the time since a reading of `perf_counter`, to the microsecond."""
    return int((perf_counter() - start) * 1e6) / 1e3


class ModelCall:
    """Reads a model's stream, passes its deltas on, and gives the event that says how it went.

    `own_names` are those of the tools that the model knows by another name.
    """

    def __init__(
        self,
        model: Model,
        request: ModelRequest,
        own_names: Mapping[str, str],
        stop: StopSignal,
        outlet: Outlet,
        pricing: Pricing,
        *,
        needs_estimate: bool,
    ) -> None:
        self._model = model
        self._request = request
        self._own_names = own_names
        self._stop = stop
        self._outlet = outlet
        self._pricing = pricing
        self._needs_estimate = needs_estimate
        self._response: ModelResponse | None = None
        self._text: list[str] = []
        self._is_break_due = False  # a service's own tool has come since the last text
        self._other_characters = 0  # of reasoning and arguments, from the model that is streaming
        self._wasted_characters: tuple[int, ...] = ()  # from each model that gave output, and then failed
        self._fallbacks: tuple[Fallback, ...] = ()
        self._partial = None if request.output_schema is None else _partial_answer(request.output_schema)
        self._started = perf_counter()

    async def run(self, meters: Meters | None = None) -> None:
        """Read the model's stream to its end, or until the run is asked to stop.

        The `meters` hear if the run's own reader holds it up.
        """
        stop = self._stop
        outlet = self._outlet
        stream = outlet.stream
        partial = self._partial
        async with read_stream(self._model, self._request) as items:
            async for item in items:
                if type(item) is TextDelta and isinstance(item.text, str):
                    if self._is_break_due and item.text:
                        self._put_paragraph_break()
                    self._text.append(item.text)
                    outlet.put_text(item.text)
                    if partial is not None:
                        partial.add(item.text)
                        self._show_answer_so_far(partial, is_last=False)
                else:
                    self._take(item)
                if stream is not None and len(stream.items) >= MAX_BUFFERED_ITEMS:
                    if meters is not None:
                        meters.note_that_the_reader_lags()
                    await stream.wait_for_reader()
                if stop.request:
                    return
        if self._response is None:
            raise ended_early(self._model)

    @property
    def has_streamed(self) -> bool:
        """Whether any piece of the reply has gone to the outlet."""
        return self._output_characters() > 0

    def reply_event(self) -> AfterModelCallEvent | None:
        """Give the event of the reply, or `None` if the call was stopped before it came."""
        response = self._response
        if response is None:
            return None
        name = model_name(self._model)
        try:
            message = freeze_reply(response.message)
            usage = freeze_usage(response.usage)
            _check_labels(response)
        except ConfigError as error:
            raise ModelError(f"{name} gave a malformed reply: {error}") from None
        has_cursor = response.cursor and getattr(self._model, "stateful", False)
        cost, estimate = self._bill(usage)
        return AfterModelCallEvent(
            message=renamed(message, self._own_names) if self._own_names else message,
            stop_reason=escape_surrogates(response.stop_reason),
            usage=usage,
            latency_ms=milliseconds_since(self._started),
            model_id=escape_surrogates(response.model_id) if response.model_id else name,
            cursor=validate_and_freeze(response.cursor, "The cursor") if has_cursor else None,
            fallbacks=self._fallbacks,
            cost=cost,
            estimate=estimate,
        )

    def failure_event(self, error: Exception) -> AfterModelCallEvent:
        """Give the event of a call that failed."""
        cost, estimate = self._bill(None)
        return AfterModelCallEvent(
            stop_reason="error",
            latency_ms=milliseconds_since(self._started),
            model_id=model_name(self._model),
            error=Failure.of(error),
            fallbacks=self._fallbacks,
            cost=cost,
            estimate=estimate,
        )

    def cancelled_event(self) -> AfterModelCallEvent:
        """Give the event of a call that was cancelled, which keeps the text so far."""
        text = "".join(self._text)
        cost, estimate = self._bill(None)
        return AfterModelCallEvent(
            message=text_message("assistant", text) if text.strip() else None,
            stop_reason="cancelled",
            latency_ms=milliseconds_since(self._started),
            model_id=model_name(self._model),
            fallbacks=self._fallbacks,
            cost=cost,
            estimate=estimate,
        )

    def _take(self, item: object) -> None:
        """Deal with anything but a text delta."""
        if isinstance(item, ModelResponse):
            self._response = item
            if self._partial is not None:
                self._show_answer_so_far(self._partial, is_last=True)
        elif isinstance(item, Fallback):
            self._fallbacks += (item,)
            if characters := self._output_characters():
                self._wasted_characters += (characters,)
            self._text.clear()
            self._is_break_due = False
            self._other_characters = 0
            self._outlet.reset()
            self._start_answer_over()
        elif isinstance(item, ReasoningDelta):
            self._other_characters += len(str(item.text))
            self._outlet.put_piece({"reasoning": item.text})
        elif isinstance(item, ToolUseDelta):
            own_name = self._own_names.get(item.name, item.name)
            tool_use = {"toolUseId": item.tool_use_id, "name": own_name, "input": item.input}
            self._other_characters += len(str(item.input)) or 1
            self._outlet.put_piece({"current_tool_use": tool_use})
        elif isinstance(item, ServiceToolDelta):
            self._other_characters += 1  # so that the call does not count as free if it now fails
            self._is_break_due = any(self._text)
            self._take_back_answer()
            self._start_answer_over()
        elif type(item) is TextDelta:
            raise ModelError(f"{model_name(self._model)} yielded a TextDelta that is not text.")
        else:
            name = model_name(self._model)
            raise ModelError(f"{name} yielded {item!r:.60}, not a delta or a ModelResponse.")

    def _put_paragraph_break(self) -> None:
        """Pass on the break that `text_of` has here, so that the pieces add up to the reply's text."""
        self._is_break_due = False
        self._text.append(PARAGRAPH_BREAK)
        self._outlet.put_text(PARAGRAPH_BREAK)

    def _show_answer_so_far(self, partial: "PartialAnswer", *, is_last: bool) -> None:
        if self._outlet.is_read:
            for value in partial.news(is_last=is_last):
                self._outlet.put_piece({"partial": value})

    def _take_back_answer(self) -> None:
        """What looked like the answer only led up to a service's tool. A reset would drop its text too."""
        if self._partial is not None:
            for value in self._partial.blank():
                self._outlet.put_piece({"partial": value})

    def _start_answer_over(self) -> None:
        if self._partial is not None:
            self._partial.start_over()

    def _output_characters(self) -> int:
        return sum(map(len, self._text)) + self._other_characters

    def _bill(self, usage: Usage | None) -> tuple[float | None, float | None]:
        """Give the call's cost, and if that is unknown, the estimate that a cost limit is to be charged.

        `usage` is that of its reply, or `None` if it has no reply that counts.
        """
        response = self._response
        is_answered = response is not None and usage is not None
        of_the_answer = self._cost_of(response, usage) if response is not None and usage is not None else 0.0
        uncounted = self._wasted_characters
        if not is_answered and (response is not None or self._output_characters()):
            uncounted += (self._output_characters(),)

        if of_the_answer is not None and (not uncounted or self._pricing.is_free(self._model)):
            return of_the_answer, None
        return None, self._estimate(of_the_answer, usage, uncounted) if self._needs_estimate else None

    def _estimate(self, of_the_answer: float | None, usage: Usage | None, uncounted: Sequence[int]) -> float:
        """Guess a cost. `uncounted` has the characters of each output that came with no usage."""
        guesses = [Charge(guess_usage(self._request, characters)) for characters in uncounted]
        response = self._response
        if of_the_answer is None and response is not None:
            if usage is not None and usage.get("totalTokens"):
                guesses += [Charge(usage)] if response.charges is None else response.charges
            else:
                guesses.append(Charge(guess_usage(self._request, len(str(response.message)))))
        estimates = [self._pricing.estimate(self._model, guess) for guess in guesses]
        return round((of_the_answer or 0) + sum(estimates), DOLLAR_DIGITS)

    def _cost_of(self, response: ModelResponse, usage: Usage) -> float | None:
        if response.cost is not None:
            return float(response.cost)
        answerer = response.member if isinstance(response, MemberResponse) else self._model
        if response.charges is None:
            return self._pricing.cost_of_charge(answerer, Charge(usage), response.model_id)
        dollars: float | None = 0.0
        for charge in response.charges:
            dollars = add_costs(dollars, self._pricing.cost_of_charge(answerer, charge, response.model_id))
        return dollars


def _partial_answer(schema: FrozenDict) -> "PartialAnswer":
    from elsai.tools._partial_answer import PartialAnswer

    return PartialAnswer(schema)


def _check_labels(response: ModelResponse) -> None:
    for label in (response.stop_reason, response.model_id or "", response.cursor or ""):
        if not isinstance(label, str):
            raise ConfigError("stop_reason, model_id and cursor must be text")
    if response.cost is not None and not is_an_amount(response.cost):
        raise ConfigError(f"cost must be a number of dollars, not {response.cost!r:.40}")
    if response.stop_reason in _RESERVED_STOP_REASONS:
        raise ConfigError(
            f"stop_reason cannot be {response.stop_reason!r}, which only the loop may say of a run. "
            "Give 'end_turn', 'tool_use' or 'max_tokens', or raise ModelError."
        )
