"""Grading live runs as they end."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from elsai._concurrency.loops import run_sync
from elsai.core import events as e
from elsai.core.child_names import opening_of
from elsai.core.data.frozen import FrozenList, fingerprint
from elsai.core.evolve import fold
from elsai.core.loop.feedback import MAX_COMMENT, USERS_NAME, check_feedback
from elsai.errors import ConfigError, KeyReusedError, NoLogError
from elsai.evals._case import Grader, RecordedCase, case_of_one_run, checked_graders
from elsai.evals._grading import graded
from elsai.evals._judge import Judging
from elsai.evals._one_run import children_named_in, span_of, without_past_children
from elsai.evals._sandbox import JudgeOutage, NoScore
from elsai.evals._trial import Score, Unexplained, outage_in
from elsai.runtime import Session
from elsai.runtime.delivery.context import DeliveryContext, output_shape_in
from elsai.runtime.delivery.subscriber import DurableSubscriber
from elsai.runtime.log.tree import LogTree, finder_in
from elsai.runtime.sending import Feedback
from elsai.stores import Store
from elsai.stores._query.trials import JUDGED

_SAY_NOTHING_OF_THE_AGENT = ("cancelled", "limit_budget")
_TRIES = 3  # since each may be paid for, and holds up the log's later runs and its erasing

logger = logging.getLogger("elsai")


class Scorer(DurableSubscriber):
    """A durable subscriber that grades finished runs, and logs each score as feedback under its `name`.

    `sample` is the share of runs that it grades, drawn by the log's name and the run's number. Of several
    graders, the lowest score counts. Sub-agents' runs are graded only by their own scorers. A judge's log
    lies beside the run's, and is erased with it. No budget pays for it.

    A failed or unanswered run scores 0. One that was cancelled, or met an outage or a spent budget, gets no
    score, nor does one on which a grader has broken three times.
    """

    def __init__(self, name: str, grader: Grader | Iterable[Grader], *, sample: float = 1) -> None:
        check_feedback(None, None, name)
        if name == USERS_NAME:
            raise ConfigError(f"A scorer named {name!r} would replace people's own ratings. Rename it.")
        if isinstance(sample, bool) or not (isinstance(sample, int | float) and 0 <= sample <= 1):
            raise ConfigError(f"sample is the share of runs to grade, from 0 to 1, not {sample!r:.60}.")
        self._graders = checked_graders(grader)
        if not self._graders:
            raise ConfigError(f"The scorer {name!r} needs a grader.")
        self._sample = sample
        super().__init__(name, self._score, event_type=e.AfterInvocationEvent, when=self._is_to_be_scored)

    def _is_to_be_scored(self, ending: e.AfterInvocationEvent) -> bool:
        """The run's identity decides, so that every try and every process draws the same."""
        digest = fingerprint([ending.session_id, ending.invocation])
        draw = int(digest, 16) / 16 ** len(digest)
        return draw < self._sample and ending.stop_reason not in _SAY_NOTHING_OF_THE_AGENT

    def _score(self, ending: e.AfterInvocationEvent, context: DeliveryContext) -> None:
        """What keeps a run from its score is raised, so that it is delivered again."""
        store = context.store
        events = FrozenList(islice(store.read(ending.session_id), ending.seq))
        if len(events) < ending.seq or events[-1].time != ending.time:  # the log has been erased since
            return
        if context.parent is not None and not self._is_the_sub_agents_own(events, context.parent, store):
            return
        case = _case_of(events, store)
        tree = without_past_children(case.tree, case.after)
        if outage_in(tree) is not None:
            return
        grade = partial(
            graded, case, tree, fold(events), self._graders, Judging(store), output_shape_in(context)
        )
        try:
            self._log(run_sync(partial(grade, allow_unanswered=False)), ending, context)
        except NoScore as error:
            if context.attempt < _TRIES or isinstance(error, JudgeOutage):
                raise
            logger.warning("%s leaves %s without a score. %s", self.name, case.name, error)

    def _is_the_sub_agents_own(self, events: Sequence[e.Event], parent: str, store: Store) -> bool:
        """A subscriber hears of its agent's sub-agents too, whose runs its graders are not written for."""
        opening = next(each for each in reversed(events) if isinstance(each, e.BeforeInvocationEvent))
        members = [each.to for each in events[opening.seq :] if isinstance(each, e.HandoffEvent)]
        took_part = {opening.active or opening.agent_name, opening.agent_name, *members}
        owners = self._owners_in(opening) & took_part
        if owners != {None}:
            return bool(owners)
        callers_opening = opening_of(store.read(parent))  # since both agents may have no name
        return callers_opening is not None and None not in self._owners_in(callers_opening)

    def _owners_in(self, opening: e.BeforeInvocationEvent) -> set[str | None]:
        return {each.agent for each in opening.subscribers if each.name == self.name}

    def _log(self, score: Score, ending: e.AfterInvocationEvent, context: DeliveryContext) -> None:
        comment = None if isinstance(score, Unexplained) else score.reason[:MAX_COMMENT]
        given = Feedback(score.value, comment or None, ending.invocation, self.name)
        log = Session(context.store, ending.session_id).log
        try:
            with suppress(KeyReusedError):  # an earlier try has given a score, which stands
                log.remark(
                    lambda sender: sender.feedback(given, context.idempotency_key, may_be_rewound=True)
                )
        except NoLogError:  # it was erased while it was being judged
            for verdict in context.store.find(labels={JUDGED: ending.session_id}):
                context.store.erase(verdict.session_id)


def _case_of(events: Sequence[e.Event], store: Store) -> RecordedCase:
    """Make the case of a log's last run. The logs of earlier runs' sub-agents are not read."""
    span = span_of(events, events[-1].invocation)
    earlier = children_named_in(events[: span.after]) - children_named_in(events[span.after :])
    find = finder_in(store)
    tree = LogTree.of(events, lambda name: () if name in earlier else find(name), store, store)
    return case_of_one_run(tree, span)
