"""One run of one case, as graders see it, and the score that they give it."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from numbers import Real
from typing import TYPE_CHECKING, Any

from attrs import field, frozen

from elsai._concurrency.threads import in_io_thread
from elsai.core import events as e
from elsai.core.data.frozen import FrozenList
from elsai.core.data.messages import Json
from elsai.core.data.model import Failure
from elsai.core.evolve import fold
from elsai.core.result import AgentResult, result_of
from elsai.core.signatures import name_of
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.evals._actions import ToolCall
from elsai.evals._case import Case, Grader, RecordedCase, events_of_history
from elsai.evals._files import unrecorded_workspaces
from elsai.evals._running import has_answered
from elsai.evals._said import with_last_words
from elsai.evals._sandbox import NoScore
from elsai.evals._service_calls import service_calls_in
from elsai.evals._user import ENDED_BY, GOODBYE
from elsai.runtime.log.tree import NO_BLOBS, LogTree
from elsai.tools._output import OutputShape

if TYPE_CHECKING:
    from elsai._workspace.snapshots.trees import BlobSource


@frozen
class Score:
    """A grader's number from 0 to 1, and why. A trial passes at 1."""

    value: float
    reason: str = ""

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.value, Real) and 0 <= self.value <= 1):
            raise ConfigError(f"A score is True, False or a number from 0 to 1, not {self.value!r:.60}.")


class Unexplained(Score):
    """A score whose `reason` says nothing of an answer: there was none, or its grader gave no reason."""


@frozen(eq=False, repr=False)
class Trial:
    """What a grader is given. `result` is that of its last invocation.

    `messages` are all that joined its history, trimmed since or not. `calls` are all that were asked for,
    whether or not they ran, with those of sub-agents at any depth, and of a service's own tools.
    Where one run of a conversation is graded, both are that run's alone, and `history` is what it began with.
    """

    case: Case
    log: Sequence[e.Event]
    result: AgentResult[Any]
    messages: Sequence[Mapping[str, Any]]
    calls: Sequence[ToolCall]
    labels: Mapping[str, str]
    history: Sequence[Mapping[str, Any]] = field(default=(), kw_only=True)
    _blobs: "BlobSource" = field(default=NO_BLOBS, kw_only=True, alias="_blobs")

    def files(self, *, at: int | None = None, workspace: str | None = None) -> Mapping[str, bytes]:
        """Give the files of its workspace by their paths, as it left them or `at` an event.

        `workspace` names one of several. Each content is read when it is asked for.
        """
        from elsai.runtime.files.logged import LoggedFiles, tree_at  # most agents have no workspace

        return LoggedFiles(self._blobs, tree_at(self.log, at, workspace))

    async def files_async(
        self, *, at: int | None = None, workspace: str | None = None
    ) -> Mapping[str, bytes]:
        """Give them as `files` does, but all read already, and without blocking the event loop."""
        return await in_io_thread(lambda: dict(self.files(at=at, workspace=workspace)))


def trial_of(case: Case, tree: LogTree, state: State, output: OutputShape | None = None) -> Trial:
    """Give a log as a trial. `state` is its fold, and `output` the type to read its answer as."""
    result = result_of(state)
    if output is not None and output.schema == state.current.opening.output_schema:
        with suppress(ValueError):
            result = result_of(state, output.decode)
    after = events_of_history(case)

    def is_history(event: e.Event) -> bool:
        return event.seq <= after and event.session_id == tree.session_id

    messages: list[Mapping[str, Any]] = []
    for event in with_last_words(filterfalse(is_history, tree.standing())):
        if isinstance(event, e.HistoryReplacedEvent):
            messages = list(event.messages)
        elif isinstance(event, e.MessageAddedEvent):
            messages.append(event.message)
    calls = _calls_in(filterfalse(is_history, tree.walk()), _open_calls(tree, state))
    return Trial(
        case,
        tree.events,
        result,
        FrozenList(messages),
        _UnknownCalls() if tree.lacks_logs() else tuple(calls),
        state.labels,
        history=FrozenList(fold(tree.events[:after]).messages),
        _blobs=tree.blobs,
    )


def results_to_search(trial: Trial) -> list[AgentResult[Any]]:
    """List those in which the last answer is looked for.

    A simulated user's goodbye may confirm an action, or only say thanks. So the answer before it counts too.
    """
    if trial.labels.get(ENDED_BY) != GOODBYE:
        return [trial.result]
    endings = [event.seq for event in trial.log if isinstance(event, e.AfterInvocationEvent)]
    return [trial.result, *(result_of(fold(trial.log[:seq])) for seq in endings[-2:-1])]


def _calls_in(events: Iterable[e.Event], open_calls: Iterable[tuple[str, Json]]) -> list[ToolCall]:
    """List them as they closed. A service's own tools have run even if a hook has withheld the reply."""
    calls: list[ToolCall] = []
    asked: dict[tuple[str, str], Json] = {}  # the input before hooks had it, by log and id
    for event in events:
        if isinstance(event, e.BeforeToolCallEvent):
            asked.setdefault((event.session_id, event.tool_use["toolUseId"]), event.tool_use["input"])
        elif isinstance(event, e.AfterToolCallEvent):
            use = event.tool_use
            as_asked = asked.pop((event.session_id, use["toolUseId"]), None)
            calls.append(ToolCall(use["name"], use["input"], event.result, event.outcome, asked=as_asked))
        elif isinstance(event, e.AfterModelCallEvent) and event.message is not None:
            calls += service_calls_in(event.message)
    for log, waiting in open_calls:
        as_asked = asked.get((log, waiting["toolUseId"]))
        calls.append(ToolCall(waiting["name"], waiting["input"], asked=as_asked))
    return calls


class _UnknownCalls(Sequence[Any]):
    """Stands for calls of which some are missing, so that no grader takes the rest for all of them."""

    _WHY = "Its calls are not all known, since a sub-agent's log is missing. An export needs --children."

    def __len__(self) -> int:
        raise NoScore(self._WHY)

    def __getitem__(self, index: object) -> Any:
        raise NoScore(self._WHY)


def _open_calls(tree: LogTree, state: State) -> list[tuple[str, Json]]:
    """List the calls that still wait, each with its log, which only a paused or cut-off log has."""
    if state.phase is e.Phase.DONE:
        return []
    states = [state if each is tree else fold(each.events) for each in tree.trees()]
    return [(each.session_id, call.tool_use) for each in states for call in each.batch.open_calls()]


def outage_in(tree: LogTree) -> Failure | None:
    """Give the failure of a service that has ended a trial, or one of its sub-agents, if there was one."""
    for each in tree.own_trees():
        endings = [
            event for event in each.events[each.forked_at :] if isinstance(event, e.AfterInvocationEvent)
        ]
        if endings and endings[-1].error is not None and endings[-1].error.kind in ("throttled", "transient"):
            return endings[-1].error
    return None


async def score_of(
    trial: Trial, tree: LogTree, graders: Iterable[Grader], *, allow_unanswered: bool
) -> Score:
    """Give the lowest of the graders' scores, or raise `NoScore`."""
    if (outage := outage_in(tree)) is not None:
        raise NoScore(f"An outage: {outage}")
    if isinstance(trial.case, RecordedCase) and (names := unrecorded_workspaces(tree, trial.case.tree)):
        raise NoScore(
            f"The recording has no workspace named {names[0]!r}, so that began with today's files. "
            "Give the workspace the name= that it has in the log."
        )
    if trial.result.error is not None:
        return Unexplained(0, f"The run failed. {trial.result.error}")
    if not (allow_unanswered or has_answered(trial.result)):
        return Unexplained(0, f"There is no answer: {_why_unanswered(trial.result)}.")
    scores = []
    failure = None
    for grader in graders:
        try:
            scores.append(await _ask(grader, trial))
        except NoScore as error:
            failure = failure or error
    has_failed_anyway = any(score.value == 0 for score in scores)
    if failure is not None and not has_failed_anyway:
        raise failure
    return min(scores, key=lambda score: score.value)


def _why_unanswered(result: AgentResult[Any]) -> str:
    signals = dict.fromkeys(repr(wait.signal) for wait in result.waits if wait.signal is not None)
    if signals and result.stop_reason == "sleeping":
        return f"it waits for the signal {' and '.join(signals)}, which it was not given"
    return f"its stop reason is {result.stop_reason!r}"


async def _ask(grader: Grader, trial: Trial) -> Score:
    try:
        given = grader(trial)
        given = await given if inspect.isawaitable(given) else given
        is_a_numpy_bool = type(given).__name__ in ("bool", "bool_")
        score = given if isinstance(given, Score) else Score(bool(given) if is_a_numpy_bool else given)
    except NoScore:
        raise
    except AssertionError as error:  # as a grader is written in pytest
        return Score(0, f"{name_of(grader)} failed an assertion. {error}".strip())
    except Exception as error:
        raise NoScore(f"The grader {name_of(grader)} failed. {Failure.of(error)}") from error
    value = float(score.value)
    if score.reason or value == 1:
        return Score(value, str(score.reason))
    return Unexplained(value, f"{name_of(grader)} gave {value:g}.")
