"""Fabrics found from traces, and compared with the file in use."""

from dataclasses import replace
from random import Random

import networkx as nx
import pytest

from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.network.routed import open_routed_network
from hocket.formats.errors import InputError
from hocket.topology.discovery.result import result_of
from hocket.topology.discovery.seen import Discovery, SeenLink, SeenSwitch, read_declared
from hocket.topology.discovery.traces import Trace, discover_from_traces
from hocket.topology.document import fabric_from_document, load_fabric
from support.commands import HOCKET, hocket
from support.lab import fat_tree, leaf_spine
from support.route_traces import declare, model_traces

SHAPES = {
    "fat-tree": fat_tree(),
    "two leaves": leaf_spine(),
    "parallel links": leaf_spine(leaves=3, parallel_links=2),
    "uneven": fat_tree(missing=[["e0-0", "a0-1"]]),
    "dual ToR": leaf_spine(dual_tor=True),
}


def wired_alike(found, true):
    """Whether they differ in nothing but the switches' names."""

    def graph(fabric):
        wiring = nx.MultiGraph([(link.a, link.b) for link in fabric.links])
        nx.set_node_attributes(wiring, {host: host for host in fabric.hosts}, "host")
        return wiring

    return nx.vf2pp_is_isomorphic(graph(found), graph(true), "host", default_label="")


@pytest.mark.parametrize(
    ("shape", "numbered", "by_loopback"),
    [
        *((shape, True, False) for shape in SHAPES),
        *((shape, False, False) for shape in SHAPES if "parallel" not in shape),
        ("fat-tree", False, True),
    ],
)
def test_traces_give_the_wiring_from_a_list_of_hosts_alone(tmp_path, shape, numbered, by_loopback):
    fabric = with_routed_addresses(SHAPES[shape], numbered)
    declared = declare(tmp_path, fabric, "hosts")
    seen = discover_from_traces(model_traces(fabric, declared, by_loopback))
    document, differences, notes = result_of(seen, declared)
    assert differences is None
    assert "Rates cannot be seen" in notes[-1]
    assert not any({"rate", "ports"} & link.keys() for link in document["links"])
    assert wired_alike(fabric_from_document(document | {"link_rate": 1e9}), fabric)
    assert result_of(seen, declare(tmp_path, fabric)).differences == []


def test_leaves_that_share_a_gateways_address_are_told_apart(tmp_path):
    fabric = with_routed_addresses(leaf_spine(leaves=3))
    hosts = {n: replace(h, gateway="10.1.9.9", prefix_length=16) for n, h in fabric.hosts.items()}
    fabric = replace(fabric, hosts=hosts)
    declared = declare(tmp_path, fabric)
    assert (
        result_of(discover_from_traces(model_traces(fabric, declared)), declared).differences == []
    )


def test_silent_hops_invent_nothing_and_are_counted(tmp_path):
    fabric, rng = with_routed_addresses(fat_tree()), Random(1)
    declared = declare(tmp_path, fabric)
    traces = [
        Trace(src=t.src, dst=t.dst, routers=[r if rng.random() < 0.8 else None for r in t.routers])
        for t in model_traces(fabric, declared)
    ]
    _, differences, notes = result_of(discover_from_traces(traces), declared)
    assert differences == []
    assert any("did not answer" in note for note in notes)


@pytest.mark.parametrize("by_loopback", [False, True])
def test_too_few_traces_ask_for_more_and_enough_do_not(tmp_path, by_loopback):
    fabric = with_routed_addresses(fat_tree())
    declared = declare(tmp_path, fabric)
    for count, is_enough in ((3, False), (64, True)):
        traces = model_traces(fabric, declared, by_loopback, count)
        notes = discover_from_traces(traces).notes
        assert any("trace more" in note for note in notes) != is_enough


def test_swapped_cables_are_differences_and_keep_no_rate(tmp_path):
    fabric = leaf_spine(hosts_per_leaf=1)
    switches = {name: SeenSwitch(dpid=each.dpid) for name, each in fabric.switches.items()}
    links = [SeenLink(each.a, each.b, each.a_port, each.b_port) for each in fabric.links]
    links[2:4] = SeenLink("l0", "s0", 3, 1), SeenLink("l0", "s1", 2, 1)
    document, differences, _ = result_of(Discovery(switches, links, []), declare(tmp_path, fabric))
    assert differences == [
        "not seen: link l0:2 - s0:1",
        "not seen: link l0:3 - s1:1",
        "not in the file: link l0:3 - s0:1",
        "not in the file: link l0:2 - s1:1",
    ]
    assert ["rate" in link for link in document["links"]] == [True, True, False, False, True, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{kind: fat-tree, k: 4}", "list the `hosts`"), ("hosts: [h0]", "give 'h0' its `address`")],
)
def test_no_address_is_probed_that_the_file_does_not_give(tmp_path, text, cause):
    (path := tmp_path / "hosts.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_declared(path)


@pytest.mark.lab
@pytest.mark.frr
@pytest.mark.slow
def test_probes_from_the_labs_hosts_reproduce_its_fabric(tmp_path):
    with open_routed_network(fat_tree(hosts_per_edge=1)) as network:
        fabric = network.fabric
        network.limit_icmp(10_000)
        declare(tmp_path, fabric, "hosts")
        in_use, found = tmp_path / "in-use.json", tmp_path / "found.yaml"
        traces = [tmp_path / f"{host}.json" for host in fabric.hosts]
        for host, path in zip(fabric.hosts, traces, strict=True):
            probe = ["fabric", "probe", in_use, "--probes-per-second", 1000, "--traces", 42]
            network.run([*HOCKET, *probe, "-o", path], host)
    done = hocket("fabric", "discover", in_use, *traces, "--link-rate", "10Mbps", "-o", found)
    assert done.returncode == 0, done.stderr
    assert wired_alike(load_fabric(found), fabric)

    declare(tmp_path, fabric)
    assert hocket("fabric", "discover", in_use, *traces, "-o", found).returncode == 0
    assert len(load_fabric(found).links) == len(fabric.links)
    declare(tmp_path, replace(fabric, links=fabric.links[:-1]))
    done = hocket("fabric", "discover", in_use, *traces)
    assert (done.returncode, done.stderr.count("not in the file: link")) == (1, 1)
