"""The costs of every stage that a family of plans could have, as arrays for the search."""

import math
from itertools import product

import numpy as np

from hocket.planning.sailor.cost_model import CostModel, between
from hocket.planning.sailor.hardware import Floats
from hocket.planning.sailor.layers import settings_to_try
from hocket.planning.sailor.model import Workload, microbatches_each
from hocket.planning.sailor.space import Family, Stock, pool_of

# A deeper model is cut only at this many evenly spaced places.
MAX_CUTS = 52


class Tables:
    """Arrays are indexed by these, in the order given beside each.

    v: layout; b: its microbatch; d: its replica count; c: assignment; g: group; o: node; p: pool;
    i and j: the cuts at which a stage starts and stops.
    """

    def __init__(self, workload: Workload, stock: Stock, global_batch: int, family: Family) -> None:
        self.family = family
        self.global_batch = global_batch
        spaced = np.linspace(0, workload.layers, min(workload.layers + 1, MAX_CUTS))
        self.cuts = np.round(spaced).astype(np.intp)
        self._nodes = sorted({node for assignment in family.assignments for node in assignment})
        self.node_of = np.array([[*map(self._nodes.index, s)] for s in family.assignments]).T  # g c
        self.groups = np.array([layout.groups for layout in family.layouts]).T  # g v
        self.replicas = self.groups.sum(axis=0)  # v
        sizes, self.b = np.unique([size for size, _ in family.layouts], return_inverse=True)
        self._replica_counts, self.d = np.unique(self.replicas, return_inverse=True)
        self._costs = [CostModel(workload, int(size)) for size in sizes]
        self.microbatches = np.array(  # v
            [microbatches_each(global_batch, size, sum(groups)) for size, groups in family.layouts]
        )
        depths = np.maximum(1, np.arange(len(self.cuts) + 1))
        self.straggling = self._costs[0].straggling(np.outer(self.replicas, depths))  # v depth

        settings = {node.gpu: settings_to_try(workload, node.gpu) for node in self._nodes}
        self._profiled = np.array(  # b o
            [[(node.degree, size) in settings[node.gpu] for node in self._nodes] for size in sizes]
        )
        self._fill_stages()
        self._fill_links()
        self._fill_stock(workload, stock)

    def _fill_stages(self) -> None:
        cuts, shape = self.cuts, self._profiled.shape
        span = cuts[:-1, None], np.maximum(cuts[None, :], 1)
        self._passes = np.zeros((*shape, len(cuts)))  # b o i: seconds for the layers before i
        update = np.zeros((*shape, len(cuts) - 1, len(cuts)))
        room = np.zeros_like(update)
        for b, o in zip(*np.nonzero(self._profiled), strict=True):
            costs, node = self._costs[b], self._nodes[o]
            self._passes[b, o] = between(costs.pass_seconds(node), 0, cuts)
            update[b, o] = costs.update_seconds(node, *span)
            spare = costs.usable_bytes(node) - costs.fixed_bytes(node, *span)
            room[b, o] = spare / np.maximum(costs.in_flight_bytes(node, *span), 1)
        self.passes = self._passes[:, self.node_of].transpose(3, 1, 0, 2).copy()  # i g b c
        self._deepest = np.floor(room[:, :, len(cuts) // 2 - 1, len(cuts) // 2])  # b o
        self.update = update[:, self.node_of].max(axis=1)  # b c i j
        self.most_in_flight = room[:, self.node_of].min(axis=1)  # b c i j

        # A ring's pace depends on which nodes are in it, and not on their order.
        rings = list(dict.fromkeys(map(frozenset, self.family.assignments)))
        self.ring_of = np.array([rings.index(frozenset(s)) for s in self.family.assignments])  # c
        counts, costs = self._replica_counts[:, None, None], self._costs[0]
        self.sync = np.stack([costs.sync_seconds(r, counts, *span) for r in rings], 1)
        self.sync_dollars = np.stack([costs.sync_dollars(r, counts, *span) for r in rings], 1)
        self.least_sync = self.sync[:, :, 0, 1:].min(axis=(1, 2))[self.d]  # v: of a first stage

    def _fill_links(self) -> None:
        """Nothing is exchanged at the last cut."""
        count, inner = len(self._nodes), self.cuts[1:-1]
        self.exchange = np.zeros((len(self.cuts), len(self._costs), count, count))  # j b o o
        self.exchange_dollars = np.zeros_like(self.exchange)
        self.sender_share = np.zeros(self.exchange.shape[:3])
        self.usual_exchange = np.zeros(len(self._costs))  # b
        for b, costs in enumerate(self._costs):
            usable = np.flatnonzero(self._profiled[b])
            for o, following in product(usable, usable):
                link = self._nodes[o], self._nodes[following], inner
                self.exchange[1:-1, b, o, following] = costs.exchange_seconds(*link)
                self.exchange_dollars[1:-1, b, o, following] = costs.exchange_dollars(*link)
            for o in usable:
                self.sender_share[1:-1, b, o] = costs.sender_share(self._nodes[o], inner)
            if len(usable):
                middle = self.exchange[len(self.cuts) // 2, b]
                self.usual_exchange[b] = np.median(middle[usable, usable])

    def _fill_stock(self, workload: Workload, stock: Stock) -> None:
        degrees = np.array([node.degree for node in self._nodes])
        in_pool = np.array([[pool_of(node) == pool for node in self._nodes] for pool in stock])
        self.needs = np.einsum("pgc,gv->pvc", (in_pool * degrees)[:, self.node_of], self.groups)
        granule = np.array([math.gcd(*layout.groups) for layout in self.family.layouts])
        self.stock = np.array([*stock.values()])[:, None] // granule * granule  # p v
        hourly = [workload.hardware.gpus[pool.gpu].dollars_per_hour or 0.0 for pool in stock]
        self.price = np.array(hourly) / 3600  # p: of a GPU-second
        self.allowed = self._profiled[self.b][:, self.node_of].min(axis=1)  # v c
        # Where groups are interchangeable, the last stage needs each mix in only one order.
        in_order = (np.diff(self.node_of, axis=0) >= 0).all(axis=0)
        self.allowed_last = self.allowed & (
            in_order | np.ptp(self.groups, axis=0).astype(bool)[:, None]
        )

        # Earlier stages hold more microbatches, so a pool's GPUs serve only up to some depth.
        deepest = self._deepest[self.b]  # v o
        deepest = np.where(deepest < self.microbatches[:, None], deepest, len(self.cuts))
        stages = np.maximum(0, deepest[:, :, None] - np.arange(len(self.cuts) + 1))
        gpus = stages * (self.replicas[:, None] * degrees)[:, :, None]
        self.usable_after = np.stack(  # p v depth
            [gpus[:, member].max(axis=1, initial=0) for member in in_pool]
        )

        # For bounds on the layers before a cut. Work is scaled so that the whole model is at
        # most 1, and one GPU of a pool does at most `speed` of it in a second.
        each = np.where(self._profiled[:, :, None], np.diff(self._passes), np.inf)  # b o i
        gpu_seconds = np.stack(  # p b i
            [
                np.where(member[:, None], each * degrees[:, None], np.inf).min(1)
                for member in in_pool
            ]
        )
        self.speed = 1 / gpu_seconds.sum(axis=2)  # p b
        with np.errstate(invalid="ignore"):
            self.work = _before(np.fmin.reduce(gpu_seconds * self.speed[:, :, None]))  # i b
            self.least_dollars = _before(np.fmin.reduce(gpu_seconds * self.price[:, None, None]))
        self.least_fill = _before(each.min(axis=1))  # i b


def _before(by_cut: Floats) -> Floats:
    totals = np.cumsum(np.nan_to_num(by_cut, posinf=0.0), axis=1)
    return np.concatenate((np.zeros((len(by_cut), 1)), totals), axis=1).T.copy()
