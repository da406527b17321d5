"""Giving a job its nodes, clear of its neighbours' traffic."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import cycle, islice

from hocket.planning.cluster.blocks import blocks_of
from hocket.planning.cluster.inventory import ServerSlice
from hocket.planning.cluster.specs import Configuration
from hocket.planning.placement import Neighbours, place
from hocket.planning.placement.block_topology import BlockTopology
from hocket.routing.granularity import too_fine
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile


@dataclass(frozen=True)
class Placement:
    """A job whose turn has come, with the idle nodes that it may have."""

    job: str
    configuration: Configuration
    idle: tuple[ServerSlice, ...]


def choose_hosts(
    placement: Placement, fabric: Fabric, neighbours: Neighbours, effort: float = 1.0
) -> tuple[str, ...]:
    """The host of each of the job's GPUs, in rank order. For a large job this takes long."""
    configuration = placement.configuration
    blocks = blocks_of(placement.idle, configuration.nodes_a_block)
    slots = [_slots(block, configuration) for block in blocks]
    offered = {host for node in placement.idle for host in node.hosts}
    # A job that is still on the books at idle hosts has just left them.
    jobs = [j for j in neighbours.jobs if j.name != placement.job and offered.isdisjoint(j.hosts)]
    neighbours = replace(neighbours, jobs=jobs)
    profile = profile_to_place(Job(placement.job, (), configuration.profile), fabric, neighbours)

    def place_on(blocks: Iterable[int]) -> tuple[str, ...]:
        room = Counter(slot[0] for block in blocks for slot in slots[block])
        return place(fabric, profile, (), neighbours, room, effort=effort)

    workers = place_on(range(len(blocks)))
    block_at = {slot[0]: block for block, own in enumerate(slots) for slot in own}
    used = Counter(map(block_at.__getitem__, workers))
    if len(used) > configuration.blocks:
        # It was booked for no more blocks than it can fill.
        workers = place_on(block for block, _ in used.most_common(configuration.blocks))
    slots_at = defaultdict(list)
    for block in used:
        for slot in slots[block]:
            slots_at[slot[0]].append(slot)
    return tuple(
        host
        for first, width in zip(workers, configuration.widths, strict=True)
        for host in slots_at[first].pop(0)[:width]
    )


def within_blocks(placement: Placement, topology: BlockTopology) -> Placement:
    """Keep to idle servers that the batch scheduler's blocks allow together, if there are any."""
    if not topology.blocks:
        return placement
    configuration, servers = placement.configuration, Counter(n.server.name for n in placement.idle)
    count = math.ceil(configuration.nodes / max(servers.values()))
    allowed = topology.tightest(servers.keys(), count) or ()
    idle = tuple(node for node in placement.idle if node.server.name in allowed)
    return replace(placement, idle=idle) if configuration.fits_on(idle) else placement


def profile_to_place(job: Job, fabric: Fabric, neighbours: Neighbours) -> Profile:
    """A job whose traffic is too fine to model is placed without it, and so only packed closely."""
    anywhere = replace(job, hosts=tuple(islice(cycle(fabric.hosts), job.profile.ranks)))
    is_fine = too_fine(fabric, anywhere, neighbours.options.max_pairs)
    return replace(job.profile, phases=()) if is_fine else job.profile


def _slots(block: Iterable[ServerSlice], configuration: Configuration) -> list[tuple[str, ...]]:
    """The hosts of each run of a block's GPUs that one worker can take."""
    hosts, width = tuple(h for node in block for h in node.rank_hosts), max(configuration.widths)
    starts = range(0, width * configuration.workers_a_block, width)
    return [hosts[start : start + width] for start in starts]
