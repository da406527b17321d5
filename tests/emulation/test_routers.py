"""The lab's FRR routers."""

import re
from contextlib import closing
from functools import partial

import pytest

from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.network import routed
from hocket.emulation.network.routed import open_routed_network
from hocket.emulation.trials.calibration import calibrate
from hocket.emulation.workloads.streams import Stream, dial_plainly
from hocket.topology.document import fabric_from_document, fabric_to_document
from hocket.topology.fabric import link_of
from support.lab import fat_tree, leaf_spine, link_between, pings, unreachable_pairs

PARTLY_ADDRESSED = {
    "hosts": [
        {"name": "h0", "address": "172.16.0.1/31", "gateway": "172.16.0.0"},
        {"name": "h1", "address": "172.17.0.7/24", "gateway": "172.17.0.1"},
        {"name": "h2", "address": "172.17.0.8/24", "gateway": "172.17.0.1"},
        {"name": "h3", "address": "10.254.0.1/24", "addresses": ["172.20.0.1/32"]},
    ],
    "switches": [{"name": "l0", "loopback": "10.255.0.1"}],
    "link_rate": "10Mbps",
    "links": [
        *(["h0", "l0"], ["h1", "l1"], ["h2", "l1"], ["h3", "l2"], ["l1", "l2"], ["l1", "l2"]),
        {"between": ["l0", "l1"], "addresses": ["10.0.0.0/31", "10.0.0.1/31"]},
    ],
}


def on_routers(test):
    return pytest.mark.lab(pytest.mark.frr(test))


@pytest.mark.parametrize(
    "fabric", [fat_tree(), leaf_spine(dual_tor=True), fabric_from_document(PARTLY_ADDRESSED)]
)
def test_the_addresses_given_make_a_valid_routed_fabric_that_lacks_no_more(fabric):
    document = fabric_to_document(with_routed_addresses(fabric))
    again = fabric_from_document(document)
    assert again.is_routed
    assert set(again.switch_by_address.values()) == set(fabric.switches)
    assert fabric_to_document(with_routed_addresses(again)) == document


@on_routers
def test_a_routed_fabric_keeps_its_addresses_and_its_routers_answer_from_them():
    fabric = fabric_from_document(PARTLY_ADDRESSED)
    with open_routed_network(fabric) as network:
        assert network.fabric.hosts == fabric.hosts
        assert unreachable_pairs(network) == []
        network.run(["ping", "-c", 1, "172.20.0.1"], "h0")

        def answers(ttl):
            ping = ["ping", "-n", "-c", 1, "-W", 1, "-t", ttl, "172.20.0.1"]
            return re.findall(r"From (\S+)", network.run(ping, "h0", check=False).stdout)

        # The links to l2 were given no addresses, so they are unnumbered.
        loopback = network.fabric.switches["l2"].loopback
        assert [answers(1), answers(2), answers(3)] == [["172.16.0.0"], ["10.0.0.1"], [loopback]]


@on_routers
def test_bgp_follows_cut_links_and_never_turns_a_path_upwards_again():
    with open_routed_network(leaf_spine(3, 2, 1)) as network:
        first, second = link_between(network, "l0", "s0"), link_between(network, "l1", "s1")
        network.cut(first, second)
        network.await_routes()
        assert pings(network, "h0", "h2")
        assert not pings(network, "h0", "h1", wait_s=1)
        network.restore(first, second)
        network.await_routes()
        assert pings(network, "h0", "h1")


@on_routers
@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize("wiring", ["dual_tor", "dual_plane"])
def test_a_nic_with_two_ports_is_routed_over_both(wiring):
    with open_routed_network(leaf_spine(spines=1, **{wiring: True})) as network:
        fabric = network.fabric
        assert calibrate(network, fabric, fabric.hosts).free_share > 0.8
        for port, channel in enumerate(fabric.outgoing["h0"]):
            network.cut(link_of(channel))
            network.await_routes()
            if wiring == "dual_tor":
                assert pings(network, "h0", "h2")
            else:
                # Planes share no link, so only the other port's plane still leads to h0.
                assert not pings(network, "h2", "h0", wait_s=1, port=port)
                assert pings(network, "h2", "h0", port=1 - port)
            network.restore(link_of(channel))
        network.await_routes()
        assert unreachable_pairs(network) == []


@on_routers
@pytest.mark.slow
def test_hashing_spreads_connections_over_all_cores_with_or_without_seeds(monkeypatch, tmp_path):
    with open_routed_network(fat_tree(hosts_per_edge=1)) as network:
        fabric = network.fabric
        cores = [name for name in fabric.switches if fabric.tiers[name] == 3]
        downlinks = [fabric.outgoing[core][-1] for core in cores]

        def shares():
            before = network.sent_bytes()
            for _ in range(4):
                with closing(Stream(network, "h0", "h7", partial(dial_plainly, connections=100))):
                    pass
            after = network.sent_bytes()
            sent = [after[channel] - before[channel] for channel in downlinks]
            return [count / sum(sent) for count in sent]

        assert min(shares()) > 0.15
        monkeypatch.setattr(routed, "_HASH_SEED", tmp_path / "absent")
        for router in fabric.switches:
            network.set_hash_seed(router, 1)
        assert min(shares()) > 0.15
