import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS, open_network
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.topology.fabric import Fabric
from support.daemons import refused
from support.jobs import ring, ring_request
from support.lab import fat_tree, leaf_spine, link_between, pings
from support.live import links_down, path_of, rules_on, state_of, wait_for_alarm

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def network():
    with open_network(fat_tree(hosts_per_edge=1)) as network:
        yield network


@pytest.fixture
def daemon(network, request):
    with Daemon(network, name=request.node.name[-24:]) as daemon:
        daemon.submit(ring("gpt", "h0 h7"))
        yield daemon
    network.restore(*range(len(network.fabric.links)))


@pytest.mark.parametrize("failure", ["uplink", "downlink", "switch"])
def test_traffic_gets_round_a_failure_and_loses_nothing_on_its_repair(network, daemon, failure):
    nodes = path_of(daemon, "gpt", "h0")
    links = {
        "uplink": [link_between(network, *nodes[1:3])],
        "downlink": [link_between(network, *nodes[4:6])],
        "switch": [out // 2 for out in network.fabric.outgoing[nodes[3]]],
    }[failure]
    network.cut(*links)
    wait_for(lambda: path_of(daemon, "gpt", "h0") != nodes, "a new path")
    daemon.await_installed()
    assert list(links_down(daemon).values()) == ["down"] * len(links)
    with numbered_traffic(network, "h0", "h7", Pattern()) as tally:
        network.restore(*links)
        wait_for(lambda: not links_down(daemon), "the repair to be seen")
        daemon.await_installed()
    assert tally.lost == 0


@pytest.mark.slow
def test_a_flapping_link_is_left_out_while_it_is_up(network, daemon):
    ends = path_of(daemon, "gpt", "h0")[4:6]
    link = link_between(network, *ends)

    def becomes(*reasons):
        wait_for(lambda: links_down(daemon).get(frozenset(ends)) in reasons, str(reasons))

    for _ in range(4):
        network.cut(link)
        becomes("down")
        network.restore(link)
        becomes(None, "flapping")
    daemon.await_installed()
    with numbered_traffic(network, "h0", "h7", Pattern()) as tally:
        network.cut(link)
        becomes("down")
    assert tally.lost == 0


def test_rules_changed_by_hand_are_put_right_and_others_rules_are_left_alone(network, daemon):
    foreign = "cookie=0x7, priority=700,ip,nw_dst=192.0.2.1 actions=drop"
    before = rules_on(network, "e0-0")
    network.ofctl("e0-0", "add-flow", foreign)
    network.ofctl("e0-0", "add-flow", "cookie=0x686f636b65740001,priority=9,tcp,actions=drop")
    network.ofctl("e0-0", "mod-flows", "arp,arp_tpa=10.0.0.1,actions=drop")
    network.ofctl("e0-0", "del-flows", "ip,nw_dst=10.0.0.1")
    wait_for(lambda: rules_on(network, "e0-0") == sorted([*before, foreign]), "the repair")
    assert "1 rules that are not Hocket's" in wait_for_alarm(daemon, "e0-0")

    network.ofctl("e0-0", "del-groups")
    network.ofctl("e0-0", "del-flows", "cookie=0x7/-1")
    wait_for(lambda: len(rules_on(network, "e0-0")) == len(before), "the groups' rules")
    assert pings(network, "h0", "h7")


RELAY = """
import select, socket
with socket.create_server(("127.0.0.1", 6654)) as listener:
    print(flush=True)
    ends = listener.accept()[0], socket.create_connection(("127.0.0.1", 6653))
while data := (end := select.select(ends, [], [], 60)[0][0]).recv(65536):
    ends[end is ends[0]].sendall(data)
"""


@pytest.mark.slow
def test_a_switch_that_stops_reading_holds_up_no_repair_elsewhere(network, daemon):
    relay = network.spawn([sys.executable, "-c", RELAY], stdout=subprocess.PIPE)
    try:
        relay.stdout.readline()
        network.set_controllers(["127.0.0.1:6654"], ["e1-0"])
        wait_for(lambda: daemon.log_path.read_text().count("e1-0 connected") == 2, "the relay")
        relay.send_signal(signal.SIGSTOP)
        nodes = path_of(daemon, "gpt", "h0")
        network.cut(link_between(network, *nodes[4:6]))
        wait_for(lambda: path_of(daemon, "gpt", "h0") != nodes, "a new path")
        wait_for(lambda: daemon.job("gpt").installed, "its rules")
        with numbered_traffic(network, "h0", "h7", Pattern()) as tally:
            assert state_of(daemon).receipt.pending == "not confirmed by: e1-0"
        assert tally.lost == 0
    finally:
        relay.kill()
        relay.communicate()
        network.set_controllers([OPENFLOW_ADDRESS], ["e1-0"])
    daemon.await_installed()


@pytest.mark.slow
def test_a_full_table_midway_leaves_the_ingress_and_the_base_route_as_they_were(network, daemon):
    middles = ("a1-0", "a1-1")
    ingress = rules_on(network, "e1-0")
    for switch in middles:
        limit = f"flow_limit={len(rules_on(network, switch))}"
        table = ["--id=@table", "create", "Flow_Table", limit, "overflow_policy=refuse"]
        network.ovs.vsctl(
            "--", *table, "--", "set", "Bridge", network.names[switch], "flow_tables=0=@table"
        )
    try:
        with daemon.client() as stub:
            stub.SubmitJob(ring_request("late", "h2 h5"))
        assert "its table is full" in wait_for_alarm(daemon, "a1-")
        assert not daemon.job("late").installed
        assert rules_on(network, "e1-0") == ingress
        assert pings(network, "h2", "h5")
    finally:
        for switch in middles:
            network.ovs.vsctl("clear", "Bridge", network.names[switch], "flow_tables")


@pytest.mark.slow
def test_a_full_disk_refuses_new_jobs_and_still_repairs_links(network):
    disk = network.folder / "small-disk"
    disk.mkdir()
    script = f'mount -t tmpfs -o size=256k none {disk} && exec "$@"'
    daemon = Daemon(network, name="full-disk")
    daemon.store_path = disk / "hocket.db"
    spawn = network.spawn
    with pytest.MonkeyPatch.context() as patch:
        wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]
        patch.setattr(
            network, "spawn", lambda command, **options: spawn(wrapper + command, **options)
        )
        daemon.start_and_connect()
    try:
        daemon.submit(ring("gpt", "h0 h7"))
        accepted = ["gpt"]
        with refused("UNAVAILABLE", "disk is full"), daemon.client() as stub:
            for number in range(200):
                stub.SubmitJob(ring_request(f"filler{number}", "h2 h3"))
                accepted.append(f"filler{number}")
        assert [job.name for job in state_of(daemon).jobs] == accepted
        nodes = path_of(daemon, "gpt", "h0")
        network.cut(link_between(network, *nodes[4:6]))
        wait_for_alarm(daemon, "could not store")
        daemon.await_installed()
        assert pings(network, "h0", "h7")
    finally:
        daemon.kill()
        network.restore(*range(len(network.fabric.links)))


@pytest.mark.slow
def test_where_no_path_goes_up_then_down_that_is_reported_and_a_detour_needs_allowing():
    with open_network(leaf_spine(3, 2, 1)) as network:
        network.cut(link_between(network, "l0", "s0"), link_between(network, "l1", "s1"))
        for flags in ((), ("--detours",)):
            with Daemon(network, "--policy", "ecmp", *flags) as daemon:
                assert "from l1 to l0" in wait_for_alarm(daemon, "no up-then-down path")
                assert pings(network, "h0", "h1", wait_s=3) == bool(flags)


def test_swapped_cables_are_named_and_left_unused():
    declared = leaf_spine(2, 3, 1)
    links = list(declared.links)
    one, other = (declared.links_between(leaf, "s0")[0] for leaf in ("l0", "l1"))
    links[one] = replace(links[one], b_port=declared.links[other].b_port)
    links[other] = replace(links[other], b_port=declared.links[one].b_port)
    cabled = Fabric(declared.hosts, declared.switches, tuple(links))
    with open_network(cabled) as network, Daemon(network, fabric=declared) as daemon:
        wait_for(lambda: len(links_down(daemon)) == 2, "both links to be named")
        reason = links_down(daemon)[frozenset(("l0", "s0"))]
        assert reason in ("miswired: l0:2 leads to s0:2", "miswired: s0:1 leads to l1:2")
        daemon.submit(ring("gpt", "h0 h1"))
        assert "s0" not in path_of(daemon, "gpt", "h0")
        assert "output:2" not in "".join(rules_on(network, "l0"))
        time.sleep(0.2)
        assert pings(network, "h0", "h1")
