"""The exact optimum of a small case: every one-path routing, run in the fluid model."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from hocket.formats.errors import InputError
from hocket.routing.evaluator import PlanEvaluator
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Problem, Routing

MAX_ROUTINGS = 4096


def route_exhaustively(problem: Problem, options: RoutingOptions, kept: Routing) -> Routing:
    """The least weighted slowdown in the evaluator's runs. It neither keeps routes nor paces."""
    routable = problem.ends.hops >= 0
    choices, routings = [], 1
    for _, src, dst in problem.flows(routable):
        choices.append(list(islice(problem.paths.between(src, dst), MAX_ROUTINGS + 1)))
        routings *= len(choices[-1])
        if routings > MAX_ROUTINGS:
            raise InputError(f"`optimal` tries every routing, and here are over {MAX_ROUTINGS:,}")

    def every_routing() -> Iterator[Routing]:
        seen = set()
        for paths in product(*choices):
            routing = problem.unrouted(problem.ways(options))
            routing.parts[routable, 0] = 1
            sharers: dict[int, list[int]] = {}
            for pair, path in zip(np.flatnonzero(routable).tolist(), paths, strict=True):
                inner = problem.layout.inner_path(path)
                routing.paths[pair, 0, : len(inner)] = inner
                for channel in inner:
                    sharers.setdefault(channel, []).append(pair)
            # Routings that share links of the same rates among the same pairs run alike.
            rates = problem.layout.bytes_per_s
            likeness = frozenset((rates[channel], *pairs) for channel, pairs in sharers.items())
            if likeness not in seen:
                seen.add(likeness)
                yield routing

    return PlanEvaluator(problem).best(every_routing())
