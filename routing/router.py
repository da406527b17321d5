"""The one entry to every routing policy."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from hocket.routing.baselines.cassini import route_and_shift
from hocket.routing.baselines.ecmp import route_by_hash
from hocket.routing.baselines.greedy import route_by_intensity, route_least_loaded
from hocket.routing.baselines.optimum import route_exhaustively
from hocket.routing.candidates import drop_broken
from hocket.routing.granularity import queue_pairs, too_fine
from hocket.routing.options import RULE_BUDGET, RoutingOptions
from hocket.routing.plan import Flow, Plan
from hocket.routing.plugins import plan_by_plugin
from hocket.routing.problem import Problem, Routing
from hocket.routing.rules import fit_budget, is_crowded, parts_by_pair
from hocket.routing.table import RouteTable, routing_of, table_of
from hocket.routing.temporal.apart import contact_of
from hocket.routing.temporal.hashing import hashed_jobs
from hocket.routing.temporal.policy import route_in_time
from hocket.topology.fabric import Fabric
from hocket.traffic.job import MAX_CONNECTIONS, Job

__all__ = ["RoutingOptions", "left_out", "plan_notes", "route"]

Policy = Callable[[Problem, RoutingOptions, Routing], Routing]
"""Completes a routing that holds what still works of the current plan."""

_NO_PORTS = "under `hosts`, only a job that chooses its source ports is steered"

_POLICIES: dict[str, Policy] = {
    "temporal": route_in_time,
    "least-loaded": route_least_loaded,
    "ecmp": route_by_hash,
    "crux": route_by_intensity,
    "cassini": route_and_shift,
    "optimal": route_exhaustively,
}


def route(
    fabric: Fabric, jobs: Iterable[Job], options: RoutingOptions, current: Plan | None = None
) -> Plan:
    """Routes for the placed jobs, which stay as in `current` unless moving them pays.

    A flow is left out where it has no path, or where it is left to hashing; see `plan_notes`.
    """
    earlier, fine, coarse = table_of(current), list[Job](), list[Job]()
    for job in jobs:
        (fine if too_fine(fabric, job, options.max_pairs) else coarse).append(job)
    known = earlier.problem if earlier is not None else None
    problem = Problem(fabric, coarse, known, options.planned_for)
    if options.rule_budget is None or problem.way == "hybrid":
        # A budget slows the search and stops the pairs that it counts being split, so it is taken
        # up only when it binds. It is tried without again when a job ends.
        budget = RULE_BUDGET if options.rule_budget is None else options.rule_budget
        unlimited = replace(options, rule_budget=None)
        overdraws = partial(is_crowded, problem, unlimited, budget)
        was_crowded = earlier is not None and earlier.options.rule_budget == budget
        if not (was_crowded and not problem.has_more_room) and not overdraws():
            plan = _planned(problem, unlimited, current, fine)
            if plan is current or not overdraws(_own_table(plan).routing):
                return plan
        options = replace(options, rule_budget=budget)
    return _planned(problem, options, current, fine)


def _planned(
    problem: Problem, options: RoutingOptions, current: Plan | None, fine: list[Job]
) -> Plan:
    alike = (earlier := table_of(current)) is not None and earlier.too_fine == fine
    if current and alike and _is_unchanged(problem, options, current):
        return current
    if options.policy in _POLICIES:
        routing = _complete(problem, options, _still_valid(problem, options, current or Plan()))
    else:
        planned = plan_by_plugin(problem, options)
        if problem.way == "bgp":
            planned = _unsplit(planned)
        routing = _still_valid(problem, options, planned)
    return Plan(RouteTable(problem, options, routing, current, fine), dict(routing.pacing))


def _unsplit(plan: Plan) -> Plan:
    """Each flow on the path that had most of it."""
    largest = {flow: max(route, key=lambda part: part.share) for flow, route in plan.routes.items()}
    return replace(plan, routes={f: (part._replace(share=1.0),) for f, part in largest.items()})


def _complete(problem: Problem, options: RoutingOptions, routing: Routing) -> Routing:
    while problem.pairs:
        before = routing.placed
        planned = _POLICIES[options.policy](problem, options, routing)
        routing, budget = fit_budget(problem, options, planned, first=before)
        # What a budget turned away may fit on another path, and would then on the next replan.
        if not (budget.counted & ~routing.placed).any() or routing.placed.sum() <= before.sum():
            break
    return routing


def _is_unchanged(problem: Problem, options: RoutingOptions, plan: Plan) -> bool:
    table = table_of(plan)
    return (
        table is not None
        and table.options == options
        and table.problem.paths.tables is problem.paths.tables
        and np.array_equal(table.problem.layout.bytes_per_s, problem.layout.bytes_per_s)
        and table.problem.models == problem.models
        and table.routing.pacing == plan.pacing
    )


def _still_valid(problem: Problem, options: RoutingOptions, current: Plan) -> Routing:
    if not current.routes:
        return problem.unrouted(problem.ways(options))
    ways, parts = problem.ways(options), parts_by_pair(problem, options)
    if options.policy == "ecmp":
        parts = problem.per_pair(partial(queue_pairs, max_paths=options.max_paths))
        ways = int(parts.max(initial=1))
    kept = routing_of(problem, current, ways).tidied()
    held = np.maximum(kept.parts.sum(axis=1), 1)
    uneven = np.where(parts > 0, parts % held > 0, held > MAX_CONNECTIONS)
    kept.parts[uneven | kept.parts[:, ways:].any(axis=1)] = 0
    kept = Routing(kept.paths[:, :ways].copy(), kept.parts[:, :ways].copy(), kept.pacing)
    kept.paths[kept.parts == 0] = -1
    drop_broken(problem.paths.tables, problem.ends, problem.paths.is_up, kept.paths, kept.parts)
    may_pace = {job.name for job in problem.jobs if job.can_pace and options.paces}
    pacing = {name: slot for name, slot in kept.pacing.items() if name in may_pace}
    return fit_budget(problem, options, Routing(kept.paths, kept.parts, pacing))[0]


def left_out(plan: Plan) -> tuple[list[Flow], list[Flow]]:
    """The flows that a plan from `route` omits: those with no path, and those left to hashing.

    The flows of a job that is too fine to pin are not listed. `plan_notes` names such jobs.
    """
    table = _own_table(plan)
    missing, cut_off = ~table.routing.placed, table.problem.ends.hops < 0
    return table.problem.flows(cut_off), table.problem.flows(missing & ~cut_off)


def jobs_left_to_hashing(plan: Plan) -> list[Job]:
    """The jobs that a plan from `route` does not pin, although no rule budget stops it."""
    table = _own_table(plan)
    problem, options, routing = table.problem, table.options, table.routing
    hashed = hashed_jobs(problem, options, routing)
    if hashed.any():
        _, budget = fit_budget(problem, options, routing)
        hashed &= ~problem.jobs_with(budget.counted) | (budget.room.min() > 0)
    return [*table.too_fine, *compress(problem.jobs, hashed)]


def plan_notes(plan: Plan) -> dict[str, str]:
    """What a plan from `route` could not do for each job, such as pin it, and the reason."""
    table = _own_table(plan)
    problem, options = table.problem, table.options
    missing = problem.job_of_pair[~table.routing.placed & (problem.ends.hops > 0)]
    entries = "host routes" if problem.way == "bgp" else "rules"
    notes = {
        job.name: f"job {job.name!r} has {count:,} of its pairs left to hashing, "
        f"within a budget of {options.rule_budget or 0:,} {entries} a switch"
        for job, count in zip(problem.jobs, np.bincount(missing).tolist(), strict=False)
        if count
    }
    if problem.way == "hosts":
        notes = {name: f"job {name!r} is left to hashing: {_NO_PORTS}" for name in notes}
    for job in jobs_left_to_hashing(plan):
        notes[job.name] = f"job {job.name!r} is left to hashing: " + (
            _why_hashed(queue_pairs(job, options.max_paths))
            if job.name in notes
            else f"it sends between more than {options.max_pairs:,} pairs of hosts at once, "
            "which is too fine to pin"
        )
    for name, caveat in _caveats(table):
        subject = f"{notes[name]}; it" if name in notes else f"job {name!r}"
        notes[name] = f"{subject} {caveat}"
    return notes


def _why_hashed(connections: int) -> str:
    if connections == 1:
        return "its flows are predicted to do better hashed than on one path to each NIC"
    return (
        f"its {connections} connections between two hosts are "
        "predicted to do better hashed than on one path"
    )


def _caveats(table: RouteTable) -> Iterator[tuple[str, str]]:
    """The jobs whose predicted times may be far off, each with the reason."""
    jobs = table.problem.jobs
    for job in (*jobs, *table.too_fine):
        if job.profile.nccl.uses_tcp:
            yield (
                job.name,
                "runs NCCL over TCP, but its flows and times are those that RDMA would give",
            )
    cause = contact_of(table.problem, table.routing).cause
    for index in np.flatnonzero(cause >= 0):
        yield (
            jobs[index].name,
            f"shares links with an incast of {jobs[cause[index]].name!r}, whose pauses can make "
            "its traffic several times slower than predicted",
        )


def _own_table(plan: Plan) -> RouteTable:
    table = table_of(plan)
    if table is None:
        raise TypeError("only a plan straight from `route` knows what it left out")
    return table
