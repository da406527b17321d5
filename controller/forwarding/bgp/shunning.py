"""Where a switch must be told to choose, so that traffic with no plan keeps off shunned links."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, cached_property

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

    def allowed_to(
        self, hosts: Collection[str], job: Job | None, max_pairs: int
    ) -> dict[Place, Hops]:
        """As `allowed`, but only the pairs in the job's profile, if it has one, avoid a trial."""
        allowed = self.allowed(hosts)
        fabric, layout = self.beacons.fabric, self.intact.layout
        if not (job and allowed and self.on_trial) or too_fine(fabric, job, max_pairs):
            return allowed

        @cache
        def switches_above(edges: tuple[str, ...]) -> set[str]:
            cables = (fabric.links[link] for link in fabric.links_above(edges))
            return {*edges, *(end for cable in cables for end in (cable.a, cable.b))}

        demand, senders = demand_of(layout, job), defaultdict(set)
        for pair in zip(demand.src.tolist(), demand.dst.tolist(), strict=True):
            for src, dst in (pair, pair[::-1]):  # Acknowledgements go back.
                senders[layout.host_names[dst]].add(fabric.edges_of(layout.host_names[src]))
        return replace(self, shunned=self.shunned - self.on_trial).allowed(hosts) | {
            (switch, host): hops
            for (switch, host), hops in allowed.items()
            if any(switch in switches_above(edges) for edges in senders[host])
        }

    def allowed(self, hosts: Collection[str]) -> dict[Place, Hops]:
        """The hops that are left for traffic among these hosts.

        A switch with no way round gets no route, and so goes on using the shunned link.
        """
        fabric = self.beacons.fabric
        above = fabric.links_above(hosts) if self.shunned else set()
        if not (shunned := self.shunned & above):
            return {}
        ends = (end for link in above for end in (fabric.links[link].a, fabric.links[link].b))
        switches = fabric.switches.keys() & ends
        by_goal = defaultdict(list)
        for host in hosts:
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
    def _live(self) -> Paths:
        return Paths(self.beacons.fabric.with_down(self.dead), self.intact)
