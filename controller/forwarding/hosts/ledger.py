"""The planned routes beside the paths that connections are known to take, and what each costs."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Protocol

from hocket.controller.forwarding.hosts.rings import weight_of
from hocket.controller.forwarding.hosts.room import Room
from hocket.controller.forwarding.hosts.tracer import Prober, Tracer
from hocket.controller.forwarding.interface import ConnectionRoute
from hocket.controller.jobs.connections import HostPair
from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from hocket.proto.framing import UNFRAMED, Framing
from hocket.routing.plan import Flow, PathShare, Route
from hocket.topology.fabric import Path

OFF_PLAN = 0.5
"""What leaving the plan costs, where sharing one link with one flow costs 1."""

_TURN = 0.001
# A flow that has not yet found a port for its planned path may never find one.
_STILL_A_PLAN = 0.3
_JOBS_REMEMBERED = 1000
_OUT_OF_USE = 1e6

_Load = defaultdict[int, float]
_NO_LOAD: tuple[Mapping[int, float], Mapping[int, float]] = {}, {}


class Opener(Prober, Protocol):
    """The agent of a connection's own server."""

    def move(self, queue_pair: FiveTuple, port: int) -> None:
        """Tell it to give an open queue pair this source port. It says later how that went."""


@dataclass(eq=False)
class Leg:
    """One direction of a connection. One that is not yet open only holds its place on a path.

    `on_ring` is a guess, which counts only until its pair has a planned route. A leg that
    `is_light` carries little but acknowledgements: it is no load, but must not be lost.
    """

    job: str
    pair: HostPair
    headers: FiveTuple
    opener: Opener
    movable: bool
    path: Path | None = None
    on_ring: bool | None = None
    is_open: bool = False
    framing: Framing = UNFRAMED
    is_light: bool = False
    bond_ports: int = 0
    refusal: str = ""
    """Why the last move of this queue pair failed."""
    overdue_ports: frozenset[int] = frozenset()
    """Those of its moves that had no answer. A process that was stopped may yet take one."""

    @property
    def moves_in_place(self) -> bool:
        return self.movable and self.headers.protocol == UDP

    def on_port(self, port: int, path: Path | None) -> "Leg":
        """The same queue pair after a move, which voids any other order for it."""
        headers = self.headers._replace(src_port=port)
        return replace(self, headers=headers, path=path, overdue_ports=frozenset())


class Ledger:
    """A flow loads the paths that its connections take, or its planned ones until they are known.

    A *stray* is off the plan, or beyond its path's share, so the router has not allowed for it.
    """

    def __init__(self, tracer: Tracer) -> None:
        self.version = 0
        self.legs: dict[HostPair, list[Leg]] = {}
        self.room = Room(tracer.fabric, tracer.forks)
        self._tracer = tracer
        self._forks = tracer.forks
        self._routes: dict[HostPair, dict[str, Route]] = {}
        self._planned: dict[str, set[HostPair]] = {}
        self._remembered: dict[str, tuple[set[HostPair], set[str]]] = {}
        self._load: _Load = defaultdict(float)
        self._strays: _Load = defaultdict(float)
        self._off_plan: dict[Flow, Route] = {}
        self._unsettled: tuple[int, Counter[str]] = 0, Counter()
        self._own: dict[HostPair, tuple[_Load, _Load]] = {}

    @property
    def unsettled(self) -> Mapping[str, int]:
        """How many of each job's flows are not known to take their routes, or free ones."""
        if self._unsettled[0] != self.version:
            off_plan = self._off_plan.items()
            jobs = Counter(
                flow.job for flow, route in off_plan if not self._is_unshared(flow, route)
            )
            self._unsettled = self.version, jobs
        return self._unsettled[1]

    def apply(self, changes: Mapping[Flow, Route | None]) -> set[HostPair]:
        """Take new routes. Returns the pairs that have connections and may be affected."""
        had_plans = {flow.job: flow.job in self._planned for flow in changes}
        for (job, src, dst), route in changes.items():
            if route:
                self._routes.setdefault((src, dst), {})[job] = route
                self._planned.setdefault(job, set()).add((src, dst))
                self._remembered.pop(job, None)
            elif job in self._routes.get((src, dst), ()):
                self._drop_route(job, (src, dst))
        pairs = {(src, dst) for _, src, dst in changes}
        if first_planned := {job for job, had in had_plans.items() if not had}:
            legs = chain.from_iterable(self.legs.values())
            pairs.update(leg.pair for leg in legs if leg.job in first_planned)
        for pair in pairs:
            self.recount(pair)
        return pairs & self.legs.keys()

    def add(self, leg: Leg) -> None:
        self.legs.setdefault(leg.pair, []).append(leg)
        self.recount(leg.pair)

    def remove(self, leg: Leg) -> None:
        self.legs[leg.pair].remove(leg)
        if not self.legs[leg.pair]:
            del self.legs[leg.pair]
        self.recount(leg.pair)

    def route_for(self, job: str, pair: HostPair) -> Route:
        """A connection may open under another name than its job gets, so any job's will do."""
        routes = self._routes.get(pair, {})
        return self._canonical(routes.get(job) or next(iter(routes.values()), ()))

    def is_free(self, pair: HostPair, port: int, taker: Leg | None = None) -> bool:
        return not any(
            leg.headers.src_port == port or (leg is not taker and port in leg.overdue_ports)
            for leg in self.legs.get(pair, ())
        )

    def carries(self, job: str, pair: HostPair, protocol: int) -> bool:
        """Whether such a connection may carry much, by its job's plan or else by its last run.

        A queue pair always may. NCCL opens one only when it has data to send, whatever we plan.
        """
        if protocol == UDP or pair in self._routes:
            return True
        pairs, hosts = self._remembered.get(job, ((), set[str]()))
        return job not in self._planned and (pair in pairs or not hosts.issuperset(pair))

    def busy_legs(self, pair: HostPair) -> list[Leg]:
        """Those that may carry traffic. Beside queue pairs, TCP is only bootstrap."""
        legs = [leg for leg in self.legs.get(pair, ()) if not leg.is_light]
        queue_pairs = [leg for leg in legs if leg.headers.protocol == UDP]
        return queue_pairs or [leg for leg in legs if self.carries(leg.job, pair, TCP)]

    def known_route(self, flow: Flow) -> Route | None:
        """The flow's route, if it has open connections and the path of each is known."""
        pair = flow.src, flow.dst
        legs = [leg for leg in self.busy_legs(pair) if leg.is_open]
        own = [leg for leg in legs if leg.job == flow.job]
        legs = own or [leg for leg in legs if leg.job not in self._planned]
        on_path, shares = defaultdict(list), defaultdict[Path, float](float)
        for leg in legs:
            if leg.path is None or not self._tracer.is_sure(leg.path, leg.headers, leg.framing):
                return None
            # No probe can say which of a bundle's cables it takes, so it is shown on all.
            for path in (cablings := self._forks.cablings(leg.path)):
                on_path[path].append(leg.headers)
                shares[path] += 1 / len(cablings)
        paths = sorted(on_path)
        route = tuple(PathShare(path, shares[path] / len(legs)) for path in paths)
        return ConnectionRoute(route, map(on_path.__getitem__, paths)) if route else None

    def costs(
        self, job: str, pair: HostPair, paths: Iterable[Path], without: Leg | None = None
    ) -> dict[Path, float]:
        """What one more connection would cost on each path, if the leg `without` were gone.

        The router has weighed a planned path against all planned flows, and in time, so only
        strays count there. On any other path every flow does. With no plan, so do the pair's own
        connections, which spreads them evenly. On a ring they keep together instead, since only
        one of them will be busy and the other paths must be left free.
        """
        turns = self.turns(job, pair, without)
        own_load, own_strays = self._own.get(pair, _NO_LOAD) if turns else _NO_LOAD
        if without and without.path and not turns:
            known = sum(bool(leg.path) for leg in self.busy_legs(pair))
            own_load = dict.fromkeys(without.path, 1 / max(known, 1))
        costs = self.light_costs(paths)
        for path in costs:
            if path in turns:
                costs[path] += self._crowding(path, self._strays, own_strays, True) + turns[path]
            else:
                costs[path] += OFF_PLAN + self._crowding(path, self._load, own_load, False)
        return costs

    def light_costs(self, paths: Iterable[Path]) -> dict[Path, float]:
        """A light leg minds only the links that are out of use."""
        return {path: _OUT_OF_USE if self.room.is_blocked(path) else 0.0 for path in paths}

    def turns(self, job: str, pair: HostPair, without: Leg | None = None) -> dict[Path, float]:
        """A slight cost for each planned path, least on the one furthest below its share.

        For the leg `without`, a path that has its full share of the others counts as off the plan.
        """
        legs = [leg for leg in self.busy_legs(pair) if leg is not without]
        shares = dict(self.route_for(job, pair))
        shares = shares or {leg.path: 1.0 for leg in legs if leg.path and leg.on_ring}
        taken = Counter(leg.path for leg in legs)
        return {
            path: _TURN * (taken[path] + 0.5) / share
            for path, share in shares.items()
            if not without or taken[path] < _places(share, len(legs) + 1)
        }

    def recount(self, pair: HostPair) -> None:
        """A pair's routes, connections or their paths have changed."""
        self.version += 1
        self._tally(self._own.pop(pair, None), -1)
        routes = {job: self._canonical(each) for job, each in self._routes.get(pair, {}).items()}
        legs = self.busy_legs(pair)
        if not (routes or legs) or not self._forks.has_choice(pair):
            return
        load: _Load = defaultdict(float)
        strays: _Load = defaultdict(float)
        known = [(leg.path, self.route_for(leg.job, pair), leg.on_ring) for leg in legs if leg.path]
        counts = Counter[Path]()
        for path, route, on_ring in known:
            counts[path] += 1
            is_planned = counts[path] <= _places(dict(route).get(path, 0.0), len(legs))
            for tally in (load,) if is_planned else (load, strays):
                for hop in path[1:-1]:
                    tally[hop] += (1 if route else weight_of(on_ring)) / max(len(known), len(route))
        for path, share in () if known else chain.from_iterable(routes.values()):
            for hop in path[1:-1]:
                load[hop] += _STILL_A_PLAN * share
        self._own[pair] = load, strays
        self._tally(self._own[pair], 1)
        for job, route in routes.items():
            taken = self._canonical(self.known_route(Flow(job, *pair)) or ())
            self._off_plan[Flow(job, *pair)] = taken
            if dict(taken).keys() == dict(route).keys():
                del self._off_plan[Flow(job, *pair)]

    def relearn(self, pair: HostPair) -> None:
        """Probes have shown more of how routers choose, or which cables they cannot tell apart."""
        for leg in self.legs.get(pair, ()):
            leg.path = leg.path and self._forks.canonical(leg.path)
        self.recount(pair)

    def pairs(self) -> list[HostPair]:
        """All that have a route or a connection."""
        return list(self._routes.keys() | self.legs.keys())

    def _canonical(self, route: Route) -> Route:
        if not self._forks.replies.bundles:
            return route
        shares = defaultdict[Path, float](float)
        for path, share in route:
            shares[self._forks.canonical(path)] += share
        return tuple(map(PathShare._make, shares.items()))

    def _crowding(
        self, path: Path, load: Mapping[int, float], own: Mapping[int, float], is_planned: bool
    ) -> float:
        """It grows faster than the load, since a job waits for its most crowded link.

        A slow link counts as crowded already, unless the router chose it, knowing its rate.
        """
        total, cables = 0.0, self.room.cables
        for hop in path[1:-1]:
            flows = load[hop] - own.get(hop, 0.0)
            if hop in cables:
                flows = flows / cables[hop] + (0.0 if is_planned else max(1 / cables[hop] - 1, 0.0))
            total += flows * (1 + flows) / 2
        return total

    def _tally(self, own: tuple[_Load, _Load] | None, sign: int) -> None:
        for total, part in zip((self._load, self._strays), own or (), strict=False):
            for hop, share in part.items():
                total[hop] += sign * share

    def _is_unshared(self, flow: Flow, route: Route) -> bool:
        """A route that shares no link with another pair's flow is as good as the planned one."""
        if len(route) < len(self.route_for(flow.job, (flow.src, flow.dst))):
            return False
        own, _ = self._own[flow.src, flow.dst]
        return all(self._load[hop] - own[hop] < _TURN for path, _ in route for hop in path[1:-1])

    def _drop_route(self, job: str, pair: HostPair) -> None:
        del self._routes[pair][job]
        if not self._routes[pair]:
            del self._routes[pair]
        self._planned[job].remove(pair)
        if not self._planned[job]:
            del self._planned[job]
        self._off_plan.pop(Flow(job, *pair), None)
        pairs, hosts = self._remembered.setdefault(job, (set(), set()))
        pairs.add(pair)
        hosts.update(pair)
        if len(self._remembered) > _JOBS_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]


def _places(share: float, connections: int) -> int:
    """How many of a pair's connections a planned path may take."""
    return math.ceil(share * connections - _TURN)
