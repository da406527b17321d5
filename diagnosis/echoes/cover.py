"""The fewest links that account for some bad legs, where each leg has its suspects."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple


class Cover(NamedTuple):
    links: tuple[int, ...]
    """Each of these accounts for all the legs, so the evidence cannot tell them apart."""
    legs: frozenset[int]


def covers(suspects: Mapping[int, set[int]]) -> Iterator[Cover]:
    """Greedily, and only where two circuits agree, since one may have a fault of its own."""
    legs_of: defaultdict[int, set[int]] = defaultdict(set)
    for leg, links in suspects.items():
        for link in links:
            legs_of[link].add(leg)
    while legs_of:
        best = max(legs_of, key=lambda link: (len(legs_of[link]), -link))
        legs = frozenset(legs_of[best])
        rivals = set.intersection(*(suspects[leg] for leg in legs))
        if len({leg // 2 for leg in legs}) > 1:
            yield Cover(tuple(sorted(rivals)), legs)
        for leg in legs:
            for link in suspects[leg]:
                legs_of[link].discard(leg)
                if not legs_of[link]:
                    del legs_of[link]
