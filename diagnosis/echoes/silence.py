"""Black holes: links that no echo has crossed since some legs fell silent."""

import numpy as np

from hocket.diagnosis.echoes.cover import covers
from hocket.diagnosis.echoes.mesh import Mesh
from hocket.diagnosis.echoes.rounds import Fault, Flags, Floats, News, Numbers, Records
from hocket.proto.echoes import SILENCE_S

_IN_FLIGHT_S = 1.5
_REPORTS_MISSED = 5
_UNKNOWN_LEGS_WEIGHED = 256
_CHANNELS_WEIGHED = 4096


class Silence:
    """A leg is silent only for as long as its sender is known to have sent."""

    def __init__(self, mesh: Mesh, report_s: float) -> None:
        self.is_silent: Flags = np.zeros(mesh.size, np.bool_)
        self.blocked: list[int] = []
        self._mesh = mesh
        self._fresh_s = _REPORTS_MISSED * report_s + SILENCE_S
        self._was_quiet: Flags = np.zeros(mesh.size, np.bool_)
        self._was_ever_heard: Flags = np.zeros(mesh.size, np.bool_)
        self._reported_s = np.full(mesh.size, -np.inf)
        self._heard_s, self._steady_from_s = np.zeros(mesh.size), np.zeros(mesh.size)

    def review(self, news: News, legs: Numbers, records: Records, at_s: Floats) -> list[Fault]:
        mesh = self._mesh
        self._reported_s[mesh.opened], self._was_ever_heard[mesh.opened] = -np.inf, False
        self._reported_s[legs], self._heard_s[legs] = at_s, at_s - records["silent_s"]
        self._steady_from_s[legs] = at_s - records["steady_s"]
        self._was_ever_heard[legs] = records["was_ever_heard"]
        # The record of the other leg comes from this one's sender.
        back = np.arange(mesh.size) ^ 1
        until_s = np.minimum(self._reported_s, self._reported_s[back])
        since_s = np.maximum(self._heard_s, self._steady_from_s[back])
        is_quiet = (until_s - since_s >= SILENCE_S) & (until_s >= news.now_s - self._fresh_s)
        self.is_silent, self._was_quiet = is_quiet & self._was_quiet & mesh.is_open, is_quiet
        self.blocked = []
        return self._localise(news) if self.is_silent.any() else []

    def _localise(self, news: News) -> list[Fault]:
        mesh = self._mesh
        is_unplugged = np.isin(mesh.terrain.layout.host_channel // 2, list(news.down))
        is_blocked = self._blocked_nics()
        self.blocked = np.flatnonzero(is_blocked & ~is_unplugged).tolist()
        is_apart = is_blocked | is_unplugged
        is_explained = mesh.on_links(news.down) | is_apart[mesh.src] | is_apart[mesh.dst]
        is_left = self.is_silent & ~is_explained
        is_alive = mesh.is_known & self._was_ever_heard & ~self._was_quiet
        alive = np.flatnonzero(is_alive & (self._heard_s >= mesh.trusted_from_s - _IN_FLIGHT_S))
        crossed_s = np.full(mesh.channels + 1, -np.inf)
        np.maximum.at(crossed_s, mesh.hops[alive], self._heard_s[alive, None])
        for first in mesh.terrain.twins:  # Echoes on one of them clear none of the others.
            crossed_s[2 * first : 2 * first + 2] = -np.inf
        suspects = {}
        for leg in np.flatnonzero(is_left & mesh.is_known).tolist():
            last_s = self._heard_s[leg] + _IN_FLIGHT_S
            suspects[leg] = {hop // 2 for hop in mesh.path(leg) if crossed_s[hop] < last_s}
        lost = np.flatnonzero(is_left & ~mesh.is_known)[:_UNKNOWN_LEGS_WEIGHED]
        uncrossed = np.flatnonzero(crossed_s[:-1] < news.now_s - self._fresh_s)
        if len(lost) and len(uncrossed) <= _CHANNELS_WEIGHED:
            ends = mesh.src[lost, None], mesh.dst[lost, None]
            possible = mesh.terrain.could_cross(uncrossed[None, :], *ends)
            for leg, row in zip(lost.tolist(), possible, strict=True):
                suspects[leg] = set((uncrossed[row] // 2).tolist()) - news.down
        return [
            Fault(
                "black_hole",
                links,
                f"passes no packets: echoes on {len(legs)} paths over it are all lost",
                share_lost=1.0,
                is_one_way=any(
                    crossed_s[2 * link : 2 * link + 2].max() > news.now_s - SILENCE_S
                    for link in links
                ),
            )
            for links, legs in covers(suspects)
        ]

    def _blocked_nics(self) -> Flags:
        """A NIC that has never passed an echo may only have a firewall."""
        mesh = self._mesh
        nics = len(mesh.terrain.nodes)
        is_blocked = np.zeros(nics, np.bool_)
        for end in (mesh.src, mesh.dst):
            ever = np.bincount(end[mesh.is_open & self._was_ever_heard], minlength=nics)
            is_blocked |= (ever == 0) & (np.bincount(end[self.is_silent], minlength=nics) > 1)
        return is_blocked
