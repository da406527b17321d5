"""Keeping all the agents' probes together within the ICMP replies that each router will give."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

_BURST_S = 0.5
_RECHECK_S = 0.005
_LONGEST_GIVING_WAY_S = 2.0


class ReplyBudget:
    """A token bucket for each router, which holds half a second of replies.

    Nobody knows which router a probe will reach, so it takes a token from each that it could. The
    others get theirs back when one has answered.
    """

    def __init__(self, replies_per_second: float) -> None:
        self.hurried_until = 0.0
        """Until then, probes that no connection waits for give way to those that one does."""
        self._per_second = replies_per_second
        self._burst = max(1.0, _BURST_S * replies_per_second)
        self._full_at: defaultdict[str, float] = defaultdict(float)
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def reserve(self, routers: frozenset[str], is_awaited: bool = False) -> None:
        """Wait in turn until each of these routers has a token, and take them."""
        clock = asyncio.get_running_loop().time
        credit_s = (self._burst - 1) / self._per_second
        patient_until = 0.0 if is_awaited else clock() + _LONGEST_GIVING_WAY_S
        async with self._turns[routers, is_awaited]:
            while True:
                short_s = max(map(self._full_at.__getitem__, routers)) - credit_s - clock()
                if short_s <= 0 and clock() >= min(self.hurried_until, patient_until):
                    break
                await asyncio.sleep(_RECHECK_S)  # A token may be given back at any time.
            for router in routers:
                self._full_at[router] = max(self._full_at[router], clock()) + 1 / self._per_second

    def give_back(self, routers: Iterable[str]) -> None:
        for router in routers:
            self._full_at[router] -= 1 / self._per_second
