from dataclasses import replace
from itertools import permutations, product

import pytest

from hocket.formats.errors import FieldError
from hocket.planning.sizing.search import Goal, NoPlanError, search_job
from hocket.training.estimate import estimate
from hocket.training.frameworks import FRAMEWORKS, is_runnable
from hocket.training.gpus import GPU_TYPES
from hocket.training.huggingface import load_transformer, transformer_from_config
from hocket.training.job import Parallel, ServerShape, Training, TrainingJob, check
from support.models import DENSE, EXPERTS, MODELS

SLOW, FAST = ServerShape(2, 20e9), ServerShape(4, 1600e9)
UNLIKE = EXPERTS | {"first_k_dense_replace": 2, "num_hidden_layers": 6, "num_local_experts": 4}
WIDE = DENSE | {"hidden_size": 5120, "intermediate_size": 13824, "num_hidden_layers": 7}


def every_job(model, gpu, count, training, server):
    """Whatever a framework accepts, which shares no code with the search's own candidates."""
    span = range(1, count + 1)
    for tp, pp, dp, cp in product(span, repeat=4):
        if tp * pp * dp * cp > count:
            continue
        sizes = [size for size in span if training.global_batch % (size * dp) == 0]
        experts = range(1, min(dp, model.experts) + 1)
        chunks = range(1, model.layers // pp + 1 if pp > 1 else 2)
        for ep, interleave, zero, size, way in product(
            experts, chunks, range(4), sizes, ("none", "selective", "full")
        ):
            settings = replace(training, microbatch=size, recompute=way)
            parallel = Parallel(tp, pp, dp, cp, ep, interleave, zero)
            job = TrainingJob(model, (gpu,), parallel, settings, server)
            try:
                check(job)
            except FieldError:
                continue
            if is_runnable(job, None):
                yield job


@pytest.mark.parametrize(
    ("config", "gpu", "count", "training", "server"),
    [
        (DENSE, "A100-40", 8, Training(2048, 8), SLOW),
        (DENSE, "V100-16", 6, Training(4096, 6, precision="fp16", flash_attention=False), FAST),
        (WIDE, "V100-16", 8, Training(8192, 4, precision="fp16"), FAST),
        (UNLIKE, "V100-16", 8, Training(2048, 8), SLOW),
    ],
)
def test_the_search_equals_exhaustive_search(config, gpu, count, training, server):
    model = transformer_from_config(config)
    jobs = every_job(model, GPU_TYPES[gpu], count, training, server)
    fitting = [(result.iteration_s, job.gpus) for job in jobs if (result := estimate(job)).fits]
    for goal, value in ((Goal(), lambda s, n: s), (Goal("cost"), lambda s, n: s * n)):
        found = search_job(model, {gpu: count}, training, goal, server)
        best = min(value(*each) for each in fitting)
        assert value(found.estimate.iteration_s, found.job.gpus) == pytest.approx(best)
        assert found.proven


def test_70_billion_parameters_on_1024_gpus_run_at_a_published_utilisation():
    model = load_transformer(MODELS / "dense-70b.json")
    found = search_job(model, {"H100": 1024}, Training(8192, 1024))
    assert found.job.gpus == 1024
    assert found.estimate.fits
    assert 0.35 < found.estimate.mfu < 0.5


def test_mixed_gpus_beat_either_type_alone():
    model, training = load_transformer(MODELS / "dense-8b.json"), Training(4096, 256)
    mixed = search_job(model, {"H100": 8, "A100-40": 8}, training)
    alone = search_job(model, {"H100": 8}, training)
    check(mixed.job)
    assert mixed.estimate.iteration_s < 0.9 * alone.estimate.iteration_s
    assert not mixed.proven


@pytest.mark.parametrize("layers", [4, 5, 7])
@pytest.mark.parametrize("names", [("A100-40", "H100-80"), ("V100-16", "A100-40")])
def test_two_unlike_gpus_get_the_best_order_and_division_of_layers(names, layers):
    model = transformer_from_config(DENSE | {"num_hidden_layers": layers})
    training = Training(2048, 16, precision="fp16")
    pipelines = (
        TrainingJob(model, order, Parallel(pp=2, layers=(first, layers - first)), training, FAST)
        for order in permutations(map(GPU_TYPES.get, names))
        for first in range(1, layers)
    )
    best_s = min(result.iteration_s for job in pipelines if (result := estimate(job)).fits)
    found = search_job(model, dict.fromkeys(names, 1), training, server=FAST)
    assert found.estimate.iteration_s <= best_s * 1.001


def test_a_framework_that_can_run_no_plan_is_said_to_be_why():
    arguments = transformer_from_config(DENSE), {"H100": 2}, Training(2048, 8, precision="fp16")
    with pytest.raises(NoPlanError, match=r"Others do, but .* run fp16"):
        search_job(*arguments, framework=FRAMEWORKS["torchtitan"])


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_gets_only_plans_that_it_can_run(name):
    arguments = load_transformer(MODELS / "dense-70b.json"), {"H100": 256}, Training(8192, 256)
    framework = FRAMEWORKS[name]
    assert framework.settings(search_job(*arguments, framework=framework).job)


@pytest.mark.parametrize(("gpus", "batch"), [(256, 256), (512, 16)])
def test_with_no_framework_named_one_can_still_run_the_plan(gpus, batch):
    model = load_transformer(MODELS / "dense-70b.json")
    parallel = search_job(model, {"H100": gpus}, Training(8192, batch)).job.parallel
    assert parallel.tp <= 8
    assert parallel.pp == 1 or parallel.zero <= 1


def test_what_is_said_to_help_does_help():
    model, training = load_transformer(MODELS / "dense-70b.json"), Training(131072, 16)
    with pytest.raises(NoPlanError) as refusal:
        search_job(model, {"H100": 16}, training)
    assert "the leanest needs" in str(refusal.value)
    assert "on 32 H100-80" in str(refusal.value)
    assert "a sequence of 32,768 tokens" in str(refusal.value)
    assert search_job(model, {"H100": 32}, training).estimate.fits
    assert search_job(model, {"H100": 16}, Training(32768, 16)).estimate.fits


@pytest.mark.parametrize(
    ("goal", "message"),
    [(Goal(floor_per_s=1000), "the fastest does"), (Goal(budget_dollars=1e-9), "the cheapest")],
)
def test_a_limit_out_of_reach_gets_the_nearest_figure(goal, message):
    with pytest.raises(NoPlanError, match=message):
        search_job(transformer_from_config(DENSE), {"A100-40": 4}, Training(2048, 8), goal)
