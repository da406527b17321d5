"""The free GPUs that a job may take, as pools to try in turn.

A *slot* is the host number of one free GPU, so a NIC that GPUs share appears once for each.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

import numpy as np

from hocket.formats.errors import InputError
from hocket.planning.placement.groups import domain_groups, ranks_kept_together
from hocket.planning.placement.subtrees import Subtrees
from hocket.routing.kernels import Ints
from hocket.topology.paths import Layout, Paths
from hocket.traffic.profile import Profile


class NoRoomError(InputError):
    """The fabric has too few free GPUs that reach each other."""


def unplugged_hosts(paths: Paths) -> frozenset[str]:
    layout = paths.layout
    return frozenset(
        layout.host_names[h] for h in np.flatnonzero(~paths.is_up[layout.host_channel])
    )


def free_slots(
    paths: Paths, ranks: int, busy: Collection[str], room: Mapping[str, int] | None
) -> Ints:
    """A GPU is free if all its NICs are. `room` says instead how many ranks each NIC takes."""
    layout = paths.layout
    taken = unplugged_hosts(paths).union(busy)
    if room is None:
        counts = Counter(_free_gpus(layout, taken))
    else:
        counts = Counter(
            {n: min(room[n], ranks) for n in (room.keys() & _back_end(layout)) - taken}
        )
    numbers = np.array([layout.host_number[name] for name in counts], np.int64)
    slots = np.sort(np.repeat(numbers, np.array(list(counts.values()), np.int64)))
    if len(slots) < ranks:
        what = "GPUs" if room is not None or _widest(layout) > 1 else "hosts"
        raise NoRoomError(f"needs {ranks} {what}, and {len(slots)} are free")
    return slots


def _free_gpus(layout: Layout, taken: frozenset[str]) -> Iterator[str]:
    for server in layout.servers.values():
        if taken.isdisjoint(server.nics):
            yield from server.rank_hosts
        else:
            own = map(server.nics_of, range(server.gpus))
            yield from (nics[0] for nics in own if taken.isdisjoint(nics))


@lru_cache(maxsize=1)
def _back_end(layout: Layout) -> frozenset[str]:
    return frozenset(nic for server in layout.servers.values() for nic in server.nics)


def pools_of(subtrees: Subtrees, free: Ints, profile: Profile) -> Iterator[Ints]:
    """Sets of slots that could hold the job, the most fitting first.

    Each lies on one live network, or on rails that its servers share. One of a single GPU type
    comes before a mixed one, longer runs of ranks in an NVLink domain before shorter ones, and
    whole servers before parts of servers. Whether the job's flows have paths is left to the caller.
    """
    layout, ranks = subtrees.layout, profile.ranks
    width = max(_widest(layout), int(np.bincount(layout.server[free]).max()))
    is_nccl = profile.backend == "nccl"
    if subtrees.has_domains and profile.backend != "gloo":
        unit, where = subtrees.domain, "in one NVLink domain"
        lengths = domain_groups(profile, width, int(subtrees.domain_gpus[free].max()))
    else:
        unit, where = layout.server, "on one server"
        lengths = [ranks_kept_together(profile, width)]
    choices = [_whole_servers(layout, free), free] if is_nccl and ranks >= width > 1 else [free]
    stocks = [(n, _in_multiples(layout, unit, slots, n)) for n in lengths for slots in choices]
    if not is_nccl:
        stocks.append((1, free))
    if len(stocks[-1][1]) < ranks:
        raise NoRoomError(
            f"needs {ranks} GPUs in groups of {lengths[-1]} {where}, and {len(stocks[-1][1])} "
            f"of the {len(free)} free ones are"
        )
    joined, kind = subtrees.of_server[-1], _gpu_types(layout)
    seen = set()
    for key in (joined * (kind.max() + 1) + kind, joined, subtrees.network):
        for together, slots in stocks:
            parts, sizes = np.unique(key[slots], return_counts=True)
            for _, part in sorted(zip(sizes[sizes >= ranks], parts[sizes >= ranks], strict=True)):
                pool = slots[key[slots] == part]
                if is_nccl:
                    pool = _in_multiples(layout, unit, pool, together)
                if len(pool) >= ranks and pool.tobytes() not in seen:
                    seen.add(pool.tobytes())
                    yield pool


def unreachable(subtrees: Subtrees, free: Ints, profile: Profile) -> NoRoomError:
    """The error for when no pool gave a place."""
    most = np.bincount(subtrees.of_server[-1, free]).max()
    if most < profile.ranks:
        cause = f"of the {len(free)} that are free, at most {most} do"
    elif profile.backend == "nccl":
        cause = f"the {len(free)} that are free lie on rails or networks that no switch joins"
    else:
        cause = "its flows would cross rails that no switch joins; `backend: nccl` keeps to them"
    return NoRoomError(f"needs {profile.ranks} GPUs that reach each other, and {cause}")


@lru_cache(maxsize=1)
def _widest(layout: Layout) -> int:
    return max((server.gpus for server in layout.servers.values()), default=1)


def _whole_servers(layout: Layout, slots: Ints) -> Ints:
    gpus = np.zeros(len(layout.server), np.int64)
    for server in layout.servers.values():
        gpus[layout.server[layout.host_number[server.nics[0]]]] = server.gpus
    is_whole = np.bincount(layout.server[slots], minlength=len(gpus)) >= gpus
    return np.asarray(slots[is_whole[layout.server[slots]]])


def _in_multiples(layout: Layout, unit: Ints, slots: Ints, size: int) -> Ints:
    """As many slots of each server or domain as make whole groups, from its freest servers."""
    server = layout.server[slots]
    slots = slots[np.lexsort((server, -np.bincount(server)[server], unit[slots]))]
    own = unit[slots]
    position = np.arange(len(slots)) - np.searchsorted(own, own)
    return np.sort(slots[position < np.bincount(own)[own] // size * size])


@lru_cache(maxsize=1)
def _gpu_types(layout: Layout) -> Ints:
    """A number for the type of the GPUs at each host."""
    kinds = np.zeros(len(layout.server), np.int64)
    numbers: dict[str | None, int] = {}
    for server in layout.servers.values():
        hosts = [layout.host_number[nic] for nic in server.nics]
        kinds[hosts] = numbers.setdefault(server.gpu_type, len(numbers))
    return kinds
