"""The error of `hocket.training` on measured runs, and the speed of its search.

Each held-out figure comes from constants that were fitted without the model that it predicts.

The runs are tuned benchmarks with evenly spread tokens, and none reports its memory. Those that do
not state their recomputation are taken with what makes them fit.

Calibration is scored on pairs of runs with the same model, GPU and software. Most of the dense
pairs differ only in `dp`, so they say little of how a measurement carries over to other degrees.
"""

import json
import os
import time
from collections import Counter
from dataclasses import asdict, astuple, replace
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from hocket.formats.schema import validate
from hocket.planning.sizing.search import search_job
from hocket.training.calibration import calibrated
from hocket.training.constants import FITTED, Constants
from hocket.training.document import TrainingEntry
from hocket.training.estimate import estimate
from hocket.training.huggingface import load_transformer
from hocket.training.job import Training
from hocket.training.schedule import iteration_seconds
from hocket.training.stages import stages_of

ROOT = Path(__file__).parents[1]
RUNS = Path(os.environ.get("HOCKET_SHARED", ROOT.parent / "shared")) / "data/llm-runs"
# The 79 runs under FSDP would otherwise drown the 8 of 2022 with tensor and pipeline parallelism.
WEIGHTS = {"dense": 1, "experts": 1, "fsdp": 0.7, "megatron": 2}
# Releases of the software differ by about this much on the same settings. Larger errors count
# linearly, so that a run which was slow for its own reasons sets nothing.
NOISE = 0.05
# Every fit starts from these round figures, and stays near those that its runs say nothing about.
PRIOR = Constants(
    gemm_ampere=0.8,
    gemm_hopper=0.7,
    gemm_blackwell=0.7,
    gemm_blackwell_ultra=0.7,
    narrow_gain=1.8,
    flash1_ampere=0.3,
    flash1_hopper=0.2,
    flash_blackwell=0.5,
    flash_blackwell_ultra=0.5,
    elementwise_eager=0.4,
    elementwise_fused=0.7,
    fsdp_passes=6,
    overlap_cost=0.2,
    tensor_exposed=0.3,
    expert_exposed=0.3,
    expert_start_s=1e-4,
    expert_sync_s=2e-3,
)
# The standard deviations of their logarithms. An efficiency is better known than an overhead.
PRIOR_SPREAD = [0.15 if name.startswith(("gemm", "flash")) else 0.5 for name in asdict(PRIOR)]
SEARCHES = (
    ("dense-70b", {"H100-80": 1024}, Training(8192, 1024)),
    ("dense-70b", {"H100-80": 16384}, Training(8192, 2048)),
    ("dense-70b", {"H100-80": 128, "A100-80": 256}, Training(8192, 512)),
    ("dense-8b", {"H100-80": 64}, Training(8192, 512)),
    ("experts-8x7b", {"H100-80": 128}, Training(4096, 256)),
)


class Runs:
    def __init__(self):
        self.kinds, self.jobs, self.software, seconds = [], [], [], []
        for name in ("current", "fsdp", "megatron"):
            for line in (RUNS / f"{name}.jsonl").read_text().splitlines():
                run = json.loads(line)
                job = validate(TrainingEntry, run["job"]).training_job(RUNS)
                today = "experts" if job.model.experts > 1 else "dense"
                self.kinds.append(today if name == "current" else name)
                self.jobs.append(job)
                self.software.append(run.get("software"))
                seconds.append(run["seconds"])
        self.kinds, self.seconds = np.array(self.kinds), np.array(seconds)
        self.is_current = np.isin(self.kinds, ("dense", "experts"))
        self.estimates = [estimate(job) for job in self.jobs]
        # Runs that differ only in their count of replicas share one run's say.
        plans = [plan_of(job) for job in self.jobs]
        copies = Counter(plans)
        self.weights = np.array([WEIGHTS[kind] for kind in self.kinds])
        self.weights /= np.sqrt([copies[plan] for plan in plans])

    def log_errors(self, logs):
        constants = Constants(*map(float, np.exp(logs)))
        jobs = (each.timed for each in self.estimates)
        seconds = [iteration_seconds(job, stages_of(job, constants), constants) for job in jobs]
        return np.log(seconds / self.seconds)

    def fit(self, chosen, rounds=3, step=0.03):
        """The logarithms of the constants. The errors are nearly linear in them."""
        logs = prior = np.log(astuple(PRIOR))
        for _ in range(rounds):
            errors = self.log_errors(logs)
            slopes = [self.log_errors(logs + step * unit) - errors for unit in np.eye(len(logs))]
            near = logs, errors[chosen], np.transpose(slopes)[chosen] / step, self.weights[chosen]
            logs = least_squares(residuals, logs, args=(prior, *near)).x
        return logs

    def held_out(self):
        """The logarithmic errors. The older runs are left out by their models' width."""
        errors = np.zeros(len(self.jobs))
        models = [
            job.model if is_current else job.model.hidden
            for job, is_current in zip(self.jobs, self.is_current, strict=True)
        ]
        for model in dict.fromkeys(models):
            own = np.array([each == model for each in models])
            errors[own] = self.log_errors(self.fit(~own, rounds=2))[own]
        return errors


def residuals(logs, prior, origin, errors, slopes, weights):
    errors = (errors + slopes @ (logs - origin)) / NOISE
    softened = np.sign(errors) * np.sqrt(2 * (np.hypot(errors, 1) - 1))
    return np.concatenate([weights * softened, (logs - prior) / PRIOR_SPREAD])


def plan_of(job):
    training = replace(job.training, global_batch=job.microbatches)
    return job.model, job.gpu_types, replace(job.parallel, dp=1), training


def accuracy(runs):
    fitted = asdict(Constants(*np.exp(runs.fit(np.ones(len(runs.jobs), bool)))))
    print("best fit:", ", ".join(f"{name} {value:.3g}" for name, value in fitted.items()))
    reach = np.log([each.iteration_range_s[1] / each.iteration_s for each in runs.estimates])
    for label, logs in (
        ("as shipped", runs.log_errors(np.log(astuple(FITTED)))),
        ("each model left out", runs.held_out()),
    ):
        for kind in WEIGHTS:
            own = runs.kinds == kind
            errors, held = np.abs(np.expm1(logs[own])), np.sum(np.abs(logs[own]) <= reach[own])
            figures = f"mean {errors.mean():.1%}, worst {errors.max():.0%}"
            print(f"{label:20} {kind:9} {figures}, {held} of {own.sum()} in range")


def memory(runs):
    fitting = [(job, e.timed) for job, e in zip(runs.jobs, runs.estimates, strict=True) if e.fits]
    narrowed = sum(job != timed for job, timed in fitting)
    print(f"{len(fitting)} of {len(runs.jobs)} runs fit, {narrowed} of them with states in bf16")
    for job, result in zip(runs.jobs, runs.estimates, strict=True):
        if not result.fits:
            needed = asdict(result.timed.training).items() - asdict(job.training).items()
            size = f"{result.peak_memory_bytes / 1e9:.0f} of {result.capacity_bytes / 1e9:.0f} GB"
            print(f"  {job.model.parameters / 1e9:.0f} B needs {size}, or {dict(sorted(needed))}")


def calibration(runs):
    """Each run calibrates the estimate of every other run of its model, GPU type and software."""
    rows = {"dense": [], "experts": []}
    for first, second in permutations(np.flatnonzero(runs.is_current), 2):
        job, other = runs.jobs[first], runs.jobs[second]
        is_alike = (job.model, job.gpu_types) == (other.model, other.gpu_types)
        if is_alike and runs.software[first] == runs.software[second]:
            scale = calibrated(job, runs.seconds[first]).training.compute_scale
            result = estimate(replace(other, training=replace(other.training, compute_scale=scale)))
            real_s, (least_s, most_s) = runs.seconds[second], result.iteration_range_s
            errors = np.array([runs.estimates[second].iteration_s, result.iteration_s]) / real_s - 1
            rows[runs.kinds[second]].append([*np.abs(errors), least_s <= real_s <= most_s])
    for kind, pairs in rows.items():
        before, after, held = np.mean(pairs, axis=0)
        figures = f"mean {before:.1%} before and {after:.1%} after, {held:.0%} in range"
        print(f"calibrated on another run, {kind}: {figures}, of {len(pairs)} pairs")


def published_plans(runs):
    """The search's choice beside the fastest published plan of each expert model on each GPU."""
    fastest = {}
    for index in sorted(np.flatnonzero(runs.kinds == "experts"), key=lambda i: -runs.seconds[i]):
        fastest[runs.jobs[index].model, runs.jobs[index].gpu_types] = runs.jobs[index]
    for (model, (gpu,)), job in fastest.items():
        start = time.process_time()
        choice = search_job(model, {"gpu": job.gpus}, job.training, gpu_types={"gpu": gpu})
        spent, ratio = time.process_time() - start, choice.estimate.iteration_s
        ratio /= estimate(job).iteration_s
        print(f"{model.parameters / 1e9:.0f} B on {job.gpus} of {gpu.memory_bytes / 1e9:.0f} GB")
        print(f"  published {degrees_of(job)}")
        print(f"  found     {degrees_of(choice.job)}: {ratio:.2f} of the time, {spent:.1f} CPU s")


def degrees_of(job):
    parallel = asdict(job.parallel) | {"zero": str(job.parallel.zero)}
    parallel["etp"] = job.parallel.expert_tp if job.model.experts > 1 else 1
    degrees = ", ".join(f"{key} {value}" for key, value in parallel.items() if value not in (1, ()))
    return f"{degrees}, microbatch {job.training.microbatch}, recompute {job.training.recompute}"


def searches():
    for name, gpus, training in SEARCHES:
        model = load_transformer(ROOT / f"examples/models/{name}.json")
        start = time.process_time()
        choice = search_job(model, gpus, training)
        spent = time.process_time() - start
        print(f"{name} on {gpus}: {spent:.2f} CPU s, MFU {choice.estimate.mfu:.1%}")
        print(f"  {degrees_of(choice.job)}")


if __name__ == "__main__":
    searches()
    if RUNS.is_dir():
        measured = Runs()
        for report in (accuracy, memory, calibration, published_plans):
            report(measured)
    else:
        print(f"no measured runs in {RUNS}")
