"""The little of GoBGP 3 that Hocket uses: its configuration, and three calls of its gRPC API.

Messages are declared here by their field numbers, so no stubs need to be made or shipped. A path
goes in as the bytes that BGP itself would send.
"""

import asyncio
import random
import struct
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from ipaddress import IPv4Address
from typing import Any, NamedTuple

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from hocket.controller.forwarding.bgp.peering import Endpoint, Peering

_FIELDS = {
    "Any": {"type_url": (1, "string"), "value": (2, "bytes")},
    "Prefix": {"length": (1, "uint32"), "address": (2, "string")},
    "Metric": {"value": (1, "uint32")},
    "Family": {"afi": (1, "uint32"), "safi": (2, "uint32")},
    "Path": {
        "nlri": (1, "Any"),
        "attributes": (2, "Any[]"),
        "is_withdrawal": (5, "bool"),
        "family": (9, "Family"),
        "neighbour": (15, "string"),
        "identifier": (18, "uint32"),
        "nlri_bytes": (20, "bytes"),
        "attribute_bytes": (21, "bytes[]"),
    },
    "Paths": {"paths": (3, "Path[]")},
    "Filter": {"kind": (1, "uint32"), "from_start": (2, "bool")},
    "Filters": {"filters": (1, "Filter[]")},
    "Watch": {"peers": (1, "Any"), "table": (2, "Filters")},
    "PeerState": {"address": (5, "string"), "session": (13, "uint32")},
    "Peer": {"state": (5, "PeerState")},
    "PeerEvent": {"peer": (2, "Peer")},
    "TableEvent": {"paths": (2, "Path[]")},
    "Event": {"peer": (2, "PeerEvent"), "table": (3, "TableEvent")},
}
_SERVICE = "/apipb.GobgpApi/"
_START_POLL_S = 0.05
_AS_RECEIVED, _ESTABLISHED = 1, 6
_IPV4_UNICAST = {"afi": 1, "safi": 1}
_ORIGIN, _NEXT_HOP, _COMMUNITIES = b"\x40\x01\x01\x00", b"\x40\x03\x04", b"\xc0\x08\x08"
_NO_ADVERTISE = 0xFFFFFF02
_TAG = 64512
"""With a peer's number, it makes the community that sends a path to that peer alone."""


def _declare() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="gobgp.proto", syntax="proto3")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for label, (number, written) in fields.items():
            field, kind = message.field.add(name=label, number=number), written.removesuffix("[]")
            field.label = field.LABEL_OPTIONAL if kind == written else field.LABEL_REPEATED
            if kind in _FIELDS:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_MESSAGES = _declare()


class Path(NamedTuple):
    """One next hop of a host route. It replaces the path that has the same first three fields."""

    peer: int
    address: int
    position: int
    next_hop: int | None
    """None withdraws it."""


class SessionEvent(NamedTuple):
    peer: str
    is_up: bool


class RouteEvent(NamedTuple):
    peer: str
    address: int
    metric: int | None
    """It is None for a withdrawal."""


def configuration(peering: Peering, endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    """It dials and never listens, lets a peer have any AS, and passes on nothing it hears."""
    accept = {"route-disposition": "accept-route"}
    timers = {"hold-time": peering.hold_s, "keepalive-interval": peering.hold_s // 3}
    family = {
        "config": {"afi-safi-name": "ipv4-unicast"},
        "add-paths": {"config": {"send-max": 255}},
    }
    peers = {f"peer{number}": each for number, each in enumerate(endpoints)}
    to_each = [
        {
            "conditions": {
                "match-neighbor-set": {"neighbor-set": name},
                "bgp-conditions": {"match-community-set": {"community-set": name}},
            },
            "actions": accept,
        }
        for name in peers
    ]
    own = {"conditions": {"bgp-conditions": {"route-type": "local"}}, "actions": accept}
    # Replicas peer with the same switches, so each needs an identifier of its own.
    router_id = str(
        peering.beacons.addresses[random.randrange(peering.beacons.addresses.num_addresses)]
    )
    return {
        "global": {
            "config": {"as": peering.own_as, "router-id": router_id, "port": -1},
            "apply-policy": {
                "config": {
                    "import-policy-list": ["own"],
                    "default-import-policy": "reject-route",
                    "export-policy-list": ["to-each"],
                    "default-export-policy": "reject-route",
                }
            },
        },
        "neighbors": [
            {
                "config": {"neighbor-address": address, "auth-password": peering.password or ""},
                "transport": {"config": {"remote-port": port}},
                "timers": {"config": timers | {"connect-retry": 5}},
                "afi-safis": [family],
            }
            for address, port in endpoints
        ],
        "defined-sets": {
            "neighbor-sets": [
                {"neighbor-set-name": name, "neighbor-info-list": [address]}
                for name, (address, _) in peers.items()
            ],
            "bgp-defined-sets": {
                "community-sets": [
                    {"community-set-name": name, "community-list": [f"{_TAG}:{number}"]}
                    for number, name in enumerate(peers)
                ]
            },
        },
        "policy-definitions": [
            {"name": "own", "statements": [own]},
            {"name": "to-each", "statements": to_each},
        ],
    }


class Api:
    """The calls, on a channel to one gobgpd."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._channel = channel

    async def await_start(self, timeout_s: float) -> None:
        """The socket opens first, and calls fail until the configuration has been read."""
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                return await self.ping(timeout_s)
            except grpc.aio.AioRpcError:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_START_POLL_S)

    async def ping(self, timeout_s: float) -> None:
        """The answer comes from the loop that does all of GoBGP's work."""
        call: Any = self._channel.unary_unary(f"{_SERVICE}GetBgp")
        await call(b"", timeout=timeout_s)

    async def send(self, paths: Iterable[Path]) -> None:
        """Returns when each path is in the queue of its peer."""
        request = _MESSAGES["Paths"]()
        for peer, address, position, next_hop in paths:
            communities = struct.pack("!II", _NO_ADVERTISE, _TAG << 16 | peer)
            hop = struct.pack("!I", next_hop or address)
            request.paths.add(
                family=_IPV4_UNICAST,
                identifier=(peer << 16) + position + 1,
                is_withdrawal=next_hop is None,
                nlri_bytes=struct.pack("!BI", 32, address),
                attribute_bytes=(_ORIGIN, _NEXT_HOP + hop, _COMMUNITIES + communities),
            )
        call: Any = self._channel.stream_unary(f"{_SERVICE}AddPathStream")
        await call(iter([request.SerializeToString()]))

    async def events(self) -> AsyncIterator[SessionEvent | RouteEvent]:
        """Changes of sessions, and the host routes that peers announce, in order."""
        table = {"filters": [{"kind": _AS_RECEIVED, "from_start": True}]}
        call: Any = self._channel.unary_stream(f"{_SERVICE}WatchEvent")
        async for raw in call(_MESSAGES["Watch"](peers={}, table=table).SerializeToString()):
            event = _MESSAGES["Event"].FromString(raw)
            if (state := event.peer.peer.state).address:
                yield SessionEvent(state.address, state.session == _ESTABLISHED)
            for path in event.table.paths:
                prefix = _MESSAGES["Prefix"].FromString(path.nlri.value)
                if prefix.length == 32:
                    yield RouteEvent(
                        path.neighbour, int(IPv4Address(prefix.address)), _metric(path)
                    )


def _metric(path: Any) -> int | None:
    if path.is_withdrawal:
        return None
    found = (a.value for a in path.attributes if a.type_url.endswith(".MultiExitDiscAttribute"))
    return int(_MESSAGES["Metric"].FromString(next(found, b"")).value)
