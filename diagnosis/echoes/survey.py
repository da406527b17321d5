"""One review of the echoes: take the nodes' reports, find faults, and give the next orders."""

from collections.abc import Iterator
from random import Random

import numpy as np

from hocket.diagnosis.echoes.loss import Loss
from hocket.diagnosis.echoes.mesh import CIRCUITS_A_NIC, Mesh
from hocket.diagnosis.echoes.pinning import Pinning
from hocket.diagnosis.echoes.queues import Queues
from hocket.diagnosis.echoes.rounds import (
    CircuitOrder,
    Fault,
    Findings,
    Flags,
    Floats,
    News,
    Orders,
    Terms,
)
from hocket.diagnosis.echoes.silence import Silence
from hocket.diagnosis.echoes.terrain import Terrain
from hocket.diagnosis.echoes.tracing import Tracing
from hocket.diagnosis.echoes.trains import Trains
from hocket.diagnosis.obstacles import Obstacles
from hocket.proto.echoes import MOST_TRAIN_PACKETS, TRAIN_FRAME_BYTES
from hocket.topology.fabric import Fabric

_ARRIVALS_SETTLE_S, _LONGEST_WAIT_S = 2.0, 15.0
_DOUBT_S = 15.0
"""Where several links fit, more echoes get this long to tell them apart."""
_SUSPICION_S = 3.0
"""Traffic waits only this long, since a job on a black hole does not last."""
_FOCUSED_ECHOES, _FOCUSED_TRAINS = 8, 3
_TRAINS_SHARE = 0.01
_SLOW = 0.7
_SHORTEST_GAP_S = 100e-6
"""A program cannot send or time packets that are closer, so faster links get no trains."""
_SHAPER_BURST_S = 0.0015
_QUEUE_FRAMES, _SHORTEST_QUEUE_S = 5, 200e-6


class Survey:
    """It is deterministic for one seed, and keeps no clock."""

    def __init__(self, fabric: Fabric, terms: Terms, seed: int) -> None:
        self.mesh = mesh = Mesh(Terrain(fabric), Random(seed), terms.report_s)
        self.echoes_in_test: Floats = np.zeros(mesh.channels)
        self.trains_in_test: Floats = np.zeros(mesh.channels)
        """What has crossed each channel since the last test of the fabric began."""
        self._terms = terms
        replies = terms.replies_per_second if terms.paths == "traced" else 0.0
        self._paths = (
            Pinning(mesh) if terms.paths == "pinned" else Tracing(mesh, replies, terms.host_limit)
        )
        self._silence, self._loss = Silence(mesh, terms.report_s), Loss(mesh)
        self._trains, self._queues = Trains(mesh), Queues(mesh)
        self._in_reach: Flags = np.zeros(mesh.channels, np.bool_)
        self._is_focused: Flags = np.zeros(mesh.size, np.bool_)
        self._first_arrival_s: float | None = None
        self._last_arrival_s = 0.0
        self._doubted_from_s: dict[tuple[str, tuple[int, ...]], float] = {}
        self._is_testing = False
        inner = (k.rate_bps for k in fabric.links if {k.a, k.b} <= fabric.switches.keys())
        self._slowest_inner_bps = min(inner, default=np.inf)
        self._nic_bps = [fabric.channels[fabric.outgoing[h][0]].rate_bps for h in fabric.hosts]

    def review(self, news: News) -> tuple[Orders, Findings]:
        mesh, orders = self.mesh, Orders()
        self._admit(news)
        is_ours = news.records["leg"] < mesh.size
        records, at_s = news.records[is_ours], news.reported_s[is_ours]
        legs = records["leg"].astype(np.int64)
        suspects = self._silence.is_silent.copy()
        suspects[legs[records["gaps"] > 0]] = True
        self._paths.review(news, self._wanted(news), suspects, orders)
        is_open = mesh.is_open[legs]
        faults = self._silence.review(news, legs[is_open], records[is_open], at_s[is_open])

        counts = mesh.is_known[legs] & (at_s >= mesh.trusted_from_s[legs])
        legs, records, at_s = legs[counts], records[counts], at_s[counts]
        faults += self._queues.review(news.now_s, legs, records, news.tenants)
        named = (link for fault in faults if len(fault.links) == 1 for link in fault.links)
        excused = mesh.on_links({*named, *news.down})
        faults += self._trains.review(news.now_s, legs, records, excused)
        faults += self._loss.review(news.now_s, legs, records, at_s, excused)
        if news.spared is not None:
            kept = float(self._is_testing)
            self.echoes_in_test = kept * self.echoes_in_test + mesh.sums(legs, records["received"])
            self.trains_in_test = kept * self.trains_in_test + mesh.sums(legs, records["trains"])
        self._is_testing = news.spared is not None
        self._order(news, orders)
        return orders, self._findings(news, faults)

    def _admit(self, news: News) -> None:
        """Circuits wait for a pause in the arrivals, so that early NICs get no more than others."""
        mesh, now_s = self.mesh, news.now_s
        for nic in news.left:
            mesh.remove_nic(nic)
        mesh.add_nics(news.joined)
        if news.left or news.joined:
            self._last_arrival_s = now_s
            if self._first_arrival_s is None:
                self._first_arrival_s = now_s
        if self._first_arrival_s is not None and (
            len(mesh.sent_by) == len(self._nic_bps)
            or now_s - self._last_arrival_s >= _ARRIVALS_SETTLE_S
            or now_s - self._first_arrival_s >= _LONGEST_WAIT_S
        ):
            self._first_arrival_s = None
            mesh.weave()
            self._in_reach = mesh.terrain.within_reach()

    def _wanted(self, news: News) -> Flags:
        """The channels that should have legs, while no NIC waits for its first circuits."""
        wanted = self._in_reach & (self._first_arrival_s is None)
        spare_twins = (link for twins in self.mesh.terrain.twins.values() for link in twins[1:])
        wanted.reshape(-1, 2)[[*news.down, *spare_twins]] = False
        return wanted

    def _order(self, news: News, orders: Orders) -> None:
        mesh = self.mesh
        is_focused = mesh.on_links(self._loss.watched | self._trains.watched)
        if news.spared is not None:
            is_focused |= mesh.is_known & ~mesh.on_links(news.spared)
        is_changed = is_focused != self._is_focused
        is_changed[mesh.opened] = True
        self._is_focused = is_focused
        orders.closed = [(headers.dst, leg) for leg, headers in mesh.closed]
        changed = np.flatnonzero(is_changed & mesh.is_open).tolist()
        orders.circuits = [self._circuit_order(leg) for leg in changed]
        mesh.opened, mesh.closed, mesh.forgotten = [], [], []

    def _circuit_order(self, leg: int) -> CircuitOrder:
        mesh, is_focused = self.mesh, self._is_focused[leg]
        src, dst, _, _ = headers = mesh.headers[leg]
        is_near = mesh.terrain.nodes[src] == mesh.terrain.nodes[dst]
        inner_bps = np.inf if is_near else self._slowest_inner_bps
        rate_bps = min(self._nic_bps[src], self._nic_bps[dst], inner_bps)
        frame_s = 8 * TRAIN_FRAME_BYTES / rate_bps
        packets = min(MOST_TRAIN_PACKETS, max(11, 8 + round(_SHAPER_BURST_S / frame_s)))
        has_trains = frame_s / _SLOW >= _SHORTEST_GAP_S
        trains_per_s = has_trains * _TRAINS_SHARE / (CIRCUITS_A_NIC * packets * frame_s)
        return CircuitOrder(
            headers,
            leg ^ 1,
            mesh.keys[leg],
            self._terms.echoes_per_second / CIRCUITS_A_NIC * (_FOCUSED_ECHOES if is_focused else 1),
            max(_SHORTEST_QUEUE_S, _QUEUE_FRAMES * frame_s),
            trains_per_s * (_FOCUSED_TRAINS if is_focused else 1),
            packets,
            _SLOW * rate_bps,
        )

    def _findings(self, news: News, faults: list[Fault]) -> Findings:
        mesh, twins = self.mesh, self.mesh.terrain.twins
        is_covered = mesh.covered_links(mesh.legs_on)
        if isinstance(self._paths, Pinning):  # A pin's path is chosen before it is installed.
            known = np.flatnonzero(mesh.is_known)
            is_covered = mesh.covered_links(mesh.sums(known, np.ones(len(known))))
        for first, links in twins.items():
            is_covered[list(links)] = is_covered[first]
        swallowing = {link for each in faults if each.kind == "black_hole" for link in each.links}
        avoided = self._paths.avoided - swallowing
        faults = [*faults, *self._lone_switches(avoided)]
        in_doubt = {link for each in faults if each.kind == "link_down" for link in each.links}
        self._doubted_from_s = {
            each[:2]: self._doubted_from_s.get(each[:2], news.now_s) for each in faults
        }
        told, suspected = list[Fault](), list[Fault]()
        for each in faults:
            doubted_s = news.now_s - self._doubted_from_s[each[:2]]
            cables = tuple(k for link in each.links for k in twins.get(link, (link,)))
            if len(each.links) == 1 or doubted_s >= _DOUBT_S:
                told.append(each._replace(links=cables))
            elif doubted_s >= _SUSPICION_S:
                suspected.append(each._replace(links=cables))
        tracing = self._paths if isinstance(self._paths, Tracing) else None
        return Findings(
            told,
            self._silence.blocked,
            frozenset(k for link in avoided - in_doubt for k in twins.get(link, (link,))),
            frozenset(np.flatnonzero(~is_covered).tolist()) if is_covered.any() else None,
            suspected,
            tracing.passing if tracing else frozenset(),
            tracing.obstacles if tracing else Obstacles(),
        )

    def _lone_switches(self, avoided: frozenset[int]) -> Iterator[Fault]:
        """A switch with one sound link carries nothing either, so any of its links may be that."""
        terrain, channels = self.mesh.terrain, self.mesh.terrain.fabric.channels
        for top in sorted({channels[terrain.rising(link)].dst for link in avoided}):
            links = {out // 2 for out in terrain.fabric.outgoing[top]}
            if not self.mesh.legs_on[[2 * link for link in links]].any() and len(links) > 1:
                yield Fault("link_down", tuple(sorted(links)), f"is down: routers avoid {top}")
