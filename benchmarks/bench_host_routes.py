"""From a fault to the last BGP update, with the real daemon and gobgpd, on scripted switches.

A switch withdraws the sign of a link in use, and the clock stops when the last switch has the last
changed route. So it covers the replan, the store, the table and GoBGP. A drain is timed likewise,
and also moves the jobs' unplanned traffic. The baseline sends every route again.
Name a shape of `llm_clusters` to run another than `16k`.
"""

import asyncio
import json
import resource
import shutil
import sys
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from llm_clusters import cluster_document
from processes import daemon, family, free_address, memory_mb

from hocket.controller.api.client import connect
from hocket.controller.api.messages import submit_request
from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.settings import Settings
from hocket.emulation.addressing import with_routed_addresses
from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest
from hocket.proto.v1.operations_pb2 import DrainRequest
from hocket.simulation.document import scenario_from_document
from hocket.topology.document import fabric_to_document
from hocket.topology.fabric import reverse
from support.bgp_peers import scripted_peers

CUTS, DRAINS = 5, 3
QUIET_S = 4.0
PATIENCE_S = 60.0


class Bench:
    def __init__(self, fabric, peers, stub):
        self.fabric, self.peers, self.stub = fabric, peers, stub
        self.beacons = Beacons(fabric, Settings().bgp_beacons)

    async def settled(self):
        """When the last update came, once all is installed and none has come for a while."""
        request, asked = AwaitInstalledRequest(wait_seconds=30), time.monotonic()
        while True:
            installed = (await asyncio.to_thread(self.stub.AwaitInstalled, request)).installed
            last = max(peer.updated_at for peer in self.peers.values())
            if installed and time.monotonic() - max(last, asked) > QUIET_S:
                return last
            await asyncio.sleep(0.5)

    def paths(self):
        return {(name, *path) for name, peer in self.peers.items() for path in peer.paths.items()}

    def routes_into(self, uplink):
        slots, leaf = 1 << self.beacons.slot_bits, self.fabric.channels[uplink].src
        held = self.peers[leaf].paths.values()
        return sum(next_hop % slots == self.beacons.slot[uplink] for next_hop in held)

    async def timed(self, uplink, cause):
        before, began = self.paths(), time.monotonic()
        await cause()
        last = await self.settled()
        while self.routes_into(uplink) and time.monotonic() - began < PATIENCE_S:
            last = await self.settled()
        assert not self.routes_into(uplink)
        return last - began, len(self.paths() - before)

    async def cut(self, uplink):
        upper = self.peers[self.fabric.channels[uplink].dst]
        sign = self.beacons.sign_of(reverse(uplink))

        async def withdraw():
            upper.withdraw(sign)

        return await self.timed(uplink, withdraw)

    async def drain(self, uplink):
        request = DrainRequest(target=[self.fabric.port_label(uplink)])
        return await self.timed(uplink, lambda: asyncio.to_thread(self.stub.Drain, request))

    async def refill(self):
        """One switch's stale lines withdraw every route, and mending them brings all back."""
        peer = next(iter(self.peers.values()))
        peer.stamp += 1
        peer.announce()
        while self.paths():  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        peer.stamp -= 1
        began = time.monotonic()
        peer.announce()
        return await self.settled() - began, len(self.paths())


def print_memory(pid):
    speakers = [each for each in family(pid) if "gobgpd" in Path(f"/proc/{each}/comm").read_text()]
    print(f"{len(speakers)} gobgpd: {sum(memory_mb(each, 'RssAnon') for each in speakers):.0f} MB")


async def main(shape):
    scenario = scenario_from_document(cluster_document(shape, 11, connections=1))
    fabric, address = with_routed_addresses(scenario.fabric), free_address()
    async with scripted_peers(fabric) as (peers, places):
        flags = ("--forwarding", "bgp", "--insecure", "--bgp-switches", json.dumps(places))
        with (
            daemon(fabric_to_document(fabric), address, *flags, "--bgp-hold", "60") as pid,
            connect(address) as stub,
        ):
            bench = Bench(fabric, peers, stub)
            requests = [submit_request(job) for job in scenario.jobs]
            await asyncio.gather(*(asyncio.to_thread(stub.SubmitJob, each) for each in requests))
            await bench.settled()
            print(f"{len(fabric.hosts):,} NICs, {len(peers):,} switches, {len(scenario.jobs)} jobs")
            used = [up for leaf in fabric.hosts_at for up in fabric.uplinks_of(leaf)]
            used = [uplink for uplink in used if bench.routes_into(uplink)]
            chosen = used[:: len(used) // (CUTS + DRAINS)]
            refill = await bench.refill()
            rows = {
                "a cut": [await bench.cut(uplink) for uplink in chosen[:CUTS]],
                "a drain": [await bench.drain(uplink) for uplink in chosen[CUTS:][:DRAINS]],
                "every route": [refill],
            }
            for label, runs in rows.items():
                seconds, paths = zip(*runs, strict=True)
                print(
                    f"{label}: median {median(seconds):.2f} s, most {max(seconds):.2f} s, "
                    f"{median(paths):,.0f} new paths, "
                    f"{median(seconds) / refill[0]:.3f} of the baseline"
                )
            print_memory(pid)


if __name__ == "__main__":
    if shutil.which("gobgpd"):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        asyncio.run(main(sys.argv[1] if sys.argv[1:] else "16k"))
    else:
        print("skipped: needs gobgpd")
