"""The estimator's error on measured plans, and the search's time and quality.

For leave-one-out, each plan is predicted with the constants that suit all the others best.
No runs of another model were available. The constants of layer times from dimensions were set
against the same profiles that score them, so that error is not a held-out one.

Two RTX plans at degree 2 report peaks below the activations that Sailor's own layer sizes say they
store. Fitting those would let the search choose plans that run out of memory. Two more carry
identical measurements, and are left out.

The searched plans' times are Hocket's estimates, and not runs. Hocket rates Sailor's seven-stage
plans a third slower than Sailor's simulator does, which this benchmark does not run.
"""

import json
import os
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from hocket.planning.sailor.cost_model import Constants
from hocket.planning.sailor.estimate import estimate
from hocket.planning.sailor.hardware import Replica
from hocket.planning.sailor.loading import load_plan, load_workload
from hocket.planning.sailor.rough import rough_times
from hocket.planning.sailor.search import search, stock_of
from hocket.planning.sailor.space import Family, Layout
from hocket.planning.sailor.sweep import Beam, Sweep
from hocket.planning.sailor.tables import Tables
from hocket.planning.sizing.goal import Goal

SAILOR = Path(os.environ.get("HOCKET_SHARED", Path(__file__).parents[2] / "shared")) / "data/sailor"
# These two carry the same measurements, so at least one is wrong.
DUPLICATES = ("mixed-rtx/plan_config_N3_D1.json", "mixed-rtx/plan_config_N6_D2.json")
TIME_GRID = {
    "hidden_launch_share": (0, 0.05, 0.1, 0.15, 0.2, 0.25),
    "straggler_spread": (0, 0.01, 0.015, 0.02, 0.025, 0.03, 0.035),
    "buffered_share": (0, 0.15, 0.3, 0.5, 1),
}
MEMORY_GRID = {
    "runtime_bytes": (3e9, 3.5e9, 4e9, 4.15e9, 4.3e9, 4.45e9, 5e9),
    "scratch_layers": (0, 1, 1.5, 2, 2.5, 3, 4),
}
# A100s, V100s, and the microbatch and replicas of Sailor's plan. Its 27 replicas can mix types.
PEER = (
    (128, 0, 8, [(32,)]),
    (32, 96, 2, [(27,), (24, 3), (21, 6), (16, 11)]),
    (128, 384, 1, [(32,)]),
)


def accuracy(workload):
    paths = [p for p in sorted(SAILOR.glob("measured/*/*.json")) if not str(p).endswith(DUPLICATES)]
    plans = [load_plan(path, workload) for path in paths]
    measured = [json.loads(path.read_text()) for path in paths]
    gh200 = np.array(["gh200" in path.parent.name for path in paths])

    def errors(quantity, key, constants):
        guesses = [getattr(estimate(workload, plan, constants), quantity) for plan in plans]
        return np.abs(np.divide(guesses, [run[key] for run in measured]) - 1)

    # No model that stores activations can explain a peak below the activations alone.
    floors = [stored_activations(workload, plan) for plan in plans]
    possible = np.less(floors, [run["max_mem"] for run in measured])
    for label, quantity, key, grid, fitted_on in (
        ("time", "iteration_s", "real", TIME_GRID, np.ones_like(possible)),
        ("memory", "peak_memory_bytes", "max_mem", MEMORY_GRID, possible),
    ):
        choices = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        table = np.array([errors(quantity, key, Constants(**choice)) for choice in choices])
        counted = table * fitted_on
        without_each = counted.sum(axis=1, keepdims=True) - counted
        left_out = table[without_each.argmin(axis=0), range(len(plans))]
        shipped = errors(quantity, key, Constants())
        print(f"{label}: best fit {choices[counted.sum(axis=1).argmin()]}")
        groups = {"GH200": gh200, "mixed RTX": ~gh200}
        if not fitted_on.all():
            groups["mixed RTX, with peaks above their activations"] = ~gh200 & fitted_on
        for name, among in groups.items():
            print(
                f"  {name} ({among.sum()} plans): mean error {shipped[among].mean():.1%}, "
                f"worst {shipped[among].max():.1%}, leave-one-out {left_out[among].mean():.1%}"
            )


def stored_activations(workload, plan):
    return plan.microbatch * max(
        workload.sizes[node.degree].activations[stage.layers].sum()
        for stage in plan.stages
        for node in stage.replicas
    )


def roughness(workloads):
    errors = {"data-centre": [], "consumer": []}
    for workload in workloads:
        for (gpu, degree, microbatch), times in workload.times.items():
            spec = workload.hardware.gpus[gpu]
            rough = rough_times(workload.dimensions, spec, degree, microbatch)
            error = abs(rough.passes.sum() / times.passes.sum() - 1)
            errors["consumer" if "RTX" in gpu else "data-centre"].append(error)
    for name, values in errors.items():
        summary = f"mean error {np.mean(values):.0%}, worst {max(values):.0%}"
        print(f"rough times on {name} GPUs ({len(values)} profiles): {summary}")


def best_of_shape(workload, gpus, microbatch, shapes):
    """Sailor's layer split is not published, so its shape gets the best split and nodes."""
    stock = stock_of(workload, gpus, Goal())
    nodes = [Replica(*pool, degree) for pool in stock for degree in (1, 2, 4)]
    seconds = np.inf
    for groups in shapes:
        family = Family((Layout(microbatch, groups),), tuple(product(nodes, repeat=len(groups))))
        tables = Tables(workload, stock, workload.global_batch, family)
        for width in (50, 1000):
            outcome = Sweep(tables, Goal(), Beam(width, 1.1, 1.5), seconds).run(np.array([0]))
            seconds = min(seconds, outcome.value)
    return seconds


def timed_search(workload, gpus, effort=1):
    start = time.process_time()
    seconds = search(workload, gpus, effort=effort).estimate.iteration_s
    return seconds, time.process_time() - start


def against_peer(workload):
    for a100, v100, microbatch, shapes in PEER:
        gpus = {"A100-40": a100, "V100-16": v100}
        seconds, cpu_s = min(timed_search(workload, gpus) for _ in range(3))
        peer = best_of_shape(workload, gpus, microbatch, shapes)
        print(
            f"{a100} A100 + {v100} V100: {cpu_s:.2f} s of CPU; iteration {seconds:.3f} s, "
            f"{seconds / peer:.3f} of the best plan of Sailor's shape ({peer:.3f} s)"
        )


def against_wider_search(workloads):
    random = np.random.default_rng(0)
    for workload in workloads:
        ratios = []
        for a100, v100 in random.integers(32, 400, (3, 2)).tolist():
            gpus = {"A100-40": a100, "V100-16": v100}
            ratios.append(timed_search(workload, gpus)[0] / timed_search(workload, gpus, 4)[0])
        print(f"{workload.name}, 3 random clusters: at worst {max(ratios):.3f} of effort 4's time")


def main():
    if not SAILOR.is_dir():
        print(f"sizing: skipped, since there is no {SAILOR}; set HOCKET_SHARED")
        return
    opt, neo, large = (load_workload(name, SAILOR) for name in ("OPT-350", "GPT-Neo-2.7", "OPT-30"))
    accuracy(opt)
    roughness([opt, neo])
    against_peer(opt)
    against_wider_search([opt, neo, replace(large, global_batch=1024)])


if __name__ == "__main__":
    main()
