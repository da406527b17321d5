import pytest

from hocket.emulation.experiments.calibration import probe_paths
from hocket.emulation.experiments.faults import rates_at
from hocket.emulation.experiments.scaling import (
    TOTAL_RATE_BPS,
    first_rate_bps,
    fit,
)
from hocket.planning.placement import place_scenario
from hocket.routing.options import RoutingOptions
from hocket.routing.predict import ideal_seconds
from hocket.simulation.document import load_scenario, scenario_from_document
from hocket.simulation.simulator import simulate
from support.lab import EXAMPLES, fat_tree, leaf_spine


def for_the_lab(scenario):
    return fit(scenario, first_rate_bps(scenario)).scenario


@pytest.mark.parametrize("name", ["demo", "faults", "pacing", "rails", "splitting"])
def test_scaling_keeps_slowdowns_and_fits_the_machine(name):
    scenario = place_scenario(load_scenario(EXAMPLES / f"{name}.yaml"))
    small = for_the_lab(scenario)

    before, after = (simulate(each, RoutingOptions("ecmp")) for each in (scenario, small))
    assert after.mean_slowdown == pytest.approx(before.mean_slowdown, rel=0.01)
    fabric = small.fabric
    busy = {host for job in small.jobs for host in job.hosts}
    total_bps = sum(fabric.channels[fabric.outgoing[host][0]].rate_bps for host in busy)
    assert total_bps <= TOTAL_RATE_BPS * 1.001
    assert all(0.499 < ideal_seconds(fabric, job) <= 4 for job in small.jobs)


def test_a_command_keeps_its_time_and_its_links_are_never_sped_up():
    scenario = load_scenario(EXAMPLES / "command.yaml")
    small = for_the_lab(scenario)
    assert small.entries == scenario.entries
    assert small.fabric.links == scenario.fabric.links


@pytest.mark.parametrize(
    "fabric",
    [
        fat_tree(dual_tor=True),
        fat_tree(),
        fat_tree(hosts_per_edge=4),
        fat_tree(rails=2),
        leaf_spine(spines=1),
    ],
)
def test_calibration_has_one_collision_and_flows_that_meet_nothing(fabric):
    (first, second), free = probe_paths(fabric, fabric.hosts)
    assert set(first) & set(second)
    channels = [*{*first, *second}, *(channel for path in free for channel in path)]
    assert len(channels) == len(set(channels))
    assert len(free) >= len(fabric.hosts) - 3


def test_the_worst_of_overlapping_faults_holds():
    scenario = scenario_from_document(
        {
            "fabric": {"kind": "leaf-spine", "leaves": 2, "spines": 1, "hosts_per_leaf": 1},
            "jobs": [{"name": "job", "hosts": ["h0"], "phases": [{"compute": 1}]}],
            "faults": [
                {"at": 1, "until": 4, "link": ["l0", "s0"], "rate": "10Gbps"},
                {"at": 2, "until": 3, "link": ["l0", "s0"]},
            ],
        }
    )
    rates = [rate for at in range(5) for rate in rates_at(scenario, at).values()]
    assert rates == [100e9, 10e9, 0, 10e9, 100e9]
