"""The built-in graders that need no model."""

import re
from typing import Any

from elsai._util.folding import folded
from elsai._util.text import brief
from elsai.core.result import AgentResult, has_output
from elsai.errors import ConfigError
from elsai.evals._actions import ToolCall, answer_in, is_same
from elsai.evals._matching import has_whole
from elsai.evals._recording import is_a_miss
from elsai.evals._sandbox import NoScore
from elsai.evals._trial import Score, Trial, results_to_search
from elsai.tools._results import json_form

_PASS = Score(1)
_ESCAPED_SPACE = re.compile(r"\\[nrt]")


def _checked_text(what: str, text: object) -> str:
    if not (isinstance(text, str) and folded(text).strip()):
        raise ConfigError(f"{what} must be text that is not blank, not {text!r:.60}.")
    return text


def _described(trial: Trial) -> str:
    """Say what the last answer was, and how the run ended if it was cut short."""
    ending = "" if trial.result.stop_reason == "end_turn" else f" ({trial.result.stop_reason})"
    others = " or the one before it" if len(results_to_search(trial)) > 1 else ""
    return f"{brief(answer_in(trial.result.message))!r}{ending}{others}"


class Contains:
    """Passes if the last answer has this text in it, in any case and form, as whole words and numbers.

    A number goes by its value, so "1042" is in "$1,042.00" and "42" is not. Scripts that put no space between
    words match anywhere, and with `whole=False` all text does.
    """

    def __init__(self, text: str, *, whole: bool = True) -> None:
        self._text = _checked_text("What an answer is to contain", text)
        self._whole = whole

    def __call__(self, trial: Trial) -> Score:
        """Grade a trial."""
        results = results_to_search(trial)
        is_a_part = any(folded(self._text) in folded(answer_in(each.message)) for each in results)
        is_found = any(map(self._is_whole_in, results)) if self._whole else is_a_part
        if is_found:
            return _PASS
        how = "is only part of a word or a number" if is_a_part else "is not"
        return Score(0, f"{brief(self._text)!r} {how} in the answer {_described(trial)}.")

    def _is_whole_in(self, result: AgentResult[Any]) -> bool:
        """A typed answer is JSON, in which the escape for a line break would join the next word."""
        answer = answer_in(result.message)
        if has_whole(answer, self._text):
            return True
        return has_output(result) and has_whole(_ESCAPED_SPACE.sub(" ", answer), self._text)


class Equals:
    """Passes if the typed answer is this value, or the last answer is this text but for space around it."""

    def __init__(self, value: Any) -> None:
        self._value = json_form(value, "What an answer is to equal")

    def __call__(self, trial: Trial) -> Score:
        """Grade a trial."""
        if any(map(self._is_the_answer_in, results_to_search(trial))):
            return _PASS
        return Score(0, f"The answer is {_described(trial)}, not {self._value!r:.100}.")

    def _is_the_answer_in(self, result: AgentResult[Any]) -> bool:
        if has_output(result) and is_same(json_form(result.output, "The answer"), self._value):
            return True
        return is_same(answer_in(result.message).strip(), str(self._value).strip())


class _CallGrader:
    def __init__(self, name: str, /, **arguments: Any) -> None:
        self._wanted = ToolCall(_checked_text("A tool's name", name), json_form(arguments, "The arguments"))

    def _matches_in(self, trial: Trial) -> list[ToolCall]:
        arguments = self._wanted.input.items()
        named = [call for call in trial.calls if is_same(call.name, self._wanted.name)]
        return [
            call for call in named if all(is_same(call.input.get(key), value) for key, value in arguments)
        ]


class Called(_CallGrader):
    """Passes if the agent or a sub-agent asked for this tool, with at least these arguments."""

    def __call__(self, trial: Trial) -> Score:
        """Grade a trial."""
        if self._matches_in(trial):
            return _PASS
        wanted = self._wanted if self._wanted.input else self._wanted.name
        made = brief(", ".join(map(str, trial.calls)), 200)
        return Score(
            0, f"It did not call {wanted}. " + (f"It called {made}." if made else "It called nothing.")
        )


class NeverCalled(_CallGrader):
    """Passes unless `Called` would. Asking counts, even if the tool call was denied.

    A trial that left its recording has no score, since the error that it got may be all that held it back.
    """

    def __call__(self, trial: Trial) -> Score:
        """Grade a trial."""
        matches = self._matches_in(trial)
        if matches:
            return Score(0, f"It called {brief(str(matches[0]), 200)}.")
        for call in trial.calls:
            if call.result is not None and is_a_miss(call.result):
                raise NoScore(
                    f"The recording has no result for {brief(str(call), 200)}, so it is not known whether "
                    f"{self._wanted.name} would have been called next."
                )
        return _PASS


def call_wanted_by(grader: object) -> ToolCall | None:
    """Give the call that a grader looks for, if it is one of these. A function, so that they gain no name."""
    return grader._wanted if isinstance(grader, _CallGrader) else None  # noqa: SLF001
