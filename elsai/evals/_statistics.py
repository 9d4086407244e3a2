"""The statistics behind the reports. Trials of one case are alike, so the case is always the unit."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import NamedTuple

SIGNIFICANT = 0.05
_NORMAL = NormalDist()
_Z = _NORMAL.inv_cdf(1 - SIGNIFICANT / 2)
_NO_SPREAD = 1e-12  # below this, a standard error is only rounding

Interval = tuple[float, float]


class PairedTest(NamedTuple):
    """The mean of some differences, its 95% interval, and the two-sided p-value against no difference."""

    difference: float
    interval: Interval
    p_value: float


def standard_error(values: Sequence[float]) -> float:
    """Give the standard error of a mean, which is not a number for fewer than two values."""
    count = len(values)
    if count < 2:
        return math.nan
    mean = fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (count - 1) / count)


def score_interval(cases: Sequence[Sequence[float]]) -> Interval:
    """Give the 95% interval of the mean score, from the scores of each case's trials.

    It is Wilson's, for as many independent trials as would have the spread that these cases have (Korn and
    Graubard, 1998). So it stays between 0 and 1, and is not a point when every score is the same.
    """
    means = [fmean(scores) for scores in cases]
    count = len(means)
    if not count:
        return 0.0, 1.0
    score = fmean(means)
    error = standard_error(means)
    if count == 1 or error < _NO_SPREAD or set(means) <= {0, 1}:
        return _wilson(score, count, _Z)

    effective_count = score * (1 - score) / error**2
    if all(each in (0, 1) for scores in cases for each in scores):
        effective_count = min(effective_count, sum(map(len, cases)))
    return _wilson(score, effective_count, t_quantile(count - 1))


def _wilson(share: float, count: float, quantile: float) -> Interval:
    pull = quantile**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half_width = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(centre - half_width, 0.0), min(centre + half_width, 1.0)


def paired_test(differences: Sequence[float]) -> PairedTest:
    """Make Student's paired test on differences between -1 and 1."""
    count = len(differences)
    mean = fmean(differences)
    error = standard_error(differences)
    degrees = count - 1
    if count == 1 or error < _NO_SPREAD:  # so Student's test would claim certainty
        if abs(mean) < _NO_SPREAD:
            may_differ = 1 - _wilson(1.0, count, _Z)[0]  # the share of cases that could yet be anything
            return PairedTest(0.0, (-may_differ, may_differ), 1.0)
        error, degrees = abs(mean) / count, count  # as if one more case had not changed
    half_width = t_quantile(degrees) * error
    interval = (max(mean - half_width, -1.0), min(mean + half_width, 1.0))
    return PairedTest(mean, interval, t_p_value(mean / error, degrees))


def t_p_value(statistic: float, degrees: int) -> float:
    """Give the two-sided tail of Student's distribution, by Abramowitz and Stegun, 26.7.3 and 26.7.4."""
    angle = math.atan(abs(statistic) / math.sqrt(degrees))
    is_odd = degrees % 2 == 1
    term = math.cos(angle) if is_odd else 1.0
    series = 0.0
    for power in range(degrees % 2, degrees - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    inside = math.sin(angle) * series
    return max(1 - (2 / math.pi * (angle + inside) if is_odd else inside), 0.0)


@lru_cache(maxsize=64)
def t_quantile(degrees: int) -> float:
    """Give the number of standard errors that a 95% interval spans on each side."""
    low, high = _Z, 13.0  # for endless degrees of freedom, and for one
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if t_p_value(middle, degrees) > SIGNIFICANT else (low, middle)
    return high


def fisher_p_value(passes: int, trials: int, other_passes: int, other_trials: int) -> float:
    """Give Fisher's exact one-sided p-value, for the first group passing more often than the other."""
    all_passes = passes + other_passes
    as_extreme = range(passes, min(trials, all_passes) + 1)
    ways = sum(math.comb(trials, own) * math.comb(other_trials, all_passes - own) for own in as_extreme)
    return ways / math.comb(trials + other_trials, all_passes)


def sign_p_value(wins: int, losses: int) -> float:
    """Give the exact one-sided p-value for more wins than losses. On discordant pairs, it is McNemar's."""
    total = wins + losses
    ways = math.comb(total, wins)
    as_extreme = 0
    for count in range(wins, total + 1):
        as_extreme += ways
        ways = ways * (total - count) // (count + 1)
    return as_extreme / (1 << total)


def chance_that_all(passes: int, trials: int, k: int) -> float:
    """Estimate without bias the chance that `k` trials of a case all pass."""
    return math.comb(passes, k) / math.comb(trials, k)
