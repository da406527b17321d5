"""A steered connection, as the agents, the controller and the switches all know it.

Ranks import this, so it must not import protobuf, which could clash with a script's own.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from hocket.proto.v1.agent_pb2 import Connection

TCP, UDP = 6, 17
ROCE_PORT = 4791
ROCE_SOURCE_PORTS = range(0xC000, 0x10000)


class FiveTuple(NamedTuple):
    """The headers of one direction of a connection. A RoCEv2 queue pair is UDP."""

    protocol: int
    src_address: str
    dst_address: str
    src_port: int
    dst_port: int

    @classmethod
    def from_message(cls, message: "Connection") -> "FiveTuple":
        """The protocol is 0 if the message names no transport that is known."""
        protocol = {1: TCP, 2: UDP}.get(message.transport, 0)
        ports = message.source_port, message.destination_port
        return cls(protocol, message.source, message.destination, *ports)

    def to_message(self) -> Any:
        """The fields of the API's `Connection`, which protobuf takes in place of the message."""
        return {
            "transport": "TRANSPORT_TCP" if self.protocol == TCP else "TRANSPORT_ROCE",
            "source": self.src_address,
            "destination": self.dst_address,
            "source_port": self.src_port,
            "destination_port": self.dst_port,
        }

    def reversed(self) -> "FiveTuple":
        protocol, src_address, dst_address, src_port, dst_port = self
        return FiveTuple(protocol, dst_address, src_address, dst_port, src_port)

    def ports_in_turn(self, ports: range = ROCE_SOURCE_PORTS) -> Iterator[int]:
        """The source ports to try. A pair's order is fixed, so it meets its own traces again."""
        ends = f"{self.src_address} {self.dst_address} {self.dst_port}"
        first = zlib.crc32(ends.encode()) % len(ports)
        return chain(ports[first:], ports[:first])


def bond_member(port: int, bond_ports: int) -> int:
    """Which of a bond's ports a source port leaves by, in an order that is fixed for one pair.

    Linux's layer3+4 hash folds the headers' bytes by exclusive or, and drops the lowest bit. The
    other headers are the same for a whole pair, so they only rename the bond's ports.
    """
    return ((port ^ port >> 8) & 0xFF) // 2 % bond_ports


def spread_over_bond(ports: Iterable[int], taken: Iterable[int], bond_ports: int) -> Iterator[int]:
    """The source ports that leave a bond where a pair has the fewest of its `taken` ones."""
    if bond_ports < 2:
        return iter(ports)
    used = Counter(bond_member(port, bond_ports) for port in taken)
    fewest = min(used.values()) if len(used) == bond_ports else 0
    return (port for port in ports if used[bond_member(port, bond_ports)] == fewest)
