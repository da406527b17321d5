"""Slow links, from trains of packets that arrive further apart than their paths should leave them.

Other traffic spreads some trains on a busy link, but only a slow link spreads them all.
"""

import numpy as np

from hocket.diagnosis.echoes.cover import covers
from hocket.diagnosis.echoes.mesh import Mesh
from hocket.diagnosis.echoes.rounds import Fault, Flags, Numbers, Records
from hocket.formats.units import format_rate

_FAST_TRAIN = 4.0
"""One train that keeps its rate outweighs this many that do not."""
_WORTH_WATCHING, _CONVINCED, _CEILING = 4.0, 14.0, 20.0
_UNWATCHED_S = 120.0


class Trains:
    def __init__(self, mesh: Mesh) -> None:
        self.watched: set[int] = set()
        self._mesh = mesh
        self._scores = np.zeros(mesh.channels)
        self._tried_s = np.zeros(mesh.channels)
        self._rate_bps = np.zeros(mesh.size)
        """The rate of each leg's last trains, if they were slow."""
        self._named: dict[int, float] = {}

    def review(self, now_s: float, legs: Numbers, records: Records, excused: Flags) -> list[Fault]:
        mesh = self._mesh
        self._rate_bps[mesh.forgotten] = 0.0
        has_trains = (records["trains"] > 0) & ~excused[legs]
        if not (has_trains.any() or self.watched):
            return []
        legs, records = legs[has_trains], records[has_trains]
        slow = records["slow_trains"].astype(float)
        fast = records["trains"] - slow
        self._rate_bps[legs] = np.where(fast > 0, 0.0, records["slow_bps"] / np.maximum(slow, 1))
        # A train that a named link has slowed says nothing against the rest of its path.
        is_explained = mesh.on_links(self._named)
        change = mesh.sums(legs, slow * ~is_explained[legs] - _FAST_TRAIN * fast)
        for link in self._named:
            for channel in (2 * link, 2 * link + 1):
                change[channel] += slow[(mesh.hops[legs] == channel).any(axis=1)].sum()
        self._scores = np.clip(self._scores + change, 0.0, _CEILING)
        self._tried_s[mesh.sums(legs, slow + fast) > 0] = now_s
        self._scores[now_s - self._tried_s > _UNWATCHED_S] = 0.0
        by_link = np.maximum(self._scores[::2], self._scores[1::2])
        for link in [link for link in self._named if by_link[link] == 0]:
            del self._named[link]
            self._rate_bps[mesh.on_links([link])] = 0.0
        is_slow = mesh.is_known & (self._rate_bps > 0) & ~excused
        self._named = {
            link: self._rate_of(is_slow & mesh.on_links([link])) or rate_bps
            for link, rate_bps in self._named.items()
        }
        suspects = {
            leg: {hop // 2 for hop in mesh.path(leg) if self._scores[hop] >= _WORTH_WATCHING}
            for leg in np.flatnonzero(is_slow & ~is_explained).tolist()
        }
        doubts = []
        for links, slowed in covers(suspects):
            if by_link[list(links)].max() >= _CONVINCED:
                rate_bps = float(np.median(self._rate_bps[list(slowed)]))
                if len(links) > 1:
                    doubts.append(self._fault(links, rate_bps))
                else:
                    self._acquit_others(links[0], list(slowed))
                    self._named[links[0]] = rate_bps
        self.watched = {*np.flatnonzero(by_link >= _WORTH_WATCHING).tolist(), *self._named}
        return [self._fault((link,), rate_bps) for link, rate_bps in self._named.items()] + doubts

    def _acquit_others(self, link: int, legs: list[int]) -> None:
        for hop in {hop for leg in legs for hop in self._mesh.path(leg)}:
            if hop // 2 != link and hop // 2 not in self._named:
                self._scores[hop] = 0.0

    def _rate_of(self, legs: Flags) -> float | None:
        return float(np.median(self._rate_bps[legs])) if legs.any() else None

    def _fault(self, links: tuple[int, ...], rate_bps: float) -> Fault:
        declared = format_rate(self._mesh.terrain.fabric.links[links[0]].rate_bps)
        evidence = (
            f"runs slow: it carries about {format_rate(float(f'{rate_bps:.2g}'))} of its {declared}"
        )
        return Fault("slow_link", links, evidence, rate_bps=rate_bps)
