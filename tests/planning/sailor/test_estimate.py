import json
from dataclasses import replace

import numpy as np
import pytest

from hocket.planning.sailor.cost_model import Constants
from hocket.planning.sailor.document import plan_from_document, plan_to_document
from hocket.planning.sailor.estimate import estimate
from hocket.planning.sailor.hardware import Curve, Replica
from hocket.planning.sailor.layers import layer_times
from hocket.planning.sailor.loading import load_plan, load_workload
from hocket.planning.sailor.rough import rough_sizes
from hocket.planning.sailor.traffic import profile_of
from hocket.traffic.flows import flows_of
from hocket.traffic.profile import Compute
from support.sizing import even_workload, plan_of

BARE = Constants(0, 0, 0, 0, 0)
FAST, SLOW, FAR = Replica("fast", "a", 1), Replica("slow", "a", 1), Replica("fast", "b", 1)


def bare(cuts, stages, **keys):
    return estimate(even_workload(), plan_of(cuts, stages, **keys), BARE)


def test_one_gpu_runs_every_microbatch_and_then_updates():
    result = bare((0, 4), [[FAST]])
    assert result.iteration_s == pytest.approx(8 * 4 + 0.04)
    assert result.dollars == pytest.approx(result.iteration_s)


def test_a_pipeline_fills_and_then_runs_at_its_slowest_stage():
    result = bare((0, 2, 4), [[FAST], [SLOW]])
    assert result.pipeline_s == pytest.approx((2 + 4 + 0.2) + 7 * (4 + 0.2))


def test_a_middle_stage_waits_for_both_its_neighbours():
    result = bare((0, 1, 3, 4), [[FAST]] * 3)
    assert result.pipeline_s == pytest.approx((4 + 0.4) + 7 * (2 + 0.4))


def test_replicas_wait_for_the_slowest_and_then_all_reduce():
    result = bare((0, 4), [[FAST, SLOW]])
    assert (result.pipeline_s, result.straggler_s, result.sync_s) == pytest.approx((32, 16, 4))


def test_a_batch_that_does_not_divide_runs_at_the_longer_share():
    assert bare((0, 4), [[FAST] * 3]).pipeline_s == pytest.approx(3 * 4)


def test_more_nodes_straggle_more():
    plans = [plan_of((0, 4), [[FAST] * count], global_batch=count) for count in (1, 4, 64)]
    one, four, many = (estimate(even_workload(), plan).pipeline_s for plan in plans)
    assert one < four < many < 1.1 * one


def test_earlier_stages_hold_more_microbatches():
    def memory(global_batch):
        result = bare((0, 1, 2, 3, 4), [[FAST]] * 4, global_batch=global_batch)
        return [stage[FAST] / 1e9 for stage in result.memory_bytes]

    assert memory(8) == [13, 11, 9, 7]
    assert memory(2) == [9, 9, 9, 7]


def test_a_plan_too_large_for_one_of_its_gpus_does_not_fit():
    plan = plan_of((0, 1, 4), [[FAST], [FAST]])
    assert estimate(even_workload(memory=22e9), plan, BARE).fits
    assert not estimate(even_workload(memory=20e9), plan, BARE).fits


def test_traffic_between_zones_is_slower_and_is_billed():
    across_stages = bare((0, 2, 4), [[FAST], [FAR]])
    assert across_stages.traffic_dollars == pytest.approx(8 * 2 * 0.1 * 0.5)
    across_replicas = bare((0, 4), [[FAST, FAR]])
    assert (across_replicas.sync_s, across_replicas.traffic_dollars) == pytest.approx((8, 4))
    assert bare((0, 2, 4), [[FAST], [SLOW]]).traffic_dollars == 0


def test_an_unprofiled_microbatch_is_scaled_from_the_nearest():
    assert layer_times(even_workload(), "slow", 1, 4).passes.tolist() == [8] * 4


def test_only_time_that_does_not_grow_with_the_microbatch_is_partly_hidden():
    workload = even_workload()
    one = workload.times["fast", 1, 1]
    doubled = replace(one, passes=np.array([1.0, 1.0, 2.0, 2.0]))
    workload = replace(workload, times={**workload.times, ("fast", 1, 2): doubled})
    result = estimate(workload, plan_of((0, 4), [[FAST]]), replace(BARE, hidden_launch_share=0.5))
    assert result.pipeline_s == pytest.approx(8 * (0.5 + 0.5 + 1 + 1))


def test_a_fitted_curve_stays_between_zero_and_its_peak():
    rates = Curve((-1.0, 8.0, 2.0), 10e9).bytes_per_s([1, 1e6, 16e6, 1e15])
    assert rates.tolist() == pytest.approx([0.2e9, 2e9, 10e9, 0.2e9])


def test_a_plan_survives_its_document():
    plan = plan_of((0, 1, 4), [[FAST, FAR], [SLOW, SLOW]])
    document = json.loads(json.dumps(plan_to_document(plan)))
    assert plan_from_document(document, even_workload().hardware) == plan


def test_the_traffic_profile_carries_every_activation_and_gradient():
    workload, plan = even_workload(), plan_of((0, 1, 4), [[FAST, FAST], [SLOW, SLOW]])
    profile = profile_of(workload, plan)
    sent, compute_s = np.zeros((4, 4)), 0
    for phase in profile.phases:
        if isinstance(phase, Compute):
            compute_s += phase.seconds
        else:
            flows = flows_of(phase, profile)
            np.add.at(sent, (flows.src, flows.dst), flows.size_bytes / 1e9)
    expected = [[0, 1, 0.4, 0], [1, 0, 0, 0.4], [0.4, 0, 0, 3], [0, 0.4, 3, 0]]
    assert sent == pytest.approx(np.array(expected))
    result = estimate(workload, plan)
    assert compute_s == pytest.approx(result.iteration_s - result.sync_s)


def errors(shared, cluster, skip=()):
    folder = shared / "data/sailor"
    workload = load_workload("OPT-350", folder)
    rows = []
    for path in (folder / "measured" / cluster).glob("*.json"):
        if not path.stem.endswith(skip):
            real, result = (
                json.loads(path.read_text()),
                estimate(workload, load_plan(path, workload)),
            )
            rows.append(
                (result.iteration_s / real["real"], result.peak_memory_bytes / real["max_mem"])
            )
    return np.array(rows) - 1


def test_the_measured_gh200_plans(shared):
    time, memory = np.abs(errors(shared, "opt350-gh200")).mean(axis=0)
    assert time < 0.05
    assert memory < 0.04


def test_the_measured_mixed_plans(shared):
    time, memory = errors(shared, "opt350-mixed-rtx", ("N3_D1", "N6_D2")).T
    assert np.abs(time).mean() < 0.08
    assert memory.min() > -0.02


def test_rough_profiles_are_near_the_measured_ones(shared):
    measured = load_workload("OPT-350", shared / "data/sailor")
    for degree, sizes in measured.sizes.items():
        rough = rough_sizes(measured.dimensions, degree)
        assert rough.parameters.sum() == pytest.approx(sizes.parameters.sum(), rel=0.05)
        assert rough.activations.sum() == pytest.approx(sizes.activations.sum(), rel=0.05)
    plan = plan_of((0, 13, 26), [[Replica("A100-40", "us-central1-a", 2)] * 4] * 2, 4, 1024)
    guess = estimate(replace(measured, sizes={}, times={}), plan)
    assert guess.iteration_s == pytest.approx(estimate(measured, plan).iteration_s, rel=0.2)
