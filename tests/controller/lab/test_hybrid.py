"""Hybrid forwarding on real BGP and Open vSwitch."""

import json
import time

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS
from hocket.emulation.network.hybrid import open_hybrid_network
from hocket.emulation.waiting import wait_for
from hocket.topology.document import fabric_to_document
from support.jobs import ring
from support.lab import leaf_spine, link_between, pings
from support.live import (
    in_place_of_the_daemon,
    links_down,
    path_of,
    rules_on,
    wait_for_alarm,
)
from support.rollout import HYBRID, OTHER_SPINE, roll_out, with_hocket

pytestmark = [pytest.mark.lab, pytest.mark.frr, pytest.mark.alone, pytest.mark.slow]

THEIRS = "cookie=0x7, priority=700,ip,nw_dst=192.0.2.1 actions=drop"


@pytest.fixture(scope="module")
def network():
    with open_hybrid_network(leaf_spine(leaves=3)) as network:
        yield network


def test_a_rollout_and_its_undoing_cost_bgp_and_other_traffic_nothing(network):
    network.ofctl("l0", "add-flow", THEIRS)
    stages, tallies = roll_out(network, with_hocket)
    assert all(tally.received > 1000 for tally in tallies.values())
    # Any stream that is hashed onto a failing link loses some, with or without Hocket.
    spared_by = {"cut": ["afar"], "session shut": ["beside"], "kill -9 and cut": ["afar"]}
    for name, (lost, sessions_dropped) in stages.items():
        assert sessions_dropped == (name in spared_by), name
        assert not any(lost[stream] for stream in spared_by.get(name, lost)), (name, lost)


def test_a_pin_into_a_failure_further_on_expires_without_the_controller(network):
    with Daemon(network, *HYBRID, "--pin-lease", 3, name="lease") as daemon:
        daemon.submit(ring("gpt", "h0 h2"))
        spine, pins = path_of(daemon, "gpt", "h0")[2], rules_on(network, "l0")
        assert rules_on(network, "l0", "hard_timeout=3, send_flow_rem priority=1000")
        time.sleep(4)
        wait_for(lambda: rules_on(network, "l0") == pins, "the pins to outlast their first lease")
    network.cut(cut := link_between(network, spine, "l1"))
    wait_for(lambda: not rules_on(network, "l0", "hard_timeout"), "expiry")
    network.await_routes()
    assert pings(network, "h0", "h2")
    network.restore(cut)


def test_a_pin_follows_its_next_hops_mac_and_leaves_a_router_that_stops_answering(network):
    network.await_routes()
    with Daemon(network, *HYBRID, name="arp") as daemon:
        daemon.submit(ring("gpt", "h0 h2"))
        spine = path_of(daemon, "gpt", "h0")[2]
        port = network.fabric.links[link_between(network, "l0", spine)].b_port
        change = ["ip", "link", "set", network.routed_interface(spine, port)]
        network.run([*change, "address", mac := "06:11:22:33:44:55"], spine)
        wait_for(lambda: mac in network.ofctl("l0", "dump-groups"), "the new MAC address")
        network.run([*change, "arp", "off"], spine)
        wait_for(lambda: frozenset(("l0", spine)) in links_down(daemon), "the silence to be seen")
        wait_for(lambda: path_of(daemon, "gpt", "h0")[2] == OTHER_SPINE[spine], "a new path")
        network.run([*change, "arp", "on"], spine)


def test_openflow_leaves_a_switch_that_routes_alone(network):
    daemon = Daemon(network, name="owning", fabric=leaf_spine(leaves=3))
    network.set_controllers(["127.0.0.1:1"])
    daemon.start(wait=False)
    wait_for(lambda: daemon._is_installed(0) is not None, "the controller")
    network.set_controllers([OPENFLOW_ADDRESS])
    assert "hands packets to its own forwarding" in wait_for_alarm(daemon, "(l0) looks routed")
    daemon.kill()
    assert not rules_on(network, "l0", "priority=100,")


def test_discovery_from_the_switches_reproduces_the_fabric(network):
    hosts, found = network.folder / "hosts.json", network.folder / "found.json"
    hosts.write_text(json.dumps({"hosts": fabric_to_document(network.fabric)["hosts"]}))
    command = ("fabric", "discover", "--wait", 3)
    code, _, said = in_place_of_the_daemon(network, *command, hosts, "-o", found)
    assert code == 0, said
    assert "Rates cannot be seen, and 12 links have none" in said
    written, true = json.loads(found.read_text()), fabric_to_document(network.fabric)
    assert written["switches"] == [{"name": s["name"], "dpid": s["dpid"]} for s in true["switches"]]

    def cables(document):
        return {frozenset(zip(c["between"], c["ports"], strict=True)) for c in document["links"]}

    assert cables(written) == cables(true)
    assert not rules_on(network, "l0", "priority=65000")
