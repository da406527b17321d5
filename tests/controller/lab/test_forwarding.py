import random
import re
import sys
import time

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS, open_network
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.topology.fabric import link_of
from hocket.topology.paths import Paths
from support.fabrics import generated
from support.jobs import ring
from support.lab import fat_tree, leaf_spine, link_between, pings, unreachable_pairs
from support.live import links_down, state_of

pytestmark = pytest.mark.lab

ASK_FOR_NOBODY = """
import socket, sys
request = bytes.fromhex("ff" * 6 + "020000000009" "0806" "0001080006040001" "020000000009")
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
    raw.bind((sys.argv[1], 0))
    raw.send(request + socket.inet_aton("10.0.0.1") + bytes(6) + socket.inet_aton(sys.argv[2]))
"""


def arp_frames(network):
    listings = (network.ofctl(switch, "dump-flows", "arp") for switch in network.fabric.switches)
    return sum(int(count) for text in listings for count in re.findall(r"n_packets=(\d+)", text))


def test_switches_join_in_any_order_and_arp_needs_neither_flooding_nor_a_controller():
    with open_network(fat_tree(hosts_per_edge=1)) as network:
        network.set_controllers(["127.0.0.1:6699"])
        daemon = Daemon(network, "--policy", "ecmp")
        daemon.start(wait=False)
        for switch in random.Random(1).sample(list(network.fabric.switches), 20):
            network.set_controllers([OPENFLOW_ADDRESS], [switch])
            time.sleep(0.1)
        daemon.await_installed()
        daemon.kill()

        for target in (network.fabric.hosts["h7"].address, "10.0.7.99"):
            network.run(
                [sys.executable, "-c", ASK_FOR_NOBODY, network.interface("h0"), target], "h0"
            )
        # Five switches on the way there, and five for the reply.
        wait_for(lambda: arp_frames(network) >= 10, "the counters")
        time.sleep(1)
        assert arp_frames(network) == 10
        assert unreachable_pairs(network) == []


def carried_by_uplinks(network, src, dst, port):
    """The links from switch to switch that RoCE datagrams from this port cross."""
    before = network.sent_bytes()
    with numbered_traffic(network, src, dst, Pattern(5, 0.02, 4000, port)) as tally:
        time.sleep(0.1)
    assert (tally.lost, tally.reordered) == (0, 0)
    grown = {c for c, sent in network.sent_bytes().items() if sent - before[c] >= tally.sent * 4000}
    return {c for c in grown if network.fabric.channels[c].dst in network.fabric.switches}


def test_a_roce_source_port_picks_its_path_with_no_rule_for_the_job():
    fabric = fat_tree(hosts_per_edge=1)
    with open_network(fabric) as network, Daemon(network, "--max-paths", 4):
        taken = [carried_by_uplinks(network, "h0", "h7", 0xF000 + digits) for digits in range(4)]
    paths = [set(path[1:-1]) for path in Paths(fabric).between("h0", "h7")]
    assert sorted(map(sorted, taken)) == sorted(map(sorted, paths))


SPRAY = """
import socket, sys, time
for port in range(49152, 49152 + 200):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind(("", port))
        sender.sendto(bytes(1000), (sys.argv[1], 4791))
    time.sleep(0.002)
"""


def test_the_base_layer_spreads_one_pairs_roce_over_every_core_by_its_source_ports():
    fabric = fat_tree(hosts_per_edge=1)
    into_cores = [path[2] for path in Paths(fabric).between("h0", "h7")]

    def datagrams():
        before = network.sent_bytes()
        network.run([sys.executable, "-c", SPRAY, fabric.hosts["h7"].address], "h0")

        def counted():
            after = network.sent_bytes()
            counts = [(after[channel] - before[channel]) // 1042 for channel in into_cores]
            return sum(counts) >= 200 and counts

        return wait_for(counted, "all the datagrams to reach the cores")

    with open_network(fabric) as network:
        with Daemon(network, "--policy", "ecmp"):
            assert pings(network, "h0", "h7")
            assert min(datagrams()) >= 25
        # With no controller, the switch itself leaves out an uplink that is cut.
        network.cut(link_between(network, "e0-0", "a0-0"))
        wait_for(lambda: "LINK_DOWN" in network.ofctl("e0-0", "dump-ports-desc"), "the cut")
        assert sorted(count > 50 for count in datagrams()) == [False, False, True, True]


@pytest.mark.parametrize("kind", ["dual_tor", "dual_plane"])
def test_nics_with_two_ports_reach_each_other(kind):
    fabric = generated("leaf-spine", leaves=2, spines=1, hosts_per_leaf=2, **{kind: True})
    with open_network(fabric) as network, Daemon(network) as daemon:
        assert unreachable_pairs(network) == []
        first, *_, last = fabric.hosts
        daemon.submit(ring("gpt", f"{first} {last}"))
        assert daemon.job("gpt").installed
        if kind == "dual_tor":
            network.cut(link_of(fabric.outgoing[last][0]))
            wait_for(lambda: links_down(daemon), "the cut to be seen")
            daemon.await_installed()
        assert unreachable_pairs(network) == []
        kinds = [incident.kind for incident in state_of(daemon).incidents]
        assert kinds == ["link_down"] * (kind == "dual_tor")


def test_a_stock_roce_sender_is_pinned_by_address_or_split_by_port_range():
    fabric = leaf_spine(uplink_rate=5e6)
    with open_network(fabric) as network, Daemon(network, "--max-paths", 2) as daemon:
        assert pings(network, "h0", "h2")
        for steering, connections, spines in (("address", 1, 1), ("port-ranges", 16, 2)):
            daemon.submit(ring(steering, "h0 h2", steering=steering, connections=connections))
            (flow,) = (flow for flow in daemon.job(steering).flows if flow.src == "h0")
            planned = {path.nodes[2] for path in flow.paths}
            taken = {
                fabric.channels[min(carried_by_uplinks(network, "h0", "h2", port))].dst
                for port in (49152, 49152 + 16)
            }
            assert len(planned) == spines
            assert taken == planned
            daemon.finish(steering)
