"""The lines of FRR configuration that a switch needs, and those that take them away again.

The fabric's own sessions get only a `distribute-list`, which filters nothing but beacons. It works
beside an operator's route maps, and FRR refuses it where it would displace a prefix list.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network, collapse_addresses, ip_interface

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.forwarding.bgp.peering import far_address
from hocket.controller.settings import Settings
from hocket.formats.errors import InputError
from hocket.routing.options import RULE_BUDGET
from hocket.topology.fabric import Fabric, link_of

_MOST_HOST_RANGES = 8
_INTERFACE = re.compile(r"[A-Za-z][A-Za-z0-9_./-]{0,14}")

Match = tuple[int, int]
"""An address, and a wildcard of the bits that may differ from it."""
Filter = list[tuple[str, Match | None]]
"""`permit` or `deny`, each with what it matches. None matches anything."""


def budget_of(settings: Settings) -> int:
    """The most host routes on one switch."""
    return RULE_BUDGET if settings.rule_budget is None else settings.rule_budget


def witnesses(fabric: Fabric) -> list[str]:
    """The hosts whose addresses a switch quotes, if the fabric carries them as host routes."""
    hosts = list(fabric.hosts.values())
    two_ports = next((each for each in hosts if len(fabric.outgoing[each.name]) > 1), hosts[0])
    return sorted({hosts[0].address, hosts[-1].address, two_ports.address})


@dataclass(frozen=True)
class SwitchLines:
    """`interface` names the port by which a channel leaves, where the link has no addresses."""

    beacons: Beacons
    settings: Settings
    controllers: Sequence[IPv4Address]
    password: str | None
    interface: Callable[[int], str | None]

    def setup(self, switch: str) -> list[str]:
        """Filters come first, so that at no moment is a route accepted without them."""
        filters, uses = self._fabric_filters(switch)
        filters["HOCKET-SIGNS"] = [("permit", match) for match in self._signs(switch)]
        lines = [
            f"access-list {name} seq {seq} {verdict} {_spelled(match)}"
            for name, entries in filters.items()
            for seq, (verdict, match) in enumerate(entries, 1)
        ]
        lines += (
            f"ip prefix-list {name} seq {seq} permit {prefix}"
            for name, prefixes in self._prefix_lists(switch).items()
            for seq, prefix in enumerate(prefixes, 1)
        )
        lines += self._route_maps(switch)
        lines += ["ip nht bgp route-map HOCKET-RESOLVE", *self._static_routes(switch), "router bgp"]
        session = [f"remote-as {self.settings.bgp_as}", "passive", "ebgp-multihop"]
        session += [f"password {self.password}"] if self.password else []
        lines += (f" neighbor {peer} {each}" for peer in self.controllers for each in session)
        # FRR counts each next hop of a route.
        hops = max(map(len, (*self.beacons.upward.values(), *self.beacons.downward.values())))
        family = ["route-map HOCKET-IN in", "route-map HOCKET-OUT out", "activate"]
        family += [f"maximum-prefix {max(budget_of(self.settings) * hops, 1)} restart 1"]
        lines += [" address-family ipv4 unicast", *(f"  {use}" for use in uses)]
        lines += (f"  {network}" for network in self._networks(switch))
        lines += (f"  neighbor {peer} {each}" for peer in self.controllers for each in family)
        return [*lines, " exit-address-family", "exit"]

    def undo(self, switch: str) -> list[str]:
        filters, uses = self._fabric_filters(switch)
        lines = ["router bgp", *(f" no neighbor {peer}" for peer in self.controllers)]
        lines += [" address-family ipv4 unicast"]
        lines += (f"  no {each}" for each in (*self._networks(switch), *uses))
        lines += [" exit-address-family", "exit"]
        lines += (f"no {route}" for route in self._static_routes(switch))
        lines += ["no ip nht bgp route-map HOCKET-RESOLVE"]
        lines += (f"no route-map HOCKET-{name}" for name in ("IN", "OUT", "RESOLVE"))
        lines += (f"no ip prefix-list {name}" for name in self._prefix_lists(switch))
        signs = ["HOCKET-SIGNS"] if self._signs(switch) else []
        return [*lines, *(f"no access-list {name}" for name in (*filters, *signs))]

    def _fabric_filters(self, switch: str) -> tuple[dict[str, Filter], list[str]]:
        """The filters that keep each beacon to its cable and to shortest paths, and their uses."""
        beacons, fabric = self.beacons, self.beacons.fabric
        filters: dict[str, Filter] = {}
        uses = []
        has_colours = len({beacons.slot[out] for out in beacons.downlinks[switch]}) > 1
        own = [("permit", match) for match in self._of_targets(beacons.beneath[switch])]
        for out in fabric.outgoing[switch]:
            if fabric.channels[out].dst in fabric.hosts:
                continue
            if out in beacons.downlinks[switch] and not has_colours:
                continue
            name, peer = f"HOCKET-SLOT-{beacons.slot.get(out, 'NONE')}", self._peer(out)
            filters[name] = self._inbound(switch, out)
            uses.append(f"neighbor {peer} distribute-list {name} in")
            if out in beacons.uplinks[switch]:
                filters["HOCKET-UP"] = [*own, ("deny", self._every_beacon), ("permit", None)]
                uses.append(f"neighbor {peer} distribute-list HOCKET-UP out")
        return filters, uses

    def _inbound(self, switch: str, out: int) -> Filter:
        beacons, tier = self.beacons, self.beacons.fabric.tiers[switch]
        if out not in beacons.slot:
            return [("deny", self._every_beacon), ("permit", None)]
        slots = [beacons.slot[out], *(slot for slot, _ in beacons.groups.get(out, ()))]
        if out in beacons.downlinks[switch]:
            below, others = [], self._of_slots(beacons.downward[tier])
        else:
            below, others = self._of_targets(beacons.beneath[switch]), [self._every_beacon]
            slots += range(beacons.upward[tier].start)  # The tiers below need theirs.
        return [
            *(("deny", match) for match in below if len(beacons.beneath[switch]) > 1),
            *(("permit", match) for match in self._of_slots(slots)),
            *(("deny", match) for match in others),
            ("permit", None),
        ]

    def _signs(self, switch: str) -> list[Match]:
        """What the switch tells the speaker: which downlinks work, or else one of its beacons."""
        beacons, fabric = self.beacons, self.beacons.fabric
        if not beacons.downlinks[switch]:
            return [(address, 0) for address, _ in beacons.announced_by(switch)][:1]
        below = {beacons.targets[fabric.channels[out].dst] for out in beacons.downlinks[switch]}
        slots = {beacons.slot[out] for out in beacons.downlinks[switch]}
        return [
            (address + slot, wildcard >> beacons.slot_bits << beacons.slot_bits | more)
            for address, wildcard in self._of_targets(below)
            for slot, more in _blocks(slots)
        ]

    def _prefix_lists(self, switch: str) -> dict[str, list[str]]:
        def within(network: IPv4Network) -> str:
            return f"{network} ge 32" if network.prefixlen < 32 else str(network)

        lists = {
            "HOCKET-HOSTS": list(map(within, self._host_ranges)),
            "HOCKET-BEACONS": [within(self.beacons.addresses)],
            "HOCKET-RANGE": [str(self.beacons.addresses)],
        }
        if self.beacons.downlinks[switch]:
            lists["HOCKET-WITNESSES"] = [f"{each}/32" for each in witnesses(self.beacons.fabric)]
        return lists

    def _route_maps(self, switch: str) -> Iterator[str]:
        is_transit = bool(self.beacons.downlinks[switch])
        yield "route-map HOCKET-IN permit 1"
        yield " match ip address prefix-list HOCKET-HOSTS"
        yield " match ip next-hop prefix-list HOCKET-BEACONS"
        yield " set community no-advertise"
        if is_transit:
            # A route that beat the fabric's own /32 would make the switch withdraw that one.
            yield from (" set local-preference 0", " set as-path prepend last-as 10")
        else:
            yield " set local-preference 1000"
        yield "exit"
        told = ["HOCKET-SIGNS", *["prefix-list HOCKET-WITNESSES"] * is_transit]
        for seq, each in enumerate(told, 1):
            yield f"route-map HOCKET-OUT permit {seq}"
            yield from (f" match ip address {each}", f" set metric {self.beacons.stamp}", "exit")
        # A missing beacon falls on the range's own route, and so never on a default or aggregate.
        yield "route-map HOCKET-RESOLVE deny 1"
        yield from (" match ip address prefix-list HOCKET-RANGE", "exit")
        yield from ("route-map HOCKET-RESOLVE permit 2", "exit")

    def _static_routes(self, switch: str) -> Iterator[str]:
        yield f"ip route {self.beacons.addresses} blackhole"
        for address, out in self.beacons.announced_by(switch):
            way = "blackhole" if out is None else self._interface(out)
            yield f"ip route {IPv4Address(address)}/32 {way}"

    def _networks(self, switch: str) -> list[str]:
        return [f"network {IPv4Address(each)}/32" for each, _ in self.beacons.announced_by(switch)]

    def _peer(self, out: int) -> str:
        return far_address(self.beacons.fabric, out) or self._interface(out)

    def _interface(self, out: int) -> str:
        name = self.interface(out)
        if name and _INTERFACE.fullmatch(name):
            return name
        cause = f"{name!r} is not an interface's name" if name else "the port has no name"
        link = self.beacons.fabric.link_label(link_of(out))
        raise InputError(f"link {link}: {cause}. Give its `port_names` as FRR knows them")

    def _of_targets(self, numbers: Iterable[int]) -> list[Match]:
        first, bits = self._every_beacon[0], self.beacons.slot_bits
        return [(first + (n << bits), (more + 1 << bits) - 1) for n, more in _blocks(numbers)]

    def _of_slots(self, slots: Iterable[int]) -> list[Match]:
        (first, wildcard), bits = self._every_beacon, self.beacons.slot_bits
        return [(first + slot, wildcard >> bits << bits | more) for slot, more in _blocks(slots)]

    @property
    def _every_beacon(self) -> Match:
        return int(self.beacons.addresses.network_address), int(self.beacons.addresses.hostmask)

    @cached_property
    def _host_ranges(self) -> list[IPv4Network]:
        """A few ranges that hold every host."""
        hosts = self.beacons.fabric.hosts.values()
        written = (each for host in hosts for each in (host.interface, *host.other_addresses))
        ranges = list(collapse_addresses(IPv4Network(ip_interface(w).network) for w in written))
        while len(ranges) > _MOST_HOST_RANGES:
            longest = max(each.prefixlen for each in ranges)
            wider = (each.supernet() if each.prefixlen == longest else each for each in ranges)
            ranges = list(collapse_addresses(wider))
        return ranges


def _blocks(numbers: Iterable[int]) -> list[Match]:
    """The fewest aligned blocks that hold exactly these numbers."""
    blocks = collapse_addresses(map(IPv4Network, numbers))
    return [(int(block.network_address), int(block.hostmask)) for block in blocks]


def _spelled(match: Match | None) -> str:
    return "any" if match is None else " ".join(str(IPv4Address(each)) for each in match)
