"""The rules that always forward: multipath by destination, for IP and for ARP."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from hocket.controller.forwarding.openflow.layout import (
    ForwardingLayout,
    NextChannels,
    next_channels_of,
)
from hocket.controller.forwarding.openflow.port_classes import PortClasses
from hocket.controller.forwarding.openflow.rules import (
    ARP,
    CONTROLLER_PORT,
    IPV4,
    LLDP,
    SOURCE_PORT_FIELDS,
    Action,
    MatchValue,
    Priority,
    RuleKey,
    Table,
    output,
    prefer,
)
from hocket.topology.paths import Paths


@dataclass(frozen=True)
class BaseLayer:
    paths: Paths
    tables: dict[str, Table]
    next_channels: dict[str, NextChannels]
    """By destination edge switch, then by switch; detours included."""
    cut_off: list[tuple[str, str]]
    """Pairs of edge switches with no up-then-down path."""
    turned: set[tuple[str, str]]
    """Switches above an edge switch that have lost their way down to it, and climb."""
    stranded: set[tuple[str, RuleKey]]
    """Rules for destinations that their switch has no way to, which nothing should reach."""


def compile_base_layer(
    layout: ForwardingLayout, down: frozenset[int], classes: PortClasses | None, detours: bool
) -> BaseLayer:
    fabric = layout.fabric.with_down(down)
    paths = Paths(fabric)
    towards = next_channels_of(paths) if down else layout.intact
    cut_off = [
        (source, edge)
        for edge, choices in towards.items()
        for source in fabric.hosts_at
        if source != edge and not choices[source]
    ]
    turned = {
        (switch, edge)
        for edge, choices in towards.items()
        for switch, channels in choices.items()
        if channels != layout.intact[edge][switch]
        and layout.climbs(channels)
        and not layout.climbs(layout.intact[edge][switch])
    }
    for edge in {edge for _, edge in cut_off} if detours else ():
        towards = towards | {edge: _with_detours(paths, edge, towards[edge])}
        turned = {(switch, other) for switch, other in turned if other != edge}
    base = BaseLayer(paths, {}, towards, cut_off, turned, set())
    for switch in fabric.switches:
        base.tables[switch] = dict(_rules_of(layout, base, switch, classes))
    return base


def _with_detours(paths: Paths, edge: str, choices: NextChannels) -> NextChannels:
    """Send from each switch that has no path towards the nearest switches that have one."""
    fabric = paths.fabric
    while True:
        found = {
            switch: tuple(
                out
                for out in fabric.outgoing[switch]
                if fabric.is_up(out) and choices.get(fabric.channels[out].dst)
            )
            for switch, channels in choices.items()
            if not channels and switch != edge
        }
        if not any(found.values()):
            return choices
        choices = choices | found


@lru_cache(1 << 16)
def _destination_keys(priority: int, prefix: MatchValue, **match: int) -> tuple[RuleKey, RuleKey]:
    return (
        RuleKey.of(priority, eth_type=IPV4, ipv4_dst=prefix, **match),
        RuleKey.of(priority, eth_type=ARP, arp_tpa=prefix, **match),
    )


def _rules_of(
    layout: ForwardingLayout, base: BaseLayer, switch: str, classes: PortClasses | None
) -> Iterator[tuple[RuleKey, Action]]:
    fabric = base.paths.fabric
    yield RuleKey.of(Priority.HOST, eth_type=LLDP), output(CONTROLLER_PORT)
    for host in fabric.hosts_at.get(switch, ()):
        port = fabric.channels[fabric.outgoing[host][0]].dst_port
        for key in _destination_keys(Priority.HOST, fabric.hosts[host].address):
            yield key, output(port)

    live_uplinks = tuple(filter(fabric.is_up, layout.uplinks[switch]))
    if classes:
        yield from _class_rules(layout, classes, live_uplinks, Priority.PORT_CLASS)

    spread = cache(lambda channels: layout.spread(switch, channels))
    for edge, prefixes in layout.prefixes.items():
        channels, intact = base.next_channels[edge][switch], layout.intact[edge][switch]
        # Where no way is left, what still arrives from stale rules may get over a drained link.
        stranded = not channels and switch not in fabric.hosts_at
        action = spread(intact if stranded else channels)
        # A destination keeps its priority through failures, so its rule changes in one step.
        climbs = layout.climbs(intact)
        for prefix in prefixes:
            if (switch, edge) in base.turned:
                yield from _turned_rules(layout, switch, prefix, action, spread(intact))
                continue
            for key in _destination_keys(Priority.UPWARD if climbs else Priority.DOWNWARD, prefix):
                if stranded:
                    base.stranded.add((switch, key))
                yield key, action
            if classes and climbs and not stranded and channels != live_uplinks:
                # Some uplinks do not lead there, so the switch's own class rules must not apply.
                yield _destination_keys(Priority.NARROWED, prefix)[0], action
                yield from _class_rules(
                    layout, classes, channels, Priority.NARROWED_PORT_CLASS, ipv4_dst=prefix
                )


def _turned_rules(
    layout: ForwardingLayout, switch: str, prefix: MatchValue, climb: Action, descend: Action
) -> Iterator[tuple[RuleKey, Action]]:
    """Only what came from below may climb, so no stale rule above can close a loop."""
    for out in layout.fabric.outgoing[switch]:
        if not layout.climbs((out,)):
            port = layout.fabric.channels[out].src_port
            for key in _destination_keys(Priority.TURNED_FROM_BELOW, prefix, in_port=port):
                yield key, climb
    for key in _destination_keys(Priority.TURNED_FROM_ABOVE, prefix):
        yield key, descend


def _class_rules(
    layout: ForwardingLayout,
    classes: PortClasses,
    channels: Sequence[int],
    priority: int,
    **match: MatchValue,
) -> Iterator[tuple[RuleKey, Action]]:
    ports = layout.ports(channels)
    for channel, port in zip(channels, ports, strict=True):
        if len(ports) > 1 and (sources := classes.of_channel(channel)):
            for protocol, field in SOURCE_PORT_FIELDS.items():
                fields = {field: (sources.value, sources.mask), **match}
                key = RuleKey.of(priority, eth_type=IPV4, ip_proto=protocol, **fields)
                yield key, prefer(port, ports)
