from dataclasses import replace
from itertools import permutations, product

import pytest

from hocket.formats.errors import FieldError
from hocket.planning.sizing.parallelism import handicap
from hocket.planning.sizing.search import Goal, NoPlanError, search_job
from hocket.training.constants import FITTED
from hocket.training.estimate import estimate
from hocket.training.frameworks import FRAMEWORKS, is_runnable
from hocket.training.gpus import GPU_TYPES
from hocket.training.huggingface import load_transformer, transformer_from_config
from hocket.training.job import Parallel, ServerShape, Training, TrainingJob, check
from hocket.training.savings import with_states_that_fit
from hocket.training.stages import stages_of
from support.models import DENSE, EXPERTS, MODELS

SLOW, FAST = ServerShape(2, 20e9), ServerShape(4, 1600e9)
UNLIKE = EXPERTS | {"first_k_dense_replace": 2, "num_hidden_layers": 6, "num_local_experts": 4}
WIDE = DENSE | {"hidden_size": 5120, "intermediate_size": 13824, "num_hidden_layers": 7}


def every_job(model, gpu, count, training, server):
    """Whatever a framework accepts, which shares no code with the search's own candidates."""
    span = range(1, count + 1)
    for tp, pp, dp, cp in product(span, repeat=4):
        splits_short = model.experts > 1 and cp > 1 and training.sequence < 4096 * cp
        if tp * pp * dp * cp > count or splits_short:
            continue
        sizes = [size for size in span if training.global_batch % (size * dp) == 0]
        experts = [(1, None)]
        if model.experts > 1:
            tensor = [etp for etp in span if tp % etp == 0]
            experts = product(range(1, model.experts + 1), tensor)
        chunks = range(1, (model.layers + 2) // pp + 1 if pp > 1 else 2)
        for (ep, etp), interleave, zero, size, way in product(
            experts, chunks, range(4), sizes, ("none", "selective", "full")
        ):
            settings = replace(training, microbatch=size, recompute=way)
            parallel = Parallel(tp, pp, dp, cp, ep, interleave, zero, etp=etp)
            job = TrainingJob(model, (gpu,), parallel, settings, server)
            try:
                check(job)
            except FieldError:
                continue
            if is_runnable(job):
                yield job


def fits(job):
    return with_states_that_fit(job, stages_of(job, FITTED))


def handicapped_s(job):
    result = estimate(job)
    return result.iteration_s * handicap(job, result.timed)


@pytest.mark.parametrize(
    ("config", "gpu", "count", "training", "server"),
    [
        (DENSE, "A100-40", 8, Training(2048, 8), SLOW),
        (DENSE, "V100-16", 6, Training(4096, 6, precision="fp16", flash_attention=False), FAST),
        (WIDE, "V100-16", 8, Training(8192, 4, precision="fp16"), FAST),
        (UNLIKE, "V100-16", 8, Training(2048, 8), SLOW),
        (UNLIKE, "GH-96", 4, Training(8192, 4, precision="fp8"), SLOW),
        (WIDE, "GH-96", 4, Training(32768, 4, framework="torchtitan"), SLOW),
    ],
)
def test_the_search_equals_exhaustive_search(config, gpu, count, training, server):
    model = transformer_from_config(config)
    jobs = every_job(model, GPU_TYPES[gpu], count, training, server)
    fitting = [(handicapped_s(job), job.gpus) for job in jobs if fits(job)]
    for goal, value in ((Goal(), lambda s, n: s), (Goal("cost"), lambda s, n: s * n)):
        found = search_job(model, {gpu: count}, training, goal, server)
        best = min(value(*each) for each in fitting)
        assert value(handicapped_s(found.job), found.job.gpus) == pytest.approx(best)
        assert found.proven


def test_70_billion_parameters_on_1024_gpus_run_at_a_published_utilisation():
    model = load_transformer(MODELS / "dense-70b.json")
    found = search_job(model, {"H100": 1024}, Training(8192, 1024))
    assert found.job.gpus == 1024
    assert found.estimate.fits
    # NeMo's published run of this size reaches 54%.
    assert 0.5 < found.estimate.mfu < 0.58


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "precision"), [("GB200", "mxfp8"), ("H100", "bf16")])
def test_a_large_expert_model_gets_a_plan_like_its_published_ones(shared, gpu, precision):
    model = load_transformer(shared / "data/models/deepseek-v3.json")
    gpus = 1024 if gpu == "H100" else 256
    job = search_job(model, {gpu: gpus}, Training(4096, 8192, precision=precision)).job
    parallel = job.parallel
    assert (job.gpus, parallel.zero, parallel.cp, parallel.expert_tp) == (gpus, 1, 1, 1)
    assert parallel.tp <= 2 <= parallel.pp <= 16
    assert 8 <= parallel.ep <= 64
    assert job.training.recompute != "full"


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
    model = load_transformer(MODELS / "dense-70b.json")
    training = Training(131072, 16, moment_precision="fp32")
    with pytest.raises(NoPlanError) as refusal:
        search_job(model, {"H100": 16}, training)
    assert "the leanest needs" in str(refusal.value)
    assert "on 32 H100-80" in str(refusal.value)
    assert "a sequence of 32,768 tokens" in str(refusal.value)
    assert search_job(model, {"H100": 32}, training).estimate.fits
    assert search_job(model, {"H100": 16}, replace(training, sequence=32768)).estimate.fits


@pytest.mark.parametrize(
    ("goal", "message"),
    [(Goal(floor_per_s=1000), "the fastest does"), (Goal(budget_dollars=1e-9), "the cheapest")],
)
def test_a_limit_out_of_reach_gets_the_nearest_figure(goal, message):
    with pytest.raises(NoPlanError, match=message):
        search_job(transformer_from_config(DENSE), {"A100-40": 4}, Training(2048, 8), goal)
