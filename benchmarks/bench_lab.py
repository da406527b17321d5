"""Splitting and pacing on live traffic in the lab, as medians of repeated runs. Needs root.

Name `splitting` or `pacing` to run only that.
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

from hocket.emulation.errors import LabError
from hocket.emulation.network.machine import check_machine
from hocket.emulation.trials.lab import open_lab
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import load_scenario

EXAMPLES = Path(__file__).parents[1] / "examples"
RUNS = 5
TIMED = 4
FLUID_SHARE = 3 / 4


def with_entries(lab, entries):
    scenario = replace(lab.scenario, entries=tuple(entries))
    return replace(lab, asked=scenario, fit=replace(lab.fit, scenario=scenario))


def settled_s(job):
    """Each run's mean time over its last iterations."""
    return [sum(run.iterations_s[-TIMED:]) / TIMED for run in job.runs]


def show(name, values):
    print(f"  {name:34} {median(values):.3f}  (runs: {min(values):.3f} to {max(values):.3f})")
    return median(values)


def splitting():
    print("All-reduce bandwidth with one uplink of four cut, over that of a whole fabric")
    with open_lab(load_scenario(EXAMPLES / "splitting.yaml")) as lab:

        def bandwidth(
            name,
            options,
        ):
            (job,) = lab.measure(options, TIMED, RUNS).jobs
            return show(name, [job.ideal_s / seconds for seconds in settled_s(job)])

        ecmp = bandwidth("ecmp, one connection a pair", RoutingOptions("ecmp"))
        many = bandwidth("ecmp, 16 connections a pair", RoutingOptions("ecmp", max_paths=16))
        split = bandwidth("temporal, --max-paths 4", RoutingOptions(max_paths=4))
    print(f"  splitting: {split / ecmp - 1:+.0%} over ecmp, ", end="")
    print(f"{split / many - 1:+.0%} over ecmp with 16, ", end="")
    print(f"{split / FLUID_SHARE:.0%} of the fluid ideal")


def pacing():
    print("Two jobs on one link, started together: iteration time over the time alone")
    with open_lab(load_scenario(EXAMPLES / "pacing.yaml")) as lab:
        (alone,) = with_entries(lab, lab.scenario.entries[:1]).measure(RoutingOptions(), 12).jobs
        for name, options in (("unpaced", RoutingOptions()), ("paced", RoutingOptions(pace=True))):
            for job in lab.measure(options, 3 * TIMED * RUNS, RUNS, together=True).jobs:
                ratios = [seconds / alone.iteration_s for seconds in settled_s(job)]
                show(f"{name}, {job.name}", ratios)


if __name__ == "__main__":
    try:
        check_machine()
    except LabError as error:
        print(f"skipped: {error}")
    else:
        for experiment in (splitting, pacing):
            if experiment.__name__ in sys.argv[1:] or not sys.argv[1:]:
                experiment()
