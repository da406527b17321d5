"""The host routes that each switch should hold, kept in step with the flows' routes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from typing import TypeVar

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.routing.plan import Flow, Route
from hocket.topology.paths import Paths

Owner = TypeVar("Owner")
Hops = tuple[int, ...]
"""The channels over which a switch hashes."""
Place = tuple[str, str]
"""A switch, and the host for which it has a route."""


class HostRoutes:
    """A route serves every flow to its host, so where flows disagree, the latest has its way."""

    def __init__(self, beacons: Beacons, paths: Paths, budget: int) -> None:
        self.routes: dict[str, dict[str, Hops]] = {name: {} for name in beacons.fabric.switches}
        """By switch and host. They keep to the budget."""
        self.left_out: dict[str, list[str]] = {}
        """By switch, the hosts whose routes do not fit."""
        self.overruled: dict[Place, set[str]] = {}
        """The jobs whose flows get another route than they were given, or none."""
        self.switches_of: dict[str, Counter[str]] = {}
        """The switches whose routes or beacons each job's flows rely on."""
        self._beacons, self._fabric = beacons, beacons.fabric
        self._paths, self._budget = paths, budget
        self._most_addresses = max(len(host.addresses) for host in self._fabric.hosts.values())
        self._overruled_jobs: Counter[str] = Counter()
        self._forks: dict[tuple[str, str], Hops] = {}
        self._shared: dict[Hops, Hops] = {}
        self._wishes: dict[Place, dict[Flow, Hops]] = {}
        self._wished_at: dict[Flow, tuple[str, ...]] = {}
        self._allowed: dict[Place, dict[str, Hops]] = {}
        self._allowed_to: dict[str, Mapping[Place, Hops]] = {}
        self._crossed: dict[str, Set[Place]] = {}
        self._wanted: dict[str, dict[str, Hops]] = {name: {} for name in self.routes}
        self._stale: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def set_flows(self, changes: Mapping[Flow, Route | None]) -> None:
        for flow, route in changes.items():
            wishes = dict(self._wishes_of(flow, route or ()))
            before = self._wished_at.pop(flow, ())
            for switch in before:
                _discard(self._wishes, (switch, flow.dst), flow)
            for switch, hops in wishes.items():
                self._wishes.setdefault((switch, flow.dst), {})[flow] = hops
            for switch in (*before, *wishes):
                self._stale[switch][flow.dst] = None
            if wishes:
                self._wished_at[flow] = tuple(wishes)
            self._rely(flow, before, tuple(wishes))

    def set_allowed(
        self, job: str, allowed: Mapping[Place, Hops], crossed: Set[Place] | None = None
    ) -> None:
        """Keep a job's traffic to these hops, at the places where hashing would take others.

        `crossed` are the places of its profile's pairs. It is None for a job with no profile.
        """
        before, crossed_before = self._allowed_to.pop(job, {}), self._crossed.pop(job, None)
        for switch, host in (crossed or set()) ^ (crossed_before or set()):
            self._stale[switch][host] = None  # Its rank in the budget has changed.
        if allowed and crossed is not None:
            self._crossed[job] = crossed
        for place in before.keys() - allowed.keys():
            _discard(self._allowed, place, job)
            self._stale[place[0]][place[1]] = None
        for place, hops in allowed.items():
            if before.get(place) != hops:
                _discard(self._allowed, place, job)
                self._allowed.setdefault(place, {})[job] = hops
                self._stale[place[0]][place[1]] = None
        if allowed:
            self._allowed_to[job] = allowed

    @property
    def is_settled(self) -> bool:
        return not self._stale

    def settle(self) -> Iterator[tuple[str, dict[str, Hops]]]:
        """Bring `routes` up to date, and give each switch's changes. No hops means no route."""
        while self._stale:
            switch, hosts = self._stale.popitem()
            yield switch, self._settle(switch, list(hosts))

    def is_overruled(self, job: str) -> bool:
        return job in self._overruled_jobs

    def allowed_to(self, job: str) -> Mapping[Place, Hops]:
        return self._allowed_to.get(job, {})

    def is_urgent(self, place: Place) -> bool:
        """Whether a job is known to send much by this route."""
        jobs = self._allowed.get(place, ())
        return place in self._wishes or any(place in self._crossed.get(job, ()) for job in jobs)

    def _settle(self, switch: str, hosts: list[str]) -> dict[str, Hops]:
        wanted, routes = self._wanted[switch], self.routes[switch]
        for host in hosts:
            if hops := self._hops_at((switch, host)):
                wanted[host] = hops
            else:
                wanted.pop(host, None)
        hosts += self.left_out.pop(switch, ())
        left_out = self._over_budget(switch)
        if left_out:
            self.left_out[switch] = list(left_out)
        changes = {}
        for host in dict.fromkeys((*hosts, *left_out)):
            hops = () if host in left_out else wanted.get(host, ())
            if hops != routes.get(host, ()):
                changes[host] = routes[host] = hops
                if not hops:
                    del routes[host]
            self._overrule((switch, host), hops)
        return changes

    def _overrule(self, place: Place, hops: Hops) -> None:
        for job in self.overruled.pop(place, ()):
            _count_down(self._overruled_jobs, job)
        wishes = self._wishes.get(place, {})
        if jobs := {flow.job for flow, wish in wishes.items() if not self._grants(hops, wish)}:
            self.overruled[place] = jobs
            self._overruled_jobs.update(jobs)

    def _grants(self, hops: Hops, wish: Hops) -> bool:
        """A plan names next switches, and not the cables that lead to them."""
        channels = self._fabric.channels
        return hops == wish or {channels[c].dst for c in hops} == {channels[c].dst for c in wish}

    def _over_budget(self, switch: str) -> dict[str, None]:
        """Routes that avoid a link come first, by how much they carry, and then the oldest."""
        wanted, hosts = self._wanted[switch], self._fabric.hosts
        room, left_out = self._budget, dict[str, None]()
        if len(wanted) * self._most_addresses <= room:
            return left_out

        def rank(host: str) -> tuple[bool, bool, bool]:
            jobs = self._allowed.get((switch, host), ())
            have_profiles = all(job in self._crossed for job in jobs)
            return not jobs, not self.is_urgent((switch, host)), have_profiles

        for host in sorted(wanted, key=rank):
            room -= len(hosts[host].addresses)
            if room < 0:
                left_out[host] = None
        return left_out

    def _hops_at(self, place: Place) -> Hops:
        if place[1] in self._beacons.unsteerable:
            return ()
        wish = next(reversed(self._wishes.get(place, {}).values()), ())
        allowed = next(reversed(self._allowed.get(place, {}).values()), ())
        if not allowed:
            return wish
        return tuple(hop for hop in wish if hop in allowed) or allowed

    def _wishes_of(self, flow: Flow, route: Route) -> Iterator[tuple[str, Hops]]:
        """The switches that must choose for a flow, because hashing would go elsewhere too."""
        channels = self._fabric.channels
        ahead: defaultdict[str, set[str]] = defaultdict(set)
        for path, _ in route:
            for hop in path[1:-1]:
                ahead[channels[hop].src].add(channels[hop].dst)
        goal = self._paths.layout.node_of(flow.dst)
        for switch, names in ahead.items():
            fork = self._fork(switch, goal)
            hops = tuple(hop for hop in fork if channels[hop].dst in names)
            if 0 < len(hops) < len(fork) and all(hop in self._beacons.slot for hop in hops):
                yield switch, hops

    def _fork(self, switch: str, goal: str) -> Hops:
        if (fork := self._forks.get((switch, goal))) is None:
            fork = self._paths.next_channels(switch, goal)
            fork = self._forks[switch, goal] = self._shared.setdefault(fork, fork)
        return fork

    def _rely(self, flow: Flow, before: tuple[str, ...], now: tuple[str, ...]) -> None:
        if before == now:
            return
        edges, counts = self._fabric.edges_of(flow.dst), self.switches_of.get(flow.job, Counter())
        counts.update(now + edges if now else ())
        for switch in before + edges if before else ():
            _count_down(counts, switch)
        self.switches_of[flow.job] = counts
        if not counts:
            del self.switches_of[flow.job]


def _count_down(counts: Counter[str], key: str) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]


def _discard(table: dict[Place, dict[Owner, Hops]], place: Place, owner: Owner) -> None:
    if place in table:
        table[place].pop(owner, None)
        if not table[place]:
            del table[place]
