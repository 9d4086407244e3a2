"""The cases that a search never sees, and the test on them that says whether to believe it."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from elsai.core.data.frozen import fingerprint
from elsai.core.evolve import fold
from elsai.errors import ConfigError
from elsai.evals._case import RecordedCase
from elsai.evals._compare import Comparison, compare
from elsai.evals._logs import mark_of
from elsai.evals._report import Report, TrialOutcome, counted
from elsai.evals._statistics import SIGNIFICANT, sign_p_value
from elsai.evals._suite import PreparedCase

_LEAST_ON_A_SIDE = 6  # with fewer, even a gain in every case could be chance

NOT_COMPARED = Comparison(0.0, (-1.0, 1.0), 1.0, regressions=(), improvements=(), paired=(), unpaired=())


class Split(NamedTuple):
    """The cases to search on, and those that are `held_out`, in groups that count as one case each."""

    searched: list[PreparedCase]
    held_out: list[list[PreparedCase]]

    def held_out_cases(self) -> list[PreparedCase]:
        """List them without their groups."""
        return [each for group in self.held_out for each in group]


def split(suite: Sequence[PreparedCase], share: float) -> Split:
    """Keep a share of the cases out of the search.

    A hash chooses them, so neither the order of the cases nor another try changes which they are.
    """
    if isinstance(share, bool) or not (isinstance(share, int | float) and 0 < share < 1):
        raise ConfigError(f"held_out is a share of the cases, between 0 and 1, not {share!r:.60}.")
    groups = sorted(_groups_in(suite), key=lambda group: min(fingerprint(each.case.name) for each in group))
    if len(groups) < 2 * _LEAST_ON_A_SIDE:
        alike = (
            " Those from one log, or with the same prompts, count as one." if len(groups) < len(suite) else ""
        )
        raise ConfigError(
            f"With {counted(len(groups), 'case')}, no prompt could be shown to be better. It takes at least "
            f"{2 * _LEAST_ON_A_SIDE}, and 50 or more to show any but a large gain.{alike}"
        )
    count = round(share * len(groups))
    count = max(count, _LEAST_ON_A_SIDE)
    count = min(count, len(groups) - _LEAST_ON_A_SIDE)
    return Split([each for group in groups[count:] for each in group], groups[:count])


def _groups_in(suite: Sequence[PreparedCase]) -> list[list[PreparedCase]]:
    """Group the cases that give each other away: those from one log, and those that are asked alike."""
    leaders = {each.number: each.number for each in suite}

    def leader_of(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    first_with: dict[str, int] = {}
    for each in suite:
        for trait in _traits_of(each):
            other = first_with.setdefault(trait, each.number)
            leaders[leader_of(each.number)] = leader_of(other)
    groups: dict[int, list[PreparedCase]] = {}
    for each in suite:
        groups.setdefault(leader_of(each.number), []).append(each)
    return list(groups.values())


def _traits_of(prepared: PreparedCase) -> list[str]:
    case = prepared.case
    goal = None if case.user is None else case.user.goal
    asked = [prompt.messages for prompt in prepared.prompts()]
    if not isinstance(case, RecordedCase):
        return [fingerprint([asked, goal, []])]
    history = fold(case.tree.events[: case.after]).messages
    return [fingerprint([asked, goal, history]), mark_of(case.tree)]


def shows_a_gain(comparison: Comparison) -> bool:
    """Whether the interval is above zero, and more cases went up than chance explains.

    The second test is exact. With few cases, the first alone would claim too many gains.
    """
    p_value = sign_p_value(len(comparison.improvements), len(comparison.regressions))
    return comparison.interval[0] > 0 and p_value <= SIGNIFICANT


def paired_by_group(groups: Sequence[Sequence[PreparedCase]], before: Report, after: Report) -> Comparison:
    """Compare two prompts, with each group under the name of its first case.

    A trial that is no evidence counts against the new prompt: as a pass before, and as a failure after.
    """
    names = {each.case.name: group[0].case.name for group in groups for each in group}

    def as_counted(outcome: TrialOutcome, in_doubt: float) -> TrialOutcome:
        is_evidence = outcome.score is not None and not outcome.missed_tools
        return TrialOutcome(
            names[outcome.case], outcome.session_id, outcome.score if is_evidence else in_doubt
        )

    comparison = compare(
        Report(as_counted(each, 1) for each in before.outcomes),
        Report(as_counted(each, 0) for each in after.outcomes),
    )
    unscored = [names[each.case] for each in (*before.outcomes, *after.outcomes) if each.score is None]
    return attrs.evolve(comparison, unscored=tuple(dict.fromkeys(unscored)))
