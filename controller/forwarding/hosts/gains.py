"""Whether an open connection would be better off on another path."""

from collections.abc import Collection, Sequence

from hocket.controller.forwarding.hosts.ledger import OFF_PLAN, Ledger, Leg
from hocket.topology.fabric import Path

_WORTH_MOVING = OFF_PLAN / 2


def dearest(ledger: Ledger, legs: Sequence[Leg]) -> Leg:
    """Of one pair's connections, whose paths are known, the one with most to gain from a move."""
    costs = ledger.costs(legs[0].job, legs[0].pair, {leg.path for leg in legs if leg.path})
    return max(legs, key=lambda leg: costs[leg.path or ()])


def better_paths(ledger: Ledger, leg: Leg, paths: Collection[Path]) -> dict[Path, float]:
    """The costs of a queue pair's own path, and of those that are worth a move.

    Small gains would keep queue pairs moving for ever. The only one that counts is an evener
    share among the planned paths.
    """
    paths = [*paths, leg.path] if leg.path else paths
    if leg.is_light:
        costs = ledger.light_costs(paths)
    else:
        costs = ledger.costs(leg.job, leg.pair, paths, without=leg)
    if not leg.path:
        return costs
    turns = {} if leg.is_light else ledger.turns(leg.job, leg.pair, without=leg)
    own, own_turn = costs[leg.path], turns.get(leg.path, 0.0)

    def is_better(path: Path, cost: float) -> bool:
        is_evener = path in turns and turns[path] < own_turn
        return cost <= own - _WORTH_MOVING or (is_evener and cost < own)

    return {p: cost for p, cost in costs.items() if p == leg.path or is_better(p, cost)}


def is_worth_reopening(ledger: Ledger, legs: Sequence[Leg], paths: Collection[Path]) -> bool:
    """For one opener's TCP connections to one peer, whose paths are known. All would be new."""
    job, pair, taken = legs[0].job, legs[0].pair, {leg.path for leg in legs if leg.path}
    if not (route := ledger.route_for(job, pair)):
        return False
    costs = ledger.costs(job, pair, {*paths, *taken})
    good = {path for path, cost in costs.items() if cost < min(costs.values()) + _WORTH_MOVING}
    return not taken <= good or taken < good & dict(route).keys()
