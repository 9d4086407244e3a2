"""Running one agent's trials, under names by which a resume finds them."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs

from elsai._concurrency.threads import call_store, in_io_thread
from elsai.agent._agent import Agent, session_of
from elsai.core import events as e
from elsai.core.data.frozen import fingerprint
from elsai.core.data.labels import NO_LABELS, without
from elsai.core.data.metrics import add_costs
from elsai.core.data.model import Failure
from elsai.core.evolve import fold
from elsai.core.result import result_of, total_metrics
from elsai.evals._case import RecordedCase, changeable_labels_of, events_of_history
from elsai.evals._conversation import Conversation, users_log_of
from elsai.evals._grading import cost_of, outcome_of
from elsai.evals._judge import Judging
from elsai.evals._logs import mark_of
from elsai.evals._one_run import without_past_children
from elsai.evals._recording import Playback
from elsai.evals._report import TrialOutcome, view_command
from elsai.evals._running import CUT_OFF, confined, has_answered, play
from elsai.evals._sandbox import Fork, NoScore, OutOfMoney, TrialSandbox, UserFault
from elsai.evals._suite import PreparedCase, Rules
from elsai.evals._trial import outage_in
from elsai.evals._user import ENDED_BY
from elsai.evals._wallet import Wallet
from elsai.runtime.log.tree import LogTree
from elsai.stores import Store
from elsai.stores._query.trials import EVAL_RUN, MADE_FROM

_SUITE = "eval.suite"


class Eval(NamedTuple):
    """What the trials of one eval share. The names of its logs begin with `prefix`, and all have `labels`."""

    store: Store
    wallet: Wallet
    rules: Rules
    prefix: str
    labels: Mapping[str, str]
    is_resumed: bool

    def part(self, name: str, labels: Mapping[str, str] = NO_LABELS) -> "Eval":
        """Give a part of it, whose logs have that in their names, and more labels."""
        return self._replace(prefix=f"{self.prefix}-{name}", labels={**self.labels, **labels})


async def begin_eval(
    store: Store, wallet: Wallet, rules: Rules, suite: Sequence[PreparedCase], makeup: object, *, resume: bool
) -> Eval:
    """Give a new eval, or to resume, the last one with the same cases, rules and `makeup`."""
    cases = await in_io_thread(lambda: [each.identity() for each in suite])
    key = fingerprint([cases, makeup, rules.approve, rules.allow_unanswered, sorted(rules.live_tools)])
    found = await store.find_async(labels={_SUITE: key}) if resume else []
    its_own = [info for info in found if info.session_id.startswith("eval-")]  # forks have the label too
    run = its_own[0].labels[EVAL_RUN] if its_own else os.urandom(4).hex()
    return Eval(store, wallet, rules, f"eval-{run}", {EVAL_RUN: run, _SUITE: key}, is_resumed=bool(its_own))


class Trials:
    """Runs and grades an agent's trials, each on a log of its own."""

    def __init__(self, agent: Agent[Any], eval_: Eval) -> None:
        self._agent = agent
        self._eval = eval_
        self._store = eval_.store
        self._wallet = eval_.wallet
        self._rules = eval_.rules

    async def trial(self, prepared: PreparedCase, number: int) -> TrialOutcome:
        """Run one trial unless it is finished, and grade it."""
        session_id = f"{self._eval.prefix}-{prepared.number}-{number}"
        outcome = await self._outcome_of(session_id, prepared)
        if prepared.case.user is None:
            return outcome
        users_log = await self._read(users_log_of(session_id))
        users_cost = 0.0 if users_log is None else total_metrics(fold(users_log.events)).cost
        return attrs.evolve(outcome, cost=add_costs(outcome.cost, users_cost))

    async def _outcome_of(self, session_id: str, prepared: PreparedCase) -> TrialOutcome:
        try:
            tree = await self._finished_trial(session_id, prepared) if self._eval.is_resumed else None
            was_kept = tree is not None
            if tree is None:
                await self._play(session_id, prepared)
                tree = await self._read(session_id)
        except Exception as error:
            return await self._without_a_score(prepared, session_id, error)
        assert tree is not None, "it has been played"
        outcome = await outcome_of(
            prepared.case,
            tree,
            prepared.graders,
            Judging(self._store, self._wallet),
            session_of(self._agent).definition.output,
            allow_unanswered=self._rules.allow_unanswered,
        )
        return attrs.evolve(outcome, was_kept=was_kept)

    async def _play(self, session_id: str, prepared: PreparedCase) -> None:
        if not self._wallet.admits_a_call():
            raise OutOfMoney
        case, rules = prepared.case, self._rules
        changeable = changeable_labels_of(case)
        labels = {**without(case.labels, changeable), **self._eval.labels, "eval.case": case.name}
        history = None
        if isinstance(case, RecordedCase):
            labels[MADE_FROM] = mark_of(case.tree)
            history = Fork(case.tree, case.after) if case.after else None

        past = [] if history is None else history.past()
        playback = None if prepared.recording is None else Playback(prepared.recording, past)
        sandbox = TrialSandbox(
            self._wallet, self._store, playback, rules.live_tools, approve=rules.approve, signals=case.signals
        )
        if history is not None:
            await in_io_thread(partial(sandbox.begin_at, history, session_id, labels=labels))
        agent = confined(self._agent, self._store, session_id, sandbox, labels, changeable)
        if case.user is None:
            await play(agent, prepared.steps, sandbox, allow_unanswered=rules.allow_unanswered)
        else:
            prompts = Conversation(case.user, agent, prepared.prompts(), self._wallet).prompts()
            await play(agent, prompts, sandbox, allow_unanswered=rules.allow_unanswered)

    async def _finished_trial(self, session_id: str, prepared: PreparedCase) -> LogTree | None:
        """One that was cut off is erased, and begins again. Resumed, it would be a trial of a crash."""
        tree = await self._read(session_id)
        if tree is None or _is_finished(tree, prepared, allow_unanswered=self._rules.allow_unanswered):
            return tree
        await self._store.erase_async(session_id)
        return None

    async def _read(self, session_id: str) -> LogTree | None:
        return await call_store(self._store, LogTree.read, self._store, session_id)

    async def _without_a_score(
        self, prepared: PreparedCase, session_id: str, error: Exception
    ) -> TrialOutcome:
        case = prepared.case
        reason = str(error) if isinstance(error, NoScore) else str(Failure.of(error))
        tree = await self._read(session_id)
        if tree is None:
            return TrialOutcome(case.name, "", None, reason)
        return TrialOutcome(
            case.name,
            session_id,
            None,
            reason,
            cost_of(case, tree, fold(tree.events)),
            view_command=view_command(self._store, session_id),
            user_failed=isinstance(error, UserFault),
        )


def _is_finished(tree: LogTree, prepared: PreparedCase, *, allow_unanswered: bool) -> bool:
    after = events_of_history(prepared.case)
    tree = without_past_children(tree, after)
    endings = [event for event in tree.events[after:] if isinstance(event, e.AfterInvocationEvent)]
    if not endings or tree.events[-1].phase is not e.Phase.DONE or outage_in(tree) is not None:
        return False
    last = endings[-1]
    state = fold(tree.events)
    was_cut_short = last.stop_reason == "cancelled" or CUT_OFF in state.labels
    has_had_a_reply = any(seq > each.forked_at for each in tree.trees() for seq in each.replies())
    never_began = last.error is not None and not has_had_a_reply  # as with a bad key
    if was_cut_short or never_began:
        return False
    if last.error is not None or not (allow_unanswered or has_answered(result_of(state))):
        return True
    if prepared.case.user is not None:
        return ENDED_BY in state.labels
    return len(endings) == len(prepared.prompts())
