"""Real RoCEv2 moved by host routes: perftest in two Soft-RoCE guests, with no agent or shim."""

import re

import pytest

from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.peered import open_peered_network
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.operations_pb2 import DrainRequest
from support.guests import IPV4_GID_INDEX, Guest
from support.jobs import ring
from support.lab import leaf_spine, link_between
from support.live import path_of

pytestmark = [
    getattr(pytest.mark, each) for each in ("lab", "frr", "gobgp", "roce", "alone", "slow")
]

MOVES = 10
QUEUE_PAIRS, WRITES, WRITE_BYTES = 4, 1200, 1024
RATE_BPS = 80e6
# At this rate the writes would take 100 s, so they outlast the moves.
HELD_RATE_BPS = 400e3
PERFTEST = (
    f"ib_write_bw --gid-index {IPV4_GID_INDEX} --qp {QUEUE_PAIRS} --iters {WRITES} "
    f"--size {WRITE_BYTES} --tx-depth 2 --qp-timeout 20 --CPU-freq"
).split()
PERFTEST_LISTENS = "until grep -qs ':4853 .* 0A ' /proc/net/tcp /proc/net/tcp6; do sleep 0.5; done"


def await_traffic_only_on(network, cables):
    """Waits for 20 writes to leave l0 by these cables, and none by another."""
    since = network.sent_bytes()

    def has_come():
        nonlocal since
        now = network.sent_bytes()
        sent = {out: now[out] - since[out] for out in network.fabric.uplinks_of("l0")}
        if any(count > WRITE_BYTES for out, count in sent.items() if out // 2 not in cables):
            since = now
            return False
        return sum(sent.values()) > 20 * WRITE_BYTES

    wait_for(has_come, f"the writes to take the links {cables}", 60)


def test_queue_pairs_are_moved_by_routes_and_every_write_completes(guest_image):
    """The links are numbered, and four to a spine, so that they share beacons too."""
    fabric = leaf_spine(hosts_per_leaf=1, link_rate=RATE_BPS, parallel_links=4)
    with open_peered_network(with_routed_addresses(fabric, numbered=True)) as network:
        daemon = Daemon(network, "--forwarding", "bgp")
        for leaf in ("l0", "l1"):  # The guests take every address to be on their own link.
            network.run(["sysctl", "net.ipv4.conf.all.proxy_arp=1"], leaf)
        sender, receiver = (Guest(network, h, guest_image, daemon.address) for h in fabric.hosts)
        with daemon, daemon.client() as stub:
            daemon.submit(ring("bw", "h0 h1", size_bytes=1e6))
            cable = link_between(network, "h0", "l0")
            network.set_rates({cable: HELD_RATE_BPS})
            sender.await_ready()
            receiver.await_ready()
            server = receiver.spawn(PERFTEST)
            receiver.spawn(["sh", "-c", PERFTEST_LISTENS]).wait()
            client = sender.spawn([*PERFTEST, receiver.address])

            def drain(change, *target):
                change(DrainRequest(target=target, wait_seconds=30), timeout=60)

            spine = path_of(daemon, "bw", "h0")[2]
            await_traffic_only_on(network, fabric.links_between("l0", spine))
            for _ in range(MOVES):
                drained, spine = spine, "s1" if spine == "s0" else "s0"
                drain(stub.Drain, drained)
                await_traffic_only_on(network, fabric.links_between("l0", spine))
                drain(stub.Undrain, drained)

            drain(stub.Drain, drained)
            first, *others = fabric.links_between("l0", spine)
            drain(stub.Drain, fabric.port_label(2 * first))
            await_traffic_only_on(network, others)

            assert client.poll() is None
            network.set_rates({cable: RATE_BPS})
            report = client.wait()
            server.wait()

    # perftest exits with an error at the first write that does not complete well.
    assert re.search(rf"^ *{WRITE_BYTES} +{QUEUE_PAIRS * WRITES} ", report, re.MULTILINE), report
