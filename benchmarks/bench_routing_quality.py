"""Mean slowdown under every policy, on small fabrics, in the simulator.

The families are those of routing_cases.py, on seeds that the search was not tuned on. Each plan is
simulated 32 times, in runs that the router's own search never sees. The `temporal` rows add one
lever at a time, and only the first needs no help from the sender.
"""

import argparse
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean

from routing_cases import scenario_document

from hocket.routing.baselines.bound import lower_bound
from hocket.routing.router import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.simulator import simulate, simulate_spraying

FAMILIES = ("full", "sweep", "damaged", "tapered")
OTHER_FAMILIES = ("rates", "ratios", "small")
ONE, SPLIT, PACED = "`temporal`, one path", "with `--max-paths 4`", "and `--pace`"
POLICIES = {
    "ECMP": RoutingOptions("ecmp"),
    "ECMP, 4 connections": RoutingOptions("ecmp", max_paths=4),
    "least-loaded": RoutingOptions("least-loaded"),
    "Crux's order": RoutingOptions("crux"),
    "CASSINI's shifts": RoutingOptions("cassini"),
    ONE: RoutingOptions(),
    SPLIT: RoutingOptions(max_paths=4),
    PACED: RoutingOptions(max_paths=4, pace=True),
}
ROWS = (*POLICIES, "ideal spraying", "lower bound")


def measure(runs, family, seed):
    scenario = scenario_from_document(scenario_document(family, seed))
    results = {label: simulate(scenario, options, runs) for label, options in POLICIES.items()}
    return {label: result.mean_slowdown for label, result in results.items()} | {
        "ideal spraying": simulate_spraying(scenario, runs=runs).mean_slowdown,
        "lower bound": lower_bound(scenario.fabric, scenario.jobs),
        "paths": results[SPLIT].paths_per_pair,
    }


def summary(cases):
    mean = {row: fmean(case[row] for case in cases) for row in (*ROWS, "paths")}
    blind, spray = mean["least-loaded"], mean["ideal spraying"]

    def worst(row, against):
        return f"{max(case[row] / case[against] for case in cases) - 1:+.1%}"

    return {row: f"{mean[row]:.3f}" for row in ROWS}, {
        "One path: least-loaded's excess removed": f"{(blind - mean[ONE]) / (blind - 1):.0%}",
        "One path against least-loaded, worst case": worst(ONE, "least-loaded"),
        "Split against spraying": f"{mean[SPLIT] / spray - 1:+.1%}",
        "Split: paths a pair": f"{mean['paths']:.2f}",
        "Paced against spraying": f"{mean[PACED] / spray - 1:+.1%}",
        "Paced against split, worst case": worst(PACED, SPLIT),
    }


def print_table(corner, columns):
    print(f"\n| {corner} | " + " | ".join(f"`{family}`" for family in columns) + " |")
    print("|---" * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print(f"| {row} | " + " | ".join(column[row] for column in columns.values()) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23, 24])
    parser.add_argument("--families", nargs="+", default=FAMILIES + OTHER_FAMILIES)
    parser.add_argument("--runs", type=int, default=32, help="simulated runs of each plan")
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    cases = [
        (family, seed)
        for family in arguments.families
        for seed in arguments.seeds[: None if family in FAMILIES else 2]
    ]
    by_family = defaultdict(list)
    with ProcessPoolExecutor(arguments.processes) as pool:
        results = pool.map(partial(measure, arguments.runs), *zip(*cases, strict=True))
        for (family, _), found in zip(cases, results, strict=True):
            by_family[family].append(found)
    summaries = {family: summary(found) for family, found in by_family.items()}
    print(f"Seeds {arguments.seeds} (two for the other shapes), {arguments.runs} runs each.")
    print_table("mean slowdown", {family: both[0] for family, both in summaries.items()})
    print_table("measure", {family: both[1] for family, both in summaries.items()})


if __name__ == "__main__":
    main()
