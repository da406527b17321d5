"""From routes and link states to every switch's desired table, in proportion to each change.

A change of links alters the base layer at once. Changes of flows are queued and compiled a slice
at a time, so that no number of them holds up a repair.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from hocket.controller.forwarding.interface import ECHOES, Counted
from hocket.controller.forwarding.openflow.base_layer import BaseLayer, Rules
from hocket.controller.forwarding.openflow.flows import PinnedFlows
from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.controller.forwarding.openflow.next_hops import NextHopTable
from hocket.controller.forwarding.openflow.pins import Hop, PinCompiler
from hocket.controller.forwarding.openflow.port_classes import PortClasses
from hocket.controller.forwarding.openflow.rules import Table
from hocket.controller.forwarding.openflow.tables import DesiredTables
from hocket.controller.jobs.connections import HostPair
from hocket.proto.five_tuple import FiveTuple
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Fabric, link_of

_SAME_ROUTE: Route = ()
"""Queued for a flow whose pin must be compiled again from the route that it has."""


class Compiler:
    """Keeps `desired` equal to what a new compiler would make of the same links and routes."""

    base_layer_class = BaseLayer
    pin_compiler_class = PinCompiler

    def __init__(
        self,
        fabric: Fabric,
        port_classes: bool = False,
        detours: bool = False,
        down: frozenset[int] = frozenset(),
    ) -> None:
        self.layout = layout = ForwardingLayout(fabric)
        self.desired = DesiredTables(fabric.switches)
        intact, classes = NextHopTable(layout), PortClasses(layout) if port_classes else None
        self.next_hops = NextHopTable(layout, detours, down) if down or detours else intact
        self._base = self.base_layer_class(layout, intact, classes)
        self._pins = self.pin_compiler_class(layout, self._base, classes)
        self.flows = PinnedFlows(layout, self._pins, self.desired)
        self._choosing_ports: frozenset[str] = frozenset()
        self._queued: defaultdict[str, dict[Flow, Route | None]] = defaultdict(dict)
        self._counted: dict[Counted, tuple[Hop, ...]] = {}
        self._counted_to: defaultdict[int, set[Counted]] = defaultdict(set)
        self._queued_counts: dict[Counted, bool] = {}
        self._by_other_port: dict[str, dict[str, Table]] = {}
        self._changed_links: set[int] = set()
        self._changed_hops: defaultdict[str, set[int]] = defaultdict(set)

        for switch in fabric.switches:
            rules = self._base.whole(self.next_hops, switch)
            self.desired.tables[switch], self.desired.stranded[switch] = rules.table, rules.stranded
        self._lead_to_other_ports(self.layout.ends_of(down) & fabric.hosts.keys())

    def set_down(self, down: frozenset[int]) -> None:
        """Mend the base layer. The pins follow at the next `compile_some`."""
        before, fabric, base = self.next_hops, self.layout.fabric, self._base
        self.next_hops, changed = before.with_down(down)
        now, links = self.next_hops, down ^ before.down
        ends = self.layout.ends_of(links)
        for switch in sorted(ends & fabric.switches.keys()):
            self._replace(switch, base.whole(before, switch), base.whole(now, switch))
        for switch, destinations in changed.items():
            self._changed_hops[switch].update(destinations)
            if switch not in ends:
                old = base.towards(before, switch, destinations)
                self._replace(switch, old, base.towards(now, switch, destinations))
        self._changed_links |= links
        if fabric.has_two_port_nics:
            moved = set().union(*changed.values())
            self._lead_to_other_ports(
                (ends & fabric.hosts.keys()) | set(self._on_one_port_towards(moved))
            )

    def set_echoes_only(self, links: frozenset[int]) -> None:
        """Name the links that echoes may cross, though they are out of use."""
        changed, self._pins.echoes_only = links ^ self._pins.echoes_only, links
        self._queue_again(flow for flow in self.flows.on_links(changed) if flow.job == ECHOES)

    def set_routes(self, changes: Mapping[Flow, Route | None]) -> None:
        for flow, route in changes.items():
            self._queued[flow.job][flow] = route or None

    def set_choosing_ports(self, jobs: Collection[str]) -> None:
        changed, self._choosing_ports = self._choosing_ports ^ set(jobs), frozenset(jobs)
        if any(job in jobs_here for jobs_here in self.flows.jobs_at.values() for job in changed):
            self._queue_again(flow for flow in self.flows.pins if flow.job in changed)

    def set_counted(self, pairs: Iterable[Counted], counted: bool) -> None:
        """Add or remove the rules that count the bytes of these pairs of hosts and connections."""
        self._queued_counts.update(dict.fromkeys(pairs, counted))

    @property
    def queued_jobs(self) -> Collection[str]:
        return self._queued.keys()

    @property
    def has_queued_counts(self) -> bool:
        return bool(self._queued_counts)

    def compile_some(self, limit: int) -> list[Flow]:
        """Compile the pins that a failure has broken, or else up to `limit` of those queued.

        Returns the flows whose pins may have changed.
        """
        if self._changed_links:
            return self._follow_links()
        compiled = []
        # Jobs take turns, so that a small one does not wait behind a large one.
        for job in list(islice(self._queued, limit)):
            queue = self._queued.pop(job)
            for _ in range(min(len(queue), max(1, limit // (len(self._queued) + 1)))):
                compiled += self._compile(*queue.popitem())
            if queue:
                self._queued[job] = queue
        for _ in range(min(limit, len(self._queued_counts))):
            self._count(*self._queued_counts.popitem())
        return compiled

    def _follow_links(self) -> list[Flow]:
        links, self._changed_links = self._changed_links, set()
        changed, self._changed_hops = self._changed_hops, defaultdict(set)
        fabric, flows, destination_of = self.layout.fabric, self.flows, self.layout.destination_of
        moved = set().union(*changed.values())
        hosts = self.layout.ends_of(links) & fabric.hosts.keys()
        hosts.update(self._on_one_port_towards(moved))
        for destination in moved.union(destination_of[host] for host in hosts):
            for pair in list(self._counted_to.get(destination, ())):
                src, dst = self._hosts_of(pair)
                edges = fabric.edges_of(src)
                if dst in hosts or any(destination in changed.get(edge, ()) for edge in edges):
                    self._count(pair, True)

        broken = flows.on_links(links & self.next_hops.down)
        # The rest still deliver. They have new ports to fall back on, or a path has come back.
        host_links = (link_of(out) for host in hosts for out in fabric.outgoing[host])
        self._queue_again((flows.through(changed) | flows.on_links({*links, *host_links})) - broken)
        return [each for flow in sorted(broken) for each in self._compile(flow, _SAME_ROUTE)]

    def _compile(self, flow: Flow, route: Route | None) -> list[Flow]:
        if route == _SAME_ROUTE:
            route = self.flows.route_of(flow)
        return self.flows.update(self.next_hops, flow, route, self._choosing_ports)

    def _queue_again(self, flows: Iterable[Flow]) -> None:
        for flow in flows:
            self._queued[flow.job].setdefault(flow, _SAME_ROUTE)

    def _count(self, pair: Counted, counted: bool) -> None:
        before, (src, dst) = self._counted.pop(pair, ()), self._hosts_of(pair)
        alike = self._counted_to[self.layout.destination_of[dst]]
        alike.discard(pair)
        if counted:
            connection = pair if isinstance(pair, FiveTuple) else None
            self._counted[pair] = self._pins.counting(self.next_hops, src, dst, connection)
            alike.add(pair)
        self.desired.replace_hops(before, self._counted.get(pair, ()))

    def _hosts_of(self, pair: Counted) -> HostPair:
        if not isinstance(pair, FiveTuple):
            return pair
        hosts = self.layout.fabric.host_by_address
        return hosts[pair.src_address].name, hosts[pair.dst_address].name

    def _replace(self, switch: str, before: Rules, after: Rules) -> None:
        self.desired.replace(switch, before.table, after.table)
        self.desired.stranded[switch] -= before.stranded
        self.desired.stranded[switch] |= after.stranded

    def _on_one_port_towards(self, destinations: set[int]) -> list[str]:
        """The NICs that have lost a port, and whose next hops are those of these destinations."""
        return [
            host
            for host in self._by_other_port
            if self.layout.destination_of[host] in destinations
            or self._base.destination_of(self.next_hops, host) in destinations
        ]

    def _lead_to_other_ports(self, hosts: Iterable[str]) -> None:
        for host in sorted(hosts):
            before, after = self._by_other_port.pop(host, {}), {}
            if self._base.destination_of(self.next_hops, host) != self.layout.destination_of[host]:
                after = self._by_other_port[host] = self._base.by_other_port(self.next_hops, host)
            for switch in before | after:
                self.desired.replace(switch, before.get(switch, {}), after.get(switch, {}))
