"""Best-fit packing: the tightest subtree, with the job's heaviest traffic low in the tree.

It needs only the fabric's shape, and is where the search for a quieter place starts.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.sparse import coo_array, csr_array

from hocket.planning.placement.pools import free_slots, pools_of, unreachable
from hocket.planning.placement.subtrees import Subtrees
from hocket.routing.kernels import Ints
from hocket.routing.problem import JobModel
from hocket.topology.fabric import Fabric
from hocket.topology.paths import Layout, Paths
from hocket.traffic.flows import flows_per_iteration
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Exchange, Profile, occurrences

_NEW_JOB = ""  # No real job has this name.
_MOST_POOLS = 32
_NEXT_LEVEL_WEIGHT = 1e-3


def pack(
    fabric: Fabric,
    profile: Profile,
    busy: Collection[str] = (),
    room: Mapping[str, int] | None = None,
) -> tuple[str, ...]:
    """A host for each rank, by the fabric's shape alone. The arguments are those of `place`."""
    paths = Paths(fabric)
    free = free_slots(paths, profile.ranks, busy, room)
    _, models = starting_places(Subtrees(paths), free, profile, host_sets=1)
    return models[0].job.hosts


def starting_places(
    subtrees: Subtrees, free: Ints, profile: Profile, host_sets: int
) -> tuple[Ints, list[JobModel]]:
    """The first pool in which the job's ranks reach each other, and its best fits there."""
    levels, sending = subtrees.of_server, with_traffic(profile)
    # An NCCL job that only computes has all its traffic inside a server, which its pools must know.
    pools = pools_of(subtrees, free, profile if profile.backend else sending)
    spare = free if subtrees.has_domains else None
    for pool in islice(pools, _MOST_POOLS):
        starts = {
            hosts.tobytes(): hosts
            for slots in best_fits(pool, levels, profile.ranks, spare)[:host_sets]
            for hosts in rank_orders(sending, slots, levels[int(subtrees.has_domains) :])
        }
        models = [model_at(subtrees.layout, sending, hosts) for hosts in starts.values()]
        if models := [model for model in models if is_connected(subtrees.paths, model)]:
            return pool, models
    raise unreachable(subtrees, free, sending)


def model_at(layout: Layout, profile: Profile, hosts: Ints) -> JobModel:
    return JobModel(layout, Job(_NEW_JOB, tuple(layout.host_names[h] for h in hosts), profile))


def is_connected(paths: Paths, model: JobModel) -> bool:
    """Whether every flow between the job's servers has a path."""
    layout, src, dst = paths.layout, model.demand.src, model.demand.dst
    own = layout.server[[layout.host_number[host] for host in model.job.hosts]]
    between_ranks = np.isin(layout.server[dst], own)
    return bool((paths.hops_between(src[between_ranks], dst[between_ranks]) >= 0).all())


def with_traffic(profile: Profile) -> Profile:
    """A job that has not said what it sends is taken to be one ring, for a quarter of its time."""
    if any(isinstance(each.phase, Collective | Exchange) for each in occurrences(profile.phases)):
        return profile
    ring = Compute(0.3), Collective("all_reduce", 1e9)
    return replace(profile, phases=ring, backend=profile.backend or "nccl")


def best_fits(free: Ints, levels: Ints, count: int, spare: Ints | None = None) -> list[Ints]:
    """Ways to take `count` of the free slots, each in tree order. The first is the tightest.

    Tightness is judged by the `spare` slots, where more are free than the job may take.
    """
    while len(levels) > 1 and np.ptp(levels[-1, free]) == 0:
        levels = levels[:-1]
    lower, top = levels[:-1], levels[-1, free]
    order = np.argsort(top, kind="stable")
    subtrees = np.split(free[order], np.flatnonzero(np.diff(top[order])) + 1)
    subtrees.sort(key=len, reverse=True)
    whole = [free[:0]]
    while len(subtrees[0]) < count:
        count -= len(subtrees[0])
        whole.append(_in_tree_order(subtrees.pop(0), lower))
    roomy = [slots for slots in subtrees if len(slots) >= count]
    if not len(lower):
        fits = [min(roomy, key=len)[:count]]
    else:
        free_in = [np.bincount(level[free if spare is None else spare]) for level in levels]

        def looseness(slots: Ints) -> list[int]:
            touched = [np.unique(level[slots]) for level in levels]
            left = [int(counts[own].sum()) for counts, own in zip(free_in, touched, strict=True)]
            return [*map(len, touched[::-1]), *left, slots[0]]

        fits = sorted((best_fits(slots, lower, count, spare)[0] for slots in roomy), key=looseness)
    return [np.concatenate((*whole, fit)) for fit in fits]


def _in_tree_order(slots: Ints, levels: Ints) -> Ints:
    return slots[np.lexsort((slots, *levels[:, slots]))]


def rank_orders(profile: Profile, slots: Ints, levels: Ints) -> list[Ints]:
    """The slots by rank: in tree order, and grown along the heaviest traffic. The better is first.

    The ranks of a server stay consecutive, since launchers number them so. The first of the
    `levels` may be NVLink domains in place of servers, and then a domain's ranks do too.
    """
    servers = np.split(slots, np.flatnonzero(np.diff(levels[0, slots])) + 1)
    # A part-used server goes last, so that groups of a server's width do not straddle two.
    servers.sort(key=len, reverse=True)
    sizes = np.array([len(server) for server in servers])
    traffic = _traffic_between(np.repeat(np.arange(len(sizes)), sizes), profile)
    above = levels[1:, [server[0] for server in servers]]
    pairs = traffic.tocoo()

    def bytes_climbing(order: Ints) -> float:
        return float((above[:, order[pairs.row]] != above[:, order[pairs.col]]).sum(0) @ pairs.data)

    grown = np.argsort(list(_grow(traffic, above, sizes)))
    orders = sorted((np.arange(len(sizes)), grown), key=bytes_climbing)
    return [np.concatenate([servers[server] for server in order]) for order in orders]


def _traffic_between(block_of_rank: Ints, profile: Profile) -> csr_array:
    """Bytes between blocks of ranks, in both directions."""
    src, dst, size_bytes = flows_per_iteration(profile)
    shape = (block_of_rank[-1] + 1,) * 2
    sent = coo_array((size_bytes, (block_of_rank[src], block_of_rank[dst])), shape=shape)
    return csr_array(sent + sent.T)


def _grow(traffic: csr_array, levels: Ints, sizes: Ints) -> Iterator[int]:
    """For each server in turn, the block of ranks that talks most to those already near it."""
    waiting = np.ones(len(sizes), np.bool_)
    pull = np.zeros((len(levels), len(sizes)))
    weights = _NEXT_LEVEL_WEIGHT ** np.arange(len(levels))
    for server, size in enumerate(sizes):
        pull[levels[:, server] != levels[:, server - 1]] = 0
        block = int(np.where(waiting & (sizes == size), weights @ pull, -1).argmax())
        waiting[block] = False
        row = slice(traffic.indptr[block], traffic.indptr[block + 1])
        pull[:, traffic.indices[row]] += traffic.data[row]
        yield block
