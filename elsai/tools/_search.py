"""Finding deferred tools by the words in their names, descriptions and arguments."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from elsai._json_schema import properties_of
from elsai.core.model import ToolSpec

MAX_FOUND = 5

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
_WEIGHT_OF_A_NAME = 3
_MAX_DESCRIPTION = 2000


def best_matches(query: str, specs: Sequence[ToolSpec]) -> list[ToolSpec]:
    """Give the tools that fit a query best. A rare word counts for more, and a tool's very name for most."""
    wanted = _words_in(query)
    named = set(re.findall(r"[\w-]+", query))
    matches = [_weights_of(spec, wanted) for spec in specs]
    tools_with = Counter(word for weights in matches for word in weights)
    ranked = []
    for position, (spec, weights) in enumerate(zip(specs, matches, strict=True)):
        score = sum(weight * math.log(1 + len(specs) / tools_with[word]) for word, weight in weights.items())
        if score or spec.name in named:
            ranked.append((spec.name not in named, -round(score, 6), position))
    return [specs[position] for _, _, position in sorted(ranked)[:MAX_FOUND]]


def _weights_of(spec: ToolSpec, wanted: frozenset[str]) -> dict[str, int]:
    about = " ".join([spec.description[:_MAX_DESCRIPTION], *properties_of(spec.input_schema)])
    in_the_name = dict.fromkeys(wanted & _words_in(spec.name), _WEIGHT_OF_A_NAME)
    return dict.fromkeys(wanted & _words_in(about), 1) | in_the_name


@lru_cache(maxsize=8192)
def _words_in(text: str) -> frozenset[str]:
    """Split prose, snake_case and camelCase alike, and take a plural for its singular."""
    return frozenset(map(_singular, map(str.casefold, _WORD.findall(text))))


def _singular(word: str) -> str:
    return f"{word[:-3]}y" if word.endswith("ies") else word.removesuffix("s") or word
