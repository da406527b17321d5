"""Where a switch must be told to choose, so that traffic with no plan keeps off shunned links."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.forwarding.bgp.table import Hops, Place
from hocket.routing.demand import demand_of
from hocket.routing.granularity import too_fine
from hocket.topology.fabric import reverse
from hocket.topology.paths import Paths
from hocket.traffic.job import Job


@dataclass(frozen=True)
class Shunning:
    """`dead` links carry nothing. Switches that are `fixed` hash, whatever they are told."""

    beacons: Beacons
    intact: Paths
    shunned: frozenset[int] = frozenset()
    dead: frozenset[int] = frozenset()
    fixed: frozenset[str] = frozenset()
    on_trial: frozenset[int] = frozenset()
    """Shunned links that the nodes' echoes must reach, to show whether they are sound again."""

    def allowed(self, hosts: Collection[str]) -> dict[Place, Hops]:
        """The hops that are left for traffic among these hosts.

        A switch with no way round gets no route, and so goes on using the shunned link.
        """
        return self._allowed(hosts, hosts)

    def allowed_to(
        self, hosts: Collection[str], job: Job | None, max_pairs: int
    ) -> dict[Place, Hops]:
        """As `allowed`, but only the pairs in the job's profile, if it has one, avoid a trial."""
        if not self.on_trial or (own := self.allowed_to_pairs(job, max_pairs)) is None:
            return self.allowed(hosts)
        return replace(self, shunned=self.shunned - self.on_trial).allowed(hosts) | own

    def allowed_to_pairs(self, job: Job | None, max_pairs: int) -> dict[Place, Hops] | None:
        """The small part of `allowed` that a profile's pairs cross, or None with no profile."""
        fabric, layout, above = self.beacons.fabric, self.intact.layout, self.beacons.above
        if not job:
            return None
        near = {host for host in job.hosts if not self._edges.isdisjoint(fabric.edges_of(host))}
        if not near:
            return {}
        if too_fine(fabric, job, max_pairs):
            return None
        demand, senders = demand_of(layout, job), defaultdict[str, set[str]](set)
        names = layout.host_names
        for a, b in zip(demand.src.tolist(), demand.dst.tolist(), strict=True):
            if names[a] in near or names[b] in near:
                senders[names[b]].update(fabric.edges_of(names[a]))
                senders[names[a]].update(fabric.edges_of(names[b]))  # Acknowledgements go back.
        return {
            (switch, host): hops
            for (switch, host), hops in self._allowed(job.hosts, senders).items()
            if any(switch in above[edge] for edge in senders[host])
        }

    def _allowed(self, hosts: Collection[str], receivers: Iterable[str]) -> dict[Place, Hops]:
        fabric = self.beacons.fabric
        edges = {edge for host in hosts for edge in fabric.edges_of(host)}
        if self._edges.isdisjoint(edges):
            return {}
        switches = set[str]().union(*map(self.beacons.above.__getitem__, edges))
        nodes, links = switches.union(hosts), fabric.links
        shunned = frozenset(k for k in self.shunned if links[k].a in nodes and links[k].b in nodes)
        by_goal = defaultdict(list)
        for host in receivers:
            by_goal[self.intact.layout.node_of(host)].append(host)
        return {
            (switch, host): hops
            for goal, there in by_goal.items()
            for switch, hops in self._towards(goal, shunned, switches).items()
            for host in there
        }

    def _towards(self, goal: str, shunned: frozenset[int], switches: set[str]) -> dict[str, Hops]:
        """Work back from the links. A switch that cannot avoid them must itself be avoided."""
        fabric, found = self.beacons.fabric, dict[str, Hops]()
        bad = {channel for link in shunned for channel in (2 * link, 2 * link + 1)}
        waiting, avoided = {fabric.channels[channel].src for channel in bad} & switches, set[str]()
        while waiting:
            switch = waiting.pop()
            hashed = self._live.next_channels(switch, goal)
            good = tuple(hop for hop in hashed if hop not in bad)
            if good == hashed:
                continue
            if good and switch not in self.fixed and all(h in self.beacons.slot for h in good):
                found[switch] = good
                continue
            found.pop(switch, None)
            avoided.add(switch)
            bad.update(map(reverse, fabric.outgoing[switch]))
            waiting |= {fabric.channels[out].dst for out in fabric.outgoing[switch]} & switches
            waiting -= avoided
        return found

    @cached_property
    def _edges(self) -> set[str]:
        """Traffic meets a shunned link only if it is to or from one of these edge switches."""
        fabric, lower = self.beacons.fabric, set[str]()
        for link in map(fabric.links.__getitem__, self.shunned):
            for end, other in ((link.a, link.b), (link.b, link.a)):
                if fabric.tiers[end] <= fabric.tiers[other]:
                    lower.update(fabric.edges_of(end) if end in fabric.hosts else [end])
        return {edge for edge in fabric.hosts_at if not lower.isdisjoint(self.beacons.above[edge])}

    @cached_property
    def _live(self) -> Paths:
        return Paths(self.beacons.fabric.with_down(self.dead), self.intact)
