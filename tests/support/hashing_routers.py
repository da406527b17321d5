"""A seeded model of routers that hash, in virtual time, for trying probes at any size."""

import asyncio
import math
import selectors
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from hashlib import blake2b
from random import Random
from typing import Any, TypeVar

from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, FiveTuple
from hocket.proto.framing import UNFRAMED, Framing
from hocket.proto.v1.probe_pb2 import ProbeResult
from hocket.topology.fabric import Fabric, Path
from hocket.topology.paths import Paths

ROUND_TRIP_S = 0.004
"""From the controller to an agent, to a router, and back."""
TIMEOUT_S = 0.5

T = TypeVar("T")


class HashingRouters:
    """Each router hashes the headers with a seed of its own, over the next hops that still work.

    The attributes make them behave in the other ways that real ones do.
    """

    def __init__(self, fabric: Fabric, seed: int) -> None:
        self.fabric = fabric
        self.seed = seed
        self.silent: set[str] = set()
        self.by_queue_pair: set[str] = set()
        self.flowlet_gaps_s: dict[str, float] = {}
        """The adaptive routers. Each chooses anew for a flow that has paused for so long."""
        self.adaptive_class: int | None = None
        """They adapt only for RoCE of this traffic class, if there is one."""
        self.answer_from_loopbacks = False
        self.has_overlay = False
        self.replies_per_host = math.inf
        self.refused = 0
        """The probes that went unanswered for that limit."""
        self.replied_at: defaultdict[str, list[float]] = defaultdict(list)
        self._paths = Paths(fabric)
        self._random = Random(seed)
        self._flowlets: dict[tuple[str, FiveTuple], tuple[int, float]] = {}
        self._full_at: defaultdict[tuple[str, str], float] = defaultdict(float)

    def set_down(self, links: Iterable[int]) -> None:
        self._paths = Paths(self.fabric.with_down(links))

    def path_of(self, headers: FiveTuple, framing: Framing = UNFRAMED) -> Path:
        layout, hosts = self._paths.layout, self.fabric.host_by_address
        src, dst = hosts[headers.src_address].name, hosts[headers.dst_address].name
        node, goal, between = layout.node_of(src), layout.node_of(dst), []
        while choices := self._paths.next_channels(node, goal):
            between.append(choices[self._draw(node, headers, framing) % len(choices)])
            node = self.fabric.channels[between[-1]].dst
        return layout.whole_path(layout.host_number[src], between, layout.host_number[dst])

    async def answer(
        self, headers: FiveTuple, ttl: int, framing: Framing = UNFRAMED
    ) -> ProbeResult:
        """A router answers from the interface by which the probe came in, if that is numbered."""
        path = self.path_of(headers, framing)
        channel = path[-2] if self.has_overlay and ttl > 1 else path[ttl - 1]
        router, link = self.fabric.channels[channel].dst, self.fabric.links[channel // 2]
        if router in self.silent or not self._may_reply(router, headers.src_address):
            await asyncio.sleep(TIMEOUT_S)
            return ProbeResult()
        self.replied_at[router].append(asyncio.get_running_loop().time())
        await asyncio.sleep(ROUND_TRIP_S)
        address = link.b_address if router == link.b else link.a_address
        if self.answer_from_loopbacks or self.has_overlay or not address:
            address = self.fabric.switches[router].loopback
        return ProbeResult(outcome=ProbeResult.OUTCOME_EXPIRED, router=str(address).split("/")[0])

    def _draw(self, node: str, headers: FiveTuple, framing: Framing) -> int:
        if node in self.flowlet_gaps_s and self.adaptive_class in (None, framing.traffic_class):
            now = asyncio.get_running_loop().time()
            draw, last_at = self._flowlets.get((node, headers), (0, -math.inf))
            if now - last_at >= self.flowlet_gaps_s[node]:
                draw = self._random.getrandbits(32)
            self._flowlets[node, headers] = draw, now
            return draw
        number = f" {framing.queue_pair}" if node in self.by_queue_pair else ""
        digest = blake2b(f"{self.seed} {node} {headers}{number}".encode(), digest_size=4).digest()
        return int.from_bytes(digest, "big")

    def _may_reply(self, router: str, host: str) -> bool:
        """This is Linux's token bucket, which holds six replies."""
        now, token_s = asyncio.get_running_loop().time(), 1 / self.replies_per_host
        if self._full_at[router, host] > now + 5 * token_s:
            self.refused += 1
            return False
        self._full_at[router, host] = max(self._full_at[router, host], now) + token_s
        return True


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
        return await self._routers.answer(headers, ttl, framing)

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
