"""NCCL's flows between NICs. Host 8s + r is server s's NIC on rail r, where there are 8 rails."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hocket.formats.errors import InputError
from hocket.routing.flows import job_flows
from hocket.routing.predict import ideal_seconds
from hocket.routing.router import RoutingOptions, plan_notes, route
from hocket.simulation.document import scenario_from_document
from hocket.traffic.flows import flows_of
from hocket.traffic.nccl.settings import NcclSettings
from hocket.traffic.profile import Collective, Profile

GB = 1e9


def scenario(phase, hosts, rails=8, servers=4, fabric=(), **keys):
    shape = {"leaves": rails, "spines": 2, "hosts_per_leaf": servers, "rails": rails}
    names = [f"h{host}" for host in hosts] if not isinstance(hosts, str) else hosts
    job = {"name": "j", "hosts": names, "backend": "nccl", "phases": [phase]} | keys
    shape |= {"kind": "leaf-spine", "link_rate": "400G", **dict(fabric)}
    return scenario_from_document({"fabric": shape, "jobs": [job]})


def sent(*args, **keys):
    built = scenario(*args, **keys)
    flows = job_flows(built.fabric, built.jobs[0])
    return {(int(f.src[1:]), int(f.dst[1:])): size for f, size in flows.items()}


def test_a_large_all_reduce_is_a_ring_on_each_rail():
    flows = sent({"collective": "all_reduce", "size": 8 * GB}, "server[0-3]")
    assert flows == pytest.approx({(h, (h + 8) % 32): 2 * GB * 31 / 32 for h in range(32)})


def test_the_size_of_one_call_chooses_the_algorithm():
    whole = {"collective": "all_reduce", "size": 8 * GB}
    tree = sent(whole | {"algorithm": "tree"}, "server[0-3]")
    assert sent(whole | {"call_size": "25MB"}, "server[0-3]") == tree != sent(whole, "server[0-3]")


@pytest.mark.parametrize(
    ("settings", "pairs"),
    [
        ({}, 80),
        ({"NCCL_ALGO": "Ring"}, 32),
        ({"nccl_algo": "^Tree, NVLSTree"}, 32),
        ({"NCCL_ALGO": "ring;AllReduce:tree"}, 80),
        ({"NCCL_NVLS_ENABLE": False}, 32),
        ({"version": "2.17.1"}, 32),
        ({"compute_capability": 8.0, "NCCL_PROTO": ["LL"]}, 32),
    ],
)
def test_a_jobs_settings_decide_between_a_ring_and_trees(settings, pairs):
    phase = {"collective": "all_reduce", "size": GB}
    assert len(sent(phase, "server[0-3]", nccl=settings)) == pairs


def test_the_fabrics_gpu_type_stands_in_for_the_compute_capability():
    phase = {"collective": "all_reduce", "size": GB}
    assert len(sent(phase, "server[0-3]", fabric={"gpu": "A100-80"})) == 32
    assert len(sent(phase, "server[0-3]", fabric={"gpu": "H100-80"})) == 80


def test_two_servers_gain_from_a_tree_only_where_their_gpus_are_known_to():
    phase = {"collective": "all_reduce", "size": 8 * GB}
    assert set(sent(phase, "server[0-1]", rails=2).values()) == {6 * GB}
    assert set(sent(phase, "server[0-1]", rails=2, fabric={"gpu": "H100"}).values()) == {4 * GB}
    assert set(sent(phase, "server[0-1]", rails=2, nccl={"NCCL_ALGO": "Tree"}).values()) == {4 * GB}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"NCCL_ALGO": "rings"}, "nccl.NCCL_ALGO: 'rings' is none of"),
        ({"NCCL_ALGO": "ring;tree"}, "'tree' must start with"),
        ({"NCCL_ALGOS": "ring"}, "does not model this.*NCCL_ALGO"),
        ({"NCCL_CROSS_NIC": "yes"}, "expected a whole number"),
        ({"NCCL_IB_QPS_PER_CONNECTION": 4}, "`connections`"),
        ({"version": 2.30}, "all three numbers"),
    ],
)
def test_a_bad_setting_is_named_in_a_file_and_passed_over_from_an_agent(settings, message):
    with pytest.raises(InputError, match=message):
        scenario({"compute": 1}, [0], nccl=settings)
    reported = {key: str(value) for key, value in settings.items()} | {"NCCL_PROTO": "LL"}
    assert NcclSettings.reported(reported).items == (("NCCL_PROTO", "ll"),)


def test_groups_of_different_shapes_choose_by_themselves():
    one_a_server, two_a_server = list(range(0, 64, 8)), [1, 2, 9, 10]
    phase = {"collective": "all_gather", "size": 8e5}
    apart = [
        sent(phase | {"groups": [group]}, range(64), servers=8)
        for group in (one_a_server, two_a_server)
    ]
    assert [len(each) for each in apart] == [8 * 3, 4]
    together = sent(phase | {"groups": [one_a_server, two_a_server]}, range(64), servers=8)
    assert together == apart[0] | apart[1]


def test_forced_pat_sends_from_rank_to_rank():
    phase = {"collective": "reduce_scatter", "size": 4, "algorithm": "pat"}
    expected = {(1, 2): 2, (3, 0): 2, (0, 2): 1, (2, 0): 1, (1, 3): 1, (3, 1): 1}
    assert sent(phase, range(4), rails=2) == expected


def test_rings_never_cross_rails_that_no_switch_joins():
    phase = {"collective": "all_gather", "size": GB}
    joined = sent(phase, "server[0-2]", pxn=False)
    assert {(src // 8, dst // 8) for src, dst in joined if src % 8 != dst % 8} == {(2, 0)}
    apart = sent(phase, "server[0-2]", pxn=False, fabric={"spines": 0})
    assert all(src % 8 == dst % 8 for src, dst in apart)


@pytest.mark.parametrize("backend", ["nccl", None])
@pytest.mark.parametrize("kind", ["all_reduce", "all_gather", "all_to_all", "send", "broadcast"])
def test_traffic_inside_an_nvlink_domain_stays_off_the_fabric(kind, backend):
    phase, keys = {"collective": kind, "size": GB}, {"rails": 2, "fabric": {"nvlink_gpus": 4}}
    assert not sent(phase, "server[0-1]", backend=backend, **keys)
    across = sent(phase, "server[0-3]", backend=backend, **keys)
    assert across
    assert all(src // 4 != dst // 4 for src, dst in across)
    assert sent(phase, "server[0-1]", backend="gloo", **keys)


def test_a_ring_between_nvlink_domains_uses_the_nics_of_all_their_servers():
    phase = {"collective": "all_gather", "size": 32 * GB}
    flows = sent(phase, "server[0-3]", rails=2, fabric={"nvlink_gpus": 4})
    assert flows == {(h, (h + 4) % 8): 7 * GB for h in range(8)}


def test_a_job_on_tcp_is_named_in_the_plan():
    built = scenario({"compute": 1}, [0, 8], nccl={"NCCL_IB_DISABLE": 1})
    assert "TCP" in plan_notes(route(built.fabric, built.jobs, RoutingOptions()))["j"]


def test_servers_follow_the_order_of_their_first_ranks_and_are_entered_once():
    flows = sent({"collective": "all_gather", "size": 6}, [4, 0, 5, 2, 1, 3], rails=2)
    assert flows == dict.fromkeys([(4, 0), (0, 2), (2, 4), (5, 1), (1, 3), (3, 5)], 2.5)


def test_a_group_uses_only_the_nics_of_its_own_ranks():
    phase = {"collective": "reduce_scatter", "size": 4, "groups": [[3, 11]]}
    assert sent(phase, "server[0-1]") == {(3, 11): 2, (11, 3): 2}


def test_the_server_with_the_fewest_nics_sets_the_number_of_channels():
    flows = sent({"collective": "all_gather", "size": 10}, [*range(8), 8, 9])
    assert flows == dict.fromkeys([(0, 8), (8, 0), (1, 9), (9, 1)], 4.5)


def test_gpus_that_share_a_nic_share_its_ring():
    fabric = {"gpus_per_server": 8}
    flows = sent({"collective": "all_gather", "size": 16}, "server[0-1]", rails=2, fabric=fabric)
    assert flows == dict.fromkeys([(0, 2), (2, 0), (1, 3), (3, 1)], 7.5)


@pytest.mark.parametrize("kind", ["all_gather", "all_to_all"])
def test_a_gpu_with_two_nics_uses_both(kind):
    fabric = {"gpus_per_server": 1}
    flows = sent({"collective": kind, "size": 8}, "server[0-1]", rails=2, fabric=fabric)
    assert flows == dict.fromkeys([(0, 2), (2, 0), (1, 3), (3, 1)], 2)


def test_a_broadcast_does_not_come_back_to_its_root():
    flows = sent({"collective": "broadcast", "size": 8}, "server[0-2]", rails=2)
    assert flows == dict.fromkeys([(0, 2), (2, 4), (1, 3), (3, 5)], 4)


def test_pxn_keeps_an_all_to_all_on_its_rails():
    phase = {"collective": "all_to_all", "size": 32}
    with_pxn, without = sent(phase, "server[0-3]"), sent(phase, "server[0-3]", pxn=False)
    assert (len(with_pxn), set(with_pxn.values())) == (96, {8})
    assert all(src % 8 == dst % 8 for src, dst in with_pxn)
    assert (len(without), set(without.values())) == (768, {1})
    for variables in ({"NCCL_PXN_DISABLE": 1}, {"NCCL_P2P_PXN_LEVEL": 0}):
        assert sent(phase, "server[0-3]", nccl=variables) == without
        assert sent(phase, "server[0-3]", nccl=variables | {"NCCL_CROSS_NIC": 0}) == with_pxn


def test_pxn_needs_a_rank_on_the_receivers_rail():
    send = {"collective": "send", "size": 5, "groups": [[0, 2]]}
    assert sent(send, [0, 1, 9]) == {(1, 9): 5}
    assert sent(send, [0, 1, 9], pxn=False) == {(0, 9): 5}
    assert sent(send, [0, 2, 9]) == {(0, 9): 5}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        # Each server's parent, as NCCL's source draws them for 12 servers and for 13.
        ([None, 2, 4, 2, 8, 6, 4, 6, 0, 10, 8, 10], [1, 3, 1, 11, 5, 7, 5, 3, 9, 7, 9, None]),
        (
            [None, 2, 4, 2, 8, 6, 4, 6, 0, 10, 12, 10, 8],
            [9, None, 3, 5, 3, 9, 7, 5, 7, 1, 11, 0, 11],
        ),
    ],
)
def test_a_tree_is_two_binary_trees_that_each_carry_half(first, second):
    edges = [(s, up) for tree in (first, second) for s, up in enumerate(tree) if up is not None]
    expected = Counter(
        (2 * a + rail, 2 * b + rail)
        for edge in edges
        for a, b in (edge, edge[::-1])
        for rail in range(2)
    )
    phase = {"collective": "all_reduce", "size": 4, "algorithm": "tree"}
    assert sent(phase, range(2 * len(first)), rails=2, servers=13) == expected


def test_logged_nics_override_the_rails():
    ring = {"collective": "all_gather", "size": 4, "nics": [[[0, 0], [1, 0], [0, 0], [1, 1]]]}
    assert sent(ring, "server[0-1]", rails=2) == {(1, 2): 3, (3, 1): 3}


def test_a_declared_interconnect_can_be_the_limit():
    def seconds(**fabric):
        built = scenario({"collective": "all_gather", "size": 16 * GB}, range(16), fabric=fabric)
        return ideal_seconds(built.fabric, built.jobs[0])

    assert seconds() == pytest.approx(15 / 8 / 50)
    assert seconds(interconnect_rate="100GB/s") == pytest.approx(15 * 7 / 8 / 100)


KINDS = st.sampled_from(["all_reduce", "all_gather", "all_to_all", "send", "broadcast"])


@given(KINDS, st.permutations(range(8)), st.integers(1, 7), st.booleans())
def test_servers_of_one_nic_send_what_the_plain_table_says(kind, order, cut, pxn):
    groups = (tuple(order[:cut]), tuple(order[cut:]))
    plain = flows_of(Collective(kind, 840, groups), Profile(8, ()))
    phase = {"collective": kind, "size": 840, "groups": groups}
    expected = {(src, dst): size for src, dst, size in zip(*plain, strict=True)}
    keys = {"pxn": pxn, "nccl": {"NCCL_ALGO": "Ring"}}
    assert sent(phase, range(8), rails=1, servers=8, **keys) == pytest.approx(expected)


@given(st.lists(st.integers(0, 15), min_size=2, max_size=14), st.booleans())
def test_an_all_to_all_brings_each_nic_its_bytes_from_each_server(hosts, pxn):
    flows = sent({"collective": "all_to_all", "size": len(hosts)}, hosts, rails=4, pxn=pxn)
    received = Counter()
    for (src, dst), size in flows.items():
        assert src in hosts
        received[src // 4, dst] += size
    expected = Counter((a // 4, b) for a in hosts for b in hosts if a // 4 != b // 4)
    assert dict(received) == pytest.approx(dict(expected))
