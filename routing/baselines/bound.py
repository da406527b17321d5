"""A mean slowdown that no routing, splitting or pacing can beat.

Traffic between two parts of the tree crosses the cut above each part, whatever its path. So a phase
lasts at least its bytes over a cut's capacity, and all jobs together cannot average more than that
capacity. The second limit makes a convex program, and any value of its dual is a bound.
"""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hocket.routing.kernels import Floats, Ints, joined
from hocket.routing.patterns import distinct_steps
from hocket.routing.problem import Problem
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job


def lower_bound(fabric: Fabric, jobs: Iterable[Job]) -> float:
    """The least mean slowdown of jobs that all run side by side.

    Jobs that take no time or have a pair with no path are left out, as in the simulator's mean.
    """
    problem = Problem(fabric, jobs)
    cut_off = np.bincount(problem.job_of_pair, problem.ends.hops < 0, len(problem.jobs)) > 0
    counted = np.flatnonzero((problem.ideal_s > 0) & ~cut_off)
    if not len(counted):
        return 1.0
    cuts = _cuts(problem)
    alone, busy = zip(*(_limits(problem, job, cuts) for job in counted.tolist()), strict=True)
    least, load = np.array(alone), np.array(busy)
    load = load[:, (1 / least) @ load > 1]
    if not load.size:
        return float(least.mean())

    def negated_dual(prices: Floats) -> tuple[float, Floats]:
        charge = load @ prices
        slowdown = np.maximum(least, np.sqrt(charge))
        return prices.sum() - (slowdown + charge / slowdown).sum(), 1 - (1 / slowdown) @ load

    start = np.zeros(load.shape[1])
    found = minimize(negated_dual, start, jac=True, bounds=[(0, None)] * len(start))
    return max(float(least.mean()), -float(found.fun) / len(counted))


def _cuts(problem: Problem) -> list[tuple[Ints, Floats]]:
    """For each level, give the part that each host is in, and each part's capacity upwards."""
    layout, exits = problem.layout, problem.paths.tables.exits
    tail, head, heights = layout.tail[exits], layout.head[exits], layout.heights
    cuts = [(np.arange(len(layout.host_names)), layout.bytes_per_s[layout.host_channel])]
    for height in np.unique(heights)[:-1]:
        inside = (heights[tail] <= height) & (heights[head] <= height)
        graph = coo_array(
            (np.ones(inside.sum()), (tail[inside], head[inside])), (len(heights),) * 2
        )
        parts, part = connected_components(graph)
        leaving = part[tail] != part[head]
        capacity = np.bincount(part[tail[leaving]], layout.bytes_per_s[exits[leaving]], parts)
        cuts.append((part[layout.head[layout.host_channel]], np.where(capacity, capacity, np.inf)))
    return cuts


def _limits(problem: Problem, job: int, cuts: list[tuple[Ints, Floats]]) -> tuple[float, Floats]:
    """A job's least slowdown alone, and how much of each cut it would use at full speed."""
    demand, ideal_s = problem.models[job].demand, problem.ideal_s[job]
    busy_s = np.zeros(2 * sum(len(capacity) for _, capacity in cuts))
    least_s = {}
    for step, times in distinct_steps(demand):
        src, dst = demand.src[step.pairs], demand.dst[step.pairs]
        crossing_s = joined(
            (
                np.bincount(part[end], step.size_bytes * (part[src] != part[dst]), len(capacity))
                / capacity
                for part, capacity in cuts
                for end in (src, dst)
            ),
            np.float64,
        )
        busy_s += crossing_s * times
        least_s[id(step)] = max(step.seconds, crossing_s.max()) / step.every
    clock_s = end_s = 0.0
    for step in demand.steps:
        end_s = max(end_s, clock_s + least_s[id(step)])
        clock_s = end_s if step.join else clock_s + least_s[id(step)] * step.wait
    return max(ideal_s, end_s, busy_s.max()) / ideal_s, busy_s / ideal_s
