"""Recording an event: appending it, and if it has hooks, committing it and recording what they decide."""

from collections.abc import Sequence

from elsai.core import events as e
from elsai.runtime.effects.active_agent import ActiveAgent
from elsai.runtime.log.writer import LogWriter
from elsai.runtime.output.committer import Committer


class Recorder:
    """Records events under the hooks of the agent that is answering."""

    def __init__(self, writer: LogWriter, committer: Committer, agent: ActiveAgent) -> None:
        self._writer = writer
        self._state = writer.state
        self._committer = committer
        self._inputs = agent.inputs
        self._hook_runner = agent.hook_runner
        self._hooks = agent.hook_runner.table

    async def record(self, *events: e.Event) -> None:
        """Append events that belong in one commit, and run their hooks."""
        has_hooks = False
        for event in events:
            self._writer.append(event)
            has_hooks = has_hooks or type(event) in self._hooks
        if has_hooks:
            await self.commit_and_run_hooks(events)

    async def record_and_commit(self, *events: e.Event) -> None:
        """Record events that something is waiting to see stored."""
        await self.record(*events)
        await self._committer.commit()

    async def commit_and_run_hooks(self, events: Sequence[e.Event]) -> None:
        """Commit events that have been appended, and only then show them to their hooks."""
        await self._committer.commit()
        for event in events:
            if type(event) in self._hooks and (outcome := await self._hook_runner.run(event, self._inputs)):
                await self.record(*outcome)

    async def take_message(self, event: e.MessageTakenEvent) -> None:
        """Record that a sent message leaves the queue, which is when its own hooks run."""
        await self.record(event)
        if self._hook_runner.has_pending_hooks:
            await self._run_pending_hooks()

    async def record_or_withhold(self, event: e.Event) -> None:
        """Record content in a run that is being cancelled, perhaps by an agent that lacks its guard."""
        self._writer.append(event)
        await self.rerun_pending_hooks()

    async def rerun_pending_hooks(self) -> None:
        """After a crash, give hooks the event that was neither ruled nor acted on, or else withhold it."""
        if self._state.awaiting_verdict is None:
            return
        if self._hook_runner.lacks_a_guard:  # so the run is only being cancelled
            await self.record(*self._hook_runner.withhold())
        elif self._hook_runner.has_pending_hooks:
            await self._run_pending_hooks()
        else:
            await self._committer.commit()

    async def note_that_hooks_finished(self) -> None:
        """Log an empty verdict, where no later event will show a resume that it need not repeat them."""
        event = self._state.awaiting_verdict
        if event is not None and self._hook_runner.has_pending_hooks:
            await self.record(e.VerdictEvent(subject=event.seq))

    async def _run_pending_hooks(self) -> None:
        event = self._state.awaiting_verdict
        assert event is not None, "hooks are pending"
        await self._committer.commit()
        await self.record(*await self._hook_runner.run(event, self._inputs))
