"""Choosing a place: a quick model proposes a few, and the router's prediction picks one."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hocket.planning.placement.packing import is_connected, model_at, starting_places
from hocket.planning.placement.pools import free_slots
from hocket.planning.placement.search import Found, Search
from hocket.planning.placement.subtrees import subtrees_of
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan
from hocket.routing.predict import seconds_by_run
from hocket.routing.problem import JobModel, Problem
from hocket.routing.router import route
from hocket.routing.table import table_of
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile

_HOST_SETS = 3
_FINALISTS = 3
_RUNS = range(3)
_ITERATIONS = 12

# Past this many transfers an iteration, asking the router would keep a submission waiting.
_MOST_TRANSFERS_ROUTED = 8000


@dataclass(frozen=True)
class Neighbours:
    """The jobs that run already, their plan if there is one, and how the router is set."""

    jobs: Sequence[Job] = ()
    plan: Plan | None = None
    options: RoutingOptions = field(default_factory=RoutingOptions)


def place(
    fabric: Fabric,
    profile: Profile,
    busy: Collection[str] = (),
    neighbours: Neighbours | None = None,
    room: Mapping[str, int] | None = None,
    *,
    effort: float = 1.0,
) -> tuple[str, ...]:
    """A host for each rank, where the job and its neighbours are predicted to lose least.

    Each rank gets a GPU of its own on the back end, and its host is that GPU's nearest NIC. Given
    `room`, each host takes as many ranks as that says. Hosts that are `busy`, or whose links are
    down, are never used. The ranks reach each other, and those on one server are consecutive.
    With an `effort` below 1, it makes that share of its search, and does not ask the router.
    """
    neighbours = neighbours or Neighbours()
    subtrees = subtrees_of(fabric)
    free = free_slots(subtrees.paths, profile.ranks, busy, room)
    pool, starts = starting_places(subtrees, free, profile, math.ceil(effort * _HOST_SETS))
    if max(subtrees.reach_of(starts[0]), default=-1) < 0:
        return starts[0].job.hosts  # It is the tightest fit, and it uses no uplink.
    table = table_of(neighbours.plan)
    running = Problem(fabric, neighbours.jobs, table.problem if table is not None else None)
    search = Search(subtrees, pool, running.models, profile.ranks)
    found = [
        search.improve(start, seed, min(effort * _HOST_SETS / len(starts), 1.0))
        for seed, start in enumerate(starts, neighbours.options.seed)
    ]
    distinct = {each.hosts.tobytes(): each for each in found}.values()
    finalists, models = [], []
    for each in sorted(distinct, key=lambda each: round(each.cost, 9))[:_FINALISTS]:
        model = model_at(running.layout, starts[0].job.profile, each.hosts)
        if is_connected(running.paths, model):
            finalists.append(each)
            models.append(model)
    if not models or effort < 1:
        return (models or starts)[0].job.hosts
    best = _best_once_routed(fabric, neighbours, running, search, finalists, models)
    return models[best].job.hosts


def _best_once_routed(
    fabric: Fabric,
    neighbours: Neighbours,
    running: Problem,
    search: Search,
    finalists: Sequence[Found],
    models: Sequence[JobModel],
) -> int:
    """Which finalist costs least once routed, beside the jobs whose uplinks any of them shares."""
    loads = [search.load_of(model).max(axis=0, initial=0) for model in models]
    fills = [(load > 0) & (load + search.others[0] > 0.999) for load in loads]
    if len(finalists) == 1 or not fills[0].any():
        return 0
    contested = np.any(fills, axis=0)
    near = [each for each in running.models if contested[search.cuts_of[each.job.name]].any()]
    steps = (step for each in (models[0], *near) for step in each.demand.steps)
    if sum(len(step.pairs) for step in steps) > _MOST_TRANSFERS_ROUTED:
        return 0
    jobs = [each.job for each in near]
    plan = route(fabric, jobs, neighbours.options, neighbours.plan)

    def cost(index: int) -> float:
        job = models[index].job
        table = table_of(route(fabric, [*jobs, job], neighbours.options, plan))
        assert table is not None
        problem = table.problem
        seconds = seconds_by_run(problem, table.routing, _RUNS, _ITERATIONS).mean(axis=0)
        slowdowns = np.minimum(seconds / np.maximum(problem.ideal_s, 1e-30), 1e6)
        weights = [search.weight_of(each) for each in problem.jobs]
        return float(slowdowns @ weights) + finalists[index].fragmentation

    return min(range(len(finalists)), key=cost)
