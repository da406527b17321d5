import json
from itertools import permutations

import pytest

from hocket.formats.errors import InputError
from hocket.topology.document import fabric_from_document, fabric_to_document, load_fabric
from hocket.topology.paths import Paths
from support.commands import hocket_json
from support.fabrics import AWKWARD, generated


@pytest.mark.parametrize(
    ("description", "counts"),
    [
        ({"kind": "fat-tree", "k": 4}, (16, 20, 48)),
        ({"kind": "fat-tree", "k": 6, "hosts_per_edge": 6}, (108, 45, 216)),
        (
            {
                "kind": "leaf-spine",
                "leaves": 3,
                "spines": 2,
                "hosts_per_leaf": 4,
                "parallel_links": 2,
            },
            (12, 5, 24),
        ),
    ],
)
def test_show_counts_hosts_switches_and_links(tmp_path, description, counts):
    (tmp_path / "fabric.json").write_text(json.dumps(description))
    shown = hocket_json("fabric", "show", tmp_path / "fabric.json")
    assert (shown["hosts"], shown["switches"], shown["links"]) == counts


def test_what_is_given_is_kept_and_the_rest_is_derived_around_it():
    fabric = fabric_from_document(
        {
            "hosts": ["a", {"name": "b", "address": "10.0.0.1"}],
            "switches": [{"name": "t", "dpid": "0000000000000001"}],
            "links": [["a", "s", "1G"], ["s", "b"], {"between": ["s", "t"], "ports": [1, 48]}],
            "link_rate": "10G",
        }
    )
    assert [host.address for host in fabric.hosts.values()] == ["10.0.0.2", "10.0.0.1"]
    assert {name: switch.dpid for name, switch in fabric.switches.items()} == {"s": 2, "t": 1}
    assert list(map(str, fabric.links)) == ["a:0 - s:2", "s:3 - b:0", "s:1 - t:48"]
    assert [link.rate_bps for link in fabric.links] == [1e9, 1e10, 1e10]


def test_a_missing_link_renumbers_no_port():
    assert set(AWKWARD["damaged"].links) < set(AWKWARD["fat-tree"].links)


def test_each_nic_of_a_server_is_on_its_own_rail():
    fabric = generated("leaf-spine", leaves=4, spines=1, hosts_per_leaf=2, rails=2)
    servers = {
        leaf: [fabric.hosts[h].server for h in hosts] for leaf, hosts in fabric.hosts_at.items()
    }
    assert servers["l0"] == servers["l1"] == ["server0", "server1"]
    assert servers["l2"] == servers["l3"] == ["server2", "server3"]


@pytest.mark.parametrize("fabric", AWKWARD.values(), ids=AWKWARD)
def test_a_fabric_survives_being_written(tmp_path, fabric):
    (tmp_path / "fabric.json").write_text(json.dumps(fabric_to_document(fabric)))
    (tmp_path / "scenario.yaml").write_text("fabric: fabric.json\njobs: []")
    read = load_fabric(tmp_path / "scenario.yaml")
    assert (read.hosts, read.switches, read.links) == (fabric.hosts, fabric.switches, fabric.links)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hosts": ["a", "a"]}, "hosts[1]: 'a' is listed twice"),
        ({"hosts": ["a", "c"]}, "hosts[1]: 'c' has no link"),
        ({"links": [["a", s] for s in "stu"]}, "links[2]: host 'a' has a third link"),
        ({"links": [["a", "b"]]}, "links[0]: 'a' to 'b'"),
        ({"link_rate": None}, "links[0]: give this link a rate"),
        ({"link_rate": 0}, "link_rate: expected at least 1; found"),
        ({"switches": [{"name": "x", "dpid": 1}]}, "switches[0]: no link reaches"),
        ({"hosts": [{"name": n, "address": "10.0.0.1"} for n in "ab"]}, "given to two hosts"),
        ({"links": [{"between": [n, "s"], "ports": [0, 1]} for n in "ab"]}, "has two links"),
    ],
)
def test_a_wrong_fabric_is_refused(change, cause):
    good = {"hosts": ["a", "b"], "links": [["a", "s"], ["b", "s"]], "link_rate": "1G"}
    with pytest.raises(InputError) as error:
        fabric_from_document(good | change)
    assert cause in str(error.value)


def test_paths_go_up_and_then_down_over_live_links():
    fabric = generated("leaf-spine", leaves=3, spines=2, hosts_per_leaf=1)
    one, other = fabric.links_between("l0", "s0"), fabric.links_between("l1", "s1")
    assert len(list(Paths(fabric).between("h0", "h1"))) == 2
    (path,) = Paths(fabric.with_down(one)).between("h0", "h1")
    assert fabric.nodes_of(path) == ["h0", "l0", "s1", "l1", "h1"]
    assert not Paths(fabric.with_down(one + other)).connected("h0", "h1")


@pytest.mark.parametrize("fabric", AWKWARD.values(), ids=AWKWARD)
def test_paths_keep_to_the_links_above_their_ends(fabric):
    paths = Paths(fabric)
    for pair in permutations(fabric.hosts, 2):
        used = {channel // 2 for path in paths.between(*pair) for channel in path}
        assert used
        assert used <= fabric.links_above(pair) < set(range(len(fabric.links)))
