"""Each way of forwarding is simulated under its own limits."""

import random
from itertools import product

import pytest

from hocket.routing.loss import useful_share
from hocket.routing.options import RoutingOptions
from hocket.routing.router import route
from hocket.simulation.document import scenario_from_document
from hocket.simulation.simulator import simulate

FABRIC = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 2, "link_rate": 8e9}
# It computes for a second and sends for a second.
PHASES = [{"compute": 1}, {"collective": "send", "size": 1e9}]
JOB = {"name": "gpt", "hosts": ["h0", "h2"], "phases": PHASES, "iterations": 50, "jitter": 0}
STEERING = ("openflow", "hybrid", "bgp", "hosts")
GREY = [{"rate": 2e9}, {"loss": "2%"}, {"loss": "100%"}]


def with_fault_on_its_path(fault, way, job=JOB, fabric=FABRIC, **keys):
    """The job's result if the uplink that it starts on goes wrong after 10 s."""
    options, document = RoutingOptions(forwarding=way, **keys), {"fabric": fabric, "jobs": [job]}
    sound = scenario_from_document(document)
    routes = route(sound.fabric, sound.jobs, options).routes.get(("gpt", "h0", "h2"))
    spine = sound.fabric.nodes_of(routes[0].path)[2] if routes else "s0"
    faults = [{"at": 10, "link": ["l0", spine]} | fault]
    return simulate(scenario_from_document(document | {"faults": faults}), options, runs=16)


@pytest.mark.parametrize("fault", GREY)
@pytest.mark.parametrize("way", STEERING)
def test_a_way_that_steers_leaves_a_bad_link(way, fault):
    result = with_fault_on_its_path(fault, way)
    assert result.mean_slowdown == pytest.approx(1)
    assert result.moved_flows == 1
    assert "at once" in " ".join(result.assumptions)


@pytest.mark.parametrize("fault", GREY)
def test_observing_is_hashing(fault):
    observed = with_fault_on_its_path(fault, "observe")
    assert observed.worst_slowdown > 1.3
    assert observed.moved_flows == 0


def test_loss_costs_a_link_its_useful_share_unless_it_is_healed():
    result = with_fault_on_its_path({"loss": "2%"}, "bgp", heal=False)
    assert result.mean_slowdown == pytest.approx(0.1 + 0.45 * (1 + 1 / useful_share(0.02)), 0.03)


@pytest.mark.parametrize(("way", "is_cut_off"), [("hosts", True), ("bgp", False)])
def test_only_switches_can_move_a_tcp_connection(way, is_cut_off):
    gloo = JOB | {"backend": "gloo"}
    assert with_fault_on_its_path({"loss": "100%"}, way, gloo).jobs[0].cut_off == is_cut_off
    assert not with_fault_on_its_path({}, way, gloo).jobs[0].cut_off


def test_hashed_traffic_leaves_a_healed_link_only_where_hocket_has_the_switches():
    by_switches, by_senders = (
        with_fault_on_its_path({"rate": 1e9}, way, JOB | {"steering": "address"}, rule_budget=0)
        for way in ("bgp", "hosts")
    )
    assert by_switches.mean_slowdown == pytest.approx(1)
    assert by_senders.mean_slowdown > 1.5


@pytest.mark.parametrize(
    ("way", "spines", "is_cut_off"), [("bgp", 1, False), ("hosts", 1, True), ("hosts", 2, False)]
)
def test_senders_can_leave_a_bad_cable_only_with_its_twin(way, spines, is_cut_off):
    fabric = FABRIC | {"spines": spines, "parallel_links": 2}
    result = with_fault_on_its_path({"loss": "100%"}, way, fabric=fabric)
    assert result.jobs[0].cut_off == is_cut_off


def test_healing_never_takes_the_last_path():
    result = with_fault_on_its_path({"rate": 2e9}, "bgp", fabric=FABRIC | {"spines": 1})
    assert result.mean_slowdown == pytest.approx(2.35, abs=0.05)


@pytest.mark.parametrize(("seed", "fault"), [(1, {}), (2, {"rate": 2e9})], ids=["down", "slow"])
def test_no_way_is_slower_than_hashing_with_a_fifth_of_the_uplinks_at_fault(seed, fault):
    rng = random.Random(seed)
    fabric = FABRIC | {"leaves": 4, "spines": 5, "hosts_per_leaf": 6}
    hosts = [f"h{number}" for number in rng.sample(range(24), 24)]
    jobs = [
        {
            "name": f"job{first}",
            "hosts": hosts[first::3],
            "phases": [{"compute": rng.uniform(0.5, 1)}, {"collective": "all_reduce", "size": 2e8}],
            "connections": 4,
        }
        for first in range(3)
    ]
    uplinks = [[f"l{leaf}", f"s{spine}"] for leaf, spine in product(range(4), range(5))]
    faults = [{"at": 0, "link": link} | fault for link in rng.sample(uplinks, 4)]
    scenario = scenario_from_document({"fabric": fabric, "jobs": jobs, "faults": faults})
    hashed = simulate(scenario, RoutingOptions("ecmp"), runs=16)
    for way in ("bgp", "hosts"):
        steered = simulate(scenario, RoutingOptions(forwarding=way), runs=16)
        assert steered.mean_slowdown < hashed.mean_slowdown
        assert steered.worst_slowdown < hashed.worst_slowdown
