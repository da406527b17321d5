"""Beacons: next hops that resolve over one cable, and only while that cable leads to a target.

A *target* is a switch, or a NIC that hangs off two. It announces one address for each *slot*. A
switch gives each of its cables a slot, and accepts that slot's beacons over that cable alone. So
the beacon of (slot, target) resolves to the cable for as long as the neighbour there still has a
shortest path to the target, and a route by it vanishes with the last such path.

Groups of 4, 8, 16 and more uplinks share further slots, so that a route over all uplinks but one
takes BGP a few paths, and not one for each.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ipaddress import IPv4Address, IPv4Network
from itertools import count
from zlib import crc32

from hocket.formats.errors import InputError
from hocket.topology.fabric import Fabric

MOST_BEACONS = 1 << 17
"""Each takes a route on the switches at the top."""
_SMALLEST_GROUP = 4


class Beacons:
    """The numbering of a fabric's beacons. An address is the range's first, a target and a slot."""

    def __init__(self, fabric: Fabric, addresses: IPv4Network) -> None:
        self.fabric, self.addresses = fabric, addresses
        tiers = fabric.tiers
        switches = sorted(fabric.switches, key=tiers.__getitem__)
        self.uplinks = {name: fabric.uplinks_of(name) for name in switches}
        self.downlinks = {name: self._downlinks_of(name) for name in switches}
        lower = [name for name in switches if self.uplinks[name]]
        nics = [name for name in fabric.hosts if self._is_own_target(name)]
        self.unsteerable = frozenset(nic for nic in nics if fabric.hosts[nic].other_addresses)
        """Each address of these may be behind only one leaf, and the other would send it back."""
        self.targets = {name: number for number, name in enumerate((*lower, *nics))}
        self.beneath: dict[str, frozenset[int]] = {}
        """The numbers of the targets at or under each switch."""
        for name in switches:
            own = (each for each in (name, *fabric.hosts_at.get(name, ())) if each in self.targets)
            under = (self.beneath[fabric.channels[out].dst] for out in self.downlinks[name])
            self.beneath[name] = frozenset(map(self.targets.__getitem__, own)).union(*under)
        self.above: dict[str, frozenset[str]] = {}
        """The switches at or over each switch."""
        for name in reversed(switches):
            over = (self.above[fabric.channels[out].dst] for out in self.uplinks[name])
            self.above[name] = frozenset([name]).union(*over)

        self.slot: dict[int, int] = {}
        """The slot of each channel between switches of different tiers."""
        self.groups: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        """The slot and the size of each group that an uplink is in, the smallest first."""
        self.slots = 0
        self.upward = self._give_slots({s: range(len(self.uplinks[s])) for s in switches}, True)
        self.downward = self._give_slots({s: self._colours(s) for s in switches}, False)
        """Like `upward`, the slots that each tier uses."""
        self.slot_bits = max(self.slots - 1, 0).bit_length()
        self._check_size()
        meaning = (str(addresses), self.slots, list(self.targets), self._slots_by_name())
        self.stamp = crc32(repr(meaning).encode()) >> 1
        """Switches quote it, which shows that their lines have this numbering."""

    def address(self, slot: int, target: str) -> int:
        return int(self.addresses.network_address) + (self.targets[target] << self.slot_bits) + slot

    def next_hops(self, channels: Sequence[int], host: str) -> tuple[int, ...]:
        """The fewest beacons that lead into just these channels, while they lead on to a host."""
        if not channels:
            return ()
        members = Counter(slot for each in channels for slot, _ in self.groups.get(each, ()))
        slots: dict[int, None] = {}
        for each in channels:
            whole = [slot for slot, size in self.groups.get(each, ()) if members[slot] == size]
            slots[whole[-1] if whole else self.slot[each]] = None
        first = self.address(0, self._target_of(host, channels[0]))
        return tuple(first + slot for slot in slots)

    def sign_of(self, downlink: int) -> int:
        """The beacon that a switch has exactly while one of its downlinks carries routes."""
        return self.address(self.slot[downlink], self.fabric.channels[downlink].dst)

    def announced_by(self, switch: str) -> Iterator[tuple[int, int | None]]:
        """Each beacon that a switch originates, and the channel to its NIC, if it is a NIC's."""
        fabric = self.fabric
        if switch in self.targets:
            # With no hosts, its beacons are only signs of its uplinks.
            first = 0 if switch in fabric.hosts_at else max(r.stop for r in self.upward.values())
            yield from ((self.address(slot, switch), None) for slot in range(first, self.slots))
        for out in fabric.outgoing[switch]:
            if (nic := fabric.channels[out].dst) in self.targets and nic in fabric.hosts:
                yield from ((self.address(slot, nic), out) for slot in range(self.slots))

    def _target_of(self, host: str, channel: int) -> str:
        if host in self.targets:
            return host
        network = self.fabric.network_of_switch
        here = network[self.fabric.channels[channel].src]
        return next(edge for edge in self.fabric.edges_of(host) if network[edge] == here)

    def _is_own_target(self, host: str) -> bool:
        """Where a switch may choose between a NIC's two leaves, neither can stand for the NIC."""
        return len(set(self.fabric.edges_of(host))) > len(self.fabric.networks_of(host))

    def _downlinks_of(self, switch: str) -> list[int]:
        tiers, channels = self.fabric.tiers, self.fabric.channels
        leaving = self.fabric.outgoing[switch]
        return [out for out in leaving if 0 < tiers[channels[out].dst] < tiers[switch]]

    def _colours(self, switch: str) -> list[int]:
        """Downlinks share a slot unless they lead to one target, as parallel cables do."""
        served: defaultdict[int, set[int]] = defaultdict(set)
        colours = []
        for out in self.downlinks[switch]:
            targets = self.beneath[self.fabric.channels[out].dst]
            colours.append(next(each for each in count() if served[each].isdisjoint(targets)))
            served[colours[-1]] |= targets
        return colours

    def _give_slots(self, places: Mapping[str, Iterable[int]], is_upward: bool) -> dict[int, range]:
        """Tiers have slots of their own, since one tier's beacons pass through the others."""
        tiers, cables = self.fabric.tiers, self.uplinks if is_upward else self.downlinks
        ranges = {}
        for tier in sorted({tiers[switch] for switch in places}):
            first, switches = self.slots, [each for each in places if tiers[each] == tier]
            for switch in switches:
                for out, place in zip(cables[switch], places[switch], strict=True):
                    self.slot[out] = first + place
                    self.slots = max(self.slots, first + place + 1)
            if is_upward:
                self._group_uplinks(switches, self.slots - first)
            ranges[tier] = range(first, self.slots)
        return ranges

    def _group_uplinks(self, switches: list[str], most: int) -> None:
        size = _SMALLEST_GROUP
        while size < most:
            for switch in switches:
                for place, out in enumerate(self.uplinks[switch][: most - most % size]):
                    self.groups[out].append((self.slots + place // size, size))
            self.slots += most // size
            size *= 2

    def _slots_by_name(self) -> list[tuple[str, int, int]]:
        channels = self.fabric.channels
        return sorted((channels[c].src, channels[c].src_port, s) for c, s in self.slot.items())

    def _check_size(self) -> None:
        if (beacons := len(self.targets) * self.slots) > MOST_BEACONS:
            raise InputError(
                f"--forwarding bgp would need {beacons:,} beacons on this fabric, and the limit is "
                f"{MOST_BEACONS:,}: each leaf, and each NIC on two leaves, takes {self.slots}"
            )
        if (size := len(self.targets) << self.slot_bits) > self.addresses.num_addresses:
            raise InputError(
                f"--bgp-beacons {self.addresses} is too small: "
                f"this fabric needs a /{32 - (size - 1).bit_length()}"
            )
        owners = dict(self.fabric.switch_by_address) | {
            address: host.name for address, host in self.fabric.host_by_address.items()
        }
        for address, owner in owners.items():
            if IPv4Address(address) in self.addresses:
                raise InputError(
                    f"--bgp-beacons {self.addresses} holds {address}, an address of {owner!r}: "
                    "give a range that the fabric does not use"
                )
