"""Starting 1,024 GPUs under `hosts` with queue pairs that can be moved, beside waiting for ports.

The controller's own steering runs against modelled routers and NICs, in virtual time. Each router
gives 10 replies a second in all, and one to each host. A NIC opens its queue pairs one after
another. Load is that of the busiest link between switches, in NICs that send at full rate.
"""

import asyncio
import random
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.controller.forwarding.hosts.steering import PortSteering
from hocket.controller.tasks import running
from hocket.emulation.addressing import with_routed_addresses
from hocket.proto.five_tuple import UDP, FiveTuple
from hocket.proto.framing import Traits
from hocket.routing.flows import job_flows
from hocket.routing.router import RoutingOptions, route
from hocket.topology.document import fabric_from_document
from hocket.topology.fabric import link_of
from hocket.topology.replies import HostLimit
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile
from support.hashing_routers import run_in_virtual_time
from support.moving_probers import MovingProber, RoutersWithHoles, framing_of

RAILS = {"kind": "leaf-spine", "leaves": 32, "spines": 32, "hosts_per_leaf": 32, "rails": 8}
FABRIC = with_routed_addresses(fabric_from_document(RAILS))
WAIT_S = 15


class Start:
    """One job on shuffled servers. Its receivers' light queue pairs open where they can move."""

    def __init__(self, collectives, queue_pairs):
        servers = list(FABRIC.servers.values())
        random.Random(0).shuffle(servers)
        hosts = tuple(nic for server in servers for nic in server.nics)
        profile = Profile(len(hosts), (Compute(1.0), *collectives), "nccl")
        job = Job("job", hosts, profile, connections=queue_pairs)
        # The default policy takes a minute over the flows of PAT.
        policy = "least-loaded" if len(collectives) > 1 else "temporal"
        self.routes = dict(route(FABRIC, [job], RoutingOptions(policy, max_paths=2)).routes)
        sizes, sent = job_flows(FABRIC, job), Counter()
        self.peers, self.each = defaultdict(list), queue_pairs
        for flow, size in sizes.items():
            sent[flow.src] += size
            self.peers[flow.src].append(flow.dst)
        most = max(sent.values()) * queue_pairs
        self.shares = {(flow.src, flow.dst): size / most for flow, size in sizes.items()}

    def headers(self, src, dst, port=0):
        return FiveTuple(UDP, FABRIC.hosts[src].address, FABRIC.hosts[dst].address, port, 4791)

    def load(self):
        load = Counter()
        for prober, number, pair in self.senders:
            for hop in prober.path_of(number)[1:-1]:
                load[hop] += self.shares[pair]
        return max(load.values())

    def planned_load(self):
        load = Counter()
        for flow, planned in self.routes.items():
            for path, share in planned:
                for hop in path[1:-1]:
                    load[hop] += share * self.shares[flow.src, flow.dst] * self.each
        return max(load.values())

    async def open_all(self, steering, probers, src, movable):
        prober, ports = probers[src], count(50000)
        for dst in self.peers[src] * self.each:
            port = next(ports)
            if not movable:
                traits = Traits(framing_of(prober.next_number))
                reply = await steering.ports_for(prober, self.headers(src, dst), traits)
                port = reply.source_ports[0] if reply.source_ports else port
            number = prober.start(self.headers(src, dst, port), movable)
            self.senders.append((prober, number, (src, dst)))
            if movable:
                probers[dst].start(self.headers(dst, src, port + 5000), light=True)

    async def run(self, movable, looks_s):
        clock, routers = asyncio.get_running_loop().time, RoutersWithHoles(FABRIC, 0)
        steering = PortSteering(FABRIC, True, 10, WAIT_S, lambda: None, HostLimit(1).for_agents())
        steering.apply(self.routes)
        probers = {host: MovingProber(routers, "job", host, steering) for host in FABRIC.hosts}
        self.senders, began = [], time.process_time()
        with ExitStack() as stack:
            for prober in probers.values():
                stack.enter_context(steering.attached(prober))
            async with running(steering.run()):
                opening = (self.open_all(steering, probers, src, movable) for src in self.peers)
                await asyncio.gather(*opening)
                print(
                    f"  {'moving' if movable else 'waiting'}: connected after {clock():.0f} s and "
                    f"{steering.tracer.sent:,} probes, load {self.load():.2f} "
                    f"({time.process_time() - began:.0f} s of CPU)"
                )
                for look_s in looks_s:
                    await asyncio.sleep(look_s - clock())
                    print(
                        f"    after {look_s} s: load {self.load():.2f}, {steering.tracer.sent:,} "
                        f"probes, {steering.mover.queue_pairs.made:,} moves "
                        f"({time.process_time() - began:.0f} s of CPU, with the model's)"
                    )
                if movable:
                    await self.heal(steering, routers, probers)

    async def heal(self, steering, routers, probers):
        """An uplink becomes a black hole, and is taken out of use at once."""
        clock = asyncio.get_running_loop().time
        paths = (prober.path_of(number) for prober, number, _ in self.senders)
        hole = link_of(next(path for path in paths if len(path) > 2)[1])

        def in_hole(queue_pairs):
            return [(p, n) for p, n in queue_pairs if hole in map(link_of, p.path_of(n))]

        left = in_hole((prober, n) for prober in probers.values() for n in prober.queue_pairs)
        caught, began, routers.holes = len(left), clock(), {hole}
        steering.set_links([hole], [hole], {})
        while (left := in_hole(left)) and clock() < began + 120:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        moved = caught - len(left)
        print(f"    a black hole: {moved} of {caught} had left it after {clock() - began:.1f} s")


def main(chosen):
    """Words on the command line choose among the jobs, and between `waiting` and `moving`."""
    rails = tuple(tuple(range(rail, 1024, 8)) for rail in range(8))
    kinds = "all_gather", "reduce_scatter"
    jobs = {
        "ring": ([Collective("all_reduce", 1e10, algorithm="ring")], 2, (10, 30, 60, 300)),
        "pat": (
            [Collective(kind, 1e8, groups=rails, algorithm="pat") for kind in kinds],
            8,
            (300, 1100),
        ),
    }
    jobs["pat-early"] = *jobs["pat"][:2], (300,)  # Its link fails before all is traced.
    ways = "waiting", "moving"
    for name in [name for name in jobs if name in chosen] or jobs:
        collectives, queue_pairs, looks_s = jobs[name]
        start = Start(collectives, queue_pairs)
        total = len(start.routes) * queue_pairs
        print(f"{name}: {total:,} queue pairs carry data; planned load {start.planned_load():.2f}")
        for way in [way for way in ways if way in chosen] or ways:
            run_in_virtual_time(start.run(way == "moving", looks_s if way == "moving" else ()))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main(sys.argv[1:])
