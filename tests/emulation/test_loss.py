"""Lossy links, and ports with their operator's names, on each kind of switch."""

import json
import sys
from dataclasses import replace

import pytest

from hocket.emulation.network.pins import pinned
from hocket.emulation.trials.ways import switching_for
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.topology.fabric import reversed_path
from hocket.topology.paths import Paths
from support.lab import leaf_spine, link_between, pings

pytestmark = [pytest.mark.lab, pytest.mark.frr]

# With this option, the kernel tells a sender of every packet that its own host drops.
SEND_OR_FAIL = """
import socket, sys
sender = socket.socket(type=socket.SOCK_DGRAM)
sender.setsockopt(socket.IPPROTO_IP, 11, 1)
for _ in range(50):
    sender.sendto(b"x", (sys.argv[1], 9))
"""


def with_port_names(fabric):
    links = (
        replace(k, a_port_name=f"swp{k.a_port}", b_port_name=f"swp{k.b_port}") for k in fabric.links
    )
    return replace(fabric, links=tuple(links))


def lost_share(network, src, dst):
    with numbered_traffic(network, src, dst, Pattern(burst=10)) as tally:
        network.run(["sleep", 0.5])
    return tally.lost / tally.sent


@pytest.mark.parametrize(
    "way", ["observe", "openflow", pytest.param("hybrid", marks=pytest.mark.slow)]
)
def test_a_lossy_link_drops_its_share_both_ways_and_tells_nobody(way):
    fabric = with_port_names(leaf_spine(spines=1, hosts_per_leaf=1))
    with switching_for(way).open(fabric, False) as network:
        path = next(iter(Paths(network.fabric).between("h0", "h1")))
        access, uplink = link_between(network, "h0", "l0"), link_between(network, "l0", "s0")
        with pinned(network, [path, reversed_path(path)]):
            network.set_losses({uplink: 0.2})
            assert lost_share(network, "h0", "h1") == pytest.approx(0.2, abs=0.07)
            network.set_losses({uplink: 0, access: 0.5})
            assert lost_share(network, "h1", "h0") == pytest.approx(0.5, abs=0.08)

            network.set_losses({uplink: 1, access: 1})
            network.run(
                [sys.executable, "-c", SEND_OR_FAIL, network.fabric.hosts["h1"].address], "h0"
            )
            assert not pings(network, "h0", "h1", wait_s=0.3)
            if way != "openflow":
                spine = network.fabric.switches["s0"].loopback
                network.run(["ping", "-c", 1, "-W", 2, spine], "l0")
                listing = json.loads(network.run(["ip", "-s", "-j", "link"], "l0").stdout)
                ports = {each["ifname"]: each["stats64"]["rx"]["dropped"] for each in listing}
                assert {"swp1", "swp2"} <= ports.keys()
                assert way == "hybrid" or not any(ports.values())

            network.set_losses({uplink: 0, access: 0})
            assert pings(network, "h0", "h1")
