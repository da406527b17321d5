"""Iteration times that the fluid model predicts."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from hocket.routing.baselines.ecmp import hash_the_rest
from hocket.routing.candidates import drop_broken
from hocket.routing.fluid.ideal import baseline_s
from hocket.routing.fluid.links import Links
from hocket.routing.fluid.steady import steady_seconds
from hocket.routing.kernels import Floats
from hocket.routing.plan import Plan
from hocket.routing.problem import JobModel, Problem, Routing
from hocket.routing.table import routing_of, table_of
from hocket.topology.fabric import Fabric
from hocket.topology.paths import layout_of
from hocket.traffic.job import Job

RUNS = 16
"""Jobs of one period keep their first alignment for long, so a mean needs many starts."""

_TRANSFERS_OF_ALL_RUNS = 700_000


def ideal_seconds(fabric: Fabric, job: Job) -> float:
    """A placed job's iteration time when only its hosts' own links limit it."""
    return JobModel(layout_of(fabric), job).schedule.period_s


def baseline_seconds(fabric: Fabric, job: Job) -> float:
    """`ideal_seconds` with the job's jitter. Only time beyond this is the network's doing."""
    model = JobModel(layout_of(fabric), job)
    return baseline_s(model.layout, model.demand, model.schedule)


def predict_seconds(fabric: Fabric, jobs: Iterable[Job], plan: Plan) -> dict[str, float]:
    """Each placed job's mean iteration time under a plan; inf for one that is cut off.

    Flows that the plan leaves out, or sends over a dead link, are hashed as the switches would.
    """
    table = table_of(plan)
    problem = Problem(fabric, jobs, table.problem if table is not None else None)
    ways = problem.ways(table.options) if table else max(map(len, plan.routes.values()), default=1)
    routing = routing_of(problem, plan, max(ways, 1))
    paths = problem.paths
    drop_broken(paths.tables, problem.ends, paths.is_up, routing.paths, routing.parts)
    sampler, links = problem.sampler, links_by_seed(problem, routing)
    runs = max(1, min(RUNS, int(_TRANSFERS_OF_ALL_RUNS / max(sampler.transfers_a_run, 1))))
    samples = [sampler.steady(links(seed), routing.pacing, seed).seconds for seed in range(runs)]
    seconds = np.mean(samples, axis=0)
    return {job.name: float(each) for job, each in zip(problem.jobs, seconds, strict=True)}


def links_by_seed(problem: Problem, routing: Routing, lump: bool = True) -> Callable[[int], Links]:
    """Each seed is another set of connections for the switches to hash, if any pair is hashed."""
    workload, bytes_per_s = problem.workload, problem.layout.bytes_per_s
    if needs_hashing(problem, routing):
        hashed = partial(hash_the_rest, problem, routing)
        return lambda seed: workload.links(problem.usage(hashed(seed)), bytes_per_s)
    links = workload.links(problem.usage(routing), bytes_per_s, lump)
    return lambda seed: links


def needs_hashing(problem: Problem, routing: Routing) -> bool:
    return bool(problem.trunks or (~routing.placed & (problem.ends.hops >= 0)).any())


def seconds_by_run(
    problem: Problem, routing: Routing, seeds: Sequence[int], iterations: int
) -> Floats:
    """Each job's mean in each run, which is shorter than `iterations` on a large problem."""
    links, detail = links_by_seed(problem, routing), problem.sampler.detail
    length = min(iterations, detail.iterations), detail.period_ratio
    means = [
        steady_seconds(
            problem.workload, links(seed), problem.ideal_s, routing.pacing, seed, *length
        )
        for seed in seeds
    ]
    return np.array(means)
