"""From a fault to the last BGP update, with real gobgpd, on scripted switches.

`cuts` runs the real daemon. A switch withdraws the sign of a link in use, and the clock stops when
the last switch has the last changed route. So it covers the replan, the store, the table and GoBGP.
The baseline sends every route again.

`shuns` runs the forwarding alone, with every job left to hashing. The clock starts as a leaf's
uplink is marked, and is read when the profiles' pairs have their routes, and when all traffic has.

Name either to run only that, and a shape of `llm_clusters` to run another than `16k`.
"""

import asyncio
import gc
import json
import resource
import shutil
import sys
import time
from ipaddress import IPv4Address
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from llm_clusters import SHAPES, cluster_document
from processes import daemon, family, free_address, memory_mb

from hocket.controller.api.client import connect
from hocket.controller.api.messages import submit_request
from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.forwarding.bgp.forwarding import open_bgp
from hocket.controller.network.links import LinkHealth
from hocket.controller.settings import Settings
from hocket.controller.store.base import Term
from hocket.controller.tasks import running
from hocket.emulation.addressing import with_routed_addresses
from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest
from hocket.routing.flows import job_flows
from hocket.simulation.document import scenario_from_document
from hocket.topology.document import fabric_to_document
from hocket.topology.fabric import reverse
from support.bgp_peers import scripted_peers

CUTS, SHUNS = 5, 3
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


async def cuts(shape):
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
            chosen = used[:: len(used) // CUTS]
            refill = await bench.refill()
            rows = {
                "a cut": [await bench.cut(uplink) for uplink in chosen[:CUTS]],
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


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.2)


async def shun(uplink, pairs, fabric, links, forwarding, peers):
    """The seconds until the pairs have their routes, those until all have, and the new paths."""
    leaf, edge_of = fabric.channels[uplink].src, fabric.edge_of
    places = {
        (edge_of(src), int(IPv4Address(fabric.hosts[dst].address)))
        for src, dst in pairs
        if (edge_of(src) == leaf) != (edge_of(dst) == leaf)
    }

    def last_update():
        return max(began, *(peer.updated_at for peer in peers.values()))

    paths, began = sum(len(peer.paths) for peer in peers.values()), time.monotonic()
    links.set_drained(links.drained | {uplink // 2})
    await until(lambda: not forwarding.pending(-1) and time.monotonic() > last_update() + QUIET_S)
    times = [peers[switch].announced_at[address] for switch, address in places]
    paths = sum(len(peer.paths) for peer in peers.values()) - paths
    return max(times) - began, last_update() - began, len(places), paths


async def shuns(shape):
    scenario = scenario_from_document(cluster_document(shape, 11))
    fabric, jobs = with_routed_addresses(scenario.fabric), {job.name: job for job in scenario.jobs}
    flows = (flow for job in scenario.jobs for flow in job_flows(fabric, job))
    pairs = {pair for _, src, dst in flows for pair in ((src, dst), (dst, src))}
    async with scripted_peers(fabric) as (peers, places):
        settings = Settings(forwarding="bgp", insecure=True, bgp_switches=places, bgp_hold=60)
        async with open_bgp(Configuration(settings, settings.routing, fabric)) as start:
            links = LinkHealth(fabric, lambda: forwarding.repair())
            forwarding = start(Term(), links, lambda _: None)
            for name, job in jobs.items():
                forwarding.on_job(name, job.hosts, job)
            # The daemon tunes its interpreter likewise.
            gc.freeze()
            gc.set_threshold(50_000)
            sys.setswitchinterval(0.001)
            async with running(forwarding.run()):
                await until(lambda: all(each.in_sync for each in forwarding.switches().values()))
                leaves = list(fabric.hosts_at)
                for leaf in leaves[1 :: len(leaves) // SHUNS + 1]:
                    found = await shun(
                        fabric.uplinks_of(leaf)[0], pairs, fabric, links, forwarding, peers
                    )
                    print(
                        "a shunned uplink: {:.2f} s for the pairs, {:.2f} s for all; "
                        "{:,} routes for the pairs, {:,} new paths".format(*found),
                        flush=True,
                    )


if __name__ == "__main__":
    if shutil.which("gobgpd"):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        for case in [each for each in (cuts, shuns) if each.__name__ in sys.argv] or (cuts, shuns):
            asyncio.run(case(next((name for name in sys.argv if name in SHAPES), "16k")))
    else:
        print("skipped: needs gobgpd")
