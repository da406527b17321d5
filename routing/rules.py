"""The rule budget. Pinning a pair takes a rule at each switch on its path that has a choice.

Where pairs may be split, a job that chooses its source ports is steered by rules that all jobs
share, and takes none. Under a budget, the pairs that do take rules are not split.

The other ways differ. `hybrid` has no shared rules, so every job counts. Under `bgp` the rules are
host routes, and pairs that share one count once. `hosts` has no rules at all, so a job that does
not choose its source ports cannot be pinned.
"""

from typing import NamedTuple

import numpy as np

from hocket.routing.candidates import list_choices, room_for_choices
from hocket.routing.destinations import by_destination
from hocket.routing.granularity import chooses_ports, steerable_parts
from hocket.routing.kernels import Channels, Flags, Ints, as_int, inner, kernel
from hocket.routing.options import RoutingOptions
from hocket.routing.problem import Ends, Problem, Routing
from hocket.topology.paths import Tables
from hocket.traffic.job import MAX_CONNECTIONS, Job


class Budget(NamedTuple):
    """The pairs that count against the budget, and the rules that each switch has room for."""

    counted: Flags
    room: Ints


def counted_pairs(problem: Problem, options: RoutingOptions) -> Flags:
    if (options.rule_budget is None and problem.way != "hosts") or options.policy == "ecmp":
        return np.zeros(problem.pairs, np.bool_)
    return _takes_rules(problem, options)


def _takes_rules(problem: Problem, options: RoutingOptions) -> Flags:
    if problem.way == "bgp":
        return problem.leads
    if problem.way == "hybrid":
        return np.ones(problem.pairs, np.bool_)
    if problem.way == "hosts":
        return np.asarray(problem.per_pair(lambda job: job.steering == "ports") == 0)
    return np.asarray(problem.per_pair(lambda job: chooses_ports(job, options.max_paths)) == 0)


def is_crowded(
    problem: Problem, options: RoutingOptions, most_rules: int, routing: Routing | None = None
) -> bool:
    """Whether a routing needs more rules on some switch, or without one, whether any would.

    A split pair takes a rule for each connection, or up to one for each range of ports.
    """
    counted, tables = _takes_rules(problem, options), problem.paths.tables
    has_no_rules = options.policy == "ecmp" or problem.way == "hosts"
    if has_no_rules or counted.sum() * MAX_CONNECTIONS <= most_rules:
        return False
    if routing is None:
        first_switches = problem.ends.src[counted & (problem.ends.hops > 0)]
        return bool(np.bincount(first_switches).max(initial=0) > most_rules)
    # No switch has more rules than pairs pass it, and that is far quicker to count.
    passing = np.bincount(routing.paths[:, 0].ravel() + 1)[1:]
    most = np.bincount(tables.tail[: len(passing)] + 1, passing).max(initial=0)
    if most * (MAX_CONNECTIONS if routing.parts[:, 1:].any() else 1) <= most_rules:
        return False
    pairs, parts = np.flatnonzero(counted & routing.placed), routing.parts.copy()
    if_split = problem.per_pair(_rules_if_split)[pairs]
    rules = np.repeat(pairs, np.where(parts[pairs, 1:].any(axis=1), if_split, 1))
    budget = _budget_of(problem, counted, most_rules)
    _admit(tables, problem.ends, budget, rules, room_for_choices(tables), routing.paths, parts)
    return not np.array_equal(parts, routing.parts)


def _rules_if_split(job: Job) -> int:
    return (job.steering == "ports" and job.connections) or MAX_CONNECTIONS


def _budget_of(problem: Problem, counted: Flags, rules: int) -> Budget:
    room = np.full(len(problem.layout.heights), rules)
    room[problem.layout.real_switches :] = problem.pairs * MAX_CONNECTIONS + 1  # NICs hold none.
    return Budget(counted, room)


def parts_by_pair(problem: Problem, options: RoutingOptions) -> Ints:
    """The equal parts in which each pair may be split, or 0 where the router may choose."""
    if problem.way == "bgp":
        return np.ones(problem.pairs, np.int64)
    parts = problem.per_pair(lambda job: steerable_parts(job, options.max_paths) or 0)
    return np.where(counted_pairs(problem, options), 1, parts)


def by_priority(problem: Problem, pairs: Ints) -> Ints:
    """These pairs, those first whose jobs have the most to lose on them."""
    stake = problem.weight[problem.job_of_pair[pairs]] * problem.mean_bytes_per_s[pairs]
    return pairs[np.argsort(-stake, kind="stable")]


def fit_budget(
    problem: Problem, options: RoutingOptions, routing: Routing, first: Flags | None = None
) -> tuple[Routing, Budget]:
    """Make routes fit the way, and leave to hashing the pairs that do not fit the budget.

    The pairs in `first` are served first.
    """
    counted, tables = counted_pairs(problem, options), problem.paths.tables
    budget = _budget_of(problem, counted, 0 if problem.way == "hosts" else options.rule_budget or 0)
    if problem.way == "bgp":
        routing = conformed(problem, routing, first)
    if not counted.any():
        return routing, budget
    order = by_priority(problem, np.flatnonzero(counted & routing.placed))
    if first is not None:
        order = order[np.argsort(~first[order], kind="stable")]
    fitted = routing.copy()
    _admit(
        tables, problem.ends, budget, order, room_for_choices(tables), fitted.paths, fitted.parts
    )
    fitted.parts[:] = fitted.parts[problem.leader]
    fitted.paths[fitted.parts == 0] = -1
    return fitted, budget


def conformed(problem: Problem, routing: Routing, first: Flags | None = None) -> Routing:
    """The routing as host routes can carry it out. The pairs in `first` keep their paths."""
    rank = np.argsort(by_priority(problem, np.arange(problem.pairs)))
    return by_destination(problem, routing, rank if first is None else rank + ~first * len(rank))


@inner
def charge(
    tables: Tables, ends: Ends, budget: Budget, pair: int, path: Channels, rules: int, found: Ints
) -> bool:
    """Take (+1) or return (-1) a pair's rules along a path. False if that overdraws a switch."""
    fits = True
    for hop in range(ends.hops[pair] if budget.counted[pair] else 0):
        switch = as_int(tables.tail[path[hop]])
        if list_choices(tables, switch, ends.dst[pair], found) > 1:
            budget.room[switch] -= rules
            fits &= budget.room[switch] >= 0
    return fits


@kernel
def _admit(
    tables: Tables,
    ends: Ends,
    budget: Budget,
    order: Ints,
    found: Ints,
    paths: Channels,
    parts: Ints,
) -> None:
    for pair in order:
        if not charge(tables, ends, budget, pair, paths[pair, 0], as_int(1), found):
            charge(tables, ends, budget, pair, paths[pair, 0], as_int(-1), found)
            parts[pair, 0] = 0
