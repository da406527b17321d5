"""One pair of hosts whose connections the real steering probes, on modelled routers."""

import asyncio
from contextlib import ExitStack
from itertools import count

from hocket.controller.forwarding.hosts.steering import PortSteering
from hocket.controller.forwarding.interface import connections_on
from hocket.controller.tasks import running
from hocket.emulation.addressing import with_routed_addresses
from hocket.proto.five_tuple import ROCE_PORT, UDP, FiveTuple
from hocket.proto.framing import Framing, Traits
from hocket.routing.plan import Flow, PathShare
from hocket.topology.paths import Paths
from hocket.topology.replies import NO_HOST_LIMIT
from support.hashing_routers import HashingRouters, ModelProber, run_in_virtual_time

PAIR = "h0", "h4"
CLASS = 104


class Scene:
    """One job's connections between two hosts."""

    def __init__(self, fabric, seed=0, numbered=False, host_limit=NO_HOST_LIMIT, pair=PAIR):
        self.pair = pair
        self.fabric = with_routed_addresses(fabric, numbered)
        self.routers = HashingRouters(self.fabric, seed)
        self.steering = PortSteering(self.fabric, True, 10, 20, lambda: None, host_limit)
        self.tracer = self.steering.tracer
        self.paths = list(Paths(self.fabric).between(*self.pair))
        self.probers = [ModelProber(self.routers, "job", host) for host in self.pair]
        self.framings, self.cause = {}, ""
        self._numbers = count(100)

    def play(self, story):
        async def run():
            with ExitStack() as stack:
                for prober in self.probers:
                    stack.enter_context(self.steering.attached(prober))
                async with running(self.steering.run()):
                    await story()

        run_in_virtual_time(run())

    def plan(self, path):
        self.steering.apply({Flow("job", *self.pair): (PathShare(path, 1.0),)})

    async def open(self, protocol=UDP, gives_number=True):
        """Returns the connection's headers."""
        number, addresses = next(self._numbers), (self.fabric.hosts[h].address for h in self.pair)
        asked = FiveTuple(protocol, *addresses, 0, ROCE_PORT if protocol == UDP else 5000 + number)
        true = Framing("", CLASS, number) if protocol == UDP else Framing()
        traits = Traits(true if gives_number else true._replace(queue_pair=None))
        reply = await self.steering.ports_for(self.probers[0], asked, traits)
        headers = asked._replace(src_port=next(iter(reply.source_ports), 60_000 + number))
        self.framings[headers], self.cause = true, reply.cause
        self.steering.opened(self.probers[0], headers, traits)
        return headers

    def close(self, headers):
        self.steering.closed(self.probers[0], headers)

    def taken(self, headers):
        return self.routers.path_of(headers, self.framings[headers])

    def reported(self):
        """The paths on which each connection is said to be."""
        said = {}
        route = self.steering.ledger.known_route(Flow("job", *self.pair)) or ()
        for path, connections in connections_on(route):
            for headers in connections:
                said.setdefault(headers, []).append(path)
        return said

    async def ever_reported(self, seconds):
        for _ in range(10 * seconds):
            if self.reported():
                return True
            await asyncio.sleep(0.1)
        return False

    def incidents(self):
        found = self.tracer.obstacles().incidents("fabric", "", self.fabric.switches)
        return {each.kind: each.switches for each in found}
