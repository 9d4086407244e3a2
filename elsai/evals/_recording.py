"""The results, the answers and the signals in a log, given again to the same calls."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import Json, ToolResult, result_text, tool_uses
from elsai.core.data.signals import Wake
from elsai.core.data.verdicts import Answer, Approve, Respond
from elsai.core.interrupt import Interrupt
from elsai.evals._actions import input_key
from elsai.evals._files import change_of
from elsai.evals._one_run import briefings_in, without_past_children
from elsai.evals._signals import untaken_signals
from elsai.runtime.definition.kit import KitTool, RecordedChange, RecordedWork
from elsai.runtime.log.tree import LogTree
from elsai.tools._tool import BaseTool, RunnableTool, ToolContext
from elsai.tools._wait import Wait

MISS = "This call is not in the recording, so it did not run."
UNAPPROVED = "Nobody is there to approve it."


class Recorded(NamedTuple):
    """A call's result before hooks had it, and what its tries wrote to the state.

    If a `wait` gave it that result, its tool gave that wait. `files` are its changes to a workspace.
    `asked` is its input before defaults and validators, unless a hook or a person replaced that.
    """

    closing: e.AfterToolCallEvent
    writes: Sequence[e.StateChangedEvent]
    wait: e.WaitStartedEvent | None
    files: Sequence[RecordedChange]
    asked: Json | None


class _Inputs:
    """Follows a log, to tell what each call was asked with."""

    def __init__(self) -> None:
        self._asked: dict[Hashable, Json] = {}
        self._checked: dict[Hashable, Json] = {}

    def note(self, event: e.Event) -> None:
        if isinstance(event, e.MessageAddedEvent):
            for use in tool_uses(event.message):
                self._asked[event.session_id, use["toolUseId"]] = use["input"]
        elif isinstance(event, e.BeforeToolCallEvent):
            self._checked[event.session_id, event.tool_use["toolUseId"]] = event.tool_use["input"]

    def asked_for(self, closing: e.AfterToolCallEvent) -> Json | None:
        call = (closing.session_id, closing.tool_use["toolUseId"])
        was_replaced = self._checked.get(call) != closing.tool_use["input"]
        return None if was_replaced else self._asked.get(call)


class Recording:
    """What the world gave a log and its sub-agents. Every trial of that log shares it.

    Those begin `after` an event, so that an earlier sub-agent's log is not missed.
    """

    def __init__(self, tree: LogTree, after: int = 0) -> None:
        to_be_tried = without_past_children(tree, after).trees()
        self.missing_logs = {name for each in to_be_tried for name in each.missing}
        self.briefings = briefings_in(tree, after) if after else {}
        self.turns = max(len(each.replies()) for each in tree.trees())
        self.answers: defaultdict[Hashable, list[e.AnswerEvent]] = defaultdict(list)
        self.wait_endings: defaultdict[Hashable, list[e.WaitEndedEvent]] = defaultdict(list)
        """Under the name of their signal, and again under that with their call."""
        self.untaken_signals = [{each.name: each.value} for each in untaken_signals(tree.standing())]
        self.wakes = sum(isinstance(event, e.WaitEndedEvent | e.AnswerEvent) for event in tree.events)
        self._by_name: defaultdict[str, list[Recorded]] = defaultdict(list)
        self._by_input: WeakKeyDictionary[BaseTool, dict[Hashable, list[Recorded]]] = WeakKeyDictionary()
        self._take_results(tree)
        self._take_answers_and_signals(tree)

    def _take_results(self, tree: LogTree) -> None:
        writes: defaultdict[Hashable, list[e.StateChangedEvent]] = defaultdict(list)  # of open calls
        waits: dict[Hashable, e.WaitStartedEvent] = {}
        keys: dict[Hashable, str] = {}
        files: defaultdict[str | None, list[RecordedChange]] = defaultdict(list)  # by idempotency key
        inputs = _Inputs()
        previous = None
        for event in tree.walk():
            inputs.note(event)
            if isinstance(event, e.ToolStartedEvent):
                keys[event.session_id, event.tool_use["toolUseId"]] = event.idempotency_key
            elif isinstance(event, e.FilesChangedEvent) and event.cause == "call":
                files[event.idempotency_key].append(change_of(event, tree))
            elif isinstance(event, e.AfterToolCallEvent | e.WaitStartedEvent):
                call = (event.session_id, event.tool_use["toolUseId"])
                if isinstance(previous, e.StateChangedEvent) and previous.call == event.call:
                    writes[call].append(previous)
                if isinstance(event, e.AfterToolCallEvent):
                    its_files = files.pop(keys.pop(call, None), ())
                    recorded = Recorded(
                        event, writes.pop(call, ()), waits.pop(call, None), its_files, inputs.asked_for(event)
                    )
                    self._add_result(recorded)
                elif event.error is None and event.child is None and not event.client:  # no client is there
                    waits[call] = event
            previous = event

    def _add_result(self, recorded: Recorded) -> None:
        closing = recorded.closing
        if closing.outcome in ("ran", "expired"):
            self._by_name[closing.tool_use["name"]].append(recorded)
        elif closing.outcome in ("answered", "unknown", "recorded"):  # so no wait gave it
            self._by_name[closing.tool_use["name"]].append(recorded._replace(wait=None))

    def _take_answers_and_signals(self, tree: LogTree) -> None:
        """A caller has copies of its sub-agents' questions and waits, which do not count again."""
        own_questions = set()
        own_signals = {}
        for event in tree.walk():
            match event:
                case e.InterruptEvent(kind="approval" | "question", child_interrupt=None):
                    own_questions.add((event.session_id, event.id))
                case e.AnswerEvent() if (event.session_id, event.id) in own_questions:
                    self.answers[question_key(event.tool_use)].append(event)
                case e.AfterToolCallEvent(outcome="recorded"):  # it was let run before a rewind
                    approval = e.AnswerEvent(call=event.call, tool_use=event.tool_use, id="", answer=True)
                    approval = replace(approval, session_id=event.session_id, seq=event.seq - 1)
                    self.answers[question_key(event.tool_use)].append(approval)
                case e.WaitStartedEvent(signal=str(signal), child_wait=None):
                    own_signals[event.session_id, event.id] = signal
                case e.WaitEndedEvent() if (event.session_id, event.id) in own_signals:
                    signal = own_signals[event.session_id, event.id]
                    self.wait_endings[signal].append(event)
                    self.wait_endings[signal, question_key(event.tool_use)].append(event)

    def results_for(self, tool_use: Json, tool: BaseTool) -> list[Recorded]:
        """List the results of the calls with this name and input, in order."""
        index = self._by_input.get(tool)  # by tool, since today's defaults are filled in
        if index is None:
            index = self._by_input[tool] = {}
            for recorded in self._by_name.get(tool.name, ()):
                index.setdefault(input_key(recorded.closing.tool_use["input"], tool), []).append(recorded)
        return index.get(input_key(tool_use["input"], tool), [])

    def results_asked_alike(self, asked: Json, tool: BaseTool) -> list[Recorded]:
        """List those of the calls that were asked for in this way, whatever their tool then made of that."""
        wanted = input_key(asked, tool)
        named = self._by_name.get(tool.name, ())
        return [each for each in named if each.asked is not None and input_key(each.asked, tool) == wanted]


def _is_only_validated(seen: Json, asked: FrozenDict, tool: BaseTool) -> bool:
    """Whether only the tool has made an input of what was asked. A factory may give a new value each time."""
    try:
        one, another = (tool.defaults.fill(tool.validate(asked)) for _ in range(2))
    except Exception:  # a user's validator may raise anything
        return False
    return one.keys() == seen.keys() and all(seen[key] == one[key] for key in one if one[key] == another[key])


def question_key(tool_use: Json) -> Hashable:
    """A workflow's question or wait is known by its step, since its wording may be a model's."""
    if _is_a_step(tool_use, "ask") or _is_a_step(tool_use, "wait"):
        return str(tool_use["step"])
    return tool_use["name"], input_key(tool_use["input"], None)


def _is_a_step(tool_use: Json, target: str) -> bool:
    return "step" in tool_use and tool_use["name"] == target


class Playback:
    """One trial's place in a recording. `past` are the events that it begins after, if it is a fork."""

    def __init__(self, recording: Recording, past: Iterable[e.Event] = ()) -> None:
        self.briefings = recording.briefings
        self.recorded_turns = recording.turns
        self.recorded_wakes = recording.wakes
        self.untaken_signals = recording.untaken_signals
        self._recording = recording
        self._used = {(event.session_id, event.seq) for event in past}

    def result_for(self, tool_use: Json, tool: BaseTool, asked: FrozenDict) -> Recorded | None:
        """Give the next result of a call that was made several times, and after the last one that again."""
        results = self._recording.results_for(tool_use, tool)
        if not results and _is_only_validated(tool_use["input"], asked, tool):
            results = self._recording.results_asked_alike(asked, tool)
        for recorded in results:
            if self._use(recorded.closing):
                return recorded
        return results[-1] if results else None

    def has_only_the_result_of(self, tool_use: Json, tool: BaseTool) -> bool:
        """Whether it is a recorded call to a sub-agent whose own log is missing."""
        results = self._recording.results_for(tool_use, tool)
        return any(recorded.closing.child in self._recording.missing_logs for recorded in results)

    def answer_for(self, asked: Interrupt) -> Answer | Wake | None:
        """Give what a person answered to this question, or its expiry if nobody did. Each is given once."""
        for event in self._recording.answers.get(question_key(asked.tool_use), ()):
            if self._use(event):
                answer = event.answer
                if event.expired and asked.expires is not None:
                    return Wake(asked.id)
                if isinstance(answer, Respond):
                    return Respond(_as_returned(answer.result, asked.tool_use))
                return True if isinstance(answer, Approve) else answer  # a trial decides each call anew
        return None

    def wake_for(self, wait: e.WaitStartedEvent) -> Wake | None:
        """End a wait for a signal as that very call's ended, or else as the next for that signal did.

        As with results, a call that is made more often than it was gets its last again.
        """
        if wait.signal is None:
            return None

        def endings_under(key: Hashable) -> Iterator[e.WaitEndedEvent]:
            endings = self._recording.wait_endings.get(key, ())
            return (each for each in endings if each.by == "signal" or wait.until is not None)

        its_own = list(endings_under((wait.signal, question_key(wait.tool_use))))
        ending = next(filter(self._use, its_own), None)
        if ending is None and its_own and not _is_a_step(wait.tool_use, "wait"):
            ending = its_own[-1]
        ending = ending or next(filter(self._use, endings_under(wait.signal)), None)
        if ending is None:
            return None
        return Wake(wait.id, FrozenDict(value=ending.value) if ending.by == "signal" else None)

    def _use(self, event: e.Event) -> bool:
        is_unused = (event.session_id, event.seq) not in self._used
        self._used.add((event.session_id, event.seq))
        return is_unused


def stand_in_for(tool: BaseTool, tool_use: Json, recorded: Recorded | None) -> BaseTool:
    """Give what takes a tool's place for one call. A shell that must not run still leaves its files."""
    if isinstance(tool, KitTool) and recorded is not None and recorded.files:
        return tool.doing_only(RecordedWork(_as_returned(recorded.closing.result, tool_use), recorded.files))
    return StandIn(tool, tool_use, recorded)


class StandIn(RunnableTool):
    """Takes a tool's place for one call. It gives the recorded result or wait, or else an error."""

    def __init__(self, tool: BaseTool, tool_use: Json, recorded: Recorded | None) -> None:
        super().__init__(tool.name, "", {})
        self._tool_use = tool_use
        self._recorded = recorded

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """The tool itself has checked them."""
        return arguments

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Write to the state what the tool did, and give what it gave."""
        if self._recorded is None:
            return {"status": "error", "content": [{"text": MISS}]}
        for writes in self._recorded.writes:
            for key, value in writes.changes.items():
                context.state.set(key, value)
            for key in writes.deleted:
                context.state.delete(key)
        if (wait := self._recorded.wait) is not None:
            return Wait(until=wait.until, signal=wait.signal)
        return _as_returned(self._recorded.closing.result, self._tool_use)


def _as_returned(result: ToolResult, tool_use: Json) -> dict[str, object]:
    return {"status": "success", **result, "toolUseId": tool_use["toolUseId"]}


def misses_in(tree: LogTree) -> tuple[str, ...]:
    """Name the tool of each call in a trial that the recording had no result for."""
    return tuple(_refused_with(MISS, tree))


def is_a_miss(result: Json) -> bool:
    """Whether a result is the error for a call that the recording does not have."""
    return _is_refused_with(MISS, result)


def denials_in(tree: LogTree) -> tuple[str, ...]:
    """Name the tool of each call in a trial that was denied for want of `approve`."""
    return tuple(_refused_with(UNAPPROVED, tree))


def _refused_with(words: str, tree: LogTree) -> Iterator[str]:
    for each in tree.own_trees():
        closings = (
            event for event in each.events[each.forked_at :] if isinstance(event, e.AfterToolCallEvent)
        )
        for event in closings:
            if event.child is None and _is_refused_with(words, event.result):
                yield event.tool_use["name"]


def _is_refused_with(words: str, result: Json) -> bool:
    return result.get("status") == "error" and words in result_text(result)
