from collections import Counter
from dataclasses import replace

import pytest

from hocket.formats.errors import InputError
from hocket.planning.sailor.hardware import Replica
from hocket.planning.sailor.loading import load_workload
from hocket.planning.sailor.replan import replan
from hocket.planning.sizing.model_file import model_from
from hocket.planning.sizing.search import Goal, NoPlanError, search, throughput_table
from support.sizing import even_workload, every_estimate, plan_of, random_workload

FAST = Replica("fast", "a", 1)
STOCKS = [
    {("fast", "a"): 2, ("slow", "a"): 2},
    {("fast", "a"): 1, ("slow", "b"): 4},
    {("fast", "a"): 2, ("fast", "b"): 1, ("slow", "a"): 1},
    {("slow", "a"): 6},
]


def unprofiled(*dimensions, batch):
    keys = "num_layers", "hidden_size", "heads", "sequence_length", "vocab_size"
    return load_workload(model_from(dict(zip(keys, dimensions, strict=True)), "gpt"), None, batch)


def named(stock):
    return {f"{gpu}@{zone}": count for (gpu, zone), count in stock.items()}


def used(plan):
    return Counter(node.gpu for node in plan.workers for _ in range(node.degree))


@pytest.mark.parametrize("seed", range(12))
def test_it_equals_exhaustive_search_for_every_goal(seed):
    workload, stock = random_workload(seed), STOCKS[seed % len(STOCKS)]
    points = [(each.iteration_s, each.dollars) for each in every_estimate(workload, stock)]
    fastest, cheapest = min(points), min(points, key=lambda point: point[1])
    seconds, dollars = ((a + b) / 2 for a, b in zip(fastest, cheapest, strict=True))

    def best(*goal):
        choice = search(workload, named(stock), Goal(*goal))
        assert choice.proven
        assert choice.estimate.fits
        return choice.estimate

    assert best("throughput").iteration_s == pytest.approx(fastest[0])
    assert best("cost").dollars == pytest.approx(cheapest[1])
    within_budget = min(time for time, cost in points if cost <= dollars)
    assert best("throughput", dollars).iteration_s == pytest.approx(within_budget)
    above_floor = min(cost for time, cost in points if time <= seconds)
    assert best("cost", None, 1 / seconds).dollars == pytest.approx(above_floor)


def test_it_equals_exhaustive_search_on_measured_profiles(shared):
    workload = load_workload("OPT-350", shared / "data/sailor")
    stock = {("A100-40", "us-central1-a"): 1, ("V100-16", "us-central1-a"): 2}
    times = {key: value for key, value in workload.times.items() if key[2] <= 2}
    workload = replace(workload, times=times)
    fastest = min(each.iteration_s for each in every_estimate(workload, stock))
    assert search(workload, named(stock)).estimate.iteration_s == pytest.approx(fastest)


@pytest.mark.parametrize("model", ["OPT-350", "GPT-Neo-2.7", "OPT-30"])
def test_a_large_cluster_gets_a_plan_that_fits_it(shared, model):
    gpus = {"A100-40": 128, "V100-16": 384}
    choice = search(load_workload(model, shared / "data/sailor", 1024), gpus)
    assert choice.estimate.fits
    assert used(choice.plan) <= Counter(gpus)


def test_replicas_span_nearby_zones_and_leave_a_distant_one_out(shared):
    workload = load_workload("OPT-350", shared / "data/sailor")
    zones = ("us-central1-a", "us-central1-b", "us-central1-c", "us-west1-b")
    plan = search(workload, {f"A100-40@{zone}": 64 for zone in zones}).plan
    assert {node.zone for node in plan.workers} == set(zones[:3])


def test_a_model_that_fills_the_cluster_is_still_placed():
    workload = unprofiled(80, 8192, 64, 2048, 32000, batch=64)
    assert search(workload, {"A100-80": 32}).estimate.fits
    with pytest.raises(NoPlanError, match="fits in the memory"):
        search(workload, {"A100-80": 8})


def test_uniform_stages_are_kept_on_request():
    workload, gpus = even_workload(64), {"fast@a": 3, "fast@b": 3}
    mixed, uniform = (search(workload, gpus, Goal(uniform=flag)) for flag in (False, True))
    assert mixed.estimate.iteration_s < uniform.estimate.iteration_s
    assert all(len(set(stage.replicas)) == 1 for stage in uniform.plan.stages)


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        (Goal(floor_per_s=5), "the fastest does 0.0"),
        (Goal(budget_dollars=1), r"the cheapest costs \$16"),
    ],
)
def test_a_limit_that_cannot_be_met_is_told_what_can(goal, cause):
    with pytest.raises(NoPlanError, match=cause):
        search(even_workload(), {"fast": 2, "slow": 2}, goal)


def test_cost_needs_a_price():
    workload = unprofiled(2, 64, 2, 16, 100, batch=8)
    with pytest.raises(InputError, match="RTX-3090 has no price"):
        search(workload, {"RTX-3090": 2}, Goal("cost"))


def test_the_throughput_table_has_the_counts_that_fit_and_gain():
    table = throughput_table(even_workload(memory=30e9), {"fast": 5, "slow": 2})
    assert {gpu: list(rates) for gpu, rates in table.items()} == {"fast": [2, 4], "slow": [2]}
    assert table["slow"][2] < table["fast"][2] < table["fast"][4]


def test_new_gpus_are_taken_only_if_enough_iterations_remain():
    running = plan_of((0, 4), [[FAST] * 2])
    assert replan(even_workload(), running, {"fast": 4}, iterations=2).change is None
    decision = replan(even_workload(), running, {"fast": 4}, iterations=100)
    assert (decision.plan.gpus, decision.forced) == (4, False)
    assert decision.change.seconds > 30
    assert decision.change.moved_bytes > 0


def test_after_a_loss_a_short_job_drops_a_pipeline_and_a_long_one_is_reshaped():
    workload = even_workload()
    running = plan_of((0, 2, 4), [[FAST] * 2] * 2)
    short, long = (replan(workload, running, {"fast": 3}, left) for left in (1, 1000))
    assert short.forced
    assert short.plan == plan_of((0, 2, 4), [[FAST]] * 2)
    assert (short.change.seconds, short.change.moved_bytes) == (30, 0)
    assert long.plan.gpus == 3
    assert long.change.dollars == pytest.approx(3 * long.change.seconds)


def test_a_loss_that_leaves_too_little_memory_is_refused():
    running = plan_of((0, 2, 4), [[FAST]] * 2)
    with pytest.raises(NoPlanError):
        replan(even_workload(memory=30e9), running, {"fast": 1}, 10)
