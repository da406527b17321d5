import random
import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from hocket.formats.errors import FieldError, InputError
from hocket.topology.document import fabric_from_document, read_fabric
from hocket.topology.inspection import faults_of, warnings_of
from hocket.topology.naming import resolve_hosts, resolve_nics
from hocket.topology.paths import Paths
from hocket.topology.readers.survey import Reading, Supplement
from hocket.topology.writers import WRITERS
from support.fabrics import generated

CASES = Path(__file__).parent / "cases"
ROUTED = {
    "hosts": [
        {"name": "a", "address": "10.1.0.1/31", "gateway": "10.1.0.0", "addresses": ["10.9.0.1"]},
        {"name": "b", "address": "10.2.0.7/24", "server": "box"},
        {"name": "b-front", "address": "10.3.0.7/24", "server": "box", "role": "front-end"},
    ],
    "servers": [{"name": "box", "gpus": 4, "gpu": "H100-80", "interconnect_rate": "3600G"}],
    "switches": [{"name": "t", "loopback": "10.255.0.2", "addresses": ["10.2.0.1/24"]}],
    "link_rate": "400G",
    "links": [
        ["a", "s"],
        ["b", "t"],
        ["b-front", "t"],
        {"between": ["s", "t"], "addresses": ["10.0.0.0/31", "10.0.0.1/31"]},
    ],
}


def rails(**more):
    shape = {"leaves": 4, "spines": 2, "hosts_per_leaf": 2, "rails": 2}
    return generated("leaf-spine", **shape | more)


def counts(fabric):
    return len(fabric.hosts), len(fabric.switches), len(fabric.links)


@pytest.fixture
def read(tmp_path):
    def read(text, name="fabric", **given):
        (tmp_path / name).write_text(text)
        return read_fabric(tmp_path / name, Supplement(**given))

    return read


@pytest.mark.parametrize(
    ("gpus", "rank_hosts", "first_nics"),
    [
        (None, ("h0", "h1"), ("h0",)),
        (4, ("h0", "h0", "h1", "h1"), ("h0",)),
        (1, ("h0",), ("h0", "h1")),
    ],
)
def test_gpus_share_or_divide_their_servers_nics(gpus, rank_hosts, first_nics):
    server = rails(gpus_per_server=gpus).servers["server0"]
    assert (server.rank_hosts, server.nics_of(0)) == (rank_hosts, first_nics)


def test_storage_has_no_gpus_and_moves_no_other_link():
    plain, stored = rails(), rails(storage_hosts=3)
    assert stored.storage == ("storage0", "storage1", "storage2")
    assert stored.servers == plain.servers
    assert stored.links[: len(plain.links)] == plain.links


def test_names_and_ranges_keep_their_order():
    fabric = rails(gpus_per_server=1)
    assert resolve_hosts(fabric, "server[3,0-1]") == ("h6", "h0", "h2")
    assert resolve_hosts(fabric, ["h[5-6]", "server0"]) == ("h5", "h6", "h0")
    assert resolve_nics(fabric, "server1,h2") == ("h2", "h3")
    with pytest.raises(FieldError, match=r"\[1\]: .* 'sever1'; did you mean 'server1'"):
        resolve_hosts(fabric, ["h0", "sever1"])


def test_a_fast_front_end_is_told_from_unjoined_rails():
    speeds = {"r0": "200G", "r1": "200G", "r2": "200G", "x": "400G"}
    fabric = fabric_from_document(
        {
            "hosts": [{"name": f"{n}{net}", "server": n} for n in "ab" for net in speeds] + ["log"],
            "links": [[f"{n}{net}", net, rate] for n in "ab" for net, rate in speeds.items()]
            + [["log", "x", "400G"]],
        }
    )
    assert list(fabric.servers) == ["a", "b"]
    assert (fabric.servers["a"].gpus, fabric.servers["a"].other_nics) == (3, ("ax",))
    assert fabric.networks_of("ar1") == fabric.networks_of("br1") != fabric.networks_of("br2")
    assert not faults_of(fabric)
    assert fabric.with_rates({0: 1e9, 4: 1e9}).servers == fabric.servers


@pytest.mark.parametrize(("form", "far"), [("dual_tor", 8), ("dual_plane", 4)])
def test_a_two_port_nic_has_paths_over_either_port_and_survives_losing_one(form, far):
    fabric = rails(**{form: True})
    assert not faults_of(fabric)
    assert [len(list(Paths(fabric).between("h0", dst))) for dst in ("h2", "h4")] == [2, far]
    one, other = (fabric.links_between("h0", edge)[0] for edge in fabric.edges_of("h0"))
    [left] = Paths(fabric.with_down([one])).between("h2", "h0")
    assert fabric.nodes_of(left) == ["h2", "l0b", "h0"]
    assert not Paths(fabric.with_down([one, other])).connected("h2", "h0")


def walks(fabric, path, dst, climbing):
    """Every way on that goes up and then down, found by brute force."""
    here = fabric.channels[path[-1]].dst
    if here in fabric.hosts:
        yield from [path] * (here == dst)
        return
    for out in filter(fabric.is_up, fabric.outgoing[here]):
        up = fabric.heights[fabric.channels[out].dst] > fabric.heights[here]
        if climbing or not up:
            yield from walks(fabric, (*path, out), dst, up)


@pytest.mark.parametrize("seed", range(12))
def test_two_port_paths_are_the_shortest_whatever_is_down(seed):
    draw = random.Random(seed)
    fabric = rails(**{draw.choice(["dual_tor", "dual_plane"]): True})
    fabric = fabric.with_down(draw.sample(range(len(fabric.links)), 8))
    paths = Paths(fabric)
    for (i, src), (j, dst) in permutations(enumerate(fabric.hosts), 2):
        ports = filter(fabric.is_up, fabric.outgoing[src])
        every = [path for out in ports for path in walks(fabric, (out,), dst, True)]
        least = min(map(len, every), default=-1)
        assert set(paths.between(src, dst)) == {path for path in every if len(path) == least}
        assert all(paths.allows(path) == (len(path) == least) for path in every)
        assert paths.hops_between(np.array([i]), np.array([j])) == [least]


def test_the_tables_do_not_grow_with_the_two_port_nics():
    few, many = (Paths(rails(dual_tor=True, hosts_per_leaf=n)).tables.hops for n in (2, 64))
    assert few.shape == many.shape


def test_unjoined_rails_are_good_until_two_groups_of_servers_share_none():
    assert not faults_of(rails(leaves=2, spines=0))
    assert "No network joins server0 and server2" in faults_of(rails(spines=0))[0]
    assert not faults_of(read_fabric(CASES / "simai-dual-plane.txt").fabric)


def test_simai_gives_the_inside_of_servers_and_one_nic_for_two_links():
    fabric = read_fabric(CASES / "simai-dual-tor.txt").fabric
    server = fabric.servers["server1"]
    assert (server.nics, server.interconnect_bps, server.gpu_type) == (("h2", "h3"), 2.4e12, "H100")
    assert (fabric.edges_of("h2"), fabric.rate_of("h2")) == (("s8", "s9"), 400e9)
    assert resolve_hosts(fabric, ["h2:s9"]) == ("h2",)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("air-fake.dot", (4, 4, 8)),
        ("ns3-extra-lines.txt", (3, 1, 3)),
        ("range-cell.csv", (16, 3, 18)),
    ],
)
def test_only_what_is_fabric_is_counted(name, expected):
    assert counts(read_fabric(CASES / name).fabric) == expected


def test_a_node_of_unknown_function_with_a_servers_ports_is_no_switch(read):
    text = (CASES / "air-fake.dot").read_text().replace('"fake"', '"firewall"')
    assert counts(read(text).fabric) == (4, 4, 8)


@pytest.mark.parametrize("roles", [True, False])
def test_a_host_on_a_spine_leaves_the_tiers_alone(read, roles):
    text = (CASES / "host-on-spine.dot").read_text()
    fabric = read(text if roles else re.sub('function="(spine|leaf)"', "", text)).fabric
    assert [fabric.tiers[name] for name in ("l1", "l2", "s1", "s2")] == [1, 1, 2, 2]
    assert len(list(Paths(fabric).between("a1", "b1"))) == 2
    assert ("jump" in fabric.servers) != roles
    assert any("above the edge: s1, s2" in warning for warning in warnings_of(fabric))


def test_a_user_says_what_a_lab_file_does_not_of_its_servers(read):
    text = (CASES / "frontend-nic.clab.yml").read_text()
    fabric = read(text, ports_per_nic=2, gpus_per_server=8, storage="gpu2").fabric
    server = fabric.servers["gpu1"]
    assert (server.gpus, server.nics, server.other_nics) == (8, ("gpu1:eth1",), ("gpu1:eth3",))
    assert fabric.edges_of("gpu1:eth1") == ("rail1", "rail2")
    assert list(fabric.servers) == ["gpu1"]
    assert fabric.storage


def test_a_routed_fabric_knows_whose_each_address_is():
    fabric = fabric_from_document(ROUTED)
    assert fabric.is_routed
    assert read_fabric(CASES / "slash31.yaml").fabric.is_routed
    assert not rails().is_routed
    assert fabric.host_by_address["10.9.0.1"].name == "a"
    assert fabric.switch_by_address == {
        **dict.fromkeys(("10.1.0.0", "10.0.0.0"), "s"),
        **dict.fromkeys(("10.255.0.2", "10.2.0.1", "10.0.0.1"), "t"),
    }


def test_addresses_come_from_lab_links_and_table_columns(read):
    lab = """
topology:
  nodes: {r: {kind: srl}, a: {kind: linux, labels: {gpus: 8xH100}}}
  links: [{endpoints: ["r:e1-1", "a:eth1"], ipv4: [10.1.0.0/31, 10.1.0.1/31]}]
"""
    readings = read(lab), read("host,ip,gateway,leaf\na,10.1.0.1/31,10.1.0.0,r")
    for reading in readings:
        host = reading.fabric.hosts["a"]
        assert (host.interface, host.gateway) == ("10.1.0.1/31", "10.1.0.0")
    assert any("`gpus` is '8xH100'" in note for note in readings[0].warnings)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("'gateway': '10.1.0.0'", "'gateway': '10.7.0.0'", "outside the host's subnet 10.1.0.0/31"),
        ("10.255.0.2", "10.2.0.7", "loopback: 10.2.0.7 is also the address of 'b'"),
        ("10.0.0.1/31", "10.0.0.3/31", "links[3].addresses: the two ends are in different subnets"),
        ("10.2.0.7/24", "10.2.0.7/33", "hosts[1].address: '10.2.0.7/33' is not an IPv4 address"),
        ("'name': 'box'", "'name': 'bax'", "servers[0]: no host has the server 'bax'; did you"),
    ],
)
def test_a_wrong_address_or_server_is_refused(read, old, new, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(repr(ROUTED).replace(old, new), "fabric.yaml")


@pytest.mark.parametrize("kind", ["yaml", "json", "dot"])
def test_servers_ports_and_addresses_survive_conversion(read, kind):
    planes = rails(dual_plane=True, storage_hosts=1, gpus_per_server=4, interconnect_rate="2T")
    spine_hosts = read_fabric(CASES / "host-on-spine.dot", Supplement(link_rate="1G")).fabric
    for fabric in (fabric_from_document(ROUTED), planes, spine_hosts):
        again = read(WRITERS[kind](Reading(fabric)), f"converted.{kind}").complete()
        assert (again.hosts, again.switches) == (fabric.hosts, fabric.switches)
        assert (again.servers, set(again.links)) == (fabric.servers, set(fabric.links))


def test_slurm_is_given_only_the_back_end():
    written = WRITERS["slurm"](read_fabric(CASES / "frontend-nic.clab.yml"))
    assert "rail1 Nodes=gpu[1-2]" in written
    assert "front" not in written


TOPOLOGIES = """
- {topology: plain, cluster_default: true, flat: true}
- topology: racks
  tree:
    switches:
      - {switch: top, children: "s[1-2]"}
      - {switch: s1, nodes: "n[1-4]"}
      - {switch: s2, nodes: "n[5-8]"}
- topology: domains
  block:
    block_sizes: [2, 4]
    blocks:
""" + "".join(f"      - {{block: b{i}, nodes: 'n[{2 * i + 1}-{2 * i + 2}]'}}\n" for i in range(4))
BLOCKS = [f"BlockName=b{i} Nodes=n[{2 * i + 1}-{2 * i + 2}]" for i in range(4)]


def test_slurms_yaml_gives_its_first_shape_or_the_one_named(read):
    assert counts(read(TOPOLOGIES).fabric) == (8, 3, 10)
    assert "Nothing is listed under s2." in read(TOPOLOGIES.replace('"n[5-8]"', "")).notes
    with pytest.raises(InputError, match="named 'domain'; did you mean 'domains'"):
        read(TOPOLOGIES, slurm_topology="domain")
    with pytest.raises(InputError, match=r"line 7: \[1\].tree.switches\[1\]: .* no partner"):
        read(TOPOLOGIES.replace('"n[1-4]"', '"n[1-4"'))


def test_topoconf_prints_the_kinds_that_a_topology_is_not(read):
    printed = "%YAML 1.1\n---" + (
        TOPOLOGIES.replace("flat: true", "block: {}, flat: true, tree: {}")
        .replace("  tree:\n", "  cluster_default: false\n  block: {}\n  flat: false\n  tree:\n")
        .replace("  block:\n", "  flat: false\n  tree: {}\n  block:\n")
        .replace("{switch: s", "{children: '', switch: s")
    )
    for name in ("racks", "domains"):
        shown, written = (read(text, slurm_topology=name) for text in (printed, TOPOLOGIES))
        assert shown.fabric.links == written.fabric.links


def test_blocks_read_alike_from_yaml_conf_and_scontrol(read):
    shown = [f"{line} BlockIndex=0 BlockSize=2" for line in BLOCKS]
    shown.append("AggregatedBlock=b[0-1] BlockIndex=4 Nodes=n[1-4] BlockSize=4")
    fabric = read(TOPOLOGIES, "topology.yaml", slurm_topology="domains").fabric
    assert [len(next(Paths(fabric).between("n1", dst))) for dst in ("n2", "n3", "n5")] == [2, 4, 6]
    for lines in ([*BLOCKS, "BlockSizes=2,4"], shown):
        assert read("\n".join(lines)).fabric.links == fabric.links
