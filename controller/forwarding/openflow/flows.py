"""The pins of all flows, with indexes that find those which a change of links touches."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from hocket.controller.forwarding.interface import ConnectionRoute
from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.controller.forwarding.openflow.next_hops import NextHopTable
from hocket.controller.forwarding.openflow.pins import Hop, Pin, PinCompiler
from hocket.controller.forwarding.openflow.rules import RuleKey
from hocket.controller.forwarding.openflow.tables import DesiredTables
from hocket.controller.jobs.connections import HostPair
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import link_of


class _Pair(NamedTuple):
    routes: dict[Flow, Route]
    hops: tuple[Hop, ...]


class PinnedFlows:
    """A switch cannot tell two jobs on one pair of hosts apart, so a pair has only one pin.

    Routes that name their connections have a pin for each, and so stand in no other job's way.
    """

    def __init__(
        self, layout: ForwardingLayout, compiler: PinCompiler, desired: DesiredTables
    ) -> None:
        self.pins: dict[Flow, Pin] = {}
        self.displaced: dict[Flow, str] = {}
        """Each flow that must take another job's route, and that job."""
        self.broken: defaultdict[str, set[Flow]] = defaultdict(set)
        """Each job's flows that are not held to their whole route."""
        self.jobs_at: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """The jobs whose routes cross each switch."""
        self._layout = layout
        self._compiler = compiler
        self._desired = desired
        self._pairs: dict[HostPair, _Pair] = {}
        self._on_link: defaultdict[int, set[Flow]] = defaultdict(set)
        self._through: defaultdict[tuple[str, int], set[Flow]] = defaultdict(set)
        """The flows that cross a switch on their way to a destination."""

    def route_of(self, flow: Flow) -> Route | None:
        pair = self._pairs.get(flow[1:])
        return pair.routes.get(flow) if pair else None

    def between(self, src: str, dst: str) -> Collection[Flow]:
        pair = self._pairs.get((src, dst))
        return pair.routes if pair else ()

    def switches_of(self, route: Route) -> set[str]:
        channels = self._layout.fabric.channels
        return {channels[channel].src for path, _ in route for channel in path[1:]}

    def on_links(self, links: Iterable[int]) -> set[Flow]:
        return set().union(*(self._on_link.get(link, ()) for link in links))

    def through(self, destinations_by_switch: Mapping[str, Iterable[int]]) -> set[Flow]:
        """The flows that cross one of these switches on their way to one of its destinations."""
        return set().union(
            *(
                self._through.get((switch, destination), ())
                for switch, destinations in destinations_by_switch.items()
                if self.jobs_at.get(switch)
                for destination in destinations
            )
        )

    def update(
        self, now: NextHopTable, flow: Flow, route: Route | None, choosing_ports: Collection[str]
    ) -> list[Flow]:
        """Compile a flow's route, or end it. Returns the flows whose pins may have changed."""
        routes, before = self._pairs.pop(flow[1:], None) or ({}, ())
        if (old := routes.pop(flow, None)) != route:
            self._index(flow, old or (), add=False)
            self._index(flow, route or (), add=True)
        if route:
            routes[flow] = route
        else:
            self._set_pin(flow, None)
        after = self._compile_pair(now, routes, choosing_ports)
        self._desired.replace_pin(before, after)
        if routes:
            self._pairs[flow[1:]] = _Pair(routes, after)
        return [*routes] if route else [flow, *routes]

    def _compile_pair(
        self, now: NextHopTable, routes: dict[Flow, Route], choosing_ports: Collection[str]
    ) -> tuple[Hop, ...]:
        """The first job by name that needs rules has the pin, so a restart changes nothing."""

        def pin_of(flow: Flow, by_class: bool) -> Pin:
            return self._compiler.pin(now, flow, routes[flow], flow.job in choosing_ports, by_class)

        pins = {flow: pin_of(flow, by_class=True) for flow in routes}
        # A job that has died may still name a port that another has taken since.
        singly: dict[tuple[str, RuleKey], Hop] = {}
        for flow in sorted(flow for flow in routes if isinstance(routes[flow], ConnectionRoute)):
            self._set_pin(flow, pin := pins.pop(flow))
            taken = {key.pinned for _, key in singly}
            singly |= {hop[:2]: hop for hop in pin.hops if hop.key.pinned not in taken}
        holder = min((flow for flow, pin in pins.items() if pin.hops), default=None)
        for flow, pin in pins.items():
            if holder is None or flow == holder or pin == Pin():
                self._set_pin(flow, pin)
            elif (shared := pin_of(flow, by_class=False)).hops == pins[holder].hops:
                self._set_pin(flow, shared)
            else:
                self._set_pin(flow, Pin())
                self.displaced[flow] = holder.job
        return (*(pins[holder].hops if holder else ()), *singly.values())

    def _set_pin(self, flow: Flow, pin: Pin | None) -> None:
        self.displaced.pop(flow, None)
        if pin is None:
            self.pins.pop(flow, None)
        else:
            self.pins[flow] = pin
        if pin and not pin.is_whole:
            self.broken[flow.job].add(flow)
        elif flow.job in self.broken:
            self.broken[flow.job].discard(flow)
            if not self.broken[flow.job]:
                del self.broken[flow.job]

    def _index(self, flow: Flow, route: Route, add: bool) -> None:
        change, destination = set.add if add else set.discard, self._layout.destination_of[flow.dst]
        for path, _ in route:
            for channel in path:
                change(self._on_link[link_of(channel)], flow)
        for switch in self.switches_of(route):
            change(self._through[switch, destination], flow)
            jobs = self.jobs_at[switch]
            jobs[flow.job] += 1 if add else -1
            if not jobs[flow.job]:
                del jobs[flow.job]
