"""Congestion: a standing queue on a link, and a sender that belongs to no job.

A round trip crosses both of its circuit's paths, so a queue is placed on a link and not on one of
its directions.
"""

import math
from collections.abc import Mapping

import numpy as np

from hocket.diagnosis.echoes.mesh import Mesh
from hocket.diagnosis.echoes.rounds import Fault, Numbers, Records

_MEMORY_S = 3.0
_BEGINS, _ENDS = 0.6, 0.3
_QUANTILE = 0.25
_FEWEST_ECHOES = 2.0
_TENANTS_WEIGHED = 32
# Nodes report at different moments, so the first reports of a queue can fit the wrong link.
_CONFIRMED_S = 1.0


class Queues:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._received, self._delayed = np.zeros((2, mesh.size))
        self._named: dict[int, int] = {}
        """The link that each tenant was last found to congest."""
        self._suspected_since: dict[tuple[int, int], float] = {}
        self._reviewed_s = 0.0

    def review(
        self, now_s: float, legs: Numbers, records: Records, tenants: Mapping[int, float]
    ) -> list[Fault]:
        mesh = self._mesh
        fading, self._reviewed_s = math.exp((self._reviewed_s - now_s) / _MEMORY_S), now_s
        for totals, name in ((self._received, "received"), (self._delayed, "delayed")):
            totals *= fading
            totals += np.bincount(legs, records[name], mesh.size)
            totals[mesh.forgotten] = 0.0
        heaviest = sorted(tenants, key=lambda nic: -tenants[nic])[:_TENANTS_WEIGHED]
        found = {nic: self._congested_by(nic) for nic in heaviest}
        suspects = ((nic, link) for nic, link in found.items() if link is not None)
        since = {each: self._suspected_since.get(each, now_s) for each in suspects}
        self._named = dict(each for each, at_s in since.items() if now_s - at_s >= _CONFIRMED_S)
        self._suspected_since = since
        evidence = "is congested: most echoes over it wait in a queue"
        return [
            Fault(
                "congestion",
                (link,),
                evidence,
                senders=tuple(n for n in self._named if self._named[n] == link),
            )
            for link in sorted(set(self._named.values()))
        ]

    def _congested_by(self, nic: int) -> int | None:
        """Of the links on which nearly all legs wait, it is the one that most legs show."""
        mesh = self._mesh
        legs = np.flatnonzero(mesh.is_known & (self._received >= _FEWEST_ECHOES))
        shares = self._delayed[legs] / self._received[legs]
        waiting, crossing = mesh.sums(legs, shares), mesh.sums(legs, np.ones(len(legs)))
        channels = np.flatnonzero((crossing > 1) & (waiting >= _ENDS * crossing))
        peers = np.array(sorted(mesh.sent_by))[:: max(1, len(mesh.sent_by) // 1024)]
        reached = mesh.terrain.could_cross(channels[:, None], np.array(nic), peers[None, :])
        best, before = None, self._named.get(nic)
        for channel in channels[reached.any(axis=1)].tolist():
            over = shares[(mesh.hops[legs] == channel).any(axis=1)]
            share = float(np.quantile(over, _QUANTILE))
            if channel // 2 == before and share >= _ENDS:
                return before
            # A queue at the tenant's own NIC harms nobody else.
            is_own = mesh.terrain.layout.host_channel[nic] // 2 == channel // 2
            if share >= _BEGINS and not is_own:
                best = max(best or (0.0, 0), (share * len(over), channel // 2))
        return best and best[1]
