"""The rules that always forward: multipath by destination, for IP and for ARP."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain

from hocket.controller.forwarding.interface import SourcePorts
from hocket.controller.forwarding.openflow.layout import ForwardingLayout
from hocket.controller.forwarding.openflow.next_hops import NextHops, NextHopTable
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
    for_udp,
    output,
    prefer,
)
from hocket.proto.five_tuple import UDP
from hocket.topology.fabric import link_of, reverse

_CACHED_KEYS = 1 << 16
_ANY_UDP = RuleKey.of(Priority.UPWARD_UDP, eth_type=IPV4, ip_proto=UDP)
_ANY_LLDP = RuleKey.of(Priority.HOST, eth_type=LLDP)

Prefixes = tuple[MatchValue, ...]


@dataclass
class Rules:
    """Some of one switch's rules."""

    table: Table = field(default_factory=dict)
    stranded: set[RuleKey] = field(default_factory=set)
    """These rules are for destinations that the switch cannot reach, so nothing should hit them."""

    def add(self, keys: Iterable[RuleKey], action: Action) -> None:
        self.table.update(dict.fromkeys(keys, action))


class BaseLayer:
    """Makes any part of the base layer, for any state of the links."""

    def __init__(
        self, layout: ForwardingLayout, intact: NextHopTable, classes: PortClasses | None
    ) -> None:
        self._layout = layout
        self.intact = intact
        self._classes = classes
        self._upward_keys, self._downward_keys = (
            [_keys(priority, each.prefixes) for each in layout.destinations]
            for priority in (Priority.UPWARD, Priority.DOWNWARD)
        )

    def is_turned(self, now: NextHopTable, switch: str, host: str, hops: NextHops) -> bool:
        """Whether the switch has lost its way down to the host, so that its next `hops` climb."""
        destination = self._layout.destination_of[host]
        return (
            hops.climbs
            and not self.intact.next_hops(switch, destination).climbs
            and not now.detoured[self.destination_of(now, host)]
        )

    def destination_of(self, now: NextHopTable, host: str) -> int:
        """A two-port NIC with one link down is reached as if it had only the other."""
        fabric = self._layout.fabric
        if len(fabric.outgoing[host]) > 1:
            live = (out for out in fabric.outgoing[host] if link_of(out) not in now.down)
            if edges := frozenset(fabric.channels[out].dst for out in live):
                return self._layout.destination_at[edges]
        return self._layout.destination_of[host]

    def to_host(self, now: NextHopTable, switch: str, host: str) -> tuple[int, ...]:
        """The switch's ports that lead to the host: those that are in use, or else all."""
        fabric = self._layout.fabric
        inward = [reverse(out) for out in fabric.outgoing[host]]
        here = [channel for channel in inward if fabric.channels[channel].src == switch]
        return self._layout.ports([c for c in here if link_of(c) not in now.down] or here)

    def whole(self, now: NextHopTable, switch: str) -> Rules:
        """All of a switch's rules, but for those of `by_other_port`."""
        fabric = self._layout.fabric
        rules = self.towards(now, switch, now.destinations_from(switch))
        rules.table[_ANY_LLDP] = output(CONTROLLER_PORT)
        for host in fabric.hosts_at.get(switch, ()):
            addresses = fabric.hosts[host].addresses
            action = self._layout.spread(fabric.heights[switch], self.to_host(now, switch, host))
            rules.add(_keys(Priority.HOST, addresses), action)
            if fabric.edges_of(host).count(switch) > 1:
                rules.add(_udp_keys(Priority.HOST_UDP, addresses), for_udp(action))
        uplinks = now.live_uplinks(switch)
        if len(uplinks.ports) > 1:
            rules.table[_ANY_UDP] = uplinks.spread_udp
        self._add_classes(rules, switch, uplinks, Priority.PORT_CLASS)
        return rules

    def towards(self, now: NextHopTable, switch: str, destinations: Iterable[int]) -> Rules:
        """A switch's rules for the prefixes of these destinations."""
        rules, uplinks = Rules(), now.live_uplinks(switch)
        is_edge = switch in self._layout.fabric.hosts_at
        for hops, intact, members in now.grouped(switch, destinations, self.intact):
            if hops.climbs and not intact.climbs and not now.detoured[members[0]]:
                prefixes = self._prefixes(members)
                self._add_climb(rules, switch, Priority.TURNED_FROM_BELOW, prefixes, hops)
                rules.add(_keys(Priority.TURNED_FROM_ABOVE, prefixes), intact.spread)
                continue
            # A destination keeps its priority through failures, so its rule changes in one step.
            keys_of = self._upward_keys if intact.climbs else self._downward_keys
            keys = list(chain.from_iterable(map(keys_of.__getitem__, members)))
            # What still arrives from stale rules may get over a link that is only drained.
            is_stranded = not hops.ports and not is_edge
            taken = intact if is_stranded else hops
            rules.add(keys, taken.spread)
            if not intact.climbs and max(len(intact.ports), len(hops.ports)) > 1:
                # It stays when one port is left, so that it changes in step with the other.
                udp_keys = _udp_keys(Priority.DOWNWARD_UDP, self._prefixes(members))
                rules.add(udp_keys, taken.spread_udp)
                keys += udp_keys
            if is_stranded:
                rules.stranded.update(keys)
            elif intact.climbs and hops.ports != uplinks.ports:
                self._add_narrowed(rules, switch, self._prefixes(members), hops, uplinks)
        return rules

    def by_other_port(self, now: NextHopTable, host: str) -> dict[str, Table]:
        """The exceptions that lead to the live port of a two-port NIC that has lost the other."""
        usual, left = self._layout.destination_of[host], self.destination_of(now, host)
        addresses, exceptions = self._layout.fabric.hosts[host].addresses, {}
        for switch in now.switches_that_differ(left, usual) if left != usual else ():
            rules, hops = Rules(), now.next_hops(switch, left)
            if self.is_turned(now, switch, host, hops):
                self._add_climb(rules, switch, Priority.OTHER_PORT_FROM_BELOW, addresses, hops)
            else:
                rules.add(_keys(Priority.OTHER_PORT, addresses), hops.spread)
                rules.add(_udp_keys(Priority.OTHER_PORT_UDP, addresses), hops.spread_udp)
            exceptions[switch] = rules.table
        return exceptions

    def _prefixes(self, destinations: list[int]) -> Prefixes:
        return tuple(p for each in destinations for p in self._layout.destinations[each].prefixes)

    def _add_climb(
        self, rules: Rules, switch: str, priority: int, prefixes: Prefixes, hops: NextHops
    ) -> None:
        """Only what came from below may climb, so no stale rule above can close a loop."""
        fabric = self._layout.fabric
        for out in fabric.outgoing[switch]:
            if out not in self._layout.upward:
                port = fabric.channels[out].src_port
                rules.add(_keys(priority, prefixes, in_port=port), hops.spread)

    def _add_narrowed(
        self, rules: Rules, switch: str, prefixes: Prefixes, hops: NextHops, uplinks: NextHops
    ) -> None:
        """Some uplinks do not lead there, so the rules that ignore addresses must not apply."""
        if len(uplinks.ports) > 1:
            rules.add(_udp_keys(Priority.NARROWED_UDP, prefixes), hops.spread_udp)
        for prefix in prefixes if self._classes else ():
            rules.table[_keys(Priority.NARROWED, (prefix,))[0]] = hops.spread
            self._add_classes(rules, switch, hops, Priority.NARROWED_PORT_CLASS, ipv4_dst=prefix)

    def _add_classes(
        self, rules: Rules, switch: str, hops: NextHops, priority: int, **match: MatchValue
    ) -> None:
        if self._classes and len(hops.ports) > 1:
            for port in hops.ports:
                if sources := self._classes.of_port(switch, port):
                    rules.add(_class_keys(priority, sources, **match), _prefer(port, hops.ports))


_prefer = lru_cache(_CACHED_KEYS)(prefer)


@lru_cache(_CACHED_KEYS)
def _keys(priority: int, prefixes: Prefixes, **match: int) -> tuple[RuleKey, ...]:
    return tuple(
        key
        for prefix in prefixes
        for key in (
            RuleKey.of(priority, eth_type=IPV4, ipv4_dst=prefix, **match),
            RuleKey.of(priority, eth_type=ARP, arp_tpa=prefix, **match),
        )
    )


@lru_cache(_CACHED_KEYS)
def _udp_keys(priority: int, prefixes: Prefixes) -> tuple[RuleKey, ...]:
    return tuple(RuleKey.of(priority, eth_type=IPV4, ip_proto=UDP, ipv4_dst=p) for p in prefixes)


@lru_cache(_CACHED_KEYS)
def _class_keys(priority: int, sources: SourcePorts, **match: MatchValue) -> tuple[RuleKey, ...]:
    return tuple(
        RuleKey.of(priority, eth_type=IPV4, ip_proto=protocol, **{name: sources}, **match)
        for protocol, name in SOURCE_PORT_FIELDS.items()
    )
