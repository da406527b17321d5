"""Lossy links, by the likelihood that the legs over a link lose more than all the others.

A run of lost echoes is one event, so that a moment's outage is not taken for steady loss.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hocket.diagnosis.echoes.mesh import Mesh
from hocket.diagnosis.echoes.rounds import Fault, Flags, Floats, Numbers, Records

TOLERATED = 1e-4
"""A link may lose this share more than the fabric's usual."""

_MEMORIES_S = (10.0, 90.0)
_FALSE_ALARMS = 1e-5
_MARGIN = math.log(1000)
"""Another link is ruled out when it is this much less likely to be the cause."""
_BEYOND_ONE_CIRCUIT = 4.0
_MOMENT_S, _MOMENTS = 1.5, 3
"""Loss must be seen at this many moments, since one outage can fall in two reports."""
_CLEAN_ENOUGH = math.log(1e4)
_CANDIDATES = 32
_WATCHED = 256
_WORTH_WATCHING = 2.0
_UNWATCHED_S = 120.0
_SMALLEST_EVENT = 1e-3


def _evidence(events: Floats, trials: Floats, usual: Floats | float) -> Floats:
    """The log of the ratio of Poisson likelihoods, for the rate seen against the usual one."""
    expected = np.maximum(trials * usual, 1e-12)
    excess = np.maximum(events, expected)
    return np.asarray(excess * np.log(excess / expected) - (excess - expected))


@dataclass
class _Named:
    """A lossy link, and the evidence that it has stopped losing."""

    events: float
    lost: float
    trials: float
    usual: float
    heard_s: float
    clean: float = 0.0
    untold: float = 0.0
    """The echoes since its last loss, which are not yet in `trials`."""


class Loss:
    """Counts fade at two speeds: one finds heavy loss soon, and the other light loss at all."""

    def __init__(self, mesh: Mesh) -> None:
        self.watched: set[int] = set()
        """The links for which more echoes would settle a doubt."""
        self._mesh = mesh
        self._trials, self._events, self._lost = np.zeros((3, len(_MEMORIES_S), mesh.size))
        self._lost_at_s = np.full((mesh.size, _MOMENTS), -np.inf)
        self._named: dict[int, _Named] = {}
        self._threshold = math.log(max(mesh.channels, 100) / _FALSE_ALARMS)
        self._reviewed_s = 0.0

    def review(
        self, now_s: float, legs: Numbers, records: Records, at_s: Floats, excused: Flags
    ) -> list[Fault]:
        """`excused` has the legs whose losses another fault accounts for."""
        mesh, elapsed_s, self._reviewed_s = self._mesh, now_s - self._reviewed_s, now_s
        fading = np.exp(-elapsed_s / np.array(_MEMORIES_S))[:, None]
        fresh = [
            np.where(excused, 0.0, np.bincount(legs, counts, mesh.size))
            for counts in (
                records["received"] + records["gaps"].astype(float),
                records["gaps"],
                records["lost"],
            )
        ]
        for totals, counts in zip((self._trials, self._events, self._lost), fresh, strict=True):
            totals *= fading
            totals += counts
        is_news = (records["gaps"] > 0) & (at_s >= self._lost_at_s[legs, 0] + _MOMENT_S)
        self._lost_at_s[legs[is_news]] = np.roll(self._lost_at_s[legs[is_news]], 1, axis=1)
        self._lost_at_s[legs[is_news], 0] = at_s[is_news]
        self._forget(mesh.forgotten)
        self._forget(np.flatnonzero(excused))
        self._follow_named(now_s, fading.item(0), *fresh)
        self.watched = set(self._named)
        is_free = mesh.is_known & ~excused & ~mesh.on_links(self._named)
        doubts = [
            fault
            for memory in range(len(_MEMORIES_S))
            for fault in self._search(now_s, memory, is_free)
        ]
        return [
            _fault((link,), each.lost, each.trials, each.events)
            for link, each in self._named.items()
        ] + doubts

    def _forget(self, legs: Numbers | list[int]) -> None:
        self._trials[:, legs] = self._events[:, legs] = self._lost[:, legs] = 0.0
        self._lost_at_s[legs] = -np.inf

    def _follow_named(
        self, now_s: float, fading: float, trials: Floats, events: Floats, lost: Floats
    ) -> None:
        """A cumulative sum weighs "it has stopped" against "it loses half as much"."""
        legs = np.flatnonzero(self._mesh.on_links(self._named))
        links = self._mesh.hops[legs] // 2
        is_alone = np.isin(links, list(self._named)).sum(axis=1) == 1
        for link, named in list(self._named.items()):
            is_on = (links == link).any(axis=1)
            own = legs[is_on & is_alone]
            tried, seen = trials[own].sum(), events[own].sum()
            usual = named.usual
            share = max(2 * usual, min(0.25, named.events / named.trials / 2))
            for_clean = tried * (share - usual) - seen * math.log(share / usual)
            named.clean = max(0.0, named.clean + for_clean)
            if tried:
                named.heard_s = now_s
            if seen:  # The last rate must stand while the link proves itself.
                kept = max(fading, 1 - seen / 50)
                named.events, named.lost = (
                    kept * named.events + seen,
                    kept * named.lost + lost[own].sum(),
                )
                named.trials = kept * named.trials + tried + named.untold
                named.untold = 0.0
            else:
                named.untold += tried
            if named.clean >= _CLEAN_ENOUGH or now_s - named.heard_s > _UNWATCHED_S:
                del self._named[link]
                self._forget(legs[is_on])

    def _search(self, now_s: float, memory: int, is_free: Flags) -> Iterator[Fault]:
        """Take the likeliest link, set its legs aside in `is_free`, and look again."""
        mesh, trials, events = self._mesh, self._trials[memory], self._events[memory]
        lossy = np.flatnonzero(is_free & (events > _SMALLEST_EVENT))
        if not len(lossy):
            return
        free = np.flatnonzero(is_free)
        tried, seen = mesh.sums(free, trials[free]), mesh.sums(lossy, events[lossy])
        all_tried, all_seen = trials[free].sum(), events[lossy].sum()
        for turn in range(_CANDIDATES):
            # Each link has three candidates: either of its directions, and both.
            link_tried, link_seen = (
                np.column_stack((each[::2], each[1::2], each[::2] + each[1::2]))
                for each in (tried, seen)
            )
            usual = TOLERATED + np.maximum(all_seen - link_seen, 0) / np.maximum(
                all_tried - link_tried, 1
            )
            scores = _evidence(link_seen, link_tried, usual)
            by_link = scores.max(axis=1)
            if turn == 0:
                best = np.argsort(-by_link)[: _WATCHED // len(_MEMORIES_S)]
                self.watched.update(best[by_link[best] >= _WORTH_WATCHING].tolist())
            link, way = divmod(int(scores.argmax()), 3)
            if by_link[link] < self._threshold:
                return
            over = np.flatnonzero(is_free & mesh.on_links([link]))
            own = over if way == 2 else over[(mesh.hops[over] == 2 * link + way).any(axis=1)]
            rivals = self._rivals(link, own, memory, usual.item(link, way), by_link)
            if rivals is not None and self._has_lasted(own, now_s, memory):
                totals = events[own].sum(), self._lost[memory, own].sum(), trials[own].sum()
                if rivals:
                    yield _fault(tuple(sorted((link, *rivals))), totals[1], totals[2], totals[0])
                else:
                    self._named[link] = _Named(*totals, usual.item(link, way), now_s)
            self.watched.update((link, *(rivals or ())))
            is_free[over] = False
            tried -= mesh.sums(over, trials[over])
            seen -= mesh.sums(over, events[over])
            all_tried, all_seen = all_tried - trials[over].sum(), all_seen - events[over].sum()

    def _rivals(
        self, link: int, legs: Numbers, memory: int, usual: float, scores: Floats
    ) -> list[int] | None:
        """The links that explain these legs about as well. It is None if one circuit does."""
        trials, events = self._trials[memory, legs], self._events[memory, legs]

        def without(is_other: Flags) -> float:
            return float(_evidence(events[~is_other].sum(), trials[~is_other].sum(), usual))

        if without(legs // 2 == legs[events.argmax()] // 2) < _BEYOND_ONE_CIRCUIT:
            return None
        links = self._mesh.hops[legs] // 2
        others = set(links[events > _SMALLEST_EVENT].ravel().tolist()) - {link, len(scores)}
        return [
            other
            for other in sorted(others)
            if scores[other] > scores[link] - _MARGIN
            and without((links == other).any(axis=1)) < _MARGIN
        ]

    def _has_lasted(self, legs: Numbers, now_s: float, memory: int) -> bool:
        times_s = self._lost_at_s[legs].ravel()
        recent_s = np.sort(times_s[times_s > now_s - 2 * _MEMORIES_S[memory]])
        return len(np.unique(np.floor((recent_s - recent_s[:1]) / _MOMENT_S))) >= _MOMENTS


def _fault(links: tuple[int, ...], lost: float, trials: float, events: float) -> Fault:
    share = lost / (trials - events + lost)
    return Fault("lossy_link", links, f"drops about {100 * share:.2g}% of packets", share)
