"""A model of the nodes and of a fabric that hashes their echoes, which drives the real survey."""

from dataclasses import replace
from functools import cache

import numpy as np

from hocket.diagnosis.echoes.rounds import RECORD, News, Terms
from hocket.diagnosis.echoes.survey import Survey
from hocket.emulation.addressing import bare, interface_address, with_routed_addresses
from hocket.proto.echoes import SILENCE_S
from hocket.topology.fabric import reverse
from hocket.topology.paths import Paths


class EchoModel:
    """Faults are set in `loss`, `speed` and `queued`, which have an entry for each channel."""

    def __init__(
        self, fabric, seed=0, paths="traced", report_s=1.0, missing=0.0, numbered=True, **terms
    ):
        self.fabric = fabric = with_routed_addresses(fabric, numbered)
        self.random = np.random.default_rng(seed)
        self.survey = Survey(fabric, Terms(paths, report_s=report_s, **terms), seed)
        self.now_s, self.report_s, self.missing, self.numbered = 100.0, report_s, missing, numbered
        channels, size = len(fabric.channels), self.survey.mesh.size
        self.loss, self.speed = np.zeros(channels + 1), np.ones(channels + 1)
        self.queued = np.zeros(channels + 1, bool)
        self.rates_bps = np.array([each.rate_bps for each in fabric.channels] + [np.inf])
        self.news = {"joined": range(len(fabric.hosts))}
        """What the next review is told, beside the reports."""
        self.lasting = {}
        self.paused = np.zeros(len(fabric.hosts), bool)
        self.replies = {}
        """How many probes each router has answered."""
        self.adaptive, self.has_overlay = set(), False
        """The routers that choose anew for each probe, and whether a tunnel joins the leaves."""
        self.replies_per_host, self.refused, self._full_s = np.inf, 0, {}
        """Linux's limit, and the probes that went unanswered for it."""
        self._host_routes = {}
        self.findings = self.records = None
        self._names, self._salt = list(fabric.hosts), seed
        servers = np.unique([host.server for host in fabric.hosts.values()], return_inverse=True)
        self._server = servers[1]
        self._headers, self._pins, self._traces = {}, {}, []
        self._hops = np.full((size, self.survey.mesh.hops.shape[1] + 4), channels)
        self._src, self._dst = np.zeros((2, size), int)
        self._is_open, self._was_heard, self._is_routed = np.zeros((3, size), bool)
        self._echoes, self._trains, self._slow_bps, self._heard_s, self._steady_s = np.zeros(
            (5, size)
        )
        self.cut([])

    def link(self, a, b):
        return self.fabric.links_between(a, b)[0]

    def set(self, array, link, value):
        array[2 * link : 2 * link + 2] = value

    def cut(self, links):
        """The routers hash anew over the links that are left."""
        self._paths = Paths(self.fabric.with_down(links))
        self._next = cache(self._paths.next_channels)
        for leg in self._headers:
            self._route(leg)

    def steer(self, routes):
        """Give switches host routes, each from a switch and a NIC's number to its channels."""
        changed = routes.items() ^ self._host_routes.items()
        self.news["rerouted"] = {place: place in routes for place, _ in changed}
        self._host_routes = routes
        for leg in self._headers:
            self._route(leg)

    def run(self, seconds):
        for _ in range(round(seconds / self.report_s)):
            self.step()
        return self.findings

    def step(self):
        self.now_s += self.report_s
        self.records = records = self._reports()
        traces, self._traces = self._traces, []
        news = News(self.now_s, records, np.full(len(records), self.now_s), traces)
        news = replace(news, are_pins_installed=True, **self.news, **self.lasting)
        self.news = {}
        orders, self.findings = self.survey.review(news)
        for _, leg in orders.closed:
            self._is_open[leg] = False
            self._headers.pop(leg, None)
        self._pins.update(pin for pins in orders.pins.values() for pin in pins)
        for order in orders.circuits:
            leg = order.received_leg ^ 1
            self._echoes[leg], self._trains[leg] = order.echoes_per_second, order.trains_per_second
            self._slow_bps[leg] = order.slow_bps
            if self._headers.get(leg) != order.headers:
                self._headers[leg], (self._src[leg], self._dst[leg]) = (
                    order.headers,
                    order.headers[:2],
                )
                self._is_open[leg], self._was_heard[leg] = True, False
                self._heard_s[leg] = self._steady_s[leg] = self.now_s
                self._route(leg)
        self._traces = [(each.id, self._trace(each)) for each in orders.traces]
        return self.findings

    def _path(self, headers, is_steered=True):
        if (pinned := self._pins.get(headers)) and all(map(self._paths.fabric.is_up, pinned)):
            return pinned
        layout, inner = self._paths.layout, []
        node, goal = (layout.node_of(self._names[nic]) for nic in headers[:2])
        while node != goal and (options := self._next(node, goal)):
            if is_steered:
                options = self._host_routes.get((node, headers.dst), options)
            mixed = hash((self._salt, layout.switch_number[node], headers)) * 0x9E3779B97F4A7C15
            if node in self.adaptive:
                mixed = int(self.random.integers(1 << 48))
            inner.append(options[(mixed >> 32 & 0xFFFF) * len(options) >> 16])
            node = self.fabric.channels[inner[-1]].dst
        path = layout.whole_path(headers.src, inner, headers.dst)
        return path if node == goal and all(map(self._paths.fabric.is_up, path)) else ()

    def _route(self, leg):
        path = self._path(self._headers[leg])
        self._hops[leg], self._is_routed[leg] = len(self.loss) - 1, bool(path)
        self._hops[leg, : len(path)] = path

    def _trace(self, order):
        path, routers = self._path(order.headers, not order.to_gateway), []
        for ttl in order.ttls:
            path = self._path(order.headers) if self.adaptive else path
            is_lost = any(
                self.random.random() < self.loss[hop] for hop in path[:ttl] if self.loss[hop] > 1e-3
            )
            if is_lost or len(path) <= ttl or self.paused[order.headers.src]:
                return routers + [""] * (len(order.ttls) - len(routers))
            hop = path[-2 if self.has_overlay else ttl - 1]
            router = self.fabric.channels[hop].dst
            if not self._may_reply(router, order.headers.src):
                return routers + [""] * (len(order.ttls) - len(routers))
            self.replies[router] = self.replies.get(router, 0) + 1
            own = interface_address(self.fabric, reverse(hop))
            routers.append(bare(own if self.numbered else self.fabric.switches[router].loopback))
        return routers

    def _may_reply(self, router, nic):
        full_s, token_s = self._full_s.get((router, nic), 0), 1 / self.replies_per_host
        if full_s > self.now_s + 5 * token_s:
            self.refused += 1
            return False
        self._full_s[router, nic] = max(full_s, self.now_s) + token_s
        return True

    def _reports(self):
        random, legs = self.random, np.flatnonzero(self._is_open)
        hops, records = (
            self._hops[legs, : self.survey.mesh.hops.shape[1]],
            np.zeros(len(legs), RECORD),
        )
        sends = self._is_routed[legs] & ~self.paused[self._src[legs]]
        sent = np.floor(self._echoes[legs] * self.report_s + random.random(len(legs))).astype(int)
        loss = 1 - (1 - self.loss)[hops].prod(axis=1)
        lost = random.binomial(sent, loss)
        received = (sent - lost) * sends
        counted = (received > 0) & (self.now_s - self._heard_s[legs] < SILENCE_S + self.report_s)
        records["leg"], records["received"], records["lost"] = legs, received, lost * counted
        records["gaps"] = np.ceil(lost * (1 - loss)) * counted
        if self.queued.any():
            waits = self.queued[self._hops].any(axis=1)
            records["delayed"] = received * (waits[legs] | waits[legs ^ 1])
        if self._trains.any():
            trains = random.poisson(self._trains[legs] * self.report_s * (1 - loss) ** 6) * sends
            rate_bps = (self.speed * self.rates_bps)[hops].min(axis=1)
            # Other traffic spreads one train in five.
            slow = np.where(rate_bps < self._slow_bps[legs], trains, random.binomial(trains, 0.2))
            records["trains"], records["slow_trains"] = trains, slow
            records["slow_bps"] = slow * np.minimum(rate_bps, 0.6 * self._slow_bps[legs] / 0.7)
        is_paused = self.paused[self._dst[legs]]
        self._heard_s[legs[(received > 0) | is_paused]] = self.now_s
        self._steady_s[legs[is_paused]] = self.now_s
        self._was_heard[legs[received > 0]] = True
        records["was_ever_heard"] = self._was_heard[legs]
        records["silent_s"] = self.now_s - self._heard_s[legs]
        records["steady_s"] = self.now_s - self._steady_s[legs]
        arrives = random.random(self._server.max() + 1) >= self.missing
        return records[arrives[self._server[self._dst[legs]]] & ~is_paused]
