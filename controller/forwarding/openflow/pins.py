"""The exceptions to the base layer that hold one flow to its route.

A pin only picks among the base layer's own choices, so a packet arrives whichever of its rules are
there. Switches with no choice get no rule.
"""

from dataclasses import dataclass
from typing import NamedTuple

from hocket.controller.forwarding.interface import Connections, SourcePorts
from hocket.controller.forwarding.openflow.base_layer import BaseLayer
from hocket.controller.forwarding.openflow.layout import ForwardingLayout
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
    Priority,
    RuleKey,
    prefer,
)
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Fabric


class Hop(NamedTuple):
    switch: str
    key: RuleKey
    action: Action


@dataclass(frozen=True)
class Pin:
    hops: tuple[Hop, ...] = ()
    connections: Connections = ()
    """For a sender that chooses its ports: which to use, and for how many connections."""


def pair_key(fabric: Fabric, priority: int, src: str, dst: str) -> RuleKey:
    addresses = {"ipv4_src": fabric.hosts[src].address, "ipv4_dst": fabric.hosts[dst].address}
    return RuleKey.of(priority, eth_type=IPV4, **addresses)


def compile_pin(
    layout: ForwardingLayout, base: BaseLayer, flow: Flow, route: Route, classes: PortClasses | None
) -> Pin:
    """`classes` is given where the sender chooses its ports. Dead paths give up their shares."""
    fabric = layout.fabric
    alive = [part for part in route if base.paths.allows(part.path)]
    if not alive:
        return Pin()
    total = sum(part.share for part in alive)
    shares = [part.share / total for part in alive]
    edge = fabric.edge_of(flow.dst)
    options = base.next_channels[edge]

    def is_choice(channel: int) -> bool:
        switch = fabric.channels[channel].src
        return len(options[switch]) > 1 and (switch, edge) not in base.turned

    choices = [tuple(filter(is_choice, part.path[1:-1])) for part in alive]

    def hops(key: RuleKey, channels: tuple[int, ...]) -> list[Hop]:
        steps = (fabric.channels[channel] for channel in channels)
        return [
            Hop(step.src, key, prefer(step.src_port, layout.ports(options[step.src])))
            for step in steps
        ]

    if classes:
        usable = [ports for ports in map(classes.of_choices, choices) if ports]
        if len(usable) == len(choices):
            return Pin(connections=tuple(zip(usable, fewest_connections(shares), strict=True)))

    pair = pair_key(fabric, Priority.PAIR, flow.src, flow.dst)
    if len(alive) == 1:
        return Pin(tuple(hops(pair, choices[0])))

    ranges = port_ranges(shares)
    rules = [
        hop
        for blocks, channels in zip(ranges, choices, strict=True)
        for block in blocks
        for key in _range_keys(pair, block)
        for hop in hops(key, channels)
    ]
    if not classes:
        return Pin(tuple(rules))
    firsts = [
        SourcePorts(CLASS_PORTS | first.value, CLASS_PORTS | first.mask) for first, *_ in ranges
    ]
    return Pin(tuple(rules), tuple(zip(firsts, fewest_connections(shares), strict=True)))


def _range_keys(pair: RuleKey, ports: SourcePorts) -> list[RuleKey]:
    # An old and a new split overlap for a moment, which is undefined at equal priorities.
    priority = Priority.PORT_RANGE + ports.mask.bit_count()
    return [
        RuleKey.of(priority, ip_proto=protocol, **dict(pair.match), **{field: ports})
        for protocol, field in SOURCE_PORT_FIELDS.items()
    ]
