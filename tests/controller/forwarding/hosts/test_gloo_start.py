"""Two jobs that start on Gloo at once, whose non-blocking connects leave little time for probes."""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack

from hocket.controller.forwarding.hosts.steering import PortSteering
from hocket.controller.jobs.connections import directions_of
from hocket.controller.tasks import running
from hocket.emulation.addressing import with_routed_addresses
from hocket.proto.five_tuple import TCP, FiveTuple
from support.fabrics import generated
from support.hashing_routers import HashingRouters, ModelProber, run_in_virtual_time

FABRIC = with_routed_addresses(generated("fat-tree", k=4))
JOBS = {"first": ["h0", "h4", "h8", "h12"], "second": ["h1", "h5", "h9", "h13"]}


async def rings_collide(seed, spread_s):
    """The ranks reach their rendezvous within `spread_s` of each other."""
    draw, routers, probers = random.Random(seed), HashingRouters(FABRIC, seed), {}
    steering, carried = PortSteering(FABRIC, True, 10, 15, lambda: None), Counter()

    async def connect(src, dst, port):
        asked = FiveTuple(TCP, FABRIC.hosts[src].address, FABRIC.hosts[dst].address, 0, port)
        ports = (await steering.ports_for(probers[src], asked, within_s=0.7)).source_ports
        connection = asked._replace(src_port=ports[0] if ports else draw.randrange(32768, 49152))
        steering.opened(probers[src], connection)
        return directions_of(FABRIC, connection)

    async def meet(host, master):
        await asyncio.sleep(draw.uniform(0, spread_s))
        await connect(host, master, 29500)

    async def join(hosts, rank, ports):
        for peer in range(rank):
            directions = await connect(hosts[rank], hosts[peer], ports[peer])
            for sender in (rank, peer):
                if headers := directions.get((hosts[sender], hosts[sender - 1])):
                    carried.update(routers.path_of(headers))

    async def start(hosts):
        await asyncio.gather(*(meet(host, hosts[0]) for host in hosts[1:]))
        ports = draw.sample(range(32768, 49152), len(hosts))
        await asyncio.gather(*(join(hosts, rank, ports) for rank in range(len(hosts))))

    with ExitStack() as stack:
        for job, hosts in JOBS.items():
            for rank, host in enumerate(hosts):
                prober = probers[host] = ModelProber(routers, job, host)
                prober.has_raw_sockets, prober.ranks = True, {(rank, len(hosts))}
                stack.enter_context(steering.attached(prober))
        async with running(steering.run()):
            await asyncio.gather(*map(start, JOBS.values()))
    return max(carried.values()) > 1


def test_probes_of_idle_connections_do_not_keep_the_rings_from_their_paths():
    # With no priority for the awaited probes, one start in ten collides.
    assert sum(run_in_virtual_time(rings_collide(seed, 0.1)) for seed in range(200)) <= 6
