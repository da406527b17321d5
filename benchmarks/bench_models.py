"""The error of `hocket.training` on measured runs, and the speed of its search.

Each held-out figure comes from constants that were fitted without the runs that it predicts.
"""

import json
import os
import time
from dataclasses import asdict, astuple
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from hocket.formats.schema import validate
from hocket.planning.sizing.search import search_job
from hocket.training.constants import FITTED, Constants
from hocket.training.document import TrainingEntry
from hocket.training.estimate import estimate
from hocket.training.huggingface import load_transformer
from hocket.training.job import Training

ROOT = Path(__file__).parents[1]
RUNS = Path(os.environ.get("HOCKET_SHARED", ROOT.parent / "shared")) / "data/llm-runs"
# Megatron's eight runs are the only ones with tensor and pipeline parallelism, so they weigh more.
WEIGHTS = {"fsdp": 1, "megatron": 3}
# Errors past this count linearly, so that a run which was slow for its own reasons sets nothing.
OUTLIER = 0.03
SEARCHES = (
    ("dense-70b", {"H100-80": 1024}, Training(8192, 1024)),
    ("dense-70b", {"H100-80": 16384}, Training(8192, 2048)),
    ("dense-70b", {"H100-80": 128, "A100-80": 256}, Training(8192, 512)),
    ("dense-8b", {"H100-80": 64}, Training(8192, 512)),
    ("experts-8x7b", {"H100-80": 128}, Training(4096, 256)),
)


class Runs:
    def __init__(self):
        files = {name: (RUNS / f"{name}.jsonl").read_text().splitlines() for name in WEIGHTS}
        runs = [json.loads(line) for lines in files.values() for line in lines]
        self.source = np.repeat(list(files), [len(lines) for lines in files.values()])
        self.jobs = [validate(TrainingEntry, run["job"]).training_job() for run in runs]
        self.seconds = np.array([run["seconds"] for run in runs])
        self.weights = np.array([WEIGHTS[name] for name in self.source])

    def errors(self, values, chosen):
        constants = Constants(*map(float, values))
        guesses = [estimate(self.jobs[i], constants).iteration_s for i in np.flatnonzero(chosen)]
        return guesses / self.seconds[chosen] - 1

    def fit(self, chosen):
        start = np.array(astuple(FITTED))
        return least_squares(
            lambda values: self.errors(values, chosen) * self.weights[chosen],
            start,
            bounds=(0, np.inf),
            loss="soft_l1",
            f_scale=OUTLIER,
            x_scale=start,
            ftol=1e-4,
        ).x

    def held_out(self, groups):
        errors = np.zeros(len(groups))
        for group in np.unique(groups):
            errors[groups == group] = self.errors(self.fit(groups != group), groups == group)
        return errors


def accuracy():
    runs = Runs()
    everything = np.ones(len(runs.jobs), bool)
    fitted = asdict(Constants(*runs.fit(everything)))
    print("best fit:", ", ".join(f"{name} {value:.3g}" for name, value in fitted.items()))
    print(f"{sum(estimate(job).fits for job in runs.jobs)} of {len(runs.jobs)} runs fit in memory")
    for label, errors in (
        ("as shipped", runs.errors(astuple(FITTED), everything)),
        ("one run left out", runs.held_out(np.arange(len(runs.jobs)))),
        ("one model size left out", runs.held_out(np.array([j.model.hidden for j in runs.jobs]))),
    ):
        for name in WEIGHTS:
            own = np.abs(errors[runs.source == name])
            print(f"{label:24} {name:9} mean {own.mean():.1%}, worst {own.max():.1%}")
    megatron = runs.source == "megatron"
    errors = np.abs(runs.errors(runs.fit(~megatron), megatron))
    print(
        f"{'fitted on FSDP alone':24} megatron  mean {errors.mean():.1%}, worst {errors.max():.1%}"
    )


def searches():
    for name, gpus, training in SEARCHES:
        model = load_transformer(ROOT / f"examples/models/{name}.json")
        start = time.process_time()
        choice = search_job(model, gpus, training)
        spent = time.process_time() - start
        print(f"{name} on {gpus}: {spent:.2f} CPU s, MFU {choice.estimate.mfu:.1%}")
        print(f"  {choice.job.parallel}")


if __name__ == "__main__":
    searches()
    if RUNS.is_dir():
        accuracy()
    else:
        print(f"no measured runs in {RUNS}")
