"""The probes and the time that a job of 1,024 GPUs needs under `hosts`, beside plain hashing.

The controller's own steering runs against modelled routers, in virtual time, with a budget of 10
replies a second for each and no limit for each host.
Each flow opens its two queue pairs one after the other.
"""

import asyncio
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.controller.forwarding.hosts.steering import PortSteering
from hocket.emulation.addressing import with_routed_addresses
from hocket.proto.five_tuple import UDP, FiveTuple
from hocket.routing.flows import job_flows
from hocket.routing.router import RoutingOptions, route
from hocket.topology.document import fabric_from_document
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile
from support.hashing_routers import HashingRouters, ModelProber, run_in_virtual_time

QUEUE_PAIRS = 2
RAILS = {"kind": "leaf-spine", "leaves": 32, "spines": 32, "hosts_per_leaf": 32, "rails": 8}


def planned(fabric, shuffled, algorithm):
    """The routes, and each flow's bytes as a share of what the busiest NIC sends."""
    servers = list(fabric.servers.values())
    if shuffled:
        random.Random(0).shuffle(servers)
    hosts = tuple(nic for server in servers for nic in server.nics)
    profile = Profile(
        len(hosts), (Compute(1.0), Collective("all_reduce", 1e10, algorithm=algorithm)), "nccl"
    )
    job = Job("job", hosts, profile, connections=QUEUE_PAIRS)
    sizes, sent = job_flows(fabric, job), Counter()
    for flow, size in sizes.items():
        sent[flow.src] += size
    most = max(sent.values())
    shares = {queue_pair(fabric, flow): size / most for flow, size in sizes.items()}
    return dict(route(fabric, [job], RoutingOptions(max_paths=QUEUE_PAIRS)).routes), shares


def queue_pair(fabric, flow, port=0):
    addresses = fabric.hosts[flow.src].address, fabric.hosts[flow.dst].address
    return FiveTuple(UDP, *addresses, port, 4791)


def busiest(routers, connections, shares):
    """The load of the busiest link between switches, in NICs that send at full rate."""
    load = Counter()
    for each in connections:
        for hop in routers.path_of(each)[1:-1]:
            load[hop] += shares[each._replace(src_port=0)] / QUEUE_PAIRS
    return max(load.values())


async def connect(routers, routes, shares, wait_s):
    fabric, opened = routers.fabric, []
    steering = PortSteering(fabric, True, 10, wait_s, lambda: None)
    steering.apply(routes)
    probers = {flow.src: ModelProber(routers, "job", flow.src) for flow in routes}

    async def open_queue_pairs(flow):
        for number in range(QUEUE_PAIRS):
            reply = await steering.ports_for(probers[flow.src], queue_pair(fabric, flow))
            ports = reply.source_ports
            opened.append(queue_pair(fabric, flow, ports[0] if ports else 50000 + number))
            steering.opened(probers[flow.src], opened[-1])

    with ExitStack() as stack:
        for prober in probers.values():
            stack.enter_context(steering.attached(prober))
        await asyncio.gather(*map(open_queue_pairs, routes))
    return steering.tracer.sent, asyncio.get_running_loop().time(), busiest(routers, opened, shares)


def measure(name, shape, shuffled, waits_s, algorithm="ring"):
    fabric = with_routed_addresses(fabric_from_document(shape))
    routes, shares = planned(fabric, shuffled, algorithm)
    routers, draw = HashingRouters(fabric, 0), random.Random(0)
    hashed = [queue_pair(fabric, f, draw.randrange(49152, 65536)) for f in [*routes] * QUEUE_PAIRS]
    crossing = sum(len(each[0].path) > 2 for each in routes.values())
    load = busiest(routers, hashed, shares)
    print(f"{name}: {crossing:,} flows leave their leaf; hashed, {load:.2g} a link")
    for wait_s in waits_s:
        started = time.process_time()
        probes, seconds, load = run_in_virtual_time(connect(routers, routes, shares, wait_s))
        print(
            f"  waiting up to {wait_s} s: {probes:,} probes in {seconds:.1f} s, {load:.2g} a link "
            f"({time.process_time() - started:.1f} s of CPU, with the model's)"
        )


if __name__ == "__main__":
    measure("8 rails, servers in order", RAILS, False, (15,))
    measure("8 rails, servers in order, NCCL's own choice", RAILS, False, (15,), None)
    measure("8 rails, servers shuffled", RAILS, True, (5, 15, 25))
    measure("fat-tree of k=16, hosts shuffled", {"kind": "fat-tree", "k": 16}, True, (15,))
    measure("8 rails, servers shuffled, with no limit", RAILS, True, (1000,))
