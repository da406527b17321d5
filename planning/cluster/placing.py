"""Giving a job its nodes, clear of its neighbours' traffic."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

from hocket.planning.cluster.inventory import Node
from hocket.planning.cluster.specs import Configuration
from hocket.planning.placement import Neighbours, place
from hocket.routing.granularity import too_fine
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile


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
    profile = profile_to_place(Job(placement.job, (), configuration.profile), fabric, neighbours)

    def place_on(nodes: Sequence[Node]) -> tuple[str, ...]:
        room = Counter(slot[0] for node in nodes for slot in _slots(node, configuration))
        return place(fabric, profile, (), neighbours, room)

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


def profile_to_place(job: Job, fabric: Fabric, neighbours: Neighbours) -> Profile:
    """A job whose traffic is too fine to model is placed without it, and so only packed closely."""
    anywhere = replace(job, hosts=tuple(islice(cycle(fabric.hosts), job.profile.ranks)))
    is_fine = too_fine(fabric, anywhere, neighbours.options.max_pairs)
    return replace(job.profile, phases=()) if is_fine else job.profile


def _slots(node: Node, configuration: Configuration) -> list[tuple[str, ...]]:
    """The hosts of each run of a node's GPUs that one worker can take."""
    width = max(configuration.widths)
    starts = range(0, width * configuration.workers_per_node, width)
    return [node.rank_hosts[start : start + width] for start in starts]
