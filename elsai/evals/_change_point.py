"""A binary search that noisy answers cannot lead astray.

There are `count` steps, and one is bad. Trials from just before it, or any earlier, pass at some high rate,
and trials from any later at some low one. Every trial updates the chance that each step is the bad one, and
the next probe goes where that chance is split in half.
"""

import math
from collections import Counter
from itertools import accumulate, pairwise

_LOW_RATES = {0.02: 0.55, 0.1: 0.25, 0.2: 0.13, 0.35: 0.07}  # with their chances: the recorded run did fail
_HIGH_RATES = (0.25, 0.4, 0.55, 0.7, 0.85, 0.97)
_LEAST_GAP = 0.2
_SURE = 0.95


class ChangePoint:
    """What the probes so far say. Probe `n` begins just before step `n`, counting from 0."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._passes: Counter[int] = Counter()
        self._failures: Counter[int] = Counter()
        self._useless: set[int] = set()

    def add(self, probe: int, passes: int, failures: int) -> None:
        """Take in a probe's trials. One that has none to give is not suggested again."""
        self._passes[probe] += passes
        self._failures[probe] += failures
        if not passes + failures:
            self._useless.add(probe)

    def likeliest(self) -> int:
        """Give the step that is most likely the bad one."""
        chances = self._chances()
        return chances.index(max(chances))

    def next_probe(self) -> int | None:
        """Give the probe that would tell the most, or `None` if no more are needed or any use."""
        chances = self._chances()
        is_earlier = dict(enumerate(accumulate(chances[:-1]), 1))  # the chance that the bad step is before it
        useful = [
            probe
            for probe, chance in is_earlier.items()
            if probe not in self._useless and min(chance, 1 - chance) > (1 - _SURE) / 2
        ]
        return min(useful, key=lambda probe: abs(is_earlier[probe] - 0.5), default=None)

    def _chances(self) -> list[float]:
        """All the steps between two probes are equally likely, so each stretch is worked out once."""
        edges = sorted({0, self._count, *self._passes})
        stretches = [(end - start, self._log_likelihoods(start)) for start, end in pairwise(edges)]
        greatest = max(each for _, logs in stretches for each in logs)
        weights = []
        for length, logs in stretches:
            weights += [sum(math.exp(each - greatest) for each in logs)] * length
        total = sum(weights)
        return [weight / total for weight in weights]

    def _log_likelihoods(self, bad_step: int) -> list[float]:
        """Give how well this step explains the trials, for each pair of rates."""
        before = [probe for probe in self._passes if probe <= bad_step]
        after = [probe for probe in self._passes if probe > bad_step]
        return [
            math.log(prior) + self._log_likelihood(before, high) + self._log_likelihood(after, low)
            for low, prior in _LOW_RATES.items()
            for high in _HIGH_RATES
            if high >= low + _LEAST_GAP
        ]

    def _log_likelihood(self, probes: list[int], rate: float) -> float:
        passes = sum(self._passes[probe] for probe in probes)
        failures = sum(self._failures[probe] for probe in probes)
        return passes * math.log(rate) + failures * math.log(1 - rate)
