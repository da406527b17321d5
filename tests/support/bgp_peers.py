"""Scripted BGP peers on loopback addresses, which show what a real gobgpd puts on the wire."""

import asyncio
import struct
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from ipaddress import IPv4Address

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.settings import Settings

OPEN, UPDATE, NOTIFICATION, KEEPALIVE = 1, 2, 3, 4
NEXT_HOP, COMMUNITIES = 3, 8
NO_ADVERTISE = b"\xff\xff\xff\x02"
PEER_AS = 65001


def message(kind, body=b""):
    return b"\xff" * 16 + struct.pack("!HB", 19 + len(body), kind) + body


class ScriptedPeer:
    """It announces what a switch with its lines would, and keeps the paths that it is sent."""

    def __init__(self, beacons, switch, address):
        self.address, self.stamp = address, beacons.stamp
        self.paths = {}
        """Next hops, by address and path identifier."""
        self.updated_at = 0.0
        self.announced_at = {}
        self.writer = None
        signs = [beacons.sign_of(out) for out in beacons.downlinks[switch]]
        self._signs = signs or [address for address, _ in beacons.announced_by(switch)][:1]

    def routes(self):
        found = {}
        for (address, _), next_hop in self.paths.items():
            found.setdefault(str(IPv4Address(address)), set()).add(next_hop)
        return found

    def announce(self, *addresses):
        attributes = b"\x40\x01\x01\x00" + struct.pack("!3s2BI", b"\x40\x02\x06", 2, 1, PEER_AS)
        attributes += b"\x40\x03\x04\xc0\x00\x02\x02\x80\x04\x04" + struct.pack("!I", self.stamp)
        body = struct.pack("!2H", 0, len(attributes)) + attributes
        self.writer.write(message(UPDATE, body + _prefixes(addresses or self._signs)))

    def withdraw(self, *addresses):
        gone = _prefixes(addresses)
        self.writer.write(message(UPDATE, struct.pack("!H", len(gone)) + gone + b"\0\0"))

    async def serve(self, reader, writer):
        # IPv4 unicast, four-byte AS numbers, and the receiving of several paths.
        able = (
            b"\x01\x04\0\x01\0\x01\x41\x04" + struct.pack("!I", PEER_AS) + b"\x45\x04\0\x01\x01\x01"
        )
        options = bytes([len(able) + 2, 2, len(able)]) + able
        hello = struct.pack("!B2H", 4, PEER_AS, 3600) + IPv4Address(self.address).packed + options
        writer.write(message(OPEN, hello) + message(KEEPALIVE))
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                length, kind = struct.unpack("!16xHB", await reader.readexactly(19))
                body = await reader.readexactly(length - 19)
                if kind == KEEPALIVE and not self.writer:
                    self.writer = writer
                    self.announce()
                elif kind == KEEPALIVE:
                    writer.write(message(KEEPALIVE))
                elif kind == UPDATE:
                    self._take(body)
        self.writer, self.paths = None, {}
        writer.close()

    def _take(self, body):
        self.updated_at = time.monotonic()
        gone_ends = 2 + int.from_bytes(body[:2], "big")
        for identifier, _, address in struct.iter_unpack("!IBI", body[2:gone_ends]):
            self.paths.pop((address, identifier), None)
        at, attributes = gone_ends + 2, {}
        end = at + int.from_bytes(body[gone_ends:at], "big")
        while at < end:
            _, kind, length = body[at : at + 3]
            attributes[kind] = body[at + 3 : at + 3 + length]
            at += 3 + length
        for identifier, length, address in struct.iter_unpack("!IBI", body[end:]):
            assert length == 32
            assert NO_ADVERTISE in attributes[COMMUNITIES]
            self.announced_at[address] = self.updated_at
            self.paths[address, identifier] = int.from_bytes(attributes[NEXT_HOP], "big")


def _prefixes(addresses):
    return b"".join(struct.pack("!BI", 32, address) for address in addresses)


@asynccontextmanager
async def scripted_peers(fabric):
    """Yields a peer for each switch, and the value of `bgp_switches` that leads to them."""
    beacons, peers, places = Beacons(fabric, Settings().bgp_beacons), {}, {}
    async with AsyncExitStack() as stack:
        for number, switch in enumerate(fabric.switches):
            address = str(IPv4Address("127.1.0.1") + number)
            peers[switch] = ScriptedPeer(beacons, switch, address)
            server = await asyncio.start_server(peers[switch].serve, address, 0)
            stack.callback(server.close)
            places[switch] = f"{address}:{server.sockets[0].getsockname()[1]}"
        yield peers, places
