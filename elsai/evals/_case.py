"""What an agent is tried on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from attrs import field, frozen

from elsai.core import events as e
from elsai.core.child_names import opening_of
from elsai.core.data.frozen import FrozenDict, escape_surrogates
from elsai.core.data.labels import MAX_VALUE, NO_LABELS, freeze_labels, without
from elsai.core.data.messages import LoggedMessage, text_of
from elsai.core.data.options import optional_list
from elsai.core.data.prompts import freeze_prompt
from elsai.core.evolve import fold
from elsai.errors import ConfigError
from elsai.evals._files import ChangesFromOutside, first_snapshots, require_its_files
from elsai.evals._logs import LogReader
from elsai.evals._one_run import Span, span_of, up_to, without_past_children
from elsai.evals._signals import checked_signals
from elsai.evals._user import SimulatedUser
from elsai.replay._read import Log
from elsai.runtime.definition.kit import RecordedChange
from elsai.runtime.log.tree import LogTree
from elsai.runtime.marks import without_marks

Grader: TypeAlias = Callable[[Any], Any]


class Prompt(NamedTuple):
    """One invocation of a trial, with the options that its call has."""

    messages: Sequence[LoggedMessage]
    limits: Mapping[str, float | None] = FrozenDict()
    metadata: FrozenDict = FrozenDict()
    output_schema: FrozenDict | None = None


Step: TypeAlias = Prompt | e.HistoryReplacedEvent | e.StateChangedEvent | RecordedChange
"""Something that is done to an agent from outside."""


def checked_graders(graders: Iterable[Grader] | Grader | None) -> tuple[Grader, ...]:
    """Give graders as a tuple. One may be passed alone."""
    listed = (graders,) if callable(graders) else tuple(optional_list("graders", graders))
    for grader in listed:
        if isinstance(grader, type) or not callable(grader):
            raise ConfigError(
                f"A grader is a function of a trial, such as Contains('42'), not {grader!r:.60}."
            )
    return listed


def _expected_text(expected: str | float | None) -> str | None:
    if expected is None:
        return None
    if isinstance(expected, bool) or not isinstance(expected, str | int | float) or not str(expected).strip():
        raise ConfigError(f"expected is text that the answer must contain, not {expected!r:.60}.")
    return str(expected)


@frozen(eq=False)
class Case:
    """A prompt, or a list of them for a conversation. The last answer must contain any `expected`.

    `graders` join those of the whole eval, and `labels` are given to its trials' logs. `signals` maps names
    to values, each for the next wait for that name. To repeat a name, give a list of such mappings.
    A wait with neither a signal nor a deadline leaves its trial without an answer.

    A simulated `user` writes the prompts, after any that are given.
    """

    name: str
    prompt: Any = None
    expected: str | None = field(default=None, converter=_expected_text)
    graders: tuple[Grader, ...] = field(default=(), converter=checked_graders)
    labels: Mapping[str, str] = field(default=NO_LABELS, converter=freeze_labels, kw_only=True)
    signals: tuple[Mapping[str, Any], ...] = field(default=(), converter=checked_signals, kw_only=True)
    user: SimulatedUser | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        name = self.name
        is_text = isinstance(name, str) and "\0" not in name and escape_surrogates(name) == name
        if not (is_text and name.strip() and len(name) <= MAX_VALUE):
            raise ConfigError(f"A case's name is text of 1 to {MAX_VALUE} characters, not {name!r:.60}.")
        if not isinstance(self.user, SimulatedUser | None):
            raise ConfigError(f"Case {name!r}: user is a SimulatedUser(model, goal), not {self.user!r:.60}.")
        try:
            steps_of(self)
        except ConfigError as error:
            raise ConfigError(f"Case {name!r}: {error}") from None

    @staticmethod
    def from_log(
        log: Log,
        *,
        invocation: int | None = None,
        name: str | None = None,
        expected: str | None = None,
        graders: Iterable[Grader] = (),
        allow_gaps: bool = False,
    ) -> "Case":
        """Make a case of a log's prompts, labels and files. Its tool calls and waits end as recorded.

        A call gets the result of one with the same name and arguments. A sent message becomes a prompt.
        With `invocation`, it is only that one's prompt, on the history and notes before it, even if rewound.
        A sub-agent whose log is missing cannot be tried. With `allow_gaps`, it gives its recorded result.
        """
        tree = LogReader().one(log)
        if invocation is None:
            if opening_of(tree.standing()) is None:
                raise ConfigError(f"Log {tree.session_id!r} has no prompt to make a case of.")
            case = recorded_case(tree, name, expected, graders)
        else:
            case = case_of_one_run(tree, span_of(tree.events, invocation), name, expected, graders)
        if not allow_gaps and without_past_children(case.tree, case.after).lacks_logs():
            raise ConfigError(
                f"A sub-agent's log is missing from {tree.session_id!r}, so it could not be tried. "
                "Export with --children. To use its recorded result, give allow_gaps=True or --allow-gaps."
            )
        require_its_files(case.tree)
        return case


@frozen(eq=False)
class RecordedCase(Case):
    """A case that was made from a log. Its trials begin with that log's events up to `after`, as history."""

    tree: LogTree = field(kw_only=True, repr=False)
    after: int = field(default=0, kw_only=True)


def recorded_case(
    tree: LogTree,
    name: str | None = None,
    expected: str | None = None,
    graders: Iterable[Grader] = (),
    after: int = 0,
) -> RecordedCase:
    """Make the case of a log that has been read."""
    prompts = [step for step in steps_after(tree, after) if isinstance(step, Prompt)]
    texts = ["\n".join(map(text_of, prompt.messages)) for prompt in prompts]
    prompt = texts[0] if len(texts) == 1 else texts
    labels = fold(tree.events).labels
    return RecordedCase(
        name or tree.session_id, prompt, expected, graders, labels=labels, tree=tree, after=after
    )


def case_of_one_run(
    tree: LogTree,
    span: Span,
    name: str | None = None,
    expected: str | None = None,
    graders: Iterable[Grader] = (),
) -> RecordedCase:
    """Make the case of one of a log's prompts."""
    name = name or f"{tree.session_id}#{span.invocation}"
    return recorded_case(up_to(tree, span.until), name, expected, graders, span.after)


def events_of_history(case: Case) -> int:
    """Count the events that a case's trials begin with, and which they are not graded on."""
    return case.after if isinstance(case, RecordedCase) else 0


def changeable_labels_of(case: Case) -> FrozenDict:
    """Give those that a case has from its log's `label` calls. They must choose no notebook for a trial."""
    if not isinstance(case, RecordedCase):
        return NO_LABELS
    state = fold(case.tree.events)
    logged = without(state.labels, state.fixed_labels)
    return FrozenDict({key: value for key, value in logged.items() if case.labels.get(key) == value})


def steps_of(case: Case) -> list[Step]:
    """List what a trial of a case does. A list of content blocks or of messages is one prompt."""
    if isinstance(case, RecordedCase):
        return [*first_snapshots(case.tree, case.after), *steps_after(case.tree, case.after)]
    prompt = case.prompt
    if prompt is None:
        if case.user is None:
            raise ConfigError("It needs a prompt, or a simulated user.")
        return []
    if isinstance(prompt, list | tuple) and not prompt:
        raise ConfigError("Its prompt is empty.")
    has_turns = isinstance(prompt, list | tuple) and not all(isinstance(part, Mapping) for part in prompt)
    return [Prompt(freeze_prompt(turn)) for turn in (prompt if has_turns else [prompt])]


def steps_after(tree: LogTree, seq: int) -> list[Step]:
    """List what was done to a log from outside, past an event, and stands. A sent message is a prompt.

    Others' changes to the files come before the first prompt to be answered after them, if there is one.
    """
    has_sent_messages = any(isinstance(event, e.MessageReceivedEvent) for event in tree.events)
    steps: list[Step] = []
    files = ChangesFromOutside(tree)
    sent_at = None  # the index of the first message that waits for an invocation to begin
    for event in tree.events[seq:]:
        if isinstance(event, e.FilesChangedEvent):
            files.note(event)
        if event.seq in tree.rewound:
            continue
        match event:
            case e.BeforeInvocationEvent():
                if sent_at is not None:
                    steps[sent_at:sent_at] = files.take()
                    sent_at = None
                # With no messages of its own, it answers those that were sent, which may lie before `seq`.
                is_a_step = event.messages or not has_sent_messages or event.seq == seq + 1
                if is_a_step and not event.goes_on:
                    steps += [*files.take(), _prompt_of(event)]
            case e.MessageReceivedEvent():
                if sent_at is None and event.phase is e.Phase.DONE:
                    sent_at = len(steps)
                steps += [*files.take(), Prompt([event.message])]
            case e.HistoryReplacedEvent() | e.StateChangedEvent() if event.phase is e.Phase.DONE:
                steps.append(event)
    return steps


def _prompt_of(opening: e.BeforeInvocationEvent) -> Prompt:
    """Keep what the call set for itself. The rest is today's agent's to set."""
    limits = e.own_limits_of(opening)
    schema = opening.output_schema if "output_type" in opening.per_call else None
    return Prompt(opening.messages, limits, without_marks(opening.metadata), schema)
