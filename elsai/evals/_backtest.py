"""Which recorded runs would go differently today?

Each recorded history is sent to today's model, and only the replies are compared. No tool is ever run, since
the history goes on as it was recorded. Nothing is stored.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias, Unpack

from elsai._concurrency.loops import run_sync
from elsai._concurrency.threads import in_io_thread
from elsai.agent._agent import Agent, context_of, instance_of, session_of
from elsai.core import events as e
from elsai.core.data.model import Failure, ModelRequest
from elsai.core.data.options import check_count
from elsai.core.data.prices import Price
from elsai.core.evolve import evolve
from elsai.core.request import request_of
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.evals._actions import Action, action_of, substance_of
from elsai.evals._backtest_report import Backtest, Change
from elsai.evals._evaluate import CONCURRENCY, Bounds
from elsai.evals._logs import LogReader, Logs, Unreadable
from elsai.evals._report import counted, view_command
from elsai.evals._running import OnProgress, map_concurrently
from elsai.evals._sandbox import OutOfMoney, TrialSandbox
from elsai.evals._wallet import Wallet
from elsai.hooks import HookContext
from elsai.models._model import model_name
from elsai.replay._rehearsal import Rehearsal, rehearse
from elsai.runtime import AgentTool, Session
from elsai.runtime.effects.sampling import sample
from elsai.runtime.log.tree import LogTree
from elsai.stores import MemoryStore

Same: TypeAlias = Callable[[Action, Action], bool]

_STOPPED = Action(text="(A hook stops this model call.)")


class _Options(Bounds, total=False):
    """The keywords of `backtest`."""

    control: Agent[Any] | None
    same: Same | None
    allow_gaps: bool


def backtest(agent: Agent[Any], logs: Logs, **options: Unpack[_Options]) -> Backtest:
    """Find each log's first model call at which today's agent would act otherwise. No tool runs.

    Models vary by themselves, so a control is sampled too: `control`, or else the recorded requests on
    today's model. `same(recorded, now)` may let two actions pass that differ. Unless `allow_gaps`, what
    could not be compared or tested makes the result significant.

    An action differs by its tools or their arguments, by an answer in place of a call, by being empty or cut
    short, or by a boolean, a number or an enum in a typed answer. A sub-agent's prompt, the order of calls
    and defaults that are written out do not count. The test is McNemar's. If the model itself has changed and
    there is no `control`, every change counts.
    """
    return run_sync(partial(backtest_async, agent, logs, **options))


async def backtest_async(
    agent: Agent[Any],
    logs: Logs,
    *,
    control: Agent[Any] | None = None,
    same: Same | None = None,
    allow_gaps: bool = False,
    max_concurrency: int = CONCURRENCY,
    max_cost: float | None = None,
    on_progress: OnProgress | None = None,
) -> Backtest:
    """Backtest as `backtest` does, on the caller's event loop."""
    check_count("max_concurrency", max_concurrency)
    if not (same is None or callable(same)):
        raise ConfigError(f"same must be a function of the recorded action and today's, not {same!r:.60}.")
    wallet = Wallet(max_cost)
    for each in (agent,) if control is None else (agent, control):
        await in_io_thread(wallet.require_usable, each)

    async def test(tree: LogTree | Unreadable) -> _Tested:
        if isinstance(tree, Unreadable):
            return _Tested(tree.session_id, error=tree.fault)
        try:
            today = await _Pass(tree, wallet, same).over(agent)
            if control is None and today.has_another_model:
                return _Tested(tree.session_id, today.found())
            again = await _Pass(tree, wallet, same, as_recorded=control is None).over(control or agent)
            return _Tested(tree.session_id, today.found(), None if again.has_no_control else again.found())
        except OutOfMoney as error:
            return _Tested(tree.session_id, error=str(error))
        except Exception as error:
            return _Tested(tree.session_id, error=str(Failure.of(error)))

    trees = LogReader(agent.store).many(logs)
    tested = await map_concurrently(test, trees, max_concurrency, on_progress)
    return _report_of(tested, wallet, allow_gaps=allow_gaps)


class _Found(NamedTuple):
    """What one pass over a log found. `skipped` counts the sub-agents that it could not go into."""

    change: Change | None = None
    calls: int = 0
    skipped: int = 0


class _Tested(NamedTuple):
    """One log, under today's agent and under the control."""

    session_id: str
    today: _Found = _Found()
    control: _Found | None = None
    error: str | None = None

    def gap(self) -> str | None:
        """Say what keeps it from being known whether the log would change, if anything does."""
        if self.today.skipped and self.today.change is None:
            return (
                f"It has {counted(self.today.skipped, 'call')} to a sub-agent that today's agent lacks, or "
                "whose log is missing. An export needs --children."
            )
        return self.error


def _report_of(tested: list[_Tested], wallet: Wallet, *, allow_gaps: bool) -> Backtest:
    compared = [each for each in tested if each.today.calls]
    errors = {each.session_id: gap for each in tested if (gap := each.gap()) is not None}
    notes = list(_notes_on(tested))
    if not compared:
        why = [*list(errors.values())[:1], *notes] or ["There are no logs."]
        raise ConfigError(f"No model call was compared. {' '.join(why)}")
    return Backtest(
        compared=tuple(each.session_id for each in compared),
        changed=tuple(each.today.change for each in compared if each.today.change),
        control_changed=tuple(
            each.control.change for each in compared if each.control and each.control.change
        ),
        uncontrolled=tuple(each.session_id for each in compared if each.control is None),
        errors=errors,
        notes=tuple(notes),
        cost=wallet.tally.cost,
        allow_gaps=allow_gaps,
    )


def _notes_on(tested: list[_Tested]) -> Iterator[str]:
    if empty := sum(not (each.today.calls or each.gap()) for each in tested):
        yield f"Left out, with no reply to compare: {counted(empty, 'log')}."


class _Pass:
    """Goes through one log and its sub-agents', up to the first change.

    With `as_recorded`, it sends the recorded requests, and takes only the models from the agent.
    """

    def __init__(
        self, root: LogTree, wallet: Wallet, same: Same | None, *, as_recorded: bool = False
    ) -> None:
        self.has_another_model = False
        self._root = root
        self._scratch = MemoryStore()
        self._sandbox = TrialSandbox(wallet, self._scratch)
        self._same = same
        self._as_recorded = as_recorded
        self._change: Change | None = None
        self._calls = 0
        self._skipped = 0

    @property
    def has_no_control(self) -> bool:
        """Whether it was to send the recorded requests, and the model that got them is gone."""
        return self._as_recorded and self.has_another_model

    def found(self) -> _Found:
        """Give what it has found."""
        return _Found(self._change, self._calls, self._skipped)

    async def over(self, agent: Agent[Any]) -> "_Pass":
        """Make the pass."""
        instance = instance_of(agent, self._scratch, self._root.session_id)
        await self._through(self._root, session_of(instance), context_of(instance), {})
        return self

    async def _through(
        self, tree: LogTree, session: Session, context: HookContext, prices: Mapping[str, Price]
    ) -> None:
        session.confine(self._sandbox)
        prices = {**prices, **session.definition.prices}
        forked_at = tree.forked_at
        self._skipped += len(tree.missing_since_fork())
        replies = {reply.seq: seq for seq, reply in tree.replies().items() if reply.seq > forked_at}
        recorded = State()
        todays_request = None
        async with rehearse(session, context, tree.events) as rehearsal:
            for event in tree.events:
                if isinstance(event, e.AfterModelCallEvent) and event.seq in replies:
                    request = request_of(recorded) if self._as_recorded else todays_request
                    self._note_the_model(recorded, rehearsal)
                    await self._compare(tree, replies[event.seq], event, request, rehearsal, prices)
                elif isinstance(event, e.BeforeInvocationEvent):
                    _require_the_same_kind(event, session)
                elif tree.children:
                    await _run_the_workflow(rehearsal)

                evolve(recorded, event)
                if (
                    isinstance(event, e.BeforeModelCallEvent)
                    and event.summary is None
                    and not self._as_recorded
                ):
                    todays_request = await rehearsal.todays_request(event)
                else:
                    await rehearsal.advance(event)
                if isinstance(event, e.ToolStartedEvent) and event.seq in tree.children:
                    await self._descend(tree, event, rehearsal, prices)
                if self._change is not None or self.has_no_control:
                    return

    async def _descend(
        self, tree: LogTree, start: e.ToolStartedEvent, rehearsal: Rehearsal, prices: Mapping[str, Price]
    ) -> None:
        if start.seq in tree.rewound:
            return
        if start.seq < tree.forked_at and tree.children[start.seq].forked_at == 0:
            return  # it is the source's
        child = tree.children[start.seq]
        tool = rehearsal.tool_named(rehearsal.state.batch.calls[start.call].tool_key)
        if isinstance(tool, AgentTool):
            session, context = tool.open_child(self._scratch, child.session_id, rehearsal.invocation_state)
            assert isinstance(session, Session), "an agent opens no other kind"
            await self._through(child, session, context, {**rehearsal.answering.prices, **prices})
        else:
            self._skipped += 1

    def _note_the_model(self, recorded: State, rehearsal: Rehearsal) -> None:
        """An imported chat names its model without the provider."""
        assert recorded.settings is not None, "a model call is open"
        model = rehearsal.answering.model_for(summary=False)
        if recorded.settings.model not in (model_name(model), getattr(model, "model_id", None)):
            self.has_another_model = True

    async def _compare(
        self,
        tree: LogTree,
        seq: int,
        reply: e.AfterModelCallEvent,
        request: ModelRequest | None,
        rehearsal: Rehearsal,
        prices: Mapping[str, Price],
    ) -> None:
        if self.has_no_control:
            return
        recorded = action_of(reply.message, reply.stop_reason)
        now = _STOPPED
        if request is not None:
            agent = rehearsal.answering
            sampled = await sample(
                agent, request, rehearsal.tool_names, {**agent.prices, **prices}, self._sandbox.spender()
            )
            if sampled is None:
                raise OutOfMoney
            now = action_of(sampled.message, sampled.stop_reason)
        self._calls += 1

        if request is not None:
            before, after = (
                substance_of(each, rehearsal.tool_named, request.output_schema) for each in (recorded, now)
            )
            if before == after:
                return
        if self._same is None or not self._same(recorded, now):
            command = view_command(tree.store, tree.session_id)
            self._change = Change(tree.session_id, seq, recorded, now, self._root.session_id, command)


def _require_the_same_kind(opening: e.BeforeInvocationEvent, session: Session) -> None:
    if opening.workflow != (session.definition.workflow is not None):
        kinds = (
            "a workflow, and today's agent is none"
            if opening.workflow
            else "no workflow, and today's agent is one"
        )
        raise ConfigError(f"Log {opening.session_id!r} ran {kinds}.")


async def _run_the_workflow(rehearsal: Rehearsal) -> None:
    """Have a workflow's function ask for its steps, since only that tells which agents they are."""
    if rehearsal.is_workflow_due:
        await rehearsal.run_workflow()
