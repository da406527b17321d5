"""Collectives as flows between ranks, as the textbook algorithms and Gloo make them."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.traffic.profile import (
    Checkpoint,
    Collective,
    Exchange,
    Phase,
    Profile,
    occurrences,
)

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

RING_KINDS = ("all_reduce", "all_gather", "reduce_scatter")


class Flows(NamedTuple):
    """`src[i]` sends `size_bytes[i]` to `dst[i]`. A pair can appear more than once."""

    src: Ints
    dst: Ints
    size_bytes: Floats

    def where(self, kept: NDArray[np.bool_]) -> "Flows":
        return Flows(self.src[kept], self.dst[kept], self.size_bytes[kept])


class Members(NamedTuple):
    """The groups of a collective, end to end: member i is `rank[i]`, of `group[i]`."""

    rank: Ints
    group: Ints
    group_size: Ints

    def along_ring(self, hops: int) -> Ints:
        """For each member, the one that many hops further round its group's ring."""
        first = first_of(self.group_size)[self.group]
        position = np.arange(len(self.rank)) - first + hops
        return np.asarray(first + position % self.group_size[self.group], np.int64)


def members_of(phase: Collective, ranks: int) -> Members:
    groups = phase.groups or (range(ranks),)
    sizes = np.array([len(group) for group in groups], np.int64)
    rank = np.fromiter(chain.from_iterable(groups), np.int64)
    return Members(rank, np.repeat(np.arange(len(sizes)), sizes), sizes)


def spread(counts: Ints) -> tuple[Ints, Ints]:
    """Every (i, k) with k below `counts[i]`, as two columns."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - first_of(counts)[owner]


def first_of(counts: Ints) -> Ints:
    """Where each stretch begins, when stretches of these lengths lie end to end."""
    return np.cumsum(counts) - counts


def bytes_per_hop(phase: Collective, group_size: Ints) -> Floats:
    """What crosses each hop of a ring or a chain, in groups of these sizes."""
    if phase.kind not in RING_KINDS:
        return np.full(len(group_size), float(phase.size_bytes))
    rounds = 2 if phase.kind == "all_reduce" else 1
    return np.asarray(phase.size_bytes * (rounds * (group_size - 1) / group_size))


def flows_of(phase: Collective | Exchange, profile: Profile) -> Flows:
    """Who sends what to whom where every rank is a server of its own."""
    if isinstance(phase, Exchange):
        table = np.array(phase.flows, np.float64).reshape(-1, 3)
        flows = Flows(table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2])
    else:
        flows = _in_groups(phase, profile)
    return flows.where((flows.src != flows.dst) & (flows.size_bytes > 0))


def flows_per_iteration(profile: Profile) -> Flows:
    """The flows between ranks of all phases, with the bytes of a mean iteration."""
    parts = [Flows(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for phase, times in times_per_iteration(profile.phases).items():
        if isinstance(phase, Collective | Exchange):
            src, dst, size_bytes = flows_of(phase, profile)
            parts.append(Flows(src, dst, size_bytes * times))
    return concatenated(parts)


def times_per_iteration(phases: Iterable[Phase]) -> dict[Phase, float]:
    """Each distinct phase, with how often it runs in a mean iteration."""
    times: dict[Phase, float] = {}
    for phase, repeat, every in occurrences(phases):
        times[phase] = times.get(phase, 0.0) + repeat / every
    return times


def concatenated(parts: Iterable[Flows]) -> Flows:
    return Flows(*map(np.concatenate, zip(*parts, strict=True)))


def count_flows(phases: Iterable[Phase], ranks: int) -> int:
    """A bound on the flows of the distinct phases, cheap enough to check a limit with."""
    return sum(_count(phase, ranks) for phase in times_per_iteration(phases))


def _count(phase: Phase, ranks: int) -> int:
    if isinstance(phase, Collective):
        sizes = [len(group) for group in phase.groups] if phase.groups else [ranks]
        return sum(n * n if phase.kind == "all_to_all" else n for n in sizes)
    if isinstance(phase, Exchange):
        return len(phase.flows)
    return ranks if isinstance(phase, Checkpoint) else 0


def _in_groups(phase: Collective, profile: Profile) -> Flows:
    rank, group, group_size = members = members_of(phase, profile.ranks)
    n, first = group_size[group], first_of(group_size)[group]
    if phase.kind == "all_to_all":
        member, peer = spread(n)
        return Flows(rank[member], rank[first[member] + peer], phase.size_bytes * (1 / n[member]))
    if profile.backend == "gloo" and phase.kind in ("all_reduce", "reduce_scatter"):
        # Gloo reduces round the ring backwards, and its reduce-scatter is a whole all-reduce.
        whole = bytes_per_hop(Collective("all_reduce", phase.size_bytes), n)
        return Flows(rank, rank[members.along_ring(-1)], whole)
    following = members.along_ring(1)
    ring = Flows(rank, rank[following], bytes_per_hop(phase, n))
    return ring if phase.kind in RING_KINDS else ring.where(following != first)
