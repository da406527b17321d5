"""Improving a placement under a quick model: what each rack's and pod's uplinks must carry."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hocket.planning.placement.moves import BlockTraffic, FreeServers, SearchState, anneal
from hocket.planning.placement.subtrees import Subtrees
from hocket.routing.kernels import Floats, Ints, joined, new_rng, offsets
from hocket.routing.problem import JobModel
from hocket.traffic.job import Job

FRAGMENTATION_PRICE = 0.003
"""The slowdown that it is worth to leave a rack whole, in place of two that are half free."""

SPREAD_PRICE = 0.015
"""The slowdown that it is worth to use one rack, or one pod, fewer."""

_MOVES_A_BLOCK = 1000
_MOST_FLOWS_MOVED = 400_000
_FIRST_TEMPERATURE = 0.03


class Found(NamedTuple):
    """Host numbers by rank. `cost` is the model's, and includes `fragmentation`."""

    hosts: Ints
    cost: float
    fragmentation: float


class Search:
    """Places for one job, among the free slots and beside the neighbours' traffic."""

    def __init__(
        self, subtrees: Subtrees, free: Ints, neighbours: Iterable[JobModel], importance: float
    ) -> None:
        self.subtrees, self.importance = subtrees, importance
        self._home = np.where(subtrees.is_in_domain, subtrees.domain, -1)
        hosts, room = np.unique(free, return_counts=True)
        order = np.lexsort((hosts, *subtrees.of_server[:, hosts]))
        self.hosts, self.room = hosts[order], room[order]
        self.first_host = np.flatnonzero(np.diff(subtrees.layout.server[self.hosts], prepend=-1))
        parts = len(subtrees.uplink_bytes_per_s)
        self.free = np.bincount(subtrees.of_host[:, free].ravel(), minlength=parts)
        sizes = np.bincount(subtrees.of_host.ravel(), minlength=parts) * room.max()
        self.worth = 2 * FRAGMENTATION_PRICE / sizes / sizes.min(initial=8 * room.max())
        self.capacity = np.repeat(np.maximum(subtrees.uplink_bytes_per_s, 1.0), 2)
        self.others = np.zeros((3, 2 * parts))
        self.cuts_of: dict[str, Ints] = {}
        for model in neighbours:
            load = self.load_of(model)
            peak = load.max(axis=0, initial=0)
            share = load / np.maximum(peak, 1e-30)
            weight = self.weight_of(model.job)
            self.others += peak, _duty(model) @ share, weight * model.patterns.sensitivity @ share
            self.cuts_of[model.job.name] = np.flatnonzero(peak)
        np.minimum(self.others[1], 1, out=self.others[1])

    def weight_of(self, job: Job) -> float:
        """What a job's slowdown counts for beside the new job's, as the router weighs them."""
        return math.sqrt(job.importance / self.importance)

    def load_of(self, model: JobModel) -> Floats:
        """The share of each cut's capacity that each of a job's patterns asks for."""
        patterns, cuts = model.patterns, len(self.capacity)
        src, dst = (self.subtrees.of_host[:, ends] for ends in _ends(model))
        rates = ((src != dst) * patterns.use_bytes_per_s).ravel()
        size = len(patterns.sensitivity) * cuts
        out, back = (
            np.bincount((patterns.use_pattern * cuts + cut).ravel(), rates, size)
            for cut in (2 * src, 2 * dst + 1)
        )
        return np.asarray((out + back).reshape(-1, cuts) / self.capacity)

    def improve(
        self, model: JobModel, seed: int, effort: float = 1.0, keeps_first: bool = False
    ) -> Found:
        """The best place near the one that `model` has. With no effort, that place's cost.

        With `keeps_first`, rank 0 stays on its server.
        """
        layout = self.subtrees.layout
        start = np.array([layout.host_number[host] for host in model.job.hosts])
        first_rank = np.flatnonzero(np.diff(start, prepend=-1))
        ends, ranks_of_end = start[first_rank], np.diff(first_rank, append=len(start))
        block_of_end = np.cumsum(np.diff(layout.server[ends], prepend=-1) != 0) - 1
        traffic = _block_traffic(model, ends, block_of_end)
        needs = [tuple(own) for own in np.split(ranks_of_end, traffic.first_end[1:-1])]
        # A block stays in its NVLink domain, since the job's flows depend on who shares one.
        homes = self._home[ends[traffic.first_end[:-1]]].tolist()
        wants = list(zip(homes, needs, strict=True))
        kinds = {want: kind for kind, want in enumerate(dict.fromkeys(wants))}

        server_number = np.zeros(len(layout.server), np.int64)
        server_number[layout.server[self.hosts[self.first_host]]] = range(len(self.first_host))
        best = server_number[layout.server[ends[traffic.first_end[:-1]]]]
        block_at = np.full(len(self.first_host), -1)
        block_at[best] = range(len(best))
        state = SearchState(
            kind=np.array([kinds[want] for want in wants]),
            ranks_of_end=ranks_of_end.astype(np.float64),
            server_of=best.copy(),
            block_at=block_at,
            taken=np.zeros(len(self.free)),
            load=np.zeros((len(self.capacity), len(traffic.duty))),
            rng=new_rng(seed),
        )
        flows_a_block = 1 + len(traffic.touching) / len(best)
        moves = effort * min(_MOVES_A_BLOCK * len(best), _MOST_FLOWS_MOVED / flows_a_block)
        temperature = _FIRST_TEMPERATURE * float(traffic.sensitivity.max(initial=0))
        vacant, first = self._free_servers(kinds), best[0]
        if keeps_first:
            only_there = np.arange(len(block_at)) == first
            vacant = vacant._replace(fits=np.vstack((vacant.fits, only_there)))
            state.kind[0] = len(kinds)
        cost = anneal(traffic, vacant, state, int(moves), temperature, best)
        best = self._tidied(best)
        if keeps_first:  # Tidying can only have put a server that is alike in its place.
            best[best == first], best[0] = best[0], first
        within = np.arange(len(ends)) - traffic.first_end[block_of_end]
        hosts = np.repeat(self.hosts[self.first_host[best[block_of_end]] + within], ranks_of_end)
        taken = np.bincount(self.subtrees.of_host[:, hosts].ravel(), minlength=len(self.free))
        broken = self.worth @ (self.free**2 - (self.free - taken) ** 2)
        return Found(hosts, cost, float(broken + SPREAD_PRICE * np.count_nonzero(taken)))

    def _tidied(self, servers: Ints) -> Ints:
        """Of servers that are alike and side by side, the first, in order: easier to read."""
        layout, racks = self.subtrees.layout, self.subtrees.of_host[0, self.hosts]
        traits = np.column_stack(
            (
                racks,
                self._home[self.hosts],
                self.room,
                layout.bytes_per_s[layout.host_channel[self.hosts]],
            )
        )
        bounds, first_rack = np.append(self.first_host, len(self.hosts)), racks[self.first_host]
        nearby = np.flatnonzero(np.isin(first_rack, first_rack[servers])).tolist()
        kind = {each: traits[bounds[each] : bounds[each + 1]].tobytes() for each in nearby}
        alike = defaultdict(list)
        for server in reversed(nearby):
            alike[kind[server]].append(server)
        return np.array([alike[kind[server]].pop() for server in servers.tolist()])

    def _free_servers(self, kinds: Iterable[tuple[int, tuple[int, ...]]]) -> FreeServers:
        width = np.diff(self.first_host, append=len(self.hosts))
        fits = [
            (width >= len(need))
            & (self._home[self.hosts[self.first_host]] == home)
            & (
                self.room.take(self.first_host[:, None] + range(len(need)), mode="clip") >= need
            ).all(1)
            for home, need in kinds
        ]
        return FreeServers(
            first_host=self.first_host,
            parts=np.ascontiguousarray(self.subtrees.of_host[:, self.hosts].T),
            fits=np.array(fits),
            capacity=self.capacity,
            others=self.others[0],
            others_duty=self.others[1],
            others_sensitivity=self.others[2],
            free=self.free.astype(np.float64),
            worth=self.worth,
            spread_price=SPREAD_PRICE,
        )


def _ends(model: JobModel) -> tuple[Ints, Ints]:
    """The two hosts of each use of a pair by a pattern."""
    uses = model.patterns.uses
    return np.repeat(model.demand.src, uses), np.repeat(model.demand.dst, uses)


def _duty(model: JobModel) -> Floats:
    of_step, seconds = model.patterns.of_step, [step.seconds for step in model.demand.steps]
    busy_s = np.bincount(of_step + 1, seconds, len(model.patterns.sensitivity) + 1)[1:]
    return np.asarray(busy_s / (model.schedule.period_s or 1.0))


def _block_traffic(model: JobModel, ends: Ints, block_of_end: Ints) -> BlockTraffic:
    """Flows to storage and over a GPU's further NICs have no rank at one end, and are left out."""
    end_of_host = np.full(len(model.layout.server), -1)
    end_of_host[ends] = range(len(ends))
    src, dst = (end_of_host[hosts] for hosts in _ends(model))
    kept = (src >= 0) & (dst >= 0)
    src, dst = src[kept], dst[kept]
    touched = block_of_end[joined((src, dst))]
    return BlockTraffic(
        first_end=offsets(np.bincount(block_of_end)),
        block_of_end=block_of_end,
        first_flow=offsets(np.bincount(touched, minlength=block_of_end[-1] + 1)),
        touching=np.argsort(touched, kind="stable") % max(len(src), 1),
        src=src,
        dst=dst,
        pattern=model.patterns.use_pattern[kept],
        bytes_per_s=model.patterns.use_bytes_per_s[kept],
        sensitivity=model.patterns.sensitivity,
        duty=_duty(model),
    )
