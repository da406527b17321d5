"""Hybrid forwarding on real BGP and Open vSwitch."""

import json
import time
from contextlib import ExitStack

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS
from hocket.emulation.network.hybrid import open_hybrid_network
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.topology.document import fabric_to_document
from support.commands import HOCKET
from support.jobs import ring
from support.lab import leaf_spine, link_between, pings
from support.live import (
    in_place_of_the_daemon,
    links_down,
    path_of,
    rules_on,
    state_of,
    training,
    wait_for_alarm,
)

pytestmark = [pytest.mark.lab, pytest.mark.frr, pytest.mark.alone, pytest.mark.slow]

HYBRID = ("--forwarding", "hybrid", "--link-settle", 4)
THEIRS = "cookie=0x7, priority=700,ip,nw_dst=192.0.2.1 actions=drop"
OTHER_SPINE = {"s0": "s1", "s1": "s0"}


@pytest.fixture(scope="module")
def network():
    with open_hybrid_network(leaf_spine(leaves=3)) as network:
        yield network


def dropped_sessions(network):
    return {
        frozenset((router, network.fabric.switch_by_address[peer]))
        for router in network.fabric.switches
        for peer, state in json.loads(network.vtysh(router, "show bgp neighbors json")).items()
        if state["connectionsDropped"] or state["bgpState"] != "Established"
    }


def spine_in_use(network):
    """The spine that carries h0's job, by the ports' counters."""
    before = network.sent_bytes()

    def busy():
        after = network.sent_bytes()
        uplinks = {spine: 2 * link_between(network, "l0", spine) for spine in OTHER_SPINE}
        return [spine for spine, out in uplinks.items() if after[out] - before[out] > 100_000]

    (spine,) = wait_for(busy, "the job's traffic")
    return spine


def tables(network):
    return {
        switch: (rules_on(network, switch), network.ofctl(switch, "dump-groups").count("group_id"))
        for switch in network.fabric.switches
    }


def test_a_rollout_and_its_undoing_cost_bgp_and_other_traffic_nothing(network):
    network.ofctl("l0", "add-flow", THEIRS)
    untouched, job = tables(network), ring("gpt", "h0 h2")
    daemon = Daemon(network, *HYBRID)
    with ExitStack() as stack:
        afar = stack.enter_context(numbered_traffic(network, "h3", "h5", Pattern()))
        stack.enter_context(training(network, job))
        with (
            numbered_traffic(network, "h1", "h4", Pattern()) as beside,
            numbered_traffic(network, "h0", "h2", Pattern(period_s=0.02)) as pinned,
        ):
            stack.enter_context(daemon)
            daemon.submit(job)
            first = path_of(daemon, "gpt", "h0")[2]
            assert spine_in_use(network) == first
            assert not state_of(daemon).alarms
            reply = network.run(["ping", "-c", 1, network.fabric.hosts["h2"].address], "h0")
            assert "ttl=61" in reply.stdout

            for spine in (first, OTHER_SPINE[first]):
                network.run([*HOCKET, "drain", spine, "--controller", daemon.address])
                daemon.await_installed()
                assert spine_in_use(network) == OTHER_SPINE[spine]
                network.run([*HOCKET, "undrain", spine, "--controller", daemon.address])
            daemon.await_installed()
            spine, pins = path_of(daemon, "gpt", "h0")[2], tables(network)
            daemon.kill()
            daemon.start_and_connect()
            assert tables(network) == pins
            assert not any(each.rules_written > 1 for each in state_of(daemon).switches)
        assert (beside.lost, pinned.lost) == (0, 0)
        assert dropped_sessions(network) == set()

        # With no controller, the pin at l0 falls through to the routing at once.
        daemon.kill()
        network.cut(cut := link_between(network, "l0", spine))
        with numbered_traffic(network, "h0", "h2", Pattern(period_s=0.02)) as pinned:
            assert rules_on(network, "l0", "priority=1000")
            daemon.start_and_connect()
            assert spine_in_use(network) == OTHER_SPINE[spine]
            network.restore(cut)
            time.sleep(1)
            assert links_down(daemon)
            wait_for(lambda: not links_down(daemon), "the link to settle")
            network.await_routes()

            daemon.kill()
            code, output, _ = in_place_of_the_daemon(network, "remove-rules", daemon.fabric_path)
            assert (code, output.split()[-2:]) == (0, ["5", "switches"])
            assert tables(network) == untouched
            spine_in_use(network)
    assert afar.sent > 1000
    assert afar.lost == 0
    assert dropped_sessions(network) == {frozenset(("l0", spine))}
    network.ofctl("l0", "del-flows", "cookie=0x7/-1")


def test_a_pin_into_a_failure_further_on_expires_without_the_controller(network):
    with Daemon(network, *HYBRID, "--pin-lease", 3, name="lease") as daemon:
        daemon.submit(ring("gpt", "h0 h2"))
        spine, pins = path_of(daemon, "gpt", "h0")[2], rules_on(network, "l0")
        time.sleep(4)
        assert rules_on(network, "l0") == pins
        assert [each.rules_written for each in state_of(daemon).switches if each.name == "l0"] == [
            2
        ]
    network.cut(cut := link_between(network, spine, "l1"))
    wait_for(lambda: rules_on(network, "l0") == ["priority=0 actions=NORMAL"], "expiry", 5)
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
        daemon.await_installed()
        assert path_of(daemon, "gpt", "h0")[2] == OTHER_SPINE[spine]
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
