"""Giving a job its nodes, clear of its neighbours' traffic."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hocket.planning.cluster.inventory import Node
from hocket.planning.cluster.specs import Configuration
from hocket.planning.placement import Neighbours, place
from hocket.topology.fabric import Fabric


@dataclass(frozen=True)
class Placement:
    """A job whose turn has come, with the idle nodes that it may have."""

    job: str
    configuration: Configuration
    idle: tuple[Node, ...]


def choose_hosts(placement: Placement, fabric: Fabric, neighbours: Neighbours) -> tuple[str, ...]:
    """The host of each of the job's GPUs, in rank order. For a large job this takes long."""
    configuration, nodes = placement.configuration, placement.idle
    node_of = {host: node for node in nodes for host in node.hosts}
    # A job that is still on the books at idle hosts has just left them.
    jobs = [
        job
        for job in neighbours.jobs
        if job.name != placement.job and node_of.keys().isdisjoint(job.hosts)
    ]
    neighbours = replace(neighbours, jobs=jobs)

    def place_on(nodes: Sequence[Node]) -> tuple[str, ...]:
        room = Counter(slot[0] for node in nodes for slot in _slots(node, configuration))
        return place(fabric, configuration.profile, (), neighbours, room)

    workers = place_on(nodes)
    used = Counter(map(node_of.__getitem__, workers))
    if len(used) > configuration.size.gpus:
        # It was booked for no more nodes than it can fill.
        workers = place_on([node for node, _ in used.most_common(configuration.size.gpus)])
    slots_at = defaultdict(list)
    for node in used:
        for slot in _slots(node, configuration):
            slots_at[slot[0]].append(slot)
    return tuple(
        host
        for first, width in zip(workers, configuration.widths, strict=True)
        for host in slots_at[first].pop(0)[:width]
    )


def _slots(node: Node, configuration: Configuration) -> list[tuple[str, ...]]:
    """The hosts of each run of a node's GPUs that one worker can take."""
    width = max(configuration.widths)
    starts = range(0, width * configuration.workers_per_node, width)
    return [node.rank_hosts[start : start + width] for start in starts]
