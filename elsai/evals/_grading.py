"""From a log to its outcome."""

from collections.abc import Sequence

from elsai.core import events as e
from elsai.core.data.metrics import Tally, add_costs
from elsai.core.evolve import fold
from elsai.core.loop.common import count_spending
from elsai.core.result import total_metrics
from elsai.core.state import State
from elsai.evals._case import Case, Grader, events_of_history
from elsai.evals._judge import JUDGING, Judging
from elsai.evals._one_run import without_past_children
from elsai.evals._recording import denials_in, misses_in
from elsai.evals._report import TrialOutcome, view_command
from elsai.evals._sandbox import NoScore, OutOfMoney, TrialSandbox
from elsai.evals._trial import Score, score_of, trial_of
from elsai.runtime.log.tree import LogTree
from elsai.tools._output import OutputShape


async def outcome_of(
    case: Case,
    tree: LogTree,
    graders: Sequence[Grader],
    judging: Judging,
    output: OutputShape | None = None,
    *,
    allow_unanswered: bool,
) -> TrialOutcome:
    """Grade one log."""
    tree = without_past_children(tree, events_of_history(case))
    state = fold(tree.events)
    try:
        score = await graded(case, tree, state, graders, judging, output, allow_unanswered=allow_unanswered)
        value, reason = score.value, score.reason
    except NoScore as error:
        value, reason = None, str(error)
    cost = add_costs(cost_of(case, tree, state), judging.cost)
    command = view_command(tree.store, tree.session_id)
    return TrialOutcome(
        case.name, tree.session_id, value, reason, cost, misses_in(tree), command, denials_in(tree)
    )


async def graded(
    case: Case,
    tree: LogTree,
    state: State,
    graders: Sequence[Grader],
    judging: Judging,
    output: OutputShape | None = None,
    *,
    allow_unanswered: bool,
) -> Score:
    """Give a log's score, or raise `NoScore`. `state` is its fold."""
    sandbox = TrialSandbox(judging.wallet, judging.store)
    token = JUDGING.set(judging)
    try:
        trial = trial_of(case, tree, state, output)
        with sandbox.around_users_code():
            score = await score_of(trial, tree, graders, allow_unanswered=allow_unanswered)
    finally:
        JUDGING.reset(token)
    if sandbox.ran_out_of_money:  # so an agent that a grader ran was cut short
        raise OutOfMoney
    return score


def cost_of(case: Case, tree: LogTree, state: State) -> float | None:
    """Give what a trial has cost, without any history that it began with."""
    after = events_of_history(case)
    if not after:
        return total_metrics(state).cost
    tally = Tally()
    for each in without_past_children(tree, after).trees():
        for event in each.events[each.forked_at :]:
            if isinstance(event, e.AfterModelCallEvent):
                count_spending(tally, event)
    return tally.cost
