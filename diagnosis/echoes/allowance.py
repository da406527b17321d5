"""Keeping the nodes' probes within the replies that routers give, in all and to each NIC."""

import math
from collections import Counter
from collections.abc import Sequence

from hocket.topology.replies import HostLimit

Routers = frozenset[str]

_SCOUTS_SHARE = 0.7
_ROUTINE_SPARES = 0.5
"""The part of a NIC's burst that routine probes leave, for when something happens."""


class Allowance:
    """Hashing spreads probes evenly, so the routers that may answer one share an allowance."""

    def __init__(self, replies_per_second: float, host_limit: HostLimit) -> None:
        self._replies_per_s, self._host_limit = replies_per_second, host_limit
        self._asked: Counter[Routers] = Counter()
        self._full_s: dict[tuple[int, Routers], float] = {}
        self._now_s = self._span_s = 0.0

    def renew(self, now_s: float, span_s: float) -> None:
        self._now_s, self._span_s = now_s, span_s
        self._asked.clear()
        self._full_s = {key: at_s for key, at_s in self._full_s.items() if at_s > now_s}

    def take(
        self,
        nic: int,
        hops: Sequence[Routers],
        expected: Sequence[str] = (),
        is_scout: bool = False,
        is_routine: bool = False,
    ) -> bool:
        """Take a reply for each hop, if all have one. A known path has `expected` routers."""
        allowed = self._replies_per_s * self._span_s * (_SCOUTS_SHARE if is_scout else 1)
        if any(self._asked[routers] >= allowed * len(routers) for routers in hops):
            return False
        own = [each for each in hops if len(each) > 1 or not expected]
        own += (frozenset([router]) for router in expected)
        if not all(self._has_token(nic, routers, is_routine) for routers in own):
            return False
        self._asked.update(hops)
        for routers in own:
            self._full_s[nic, routers] = self._now_s + self._owed_s(nic, routers)
        return True

    def _has_token(self, nic: int, routers: Routers, is_routine: bool) -> bool:
        """Some routers get more than their part of a burst, so it grows only as their root."""
        per_second, burst = self._host_limit
        burst_s = burst / math.sqrt(len(routers)) / per_second
        credit_s = max(burst_s * (1 - _ROUTINE_SPARES * is_routine), self._span_s)
        return (nic, routers) not in self._full_s or self._owed_s(nic, routers) <= credit_s

    def _owed_s(self, nic: int, routers: Routers) -> float:
        """How long a NIC's bucket would take to fill again, after one more reply."""
        owed_s = self._full_s.get((nic, routers), self._now_s) - self._now_s
        return owed_s + 1 / (self._host_limit.per_second * len(routers))
