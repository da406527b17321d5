"""The best rank order for servers that a scheduler has already chosen."""

from collections import Counter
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
    """
    subtrees, sending = subtrees_of(fabric), with_traffic(profile)
    layout, each = subtrees.layout, profile.ranks // len(servers)
    given = np.array(
        [[layout.host_number[h] for h in fabric.servers[s].rank_hosts[:each]] for s in servers]
    )
    given.sort(axis=1)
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
    best = min(orders, key=seconds)
    return list(Counter(fabric.hosts[layout.host_names[host]].server for host in best))


def _starts(subtrees: Subtrees, profile: Profile, given: Ints) -> Iterator[Ints]:
    """Orders to search from, each of which begins with the first server. `given` has a row each."""
    levels = subtrees.of_server[:, given[:, 0]]
    along_tree = given[np.lexsort(levels)]
    # At each level, the first server's own part comes first.
    from_first = given[np.lexsort(np.where(levels == levels[:, :1], -1, levels))]
    above = subtrees.of_server[int(subtrees.has_domains) :]
    starts = {from_first.tobytes(): from_first}
    for rows in (along_tree, from_first):
        for slots in rank_orders(profile, rows.ravel(), above):
            order = slots.reshape(given.shape)
            turned = np.roll(order, -int(np.flatnonzero(order[:, 0] == given[0, 0])[0]), axis=0)
            starts[turned.tobytes()] = turned
    return (rows.ravel() for rows in starts.values())
