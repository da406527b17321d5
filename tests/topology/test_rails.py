import pytest

from hocket.formats.errors import InputError
from hocket.topology.document import fabric_from_document, fabric_to_document
from hocket.topology.inspection import PAIRING_ASSUMED, faults_of, summary_of, warnings_of
from hocket.topology.naming import resolve_hosts, resolve_links


def spelled_out(servers=4, rails=4, leaf_of=None, spine=True, **more):
    nics = {f"gpu{s}-mlx5_{r}": (s, r) for s in range(1, servers + 1) for r in range(rails)}
    links = [
        {
            "between": [nic, f"leaf{(leaf_of or {}).get(nic, r)}"],
            "port_names": [None, f"swp{s}s{r}"],
        }
        for nic, (s, r) in nics.items()
    ]
    return {
        "hosts": [{"name": nic, "server": f"gpu{s}"} for nic, (s, _) in nics.items()],
        "links": links + [[f"leaf{r}", "spine"] for r in range(rails) if spine],
        "link_rate": "400G",
    } | more


def generated(**keys):
    shape = {"kind": "leaf-spine", "leaves": 8, "spines": 2, "hosts_per_leaf": 20, "rails": 4}
    return fabric_from_document(shape | keys)


@pytest.mark.parametrize("servers", [2, 4])
def test_a_moved_line_leaves_the_rails_alone(servers):
    document = spelled_out(servers)
    expected = fabric_from_document(document).servers
    document["hosts"].append(document["hosts"].pop(0))
    assert fabric_from_document(document).servers == expected


def test_an_order_that_all_servers_share_stands():
    document = spelled_out()
    document["hosts"].reverse()
    assert fabric_from_document(document).servers["gpu2"].nics[0] == "gpu2-mlx5_3"


@pytest.mark.parametrize("spine", [True, False])
def test_swapped_cables_are_named_with_their_ports(spine):
    swapped = {"gpu3-mlx5_1": 2, "gpu3-mlx5_2": 1}
    [fault] = faults_of(fabric_from_document(spelled_out(leaf_of=swapped, spine=spine)))
    assert "Cables of gpu3 are swapped: gpu3-mlx5_1 leads to leaf2:swp3s1" in fault
    assert "gpu3-mlx5_2 leads to leaf1:swp3s2" in fault
    assert ("No switch joins" in fault) != spine


def test_one_cable_on_the_wrong_leaf_is_named():
    [fault] = faults_of(fabric_from_document(spelled_out(leaf_of={"gpu1-mlx5_0": 3})))
    assert fault.startswith("Cables of gpu1 are on the wrong rail: gpu1-mlx5_0 leads to leaf3")


def test_of_two_servers_that_disagree_neither_is_blamed_alone():
    fabric = fabric_from_document(spelled_out(2, leaf_of={"gpu1-mlx5_1": 2, "gpu1-mlx5_2": 1}))
    assert not faults_of(fabric)
    assert next(warnings_of(fabric)).startswith("Cables of gpu2 or of gpu1 are swapped")


@pytest.mark.parametrize("keys", [{}, {"dual_tor": True}, {"rail_optimized": False}])
def test_a_generated_fabric_has_no_wrong_cable(keys):
    fabric = generated(**keys)
    assert not [line for line in (*faults_of(fabric), *warnings_of(fabric)) if "Cables" in line]


def test_the_generator_can_put_all_of_a_server_s_nics_on_one_leaf():
    fabric = generated(rail_optimized=False, leaves=3)
    leaves = [{fabric.edge_of(nic) for nic in each.nics} for each in fabric.servers.values()]
    assert leaves == [{f"l{server // 5}"} for server in range(15)]
    with pytest.raises(InputError, match="rails: must divide the 6 hosts of an edge switch"):
        generated(rail_optimized=False, hosts_per_leaf=6)


def test_port_names_are_kept_and_name_their_links():
    fabric = fabric_from_document(fabric_to_document(fabric_from_document(spelled_out())))
    [link] = resolve_links(fabric, ["leaf1:swp3s1"])
    assert fabric.link_label(link) == "gpu3-mlx5_1:0 to leaf1:swp3s1"


def test_a_fabric_says_which_nic_is_beside_which_gpu():
    assert PAIRING_ASSUMED in summary_of(fabric_from_document(spelled_out()))
    inside = {"name": "gpu[1-4]", "gpu_nics": ["mlx5_2", "mlx5_2", "mlx5_0+mlx5_1"]}
    fabric = fabric_from_document(spelled_out(servers=4) | {"servers": [inside]})
    fabric = fabric_from_document(fabric_to_document(fabric))
    assert resolve_hosts(fabric, "gpu2") == ("gpu2-mlx5_2", "gpu2-mlx5_2", "gpu2-mlx5_0")
    assert fabric.servers["gpu2"].nics_of(2) == ("gpu2-mlx5_0", "gpu2-mlx5_1")
    assert PAIRING_ASSUMED not in summary_of(fabric)


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        ({"gpu_nics": ["mlx5_9"]}, "'mlx5_9' must name one back-end NIC of 'gpu1'"),
        ({"gpu_nics": ["mlx5_0"], "gpus": 2}, "has 1 items, but 'gpu1' has 2 GPUs"),
        ({"nvlink_gpus": 6}, "6 is not a multiple of the 4 GPUs of 'gpu1'"),
    ],
)
def test_an_inside_that_does_not_fit_the_server_is_refused(inside, message):
    with pytest.raises(InputError, match=f"servers: .*{message}"):
        fabric_from_document(spelled_out() | {"servers": [{"name": "gpu1"} | inside]})


@pytest.mark.parametrize("keys", [{"gpu": "GB200"}, {"gpu": "gb300"}, {"nvlink_gpus": 72}])
def test_servers_fill_nvlink_domains_in_order(keys):
    fabric = fabric_from_document(fabric_to_document(generated(**keys)))
    domains = [(each.nvlink_domain, each.nvlink_gpus) for each in fabric.servers.values()]
    assert domains == [("server0", 72)] * 18 + [("server18", 72)] * 18 + [("server36", 16)] * 4
    assert any("2 NVLink domains of 72 GPUs" in line for line in summary_of(fabric))


def test_a_file_names_its_nvlink_domains():
    racks = [{"name": "gpu[1,3-4]", "nvlink_domain": "rack7", "gpu": "GB200"}]
    servers = fabric_from_document(spelled_out() | {"servers": racks}).servers.values()
    assert [each.nvlink_gpus for each in servers] == [12, 4, 12, 12]
    assert {each.nvlink_domain for each in servers} == {"rack7", "gpu2"}
