"""What makes large runs cheap must leave their results alone."""

import numpy as np
import pytest

from hocket.planning.job_spec import JobSpec
from hocket.routing.baselines.spray import sprayed
from hocket.routing.fluid.ideal import Alone
from hocket.routing.fluid.steady import dilation_of, steady_seconds
from hocket.routing.fluid.workload import Workload
from hocket.routing.problem import Problem
from hocket.routing.router import RoutingOptions
from hocket.simulation.scenario import Scenario
from hocket.simulation.simulator import simulate
from hocket.traffic.profile import Block, Collective, Compute, Join
from support.routing import SECOND, fat_tree, job, leaf_spine, sends

GATHER = Collective("all_gather", 0.02 * SECOND, wait=False)
EXPERTS = Collective("all_to_all", 0.01 * SECOND)
ITERATIONS = {
    "experts": [Block((Compute(0.02), EXPERTS), repeat=64), Collective("all_reduce", SECOND)],
    "sharded": [Block((GATHER, Compute(0.02), Join()), repeat=64), Compute(0.1)],
    "buckets": [Block((Block((Compute(0.01), EXPERTS), repeat=8), GATHER), repeat=8)],
    "traced": [phase for i in range(1, 65) for phase in (Compute(i / 999), sends(i / 777))],
}


@pytest.mark.parametrize("name", ITERATIONS)
def test_a_folded_iteration_is_shorter_to_run_and_sends_and_lasts_the_same(name):
    problem = Problem(fat_tree(4), [job("a", (0, 4, 8, 12), *ITERATIONS[name], jitter=0)])
    whole, short = (Workload(problem.demands, parts) for parts in (None, 4))
    assert short.work < whole.work / 3
    assert short.program.size_bytes.sum() == pytest.approx(whole.program.size_bytes.sum())
    run = Alone(problem.layout, problem.demands, short).run(np.ones(1, int), seed=0)
    # Only where waited traffic meets background traffic does merging change the order.
    assert run.now_s == pytest.approx(problem.ideal_s[0], rel=0.02 if name == "buckets" else 1e-3)


def test_hundreds_of_background_steps_are_merged_too():
    buckets = Block((Compute(0.02), GATHER), repeat=640)
    problem = Problem(fat_tree(4), [job("a", (0, 4, 8, 12), buckets, jitter=0)])
    short = Workload(problem.demands, parts=2)
    run = Alone(problem.layout, problem.demands, short).run(np.ones(1, int), seed=0)
    assert len(short.job_of_batch) < 40
    assert run.now_s == pytest.approx(640 * 0.02 + 0.015)


def test_folded_jobs_slow_each_other_as_the_whole_ones_do(monkeypatch):
    jobs = (
        job(name, range(first, 16, 4), *phases)
        for first, (name, phases) in enumerate(ITERATIONS.items())
    )
    scenario = Scenario(leaf_spine(4, 1, 4), tuple(map(JobSpec, jobs)))
    results = []
    for transfers in (1e9, 3000):
        monkeypatch.setattr("hocket.routing.fluid.detail.TRANSFERS_A_RUN", transfers)
        results.append(simulate(scenario, RoutingOptions("least-loaded")))
    whole, short = results
    assert (whole.simplified, "merged" in short.simplified) == (None, True)
    assert whole.mean_slowdown > 1.5
    assert short.mean_slowdown == pytest.approx(whole.mean_slowdown, rel=0.02)


def test_lumping_transfers_changes_no_time():
    fabric = leaf_spine(4, 2, 8)
    fabric = fabric.with_down(fabric.links_between("l0", "s0"))
    jobs = [job(f"j{i}", range(i, 32, 2), Compute(0.01 + i / 90), EXPERTS) for i in range(2)]
    problem = Problem(fabric, jobs)
    usage, workload = sprayed(problem), problem.workload
    plain, lumped = (workload.links(usage, problem.layout.bytes_per_s, lump) for lump in (0, 1))
    assert len(lumped.batch) < len(plain.batch) / 10
    seconds = [steady_seconds(workload, each, problem.ideal_s, {}, 0) for each in (plain, lumped)]
    assert (seconds[0] > 1.5 * problem.ideal_s).all()
    assert seconds[1] == pytest.approx(seconds[0], rel=1e-3)


def test_dilation_narrows_the_widest_gaps_and_keeps_those_of_paced_jobs():
    period_s = np.array([1e6, 1.0, 0.0, 1.1, 1e6, 4.4])
    dilated_s = period_s * dilation_of(period_s, 30)
    assert dilated_s == pytest.approx(np.array([30, 1.0, 0.0, 1.1, 30, 4.4]) * 1e6 / 30)
    dilation = dilation_of(period_s, 2, paced=np.array([0, 1, 0, 0, 0, 1], bool))
    assert dilation[1] == dilation[5] > 1e5
