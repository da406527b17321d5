from statistics import fmean, median

import pytest

from hocket.emulation.trials.lab import open_lab
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import load_scenario
from support.lab import EXAMPLES

pytestmark = [pytest.mark.lab, pytest.mark.alone]


def settled_slowdown(job, last=4):
    return median(run_s for run in job.runs for run_s in run.iterations_s[-last:]) / job.ideal_s


@pytest.mark.slow
def test_splitting_rebalances_over_the_three_uplinks_that_are_left():
    with open_lab(load_scenario(EXAMPLES / "splitting.yaml")) as lab:
        (split,) = lab.measure(RoutingOptions(max_paths=4), iterations=5).jobs
        (hashed,) = lab.measure(RoutingOptions("ecmp"), iterations=2).jobs

    assert settled_slowdown(split) < 4 / 3 / 0.9
    # Even the luckiest hash puts two of the four flows on one link.
    assert settled_slowdown(hashed, last=2) > 1.9


@pytest.mark.slow
def test_paced_jobs_take_turns_on_a_shared_link():
    with open_lab(load_scenario(EXAMPLES / "pacing.yaml")) as lab:
        paced = lab.measure(RoutingOptions(pace=True), iterations=8, runs=1, together=True)
        free = lab.measure(RoutingOptions("ecmp"), iterations=3, runs=1, together=True)

    for job in paced.jobs:
        assert job.runs[0].paced
        assert fmean(job.runs[0].iterations_s[2:]) < 1.08 * job.ideal_s
    assert free.mean_slowdown > 1.25


@pytest.mark.slow
def test_rails_carry_only_what_leaves_a_server_and_sending_overlaps_compute():
    with open_lab(load_scenario(EXAMPLES / "rails.yaml")) as lab:
        before = lab.network.sent_bytes()
        result = lab.measure(RoutingOptions(), iterations=4, runs=1)
        after = lab.network.sent_bytes()

    # In sequence, the phases would take 1.43 times the ideal.
    assert result.mean_slowdown == pytest.approx(result.predicted_slowdown, rel=0.15)
    fabric, (job,) = lab.scenario.fabric, lab.scenario.jobs
    gradients_bytes = job.profile.phases[2].size_bytes * 2 * 3 / 4
    iterations = 1 + len(result.jobs[0].runs[0].iterations_s)
    for host in job.hosts:
        inward = fabric.outgoing[host][0] ^ 1
        received = after[inward] - before[inward]
        # The all-gather would add 22%.
        assert received / iterations == pytest.approx(gradients_bytes, rel=0.08)
