"""Finding out whether a switch's routing still uses each of its downlinks.

OpenFlow cannot read routes, and a link keeps its carrier and its ARP when its BGP session ends.
So the routing is handed a datagram for a host below the link, and the switch at the far end
catches it. A session carries routes both ways, so the way down speaks for the way up too.
"""

import struct
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import IPv4Address
from random import Random
from typing import NamedTuple

from os_ken.lib.packet import ipv4, udp

from hocket.controller.forwarding.openflow import arp
from hocket.controller.forwarding.openflow.codec import CACHED_FRAMES, ethernet_frame
from hocket.controller.forwarding.openflow.rules import (
    CONTROLLER_PORT,
    IPV4,
    Priority,
    RuleKey,
    Table,
    output,
)
from hocket.proto.five_tuple import UDP
from hocket.topology.fabric import Fabric

MISSES_ALLOWED = 3
# Both are set aside for experiments. The port alone is not enough, as NFS clients may bind it.
PROBE_PORT, PROBE_DSCP = 1021, 3

# The mark, the switch, the port that is checked, and the probe's own fields.
_PAYLOAD = struct.Struct("!8sQII4sH")
_HEADER_BYTES = 42
_MARK = b"hocket\0\1"
# A probe that no rule catches ends at the next router, and never reaches its host.
_TTL = 2
_TRIES_A_LINK = 8
_SOURCE_PORTS = range(49_152, 65_536)


class Entrance(NamedTuple):
    """The addresses with which a packet comes in from a neighbour, to be routed."""

    router_mac: bytes
    neighbour_address: str


class Probe(NamedTuple):
    in_port: int
    host_address: str
    source_port: int


def catching_rules(fabric: Fabric, switch: str) -> Table:
    """There is one for each uplink, since what the switch's own routing sends may pass them too."""
    channels = (fabric.channels[out] for out in fabric.outgoing[switch])
    uplinks = (c.src_port for c in channels if fabric.heights[c.dst] > fabric.heights[switch])
    probes = {"eth_type": IPV4, "ip_dscp": PROBE_DSCP, "ip_proto": UDP, "udp_dst": PROBE_PORT}
    keys = (RuleKey.of(Priority.HOST, in_port=port, **probes) for port in uplinks)
    return dict.fromkeys(keys, output(CONTROLLER_PORT))


class RouteChecks:
    """The checks of one switch. Rounds are counted, not seconds."""

    def __init__(self, fabric: Fabric, switch: str) -> None:
        self._fabric, self._dpid = fabric, fabric.switches[switch].dpid
        self._random = Random(switch)
        self.below = {
            fabric.channels[out].src_port: fabric.channels[out].dst
            for out in self._downwards(switch)
            if fabric.channels[out].dst in fabric.switches
        }
        """The switch at the far end of each downlink, by port."""
        self._parallel = Counter(self.below.values())
        self._arrived: dict[int, Probe] = {}
        self._missed = dict.fromkeys(self.below, 0)

    def is_unused(self, port: int) -> bool:
        return self._missed.get(port, 0) > MISSES_ALLOWED

    def next_round(self, port: int, entrances: Mapping[int, Entrance]) -> list[tuple[int, bytes]]:
        """The frames that check one downlink, each with the port at which it is to come in.

        The probe that last arrived is sent again. After a miss, others are tried with it, since
        its host may have gone or the hash may have moved it to a parallel link.
        """
        # A packet that leaves by the way it came in would draw an ICMP redirect.
        in_ports = [each for each in entrances if each != port] or list(entrances)
        last, missed = self._arrived.get(port), self._missed[port]
        probes = [last] if last and last.in_port in entrances else []
        if in_ports and (missed or not probes):
            tries = _TRIES_A_LINK if 0 < missed <= MISSES_ALLOWED else 1
            for _ in range(tries * self._parallel[self.below[port]]):
                if host := self._host_below(self.below[port]):
                    in_port, source_port = map(self._random.choice, (in_ports, _SOURCE_PORTS))
                    probes.append(Probe(in_port, self._fabric.hosts[host].address, source_port))
        self._missed[port] += bool(probes)
        return [(p.in_port, _frame(self._dpid, port, p, entrances[p.in_port])) for p in probes]

    def on_frame(self, port: int, frame: bytes) -> bool:
        """Take a frame that was caught at the far end of a port. True if it was a probe for it."""
        if port not in self.below or len(frame) < _HEADER_BYTES + _PAYLOAD.size:
            return False
        *meant_for, in_port, host, source_port = _PAYLOAD.unpack_from(frame, _HEADER_BYTES)
        if meant_for != [_MARK, self._dpid, port]:
            return False
        self._arrived[port] = Probe(in_port, str(IPv4Address(host)), source_port)
        self._missed[port] = 0
        return True

    def _downwards(self, node: str) -> list[int]:
        channels, heights = self._fabric.channels, self._fabric.heights
        return [o for o in self._fabric.outgoing[node] if heights[channels[o].dst] < heights[node]]

    def _host_below(self, node: str) -> str | None:
        while node not in self._fabric.hosts:
            if not (choices := self._downwards(node)):
                return None
            node = self._fabric.channels[self._random.choice(choices)].dst
        return node


@lru_cache(CACHED_FRAMES)
def _frame(dpid: int, port: int, probe: Probe, entrance: Entrance) -> bytes:
    in_port, host, source_port = probe
    ends = {"src": entrance.neighbour_address, "dst": host}
    layers = (
        ipv4.ipv4(tos=PROBE_DSCP << 2, ttl=_TTL, proto=UDP, **ends),
        udp.udp(source_port, PROBE_PORT),
        _PAYLOAD.pack(_MARK, dpid, port, in_port, IPv4Address(host).packed, source_port),
    )
    return ethernet_frame(entrance.router_mac.hex(":"), arp.asking_mac(dpid), IPV4, *layers)
