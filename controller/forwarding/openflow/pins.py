"""The exceptions to the base layer that hold one flow to its route.

A pin only picks among the base layer's own choices, so a packet arrives whichever of its rules are
there. Switches with no choice get no rule. The one exception is an echo's pin over a healed link.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from hocket.controller.forwarding.interface import (
    ECHOES,
    ConnectionRoute,
    Connections,
    SourcePorts,
    connections_on,
)
from hocket.controller.forwarding.openflow.base_layer import BaseLayer
from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.controller.forwarding.openflow.next_hops import NextHopTable
from hocket.controller.forwarding.openflow.port_classes import (
    CLASS_PORTS,
    PortClasses,
    fewest_connections,
    port_ranges,
)
from hocket.controller.forwarding.openflow.rules import (
    IPV4,
    SOURCE_PORT_FIELDS,
    Action,
    MatchValue,
    Priority,
    RuleKey,
    match_of,
    prefer,
)
from hocket.proto.five_tuple import FiveTuple
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Path, link_of

_ANY_SOURCE_PORT = SourcePorts(0, 0)


class Hop(NamedTuple):
    switch: str
    key: RuleKey
    action: Action


class Pin(NamedTuple):
    hops: tuple[Hop, ...] = ()
    connections: Connections = ()
    """The source ports for a sender that chooses its own."""
    is_whole: bool = False
    """Whether it holds the flow to all of its route. Paths that are dead are left out."""


class Fork(NamedTuple):
    """A switch on a path that could send the flow another way."""

    switch: str
    port: int
    options: tuple[int, ...]
    in_port: int


class _LivePath(NamedTuple):
    first_channel: int
    share: float
    choices: list[Fork]


class PinCompiler:
    """Makes the rules for one pair of hosts."""

    def __init__(
        self, layout: ForwardingLayout, base: BaseLayer, classes: PortClasses | None
    ) -> None:
        self._layout = layout
        self._fabric = layout.fabric
        self._base = base
        self._classes = classes
        self.echoes_only: frozenset[int] = frozenset()
        """The links that are out of use for all but the echoes."""

    def pin(
        self, now: NextHopTable, flow: Flow, route: Route, chooses_ports: bool, by_class: bool
    ) -> Pin:
        """Dead paths give up their shares. With `by_class`, port classes may stand in for rules."""
        destination = self._base.destination_of(now, flow.dst)
        if isinstance(route, ConnectionRoute):
            return self._pin_connections(now, flow, route, destination)
        alive = [
            _LivePath(path[0], share, choices)
            for path, share in route
            if (choices := self._choices(now, path, flow.dst, destination)) is not None
        ]
        if not alive:
            return Pin()
        is_whole, outgoing = len(alive) == len(route), self._fabric.outgoing
        counts = fewest_connections(_shares(alive)) if chooses_ports else []
        one_port_each = len(outgoing[flow.src]) == len(outgoing[flow.dst]) == 1
        if self._classes and chooses_ports and by_class and one_port_each:
            found = (self._classes.of_choices(c[:2] for c in path.choices) for path in alive)
            if len(classes := [ports for ports in found if ports]) == len(alive):
                return Pin((), tuple(zip(classes, counts, strict=True)), is_whole)

        ranges = _ranges_of(alive)
        hops = self._hops(
            (choice, key)
            for path, blocks in zip(alive, ranges, strict=True)
            for choice in path.choices
            for key in _keys(self._match(flow.src, flow.dst, choice.in_port), blocks)
        )
        if not chooses_ports or (len(alive) == 1 and by_class):
            return Pin(hops, (), is_whole)
        firsts = (SourcePorts(CLASS_PORTS | r[0].value, CLASS_PORTS | r[0].mask) for r in ranges)
        return Pin(hops, tuple(zip(firsts, counts, strict=True)), is_whole)

    def _pin_connections(
        self, now: NextHopTable, flow: Flow, route: ConnectionRoute, destination: int
    ) -> Pin:
        """The connections of a dead path are hashed until they are given another."""
        keys, is_whole = [], True
        for path, connections in connections_on(route):
            choices = self._choices(now, path, flow.dst, destination)
            if flow.job == ECHOES and choices is None:
                blocked = now.down.intersection(map(link_of, path))
                if blocked and blocked <= self.echoes_only:
                    choices = self._over_unused(path, flow.dst)
            is_whole &= choices is not None
            for choice in choices or ():
                for each in connections:
                    match = self._match(flow.src, flow.dst, choice.in_port, each)
                    keys.append((choice, RuleKey.of(Priority.CONNECTION, **match)))
        return Pin(self._hops(keys), (), is_whole)

    def counting(
        self, now: NextHopTable, src: str, dst: str, connection: FiveTuple | None = None
    ) -> tuple[Hop, ...]:
        """Rules where the pair's packets enter the fabric, which forward as the base layer does."""
        fabric, destination, hops = self._fabric, self._base.destination_of(now, dst), []
        for out in fabric.outgoing[src]:
            _, _, edge, in_port, _ = fabric.channels[out]
            if edge in self._layout.destinations[destination].edges:
                ports = self._base.to_host(now, edge, dst)
                action = self._layout.spread(fabric.heights[edge], ports)
            else:
                action = now.next_hops(edge, destination).spread
            key = RuleKey.of(Priority.COUNTED, **self._match(src, dst, in_port, connection))
            hops.append(Hop(edge, key, action))
        return tuple(hops)

    def _choices(
        self, now: NextHopTable, path: Path, dst: str, destination: int
    ) -> list[Fork] | None:
        """Returns None for a path that the base layer no longer allows."""
        if not now.down.isdisjoint(map(link_of, path)):
            return None
        channels, choices = self._fabric.channels, []
        in_port = channels[path[0]].dst_port
        for channel in path[1:]:
            switch, port, peer, next_in_port, _ = channels[channel]
            if peer == dst:
                has_two_ports = len(self._fabric.outgoing[dst]) > 1
                options = self._base.to_host(now, switch, dst) if has_two_ports else ()
            else:
                hops = now.next_hops(switch, destination)
                if port not in hops.ports:
                    return None
                is_turned = now.down and self._base.is_turned(now, switch, dst, hops)
                options = () if is_turned else hops.ports
            if len(options) > 1:
                choices.append(Fork(switch, port, options, in_port))
            in_port = next_in_port
        return choices

    def _over_unused(self, path: Path, dst: str) -> list[Fork] | None:
        """The base layer leads round the link, so even a switch with no choice needs a rule.

        The others keep the rules that they had, so that no echo strays while the link is taken out.
        """
        intact, channels = self._base.intact, self._fabric.channels
        choices = self._choices(intact, path, dst, self._base.destination_of(intact, dst))
        forks = {fork.switch: fork for fork in choices or ()}
        for before, channel in pairwise(path[:-1]):
            switch, port = channels[channel][:2]
            forks.setdefault(switch, Fork(switch, port, (port,), channels[before].dst_port))
        return list(forks.values())

    def _hops(self, keys: Iterable[tuple[Fork, RuleKey]]) -> tuple[Hop, ...]:
        wanted: dict[tuple[str, RuleKey], dict[int, Fork]] = {}
        for choice, key in keys:
            wanted.setdefault((choice.switch, key), {})[choice.port] = choice
        return tuple(Hop(at, key, self._action(at, forks)) for (at, key), forks in wanted.items())

    def _action(self, switch: str, forks: Mapping[int, Fork]) -> Action:
        fork, *others = forks.values()
        # Paths from a NIC's two ports that have met cannot be told apart where they part again.
        if others:
            return self._layout.spread(self._fabric.heights[switch], tuple(sorted(forks)))
        return _prefer(fork.port, fork.options)

    def _match(
        self, src: str, dst: str, in_port: int, connection: FiveTuple | None = None
    ) -> dict[str, MatchValue]:
        hosts = self._fabric.hosts
        match: dict[str, MatchValue] = {
            "eth_type": IPV4,
            "ipv4_src": hosts[src].address,
            "ipv4_dst": hosts[dst].address,
        }
        if connection:
            match |= match_of(connection)
        if len(self._fabric.outgoing[src]) > 1:
            match["in_port"] = in_port
        return match


_prefer = lru_cache(1 << 14)(prefer)


def _shares(paths: list[_LivePath]) -> tuple[float, ...]:
    total = sum(path.share for path in paths)
    return tuple(path.share / total for path in paths)


def _ranges_of(paths: list[_LivePath]) -> list[list[SourcePorts]]:
    """A NIC picks its own port, so the paths from each port share all source ports among them."""
    ranges = {}
    for channel in {path.first_channel for path in paths}:
        group = [path for path in paths if path.first_channel == channel]
        ranges[channel] = iter(port_ranges(_shares(group)) if group[1:] else [[_ANY_SOURCE_PORT]])
    return [next(ranges[path.first_channel]) for path in paths]


def _keys(pair: dict[str, MatchValue], blocks: list[SourcePorts]) -> Iterator[RuleKey]:
    for ports in blocks:
        if ports == _ANY_SOURCE_PORT:
            yield RuleKey.of(Priority.PAIR, **pair)
            continue
        # An old and a new split overlap for a moment, which is undefined at equal priorities.
        priority = Priority.PORT_RANGE + ports.mask.bit_count()
        for protocol, field in SOURCE_PORT_FIELDS.items():
            yield RuleKey.of(priority, ip_proto=protocol, **pair, **{field: ports})
