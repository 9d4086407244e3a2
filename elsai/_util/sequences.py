"""Comparing sequences."""

from collections.abc import Iterable


def common_start(first: Iterable[object], second: Iterable[object]) -> int:
    """Count the items at their start that are equal."""
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return count
