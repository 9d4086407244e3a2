"""One command, from claiming its log to letting go of it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import partial

import attrs
from msgspec.structs import replace

from elsai._concurrency.own_threads import SpareThreads
from elsai.core.data.frozen import FrozenDict
from elsai.core.loop.waiting import due_at, needs_waking
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.errors import ConcurrencyError
from elsai.hooks._registry import HookContext
from elsai.runtime.access import StoredLog
from elsai.runtime.definition.agent import AgentDefinition, require_labels
from elsai.runtime.definition.commands import CancelIdle, Command, Invoke, Resume, as_retry
from elsai.runtime.definition.from_context import live_objects_unless_stopped
from elsai.runtime.definition.kit import Home
from elsai.runtime.definition.sandbox import Sandbox
from elsai.runtime.definition.seed import Seed
from elsai.runtime.definition.team import Team
from elsai.runtime.delivery.subscriber import Deliveries
from elsai.runtime.effects.kits import Kits
from elsai.runtime.effects.subagent.lineage import OpenChild
from elsai.runtime.effects.top_log import RunningTopLog
from elsai.runtime.exclusion import WithinARunOf
from elsai.runtime.log.writer import NO_PLAN, LogWriter
from elsai.runtime.marks import is_for_an_outsider
from elsai.runtime.output.committer import Committer
from elsai.runtime.output.feed import Feed
from elsai.runtime.output.live_log import LiveRun
from elsai.runtime.output.outlet import Outlet
from elsai.runtime.output.stream import Stream
from elsai.runtime.runner import Runner
from elsai.runtime.stop import StopSignal
from elsai.stores._types import moved_on_error
from elsai.stores.contract import Plan

_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
"""When a log is due while a worker runs it. So if that one dies, another takes it, ahead of any backlog."""


class Execution:
    """Claims a log, has a `Runner` carry out a command, and lets go. Its `feed` is left open."""

    def __init__(self, log: StoredLog, command: Command, stop: StopSignal) -> None:
        self.feed: Feed | None = None
        self.deliveries_to_wait_for: set[Future[None]] = set()
        """Those that are under way, for it and its sub-agents, if its caller is to wait for them."""
        self._log = log
        self._command = command
        self._stop = stop
        self._writer = LogWriter(log.loader, stop.cancel)
        self._kits: Kits | None = None

    async def run(
        self,
        team: Team,
        context: HookContext,
        stream: Stream | None,
        sandbox: Sandbox | None,
        open_child: OpenChild,
        could_workers_go_on: Callable[[], bool],
    ) -> Runner:
        """Give the runner, once it has done all that it can, and the log is free.

        `could_workers_go_on` says whether those that serve an agent of this name have the same agent.
        """
        log, writer, stop = self._log, self._writer, self._stop
        try:
            await self._open()
            command = self._command
            if context.mode == "live":
                command = replace(command, deliveries=self._set_up_deliveries(team))
            if isinstance(command, Resume) and command.retry:
                command = as_retry(command, team, writer.state, has_mail=bool(writer.intake.mail))
            if command.served_as is None and team.first.definition.name is not None:
                has_live_objects = bool(context.invocation_state)
                name = _name_for_workers(command, team.first.definition.name, writer.state)
                writer.woken_by = name if not has_live_objects and could_workers_go_on() else None
            if command.served_as is None and isinstance(command, Resume) and needs_waking(writer.state):
                from elsai.runtime.output.results import waking_agent

                writer.left_to = waking_agent(writer.head, writer.state)
            seed = _seed_for(command, log.seed).for_log(writer.head)
            labels = seed.labels_once_seeded(writer.state)
            kits = self._kits = self._kits_for(command, team, seed, context, sandbox)
            home = kits.home
            if _goes_on(command, writer.state) and not home.is_a_trial:
                require_labels(team.known_agents, home.labels)
                if home.is_for_an_outsider and not home.is_a_fork:  # a step may be known only now
                    team.first.definition.require_separate_sessions()
            context = await self._context_for(command, team.first.definition, context, labels)

            feed = self.feed = Feed(writer.state)
            if isinstance(command, Invoke):
                feed.start = feed.seq
            outlet = _outlet_for(command, feed, stream)
            committer = Committer(writer, log.subscribers, outlet, stop)
            runner = Runner(
                command,
                team=team,
                writer=writer,
                committer=committer,
                context=context,
                stop=stop,
                outlet=outlet,
                open_unknown_child=open_child,
                sandbox=sandbox,
                kits=kits,
            )
            log.live.show(LiveRun(writer.state, feed, writer.intake.settled))
            with SpareThreads(), WithinARunOf(log.live):
                await runner.run(seed.events_for(writer.state))
            if writer.state.phase is not DONE and not stop.request:  # so it only waits
                await self._leave_plan(committer)
            if feed.watchers:
                feed.result = runner.result_for_watchers()
            return runner
        finally:
            await self._close_the_kits_and_let_go()

    def _kits_for(
        self, command: Command, team: Team, seed: Seed, context: HookContext, sandbox: Sandbox | None
    ) -> Kits:
        if command.caller is not None:
            return Kits(command.caller.home, self._writer, None)
        store, state, payer = self._writer.store, self._writer.state, command.payer
        top = RunningTopLog(state, team.first.definition.kits)
        labels = seed.fixed_labels_once_seeded(state) if payer is None else payer.fixed_labels
        home = Home(
            store,
            source=store if sandbox is None else sandbox.source,
            log=self._log.live.session_id,
            labels=labels,
            is_a_fork=state.is_a_fork,
            is_a_trial=context.mode != "live",
            is_for_an_outsider=is_for_an_outsider(_metadata_of(command, state), labels),
            top=top,
            recorded_briefings={} if sandbox is None else sandbox.recorded_briefings,
        )
        return Kits(home, self._writer, top)

    def _set_up_deliveries(self, team: Team) -> Deliveries:
        """Only a direct call waits for a try at them. A worker sees to its own when it stops."""
        command = self._command
        is_direct = command.deliveries is None and command.served_as is None
        deliveries = command.deliveries or Deliveries((), self.deliveries_to_wait_for if is_direct else None)
        if own := team.first.definition.teams_recipients():
            deliveries = deliveries.joined_by(own)
        if team.first.definition.dropped_recipients is not None:
            deliveries = replace(deliveries, admits_others=False)
        self._writer.deliver_to(deliveries, self._stop.loop, is_eager=is_direct)
        return deliveries

    async def _leave_plan(self, committer: Committer) -> None:
        """Say when workers are to go on. A run that has found nothing to do takes no timer away from them."""
        writer = self._writer
        writer.has_done_all_it_can = True
        if self._command.served_as is not None:
            writer.plan = Plan(self._command.served_as, due_at(writer.state))
        elif writer.woken_by is None and not writer.has_appended and needs_waking(writer.state):
            return
        await committer.commit_plan()

    async def _open(self) -> None:
        """Claim the log, and refuse one that the command is not for."""
        log, command, writer, stop = self._log, self._command, self._writer, self._stop
        if log.live.activity.has_sender:
            await stop.call_store(writer.store, log.live.activity.wait_for_sender)
        try:
            await writer.open_async(stop, force=command.force)
        except ConcurrencyError:
            if command.expected_seq is None:
                raise
            raise moved_on_error(log.live.session_id) from None
        if command.expected_seq not in (None, writer.state.seq):
            raise moved_on_error(writer.state.session_id)
        log.seed.require_fit(writer.state)
        if writer.state.discarded:
            from elsai.runtime.log.undoing import finish_undoing

            await stop.call_store(writer.store, partial(finish_undoing, writer.store, writer.state))
        if command.order is not None:
            writer.intake.taken[command.order.id] = command.order.content
        writer.plan = NO_PLAN if command.served_as is None else Plan(command.served_as, _LONG_AGO)
        if log.subscribers.may_have_missed_events:
            missed = await stop.call_store(writer.store, partial(log.subscribers.read_missed, writer.head))
            log.subscribers.publish_missed(missed)

    async def _context_for(
        self, command: Command, definition: AgentDefinition, context: HookContext, labels: FrozenDict
    ) -> HookContext:
        """Add the labels, the metadata, and the live objects that the agent builds for each run."""
        state = self._writer.state
        build = definition.invocation_state
        if build is None and not definition.handoffs:
            return context
        context = attrs.evolve(context, labels=labels, metadata=_metadata_of(command, state))
        if build is None or (state.phase is DONE and not isinstance(command, Invoke)):
            return context
        return await live_objects_unless_stopped(
            build, context, self._stop, may_fail=isinstance(command, CancelIdle)
        )

    async def _close_the_kits_and_let_go(self) -> None:
        kits = self._kits
        try:
            if kits is not None and kits.top is not None and kits.top.opened:
                await self._stop.await_shielded(asyncio.ensure_future(kits.aclose()))
        finally:
            await self._let_go()

    async def _let_go(self) -> None:
        activity = self._log.live.activity
        try:
            await self._writer.close_async(self._stop)
        finally:
            if activity.run is not None and activity.run.feed is self.feed:
                activity.run = None


def _name_for_workers(command: Command, own_name: str, state: State) -> str | None:
    """Name the agent that a run is of. There is none for a sub-agent's, or one that had live objects."""
    if command.caller is not None:
        return None
    if isinstance(command, Invoke) or state.current.forked_at:
        return own_name
    opening = state.current.opening
    return None if opening.parent is not None or opening.has_invocation_state else opening.agent_name


def _seed_for(command: Command, sessions_own: Seed) -> Seed:
    if not isinstance(command, Invoke):
        return sessions_own
    return sessions_own.under(command.labels).with_changeable(command.changeable_labels)


def _metadata_of(command: Command, state: State) -> FrozenDict:
    return command.metadata if isinstance(command, Invoke) else state.current.opening.metadata


def _goes_on(command: Command, state: State) -> bool:
    """Whether a command does more than end a run, or report one that is over."""
    return isinstance(command, Invoke) or (isinstance(command, Resume) and state.phase is not DONE)


def _outlet_for(command: Command, feed: Feed, stream: Stream | None) -> Outlet:
    caller = command.caller
    if caller is None:
        return Outlet(feed, stream, None)
    return Outlet(feed, stream, caller.forward, caller_has_reader=caller.has_reader)
