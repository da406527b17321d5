"""Keeping all the agents' probes together within the ICMP replies that each router will give."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from hocket.topology.replies import HostLimit

Purpose = Literal["awaited", "vetting", "routine"]
"""A connection waits for the probe, or the report of its path does, or nothing does."""

_BURST_S = 0.5
_RECHECK_S, _HOSTS_RECHECK_S = 0.005, 0.05
_LONGEST_GIVING_WAY_S = 2.0


class _Buckets:
    """A token bucket for each router."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._token_s, self._burst = 1 / per_second, max(1.0, burst)
        self._full_at: defaultdict[str, float] = defaultdict(float)

    def short_s(self, routers: Iterable[str], now: float, spare: int = 0) -> float:
        """How long it is until each of these has a token, beyond those that are to be spared."""
        credit_s = max(0.0, self._burst - 1 - spare) * self._token_s
        return max(map(self._full_at.__getitem__, routers)) - credit_s - now

    def take(self, routers: Iterable[str], now: float) -> None:
        for router in routers:
            self._full_at[router] = max(self._full_at[router], now) + self._token_s

    def give_back(self, routers: Iterable[str]) -> None:
        for router in routers:
            self._full_at[router] -= self._token_s


class ReplyBudget:
    """Each router has a bucket of half a second's replies, and a smaller one for each host.

    Nobody knows which router a probe will reach, so it takes a token from each that it could. The
    others get theirs back when one has answered.
    """

    def __init__(self, replies_per_second: float, host_limit: HostLimit) -> None:
        self.hurried_until = 0.0
        """Until then, probes that no connection waits for give way to those that one does."""
        self._shared = _Buckets(replies_per_second, _BURST_S * replies_per_second)
        self._own: defaultdict[str, _Buckets] = defaultdict(lambda: _Buckets(*host_limit))
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def reserve(self, host: str, routers: frozenset[str], purpose: Purpose) -> None:
        """Wait in turn until each of these routers has a token for this host, and take them.

        A host joins the routers' queue only with its own tokens in sight, so it holds up no other.
        """
        clock, own = asyncio.get_running_loop().time, self._own[host]
        patient_until = 0.0 if purpose == "awaited" else clock() + _LONGEST_GIVING_WAY_S
        async with self._turns[host, routers, purpose]:
            while True:
                # The host's last token is kept for a probe that something waits for.
                if (short_s := own.short_s(routers, clock(), spare=purpose == "routine")) > 0:
                    await asyncio.sleep(min(short_s + _RECHECK_S, _HOSTS_RECHECK_S))
                    continue
                await self._await_routers(routers, purpose, patient_until)
                if own.short_s(routers, clock()) <= 0:
                    break
            own.take(routers, clock())
            self._shared.take(routers, clock())

    def give_back(self, host: str, routers: frozenset[str]) -> None:
        self._own[host].give_back(routers)
        self._shared.give_back(routers)

    def on_silence(self, host: str, routers: frozenset[str]) -> None:
        """A probe that was lost or refused has used none of its host's replies."""
        self._own[host].give_back(routers)

    async def _await_routers(
        self, routers: frozenset[str], purpose: Purpose, patient_until: float
    ) -> None:
        clock = asyncio.get_running_loop().time
        async with self._turns[routers, purpose]:
            while True:
                gives_way = clock() < min(self.hurried_until, patient_until)
                if not gives_way and self._shared.short_s(routers, clock()) <= 0:
                    return
                await asyncio.sleep(_RECHECK_S)  # A token may be given back at any time.
