"""Giving each reported connection one of its flow's paths, within the rule budget.

It runs in the router's process, on each new plan. The result is stored, moved and confirmed like
any other route.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from hocket.controller.forwarding.interface import ConnectionRoute, connections_on
from hocket.controller.jobs.connections import JobConnections, PairConnections
from hocket.proto.five_tuple import FiveTuple
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Fabric, Path
from hocket.topology.paths import Paths
from hocket.traffic.job import MAX_CONNECTIONS, Job

Routes = dict[Flow, Route]


def place(route: Route, connections: PairConnections, before: Route = ()) -> ConnectionRoute:
    """Follow the route's shares, and move as few connections from `before` as that allows.

    A NIC with two ports picks the port by itself, so a connection gets a path from each.
    """
    placed: dict[Path, list[FiveTuple]] = {}
    held = {(path[0], each): path for path, on_path in connections_on(before) for each in on_path}
    for port in {path[0] for path, _ in route}:
        shares = {path: share for path, share in route if path[0] == port}
        was_on = {each: path for (by, each), path in held.items() if by == port and path in shares}
        busy = _place_busy(connections.busy, shares, was_on)
        idle: dict[Path, list[FiveTuple]] = {path: [] for path in shares}
        for each in sorted(connections.idle, key=lambda each: each not in was_on):
            idle[was_on.get(each) or min(idle, key=lambda path: len(idle[path]))].append(each)
        placed |= {path: busy[path] + idle[path] for path in shares}
    return ConnectionRoute(route, [sorted(placed[path]) for path, _ in route])


def _place_busy(
    connections: Sequence[FiveTuple], shares: Mapping[Path, float], was_on: Mapping[FiveTuple, Path]
) -> dict[Path, list[FiveTuple]]:
    held = Counter(was_on[each] for each in connections if each in was_on)
    scale, room = len(connections) / sum(shares.values()), dict.fromkeys(shares, 0)
    for _ in connections:
        neediest = max(
            room, key=lambda p: (round(shares[p] * scale - room[p], 6), held[p] > room[p])
        )
        room[neediest] += 1
    placed: dict[Path, list[FiveTuple]] = {path: [] for path in shares}
    # Ports that are near each other often serve one ring, so new connections take paths in turn.
    for each in sorted(connections, key=lambda each: each not in was_on):
        path = was_on.get(each)
        if path is None or not room[path]:
            path = max(room, key=lambda p: (room[p] > held[p], room[p] - held[p]))
        else:
            held[path] -= 1
        placed[path].append(each)
        room[path] -= 1
    return placed


class PlacedJob(NamedTuple):
    """One job's routes, what they were made from, and the rules that they take on each switch."""

    planned: Routes
    connections: JobConnections
    routes: Routes
    rules: Counter[str]
    unreported: int
    over_budget: int

    def note(self, job: Job, budget: int) -> str | None:
        if self.connections.is_awaited:
            return f"job {job.name!r} is left to hashing until it runs with the shim"
        if job.profile.backend == "nccl" and self.planned and not self.connections.has_queue_pairs:
            return (
                f"job {job.name!r} uses NCCL and has reported no queue pair, so its traffic may be "
                "unseen: NCCL may have fallen back to TCP, or its GIDs may be IPv6"
            )
        reasons = (
            (self.unreported, "because it has reported no connection between them"),
            (self.over_budget, f"within a budget of {budget:,} rules a switch"),
        )
        parts = [
            f"{pairs:,} of its pairs left to hashing, {why}" for pairs, why in reasons if pairs
        ]
        return f"job {job.name!r} has {', and '.join(parts)}" if parts else None


class ConnectionPlacer:
    """A job whose plan and connections are unchanged costs nothing, unless the budget binds."""

    def __init__(self, fabric: Fabric, budget: int) -> None:
        self.budget = budget
        self._fabric = fabric
        self._paths = Paths(fabric)
        self._has_choice = lru_cache(1 << 16)(self._find_choice)
        self._placed: dict[str, PlacedJob] = {}
        self._others: dict[str, tuple[Routes, Counter[str]]] = {}

    def place_jobs(
        self,
        planned: Mapping[str, Routes],
        connections: Mapping[str, JobConnections],
        before: Mapping[str, Routes],
        others: Mapping[str, Routes],
    ) -> dict[str, PlacedJob]:
        """Place the jobs of `planned`, with the rules that the routes of `others` leave.

        Flows that are pinned are served first, and then the others in the order of their jobs.
        """
        used, placed = self._rules_of_others(others if planned else {}), {}
        for job, routes in planned.items():
            last = self._placed.get(job)
            is_same = last and last.planned is routes and last.connections is connections[job]
            if last and is_same and not last.over_budget and self._take(last.rules, used):
                placed[job] = last
        wanted = {
            flow: place(route, connections[job].by_pair.get(flow[1:], PairConnections()), old)
            for job in planned
            if job not in placed
            for flow, route in planned[job].items()
            for old in [before.get(job, {}).get(flow, ())]
        }

        def precedence(flow: Flow) -> tuple[bool, bool]:
            old = before.get(flow.job, {}).get(flow)
            return old is None, not isinstance(old, ConnectionRoute)

        # A job that has not started keeps its plan, which takes no rule until it has connections.
        fitted = {
            flow: route if connections[flow.job].is_awaited else self._fit(route, used)
            for flow in sorted(wanted, key=precedence)
            for route in [wanted[flow]]
        }
        for job in planned.keys() - placed.keys():
            routes = {flow: route for flow in planned[job] if (route := fitted[flow])}
            left = [any(wanted[flow].connections) for flow in planned[job] if flow not in routes]
            counts = left.count(False), left.count(True)
            placed[job] = PlacedJob(
                planned[job], connections[job], routes, self._rules(routes), *counts
            )
        self._placed = placed
        return placed

    def _rules_of_others(self, others: Mapping[str, Routes]) -> Counter[str]:
        known, self._others, used = self._others, {}, Counter[str]()
        for job, routes in others.items():
            is_known = job in known and known[job][0] is routes
            self._others[job] = known[job] if is_known else (routes, self._rules(routes))
            used.update(self._others[job][1])
        return used

    def _rules(self, routes: Routes) -> Counter[str]:
        """The most rules that pinning these routes takes on each switch."""
        rules: Counter[str] = Counter()
        for route in routes.values():
            rules.update(self._rules_of(route))
        return rules

    def _fit(self, route: ConnectionRoute, used: Counter[str]) -> Route:
        """The route by connection, or else as one pin for the pair, or else no route."""
        if not any(route.connections):
            has_choice = any(any(self._choices(path)) for path, _ in route)
            return () if has_choice else route
        if self._take(self._rules_of(route), used):
            return route
        whole = tuple(route)
        return whole if len(whole) == 1 and self._take(self._rules_of(whole), used) else ()

    def _take(self, rules: Counter[str], used: Counter[str]) -> bool:
        if fits := all(used[switch] + count <= self.budget for switch, count in rules.items()):
            used.update(rules)
        return fits

    def _rules_of(self, route: Route) -> Counter[str]:
        if isinstance(route, ConnectionRoute):
            return Counter(
                switch
                for path, connections in connections_on(route)
                for switch in [*self._choices(path)] * len(connections)
            )
        switches = {switch for path, _ in route for switch in self._choices(path)}
        return Counter(dict.fromkeys(switches, MAX_CONNECTIONS if route[1:] else 1))

    def _choices(self, path: Path) -> Iterator[str]:
        """The switches on a path that could send its packets another way."""
        channels = self._fabric.channels
        goal = self._paths.layout.node_of(channels[path[-1]].dst)
        return (channels[hop].src for hop in path[1:] if self._has_choice(channels[hop].src, goal))

    def _find_choice(self, switch: str, goal: str) -> bool:
        return len(self._paths.next_channels(switch, goal)) > 1
