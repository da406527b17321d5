"""The one check that every policy's plans must pass. It shares no code with the policies."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from hocket.routing.flows import job_flows
from hocket.routing.granularity import chooses_ports, paths_allowed, queue_pairs, too_fine
from hocket.routing.options import RULE_BUDGET, RoutingOptions, Way
from hocket.routing.plan import Flow, Plan, Route
from hocket.topology.fabric import Fabric, Path
from hocket.topology.paths import Paths
from hocket.traffic.job import MAX_CONNECTIONS, Job


def plan_faults(
    fabric: Fabric, jobs: Iterable[Job], options: RoutingOptions, plan: Plan
) -> list[str]:
    """Everything about a plan that could not be carried out, or that breaks `options`."""
    paths, by_name = Paths(fabric), {job.name: job for job in jobs if job.hosts}
    routed = (job for job in by_name.values() if not too_fine(fabric, job, options.max_pairs))
    needed = {flow for job in routed for flow in job_flows(fabric, job)}
    faults = [f"{_name(flow)} carries no traffic" for flow in plan.routes if flow not in needed]
    if options.rule_budget is None and RULE_BUDGET <= len(plan.routes) < len(needed):
        options = replace(options, rule_budget=RULE_BUDGET)
    way, splits = options.planned_for, any(route[1:] for route in plan.routes.values())
    has_budget = options.rule_budget is not None and options.policy != "ecmp" and way != "hosts"
    pins: set[tuple[str, object]] = set()
    for flow in sorted(needed):
        job = by_name[flow.job]
        by_class = chooses_ports(job, options.max_paths) and way == "openflow"
        budgeted = has_budget and not by_class
        # Under `hybrid`, pairs stay whole only once the budget binds.
        is_whole = way == "bgp" or (budgeted and not (way == "hybrid" and splits))
        counts = [1] if is_whole else _connection_counts(job, options)
        if flow not in plan.routes:
            hashes_better = counts == [1] and queue_pairs(job, options.max_paths) > 1
            is_beyond = way == "bgp" or (way == "hosts" and job.steering != "ports")
            if not (budgeted or hashes_better or is_beyond) and paths.connected(flow.src, flow.dst):
                faults.append(f"{_name(flow)} has no route")
            continue
        route = plan.routes[flow]
        allowed = paths_allowed(job, options.max_paths)
        most = counts[0] if is_whole or options.policy == "ecmp" else allowed
        found = list(_route_faults(paths, flow, route, counts, most))
        faults += [f"{_name(flow)} {fault}" for fault in found]
        for path, _ in route if budgeted and not found else ():
            match = flow.dst if way == "bgp" else (flow, path)
            pins.update((switch, match) for switch in _switches_with_a_choice(paths, path))
    if not faults:
        faults += beyond_the_way(paths, by_name.values(), way, plan)
    for switch, count in Counter(switch for switch, _ in pins).items():
        if count > (options.rule_budget or 0):
            faults.append(f"switch {switch!r} needs {count} rules, which is over the budget")
    for name, slot in plan.pacing.items():
        if not (options.paces and name in by_name and by_name[name].can_pace):
            faults.append(f"job {name!r} may not be paced")
        if not 0 <= slot.offset_s < slot.period_s < math.inf:
            faults.append(f"job {name!r} needs an offset within a positive period")
    return faults


def beyond_the_way(paths: Paths, jobs: Iterable[Job], way: Way, plan: Plan) -> Iterator[str]:
    """What a way of forwarding cannot carry out of a plan whose paths are sound."""
    steering = {job.name: job.steering for job in jobs}
    host_routes: dict[tuple[str, str], str] = {}
    for flow, route in plan.routes.items() if way in ("hosts", "bgp") else ():
        if way == "hosts":
            if steering[flow.job] != "ports" and _switches_with_a_choice(paths, route[0].path):
                yield f"{_name(flow)} has a route, but the job does not choose its source ports"
        elif len(route) > 1:
            yield f"{_name(flow)} is split, which host routes cannot do"
        else:
            for switch, ahead in pairwise(paths.fabric.nodes_of(route[0].path)[1:]):
                if host_routes.setdefault((switch, flow.dst), ahead) != ahead:
                    yield f"{_name(flow)} leaves {switch} unlike others to {flow.dst}"


def _switches_with_a_choice(paths: Paths, path: Path) -> list[str]:
    *switches, dst = paths.fabric.nodes_of(path)[1:]
    goal = paths.layout.node_of(dst)
    return [name for name in switches if len(paths.next_channels(name, goal)) > 1]


def _connection_counts(job: Job, options: RoutingOptions) -> list[int]:
    """The numbers of equal parts in which a pair of this job can be split."""
    if options.policy == "ecmp":
        return [queue_pairs(job, options.max_paths)]
    if paths_allowed(job, options.max_paths) == 1 or job.steering == "address":
        return [1]
    if job.steering == "port-ranges":
        return [1] if job.connections and job.connections < MAX_CONNECTIONS else [MAX_CONNECTIONS]
    return [job.connections] if job.connections else list(range(1, MAX_CONNECTIONS + 1))


def _name(flow: Flow) -> str:
    return f"job {flow.job!r}, {flow.src} to {flow.dst},"


def _route_faults(
    paths: Paths, flow: Flow, route: Route, counts: list[int], most: int
) -> Iterator[str]:
    if not 0 < len({path for path, _ in route}) == len(route) <= most:
        yield f"needs 1 to {most} different paths"
    shares = [share for _, share in route]
    if min(shares, default=0) <= 0 or not math.isclose(sum(shares), 1):
        yield "needs positive shares that add up to 1"
    elif not any(
        all(math.isclose(share * count, round(share * count)) for share in shares)
        for count in counts
    ):
        yield "has shares that its connections and their steering cannot give"
    for path, _ in route:
        if len(path) < 2 or not all(0 <= channel < len(paths.fabric.channels) for channel in path):
            yield f"takes the channels {path}, which are no candidate path"
            continue
        nodes = paths.fabric.nodes_of(path)
        if (nodes[0], nodes[-1]) != (flow.src, flow.dst) or not paths.allows(path):
            yield f"takes {' '.join(nodes)}, which is no candidate path"
