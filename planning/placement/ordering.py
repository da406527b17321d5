"""The best rank order for servers that a scheduler has already chosen."""

from collections.abc import Iterator, Sequence

import numpy as np

from hocket.planning.placement.choosing import Neighbours
from hocket.planning.placement.packing import is_connected, model_at, rank_orders, with_traffic
from hocket.planning.placement.search import Search
from hocket.planning.placement.subtrees import Subtrees, subtrees_of
from hocket.routing.kernels import Ints
from hocket.routing.problem import Problem
from hocket.topology.fabric import Fabric
from hocket.traffic.profile import Profile


def best_order(
    fabric: Fabric, profile: Profile, servers: Sequence[str], neighbours: Neighbours
) -> list[str]:
    """Each server takes as many ranks. The order given stands unless another is predicted better.

    The first server stays first, since a batch script runs there and has its ranks meet there.
    A job whose traffic is not known goes along the tree, since frameworks keep their heaviest
    groups on consecutive ranks, and an order that is tuned to a guess would split those.
    """
    subtrees, sending = subtrees_of(fabric), with_traffic(profile)
    layout, each = subtrees.layout, profile.ranks // len(servers)
    given = np.array(
        [[layout.host_number[h] for h in fabric.servers[s].rank_hosts[:each]] for s in servers]
    )
    given.sort(axis=1)
    if sending is not profile:
        return _names(fabric, subtrees, _along_tree(subtrees, given).ravel())
    running = Problem(fabric, neighbours.jobs).models
    search = Search(subtrees, np.sort(given.ravel()), running, profile.ranks)

    def seconds(slots: Ints) -> float:
        model = model_at(layout, sending, slots)
        if not is_connected(subtrees.paths, model):
            return np.inf
        found = search.improve(model, 0, effort=0)
        # The period tells apart orders that cut NVLink domains in other places.
        return round(model.schedule.period_s * (1 + found.cost - found.fragmentation), 9)

    orders = [given.ravel()]
    for seed, start in enumerate(_starts(subtrees, sending, given), neighbours.options.seed):
        found = search.improve(model_at(layout, sending, start), seed, keeps_first=True)
        orders.append(found.hosts)
    return _names(fabric, subtrees, min(orders, key=seconds))


def _names(fabric: Fabric, subtrees: Subtrees, slots: Ints) -> list[str]:
    hosts = subtrees.layout.host_names
    return list(dict.fromkeys(fabric.hosts[hosts[slot]].server for slot in slots))


def _along_tree(subtrees: Subtrees, given: Ints) -> Ints:
    """Each rack's and each pod's servers together, and otherwise in the order that they came."""
    keys = []
    for level in subtrees.of_server[:, given[:, 0]]:
        _, first_seen, part = np.unique(level, return_index=True, return_inverse=True)
        keys.append(first_seen[part])
    return np.asarray(given[np.lexsort(keys)])


def _starts(subtrees: Subtrees, profile: Profile, given: Ints) -> Iterator[Ints]:
    """Orders to search from, each of which begins with the first server. `given` has a row each."""
    by_number = given[np.lexsort(subtrees.of_server[:, given[:, 0]])]
    from_first = _along_tree(subtrees, given)
    above = subtrees.of_server[int(subtrees.has_domains) :]
    starts = {from_first.tobytes(): from_first}
    for rows in (by_number, from_first):
        for slots in rank_orders(profile, rows.ravel(), above):
            order = slots.reshape(given.shape)
            turned = np.roll(order, -int(np.flatnonzero(order[:, 0] == given[0, 0])[0]), axis=0)
            starts[turned.tobytes()] = turned
    return (rows.ravel() for rows in starts.values())
