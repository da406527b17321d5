"""Host routes on real FRR, with the lines that operators are given."""

import json
from itertools import chain

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.peered import open_peered_network
from hocket.emulation.waiting import wait_for
from support.bgp_faults import (
    CUTS,
    TWO_PODS,
    admit_second_controller,
    routes_from,
    seconds_lost,
    with_hocket,
    without_hocket,
)
from support.jobs import ring
from support.lab import pings
from support.live import path_of

pytestmark = [getattr(pytest.mark, each) for each in ("lab", "frr", "gobgp", "alone", "slow")]


@pytest.fixture(scope="module")
def network():
    with open_peered_network(TWO_PODS) as network:
        yield network


@pytest.mark.etcd
def test_no_fault_loses_much_more_than_it_does_without_hocket(network):
    admit_second_controller(network)
    # A beacon that resolved by either of these would outlive its path.
    traps = ["ip route 0.0.0.0/0 blackhole", "ip route 198.0.0.0/8 blackhole"]
    network.configure("e0", [*traps, "ip nht resolve-via-default"])

    lost_s = seconds_lost(network, chain(without_hocket(network), with_hocket(network)))

    print(lost_s)
    for stage, seconds in lost_s.items():
        baselines = [lost_s[f"{cut} cut, with no Hocket"] for cut in CUTS if cut in stage]
        assert seconds <= max(baselines, default=0) + 0.3, lost_s


def test_the_fabrics_own_host_routes_stay_and_the_lines_can_be_undone(network):
    def peers(router):
        return json.loads(network.vtysh(router, "show bgp neighbors json"))

    def fabric_drops():
        listed = ((name, peer) for r in network.fabric.switches for name, peer in peers(r).items())
        return sum(peer["connectionsDropped"] for name, peer in listed if "192.0.2." not in name)

    host = network.fabric.hosts["h1"]
    summary = f"no aggregate-address {host.gateway}/31 summary-only"
    network.configure("e1", ["router bgp", "address-family ipv4 unicast", summary])
    with Daemon(network, "--forwarding", "bgp") as daemon:
        daemon.submit(ring("gpt", "h0 h1"))
        above = path_of(daemon, "gpt", "h0")[2]
        wait_for(lambda: routes_from(network, above) and routes_from(network, "e0"), "the routes")
        wait_for(lambda: "switch_limited/fabric" in {i.id for i in daemon.incidents()}, "the limit")
        heard = json.loads(network.vtysh("e0", f"show bgp ipv4 unicast {host.address}/32 json"))
        assert len(heard["paths"]) == 3  # Both switches above still announce it.
        assert not daemon.job("gpt").installed

    drops = fabric_drops()
    for router in network.fabric.switches:
        network.configure(router, network.lines.undo(router))
    for router in network.fabric.switches:
        left = network.vtysh(router, "show running-config")
        assert not [word for word in ("HOCKET", "198.18.", "192.0.2.") if word in left], left
    assert fabric_drops() == drops
    assert pings(network, "h0", "h1")
