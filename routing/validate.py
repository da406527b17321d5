"""The one check that every policy's plans must pass. It shares no code with the policies."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from hocket.routing.flows import job_flows
from hocket.routing.granularity import chooses_ports, paths_allowed, queue_pairs, too_fine
from hocket.routing.options import RULE_BUDGET, RoutingOptions
from hocket.routing.plan import Flow, Plan, Route
from hocket.topology.fabric import Fabric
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
    rules: Counter[str] = Counter()
    by_destination, host_routes = options.planned_for == "bgp", dict[tuple[str, str], str]()
    for flow in sorted(needed):
        job = by_name[flow.job]
        by_class = chooses_ports(job, options.max_paths) and not by_destination
        budgeted = options.rule_budget is not None and options.policy != "ecmp" and not by_class
        counts = [1] if budgeted or by_destination else _connection_counts(job, options)
        if flow not in plan.routes:
            hashes_better = counts == [1] and (
                by_destination or queue_pairs(job, options.max_paths) > 1
            )
            if not budgeted and not hashes_better and paths.connected(flow.src, flow.dst):
                faults.append(f"{_name(flow)} has no route")
            continue
        route = plan.routes[flow]
        allowed = paths_allowed(job, options.max_paths)
        most = counts[0] if budgeted or options.policy == "ecmp" else allowed
        found = list(_route_faults(paths, flow, route, counts, most))
        faults += [f"{_name(flow)} {fault}" for fault in found]
        if found or not (budgeted or by_destination):
            continue
        edge = paths.layout.node_of(flow.dst)
        for switch, ahead in pairwise(fabric.nodes_of(route[0].path)[1:]):
            if by_destination and (switch, flow.dst) in host_routes:
                if host_routes[switch, flow.dst] != ahead:
                    faults.append(f"{_name(flow)} leaves {switch} unlike others to {flow.dst}")
                continue
            host_routes[switch, flow.dst] = ahead
            rules[switch] += budgeted and len(paths.next_channels(switch, edge)) > 1
    for switch, count in rules.items():
        if count > (options.rule_budget or 0):
            faults.append(f"switch {switch!r} needs {count} rules, which is over the budget")
    for name, slot in plan.pacing.items():
        if not (options.paces and name in by_name and by_name[name].can_pace):
            faults.append(f"job {name!r} may not be paced")
        if not 0 <= slot.offset_s < slot.period_s < math.inf:
            faults.append(f"job {name!r} needs an offset within a positive period")
    return faults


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
