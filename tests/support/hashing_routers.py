"""A seeded model of routers that hash, in virtual time, for trying probes at any size."""

import asyncio
import selectors
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from hashlib import blake2b
from typing import Any, TypeVar

from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, FiveTuple
from hocket.proto.framing import Framing
from hocket.proto.v1.probe_pb2 import ProbeResult
from hocket.topology.fabric import Fabric, Path
from hocket.topology.paths import Paths

ROUND_TRIP_S = 0.004
"""From the controller to an agent, to a router, and back."""
TIMEOUT_S = 0.5

T = TypeVar("T")


class HashingRouters:
    """Each router hashes the headers with a seed of its own, over the next hops that still work."""

    def __init__(self, fabric: Fabric, seed: int) -> None:
        self.fabric = fabric
        self.seed = seed
        self.silent: set[str] = set()
        self.replied_at: defaultdict[str, list[float]] = defaultdict(list)
        self._paths = Paths(fabric)

    def set_down(self, links: Iterable[int]) -> None:
        self._paths = Paths(self.fabric.with_down(links))

    def path_of(self, headers: FiveTuple) -> Path:
        layout, hosts = self._paths.layout, self.fabric.host_by_address
        src, dst = hosts[headers.src_address].name, hosts[headers.dst_address].name
        node, goal, between = layout.node_of(src), layout.node_of(dst), []
        while choices := self._paths.next_channels(node, goal):
            digest = blake2b(f"{self.seed} {node} {headers}".encode(), digest_size=4).digest()
            between.append(choices[int.from_bytes(digest, "big") % len(choices)])
            node = self.fabric.channels[between[-1]].dst
        return layout.whole_path(layout.host_number[src], between, layout.host_number[dst])

    async def answer(self, headers: FiveTuple, ttl: int) -> ProbeResult:
        """A router answers from the interface by which the probe came in."""
        channel = self.path_of(headers)[ttl - 1]
        router, link = self.fabric.channels[channel].dst, self.fabric.links[channel // 2]
        if router in self.silent:
            await asyncio.sleep(TIMEOUT_S)
            return ProbeResult()
        self.replied_at[router].append(asyncio.get_running_loop().time())
        await asyncio.sleep(ROUND_TRIP_S)
        address = link.b_address if router == link.b else link.a_address
        return ProbeResult(
            outcome=ProbeResult.OUTCOME_EXPIRED,
            router=str(address or self.fabric.switches[router].loopback).split("/")[0],
        )


class ModelProber:
    """The agent of one host."""

    def __init__(self, routers: HashingRouters, job: str, host: str) -> None:
        self.job = job
        self.addresses = frozenset(routers.fabric.hosts[host].addresses)
        self.has_raw_sockets = False
        self.tcp_ports = [ROCE_SOURCE_PORTS]
        self.ranks: set[tuple[int, int]] = set()
        self.told_to_reopen: set[str] = set()
        self._routers = routers

    async def probe(self, headers: FiveTuple, ttl: int, raw: bool, framing: Framing) -> ProbeResult:
        assert self.has_raw_sockets or not raw
        return await self._routers.answer(headers, ttl)

    def reopen(self, address: str) -> None:
        self.told_to_reopen.add(address)


class _Clock(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("every task waits for another")
        self.now += timeout
        return []


class _VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._clock = _Clock()
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.now


def run_in_virtual_time(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, except that the clock jumps over every wait."""
    loop = _VirtualTimeLoop()
    try:
        return loop.run_until_complete(work)
    finally:
        loop.close()
