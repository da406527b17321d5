"""`hosts` on unnumbered FRR routers with two cables to each spine, and Linux's own ICMP limits.

Each leaf chooses in a way of its own. Paths are judged by the bytes that the links carry.
"""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import pytest

from hocket.agent.probes.prober import Prober
from hocket.agent.settings import read_settings
from hocket.controller.settings import Settings
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.namespaces import enter_namespace
from hocket.emulation.network.routed import open_routed_network
from hocket.emulation.waiting import wait_for
from hocket.proto.five_tuple import ROCE_PORT, UDP, FiveTuple
from hocket.proto.framing import Framing, Traits
from support import odd_routers
from support.jobs import ring
from support.lab import leaf_spine

pytestmark = [pytest.mark.lab, pytest.mark.frr, pytest.mark.slow, pytest.mark.alone]

PAIRS = {
    "plain": ("h0", "h3"),
    "numbered": ("h2", "h5"),
    "sprayed": ("h4", "h7"),
    "flowlets": ("h6", "h9"),
    "tunnelled": ("h8", "h1"),
}
DSCP = 26
QUEUE_PAIRS = 0x11, 0x2345, 0xAB_CDEF
BURST_BYTES = 4000


def on_host(network, host, work):
    def entered():
        enter_namespace(network.namespace(host))
        return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(entered).result()


def open_queue_pairs(network, prober, job):
    """Returns the number of the queue pair that has each source port."""
    src, numbers = PAIRS[job][0], {}
    asked = FiveTuple(UDP, *(network.fabric.hosts[h].address for h in PAIRS[job]), 0, ROCE_PORT)
    for index, number in enumerate(QUEUE_PAIRS[: 3 if job == "numbered" else 1]):
        traits = Traits(Framing(network.interface(src), DSCP << 2, number))
        port = next(iter(prober.ask(asked, traits=traits).result().source_ports), 60_000 + index)
        prober.opened(asked._replace(src_port=port), traits)
        numbers[port] = number
    return numbers


def spines_taken(network, job, port, number):
    """Send a few writes as a NIC would, and see by which uplinks they leave."""
    fabric, (src, dst) = network.fabric, PAIRS[job]
    packet = struct.pack("!BxHI", 10, 0xFFFF, number).ljust(BURST_BYTES // 4, b"\0")
    before = network.sent_bytes()
    # A raw socket does not compete with the probes for the source port.
    raw = partial(socket.socket, type=socket.SOCK_RAW, proto=socket.IPPROTO_UDP)
    with on_host(network, src, raw) as sender:
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, DSCP << 2)
        sender.setsockopt(
            socket.SOL_SOCKET, socket.SO_BINDTODEVICE, network.interface(src).encode()
        )
        header = struct.pack("!HHH2x", port, ROCE_PORT, 8 + len(packet))
        for _ in range(4):
            sender.sendto(header + packet, (fabric.hosts[dst].address, 0))

    def carrying():
        after, uplinks = network.sent_bytes(), fabric.uplinks_of(fabric.edge_of(src))
        return {fabric.channels[o].dst for o in uplinks if after[o] - before[o] >= BURST_BYTES}

    return wait_for(carrying, "the writes to leave the leaf")


def paths_of(daemon, job):
    return [
        path for flow in daemon.job(job).flows if flow.src == PAIRS[job][0] for path in flow.paths
    ]


def test_only_true_paths_are_reported_and_incidents_say_what_hides_the_rest():
    with ExitStack() as stack:
        network = stack.enter_context(open_routed_network(leaf_spine(leaves=5, parallel_links=2)))
        for router in network.fabric.switches:
            network.run(["sysctl", "net.ipv4.icmp_ratelimit=1000"], router)
        odd_routers.hash_on_queue_pair(network, "l1")
        odd_routers.spray_writes(network, "l2", DSCP)
        odd_routers.balance_flowlets(network, "l3")
        odd_routers.tunnel(network, "l4", "h1")
        # As on many servers, the routing table prefers another interface to the NIC's.
        away = "link add mgmt0 up type veth peer mgmt1\nlink set mgmt1 up\n"
        away += f"route add {network.fabric.hosts['h3'].address} dev mgmt0\n"
        network.run(["ip", "-batch", "-"], "h0", stdin=away)

        default = "--probe-replies-per-host", Settings().probe_replies_per_host
        daemon = stack.enter_context(Daemon(network, "--forwarding", "hosts", *default))
        probers = {}
        for job, pair in PAIRS.items():
            daemon.submit(ring(job, " ".join(pair), steering="ports"))
            settings = read_settings({}, job=job, controller=daemon.address)
            prober = on_host(network, pair[0], partial(Prober, settings))
            probers[job] = stack.enter_context(closing(prober))
            assert prober.settled.wait(30)
        with ThreadPoolExecutor(len(PAIRS)) as threads:
            opening = threads.map(partial(open_queue_pairs, network), probers.values(), probers)
            numbers = dict(zip(PAIRS, opening, strict=True))

        def raised():
            return {each.kind: list(each.switches) for each in daemon.state().incidents}

        def is_settled():
            assert not any(paths_of(daemon, job) for job in ("sprayed", "flowlets", "tunnelled"))
            is_known = paths_of(daemon, "plain") and paths_of(daemon, "numbered")
            return is_known and len(raised().get("adaptive_routing", ())) == 2

        wait_for(is_settled, "the routers to be vetted", 90)
        assert raised() == {
            "queue_pair_hashing": ["l1"],
            "adaptive_routing": ["l2", "l3"],
            "overlay": ["l0", "l4"],
        }
        for job in ("plain", "numbered"):
            paths = paths_of(daemon, job)
            for port, number in numbers[job].items():
                own = [p for p in paths if port in (each.source_port for each in p.connections)]
                assert {path.nodes[2] for path in own} == spines_taken(network, job, port, number)
                assert len({tuple(path.ports) for path in own}) == 4
        # Only the two that met the overlay went amiss, so no router was asked beyond its limit.
        assert daemon.state().observation.probes_unanswered == 2
