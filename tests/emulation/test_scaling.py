import pytest

from hocket.emulation.trials.calibration import probe_paths
from hocket.emulation.trials.coarsening import sends_of
from hocket.emulation.trials.faults import link_states
from hocket.emulation.trials.scaling import (
    TOTAL_RATE_BPS,
    first_rate_bps,
    fit,
)
from hocket.emulation.workloads.worker import cycle_of
from hocket.planning.job_spec import JobSpec
from hocket.planning.placement import place_scenario
from hocket.routing.flows import job_flows
from hocket.routing.options import RoutingOptions
from hocket.routing.predict import ideal_seconds
from hocket.simulation.document import load_scenario, scenario_from_document
from hocket.simulation.faults import holds
from hocket.simulation.scenario import Scenario
from hocket.simulation.simulator import simulate
from hocket.traffic.job import Job
from hocket.traffic.profile import Block, Checkpoint, Collective, Compute, Join, Profile
from support.lab import EXAMPLES, fat_tree, leaf_spine


def for_the_lab(scenario):
    return fit(scenario, first_rate_bps(scenario)).scenario


@pytest.mark.parametrize("name", ["demo", "faults", "incidents", "pacing", "rails", "splitting"])
def test_scaling_keeps_slowdowns_and_fits_the_machine(name):
    scenario = place_scenario(load_scenario(EXAMPLES / f"{name}.yaml"))
    small = for_the_lab(scenario)

    before, after = (simulate(each, RoutingOptions("ecmp"), runs=16) for each in (scenario, small))
    assert after.mean_slowdown == pytest.approx(before.mean_slowdown, rel=0.01)
    fabric = small.fabric
    busy = {host for job in small.jobs for host in job.hosts}
    total_bps = sum(fabric.channels[fabric.outgoing[host][0]].rate_bps for host in busy)
    assert total_bps <= TOTAL_RATE_BPS * 1.001
    assert all(0.499 < ideal_seconds(fabric, job) <= 4 for job in small.jobs)


def one_job(*phases, iterations=None):
    fabric = leaf_spine(link_rate=100e9, rails=2, storage_hosts=1, interconnect_rate=400e9)
    job = Job("job", tuple(fabric.hosts)[:4], Profile(4, phases, "nccl"))
    return Scenario(fabric, (JobSpec(job, iterations=iterations),))


LAYER = (Collective("all_gather", 1e8, wait=False, min_seconds=1e-3), Compute(0.002), Join())
SAVE = Block((Checkpoint(1e11),), every=1000)


def test_merging_keeps_the_bytes_of_every_pair_and_the_ideal_time():
    inside = Collective("all_reduce", 1e9, ((0, 1), (2, 3)))
    asked = one_job(Block((Block(LAYER, repeat=80), inside), repeat=5), SAVE)
    fitted = fit(asked, first_rate_bps(asked))

    small, scale = fitted.scenario, fitted.scale
    (before,), (after,) = asked.jobs, small.jobs
    assert (fitted.merged, fitted.too_fine) == (("job",), ())
    assert sends_of(small.fabric, after) < 25 < 400 < sends_of(asked.fabric, before)
    assert cycle_of(after) == 4
    flows = job_flows(asked.fabric, before).items()
    assert job_flows(small.fabric, after) == pytest.approx(
        {flow: size * scale.rate * scale.time for flow, size in flows}
    )
    ideal_s = ideal_seconds(small.fabric, after)
    assert ideal_s == pytest.approx(ideal_seconds(asked.fabric, before) * scale.time)
    assert ideal_s <= 4.001


def test_merging_stops_where_it_would_expose_hidden_traffic():
    # Only the last bucket is exposed, so larger buckets would lengthen the iteration.
    asked = one_job(Block((Compute(0.01), Collective("all_reduce", 1e8, wait=False)), repeat=60))
    fitted = fit(asked, first_rate_bps(asked))
    (job,) = fitted.scenario.jobs
    assert 22 < job.profile.phases[0].repeat < 60
    ideal_s = ideal_seconds(asked.fabric, asked.jobs[0]) * fitted.scale.time
    assert ideal_seconds(fitted.scenario.fabric, job) == pytest.approx(ideal_s, rel=0.02)


def test_a_job_that_ends_keeps_its_checkpoints_where_they_are():
    (job,) = for_the_lab(one_job(*LAYER, SAVE, iterations=10)).jobs
    assert cycle_of(job) == 1000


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
                {"at": 3, "link": ["l0", "s0"], "loss": "2%"},
            ],
        }
    )
    fabric = scenario.fabric
    (link,) = fabric.links_between("l0", "s0")
    states = [
        link_states(fabric, (fault for fault in scenario.faults if holds(fault, at)))[link]
        for at in range(5)
    ]
    assert states == [(100e9, 0, 0), (10e9, 0, 0), (10e9, 0, 1), (10e9, 0.02, 0), (100e9, 0.02, 0)]


def test_faults_pass_no_faster_than_the_scenario_says():
    job = {"name": "job", "hosts": ["h0", "h2"], "phases": [{"compute": 2}]}
    document = {"fabric": {"kind": "fat-tree", "k": 4}, "jobs": [job]}
    lossy = document | {"faults": [{"at": 10, "link": ["h0", "e0-0"], "loss": "2%"}]}
    healthy, faulty = map(scenario_from_document, (document, lossy))
    assert fit(healthy, 1e7).scale.time < fit(faulty, 1e7).scale.time == 1
