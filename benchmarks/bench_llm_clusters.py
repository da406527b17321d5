"""What routing gains on rail-optimised clusters of 1,024 GPUs, in Hocket's simulator.

With --example, it prints a table for examples/llm-cluster.yaml as `hocket simulate` runs it
with no flags, on its own 2:1 fabric and on three others.

Without it, each figure is the mean of two clusters, from seeds that the router was not tuned on,
with 12 runs each. A job has 8 to 32 servers drawn from the whole cluster, in random rank order, and
shards its optimizer, so NCCL takes rings for it. The fabrics have 32 leaves of 32 NICs, or are a
k=16 fat-tree. The `bound` shapes expose the traffic, with 200 Gbps NICs, sequences of 4,096 tokens
and half the batch.
"""

import argparse
import math
import random
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product
from statistics import fmean

from llm_clusters import MODELS, SHAPES, cluster_document

from hocket.experiments.comparison import compare
from hocket.experiments.contenders import Contender
from hocket.experiments.levers import reordered
from hocket.routing.router import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.loading import load_placed
from hocket.simulation.margins import Effort
from hocket.simulation.simulator import Simulation

HASHED, SPLIT, SPRAYED = "ECMP, 4 connections", "`temporal`, 4 connections", "ideal spraying"
ROWS = {
    "ECMP, 1 connection": (1, RoutingOptions("ecmp")),
    HASHED: (4, RoutingOptions("ecmp")),
    "ECMP, 4 connections, ranks reordered": ("reordered", RoutingOptions("ecmp")),
    "least-loaded, 1 connection": (1, RoutingOptions("least-loaded")),
    "least-loaded, 4 connections": (4, RoutingOptions("least-loaded")),
    "`temporal`, 1 connection": (1, RoutingOptions()),
    SPLIT: (4, RoutingOptions()),
    SPRAYED: (4, None),
}
"""Each row's queue pairs between two NICs, and its routing."""

EXAMPLE_FABRICS = {
    "full bisection": "full",
    "2:1": "2:1",
    "2:1, 5% of uplinks down": "2:1, 5% down",
    "4:1": "4:1",
}
EXAMPLE_ROWS = {
    "ECMP, 1 connection a pair": "ecmp, 1 connection",
    "ECMP, 4 connections": "ecmp",
    "ECMP, 16 connections": "more queue pairs",
    "ECMP, 4 connections, ranks reordered": "ranks reordered",
    "Least-loaded, 4 connections (with the shim)": "least-loaded",
    "**Hocket, 4 connections** (with the shim)": "temporal",
    "Ideal packet spraying": "spray",
}
"""Each row of that table, and its name in the command's output."""


def example_column(shape):
    def on_fabric(document):
        fabric, _ = SHAPES[shape].fabric_of(random.Random(0))
        return document | {"fabric": document["fabric"] | fabric}

    scenario = load_placed(MODELS.parent / "llm-cluster.yaml", edit=on_fabric)
    options = RoutingOptions()
    found = compare(scenario, Contender.of(options), options, Effort(), every_row=False)
    results = found.results | {each.name: each.result for each in found.levers}
    return {
        row: ", ".join(
            f"{max(figure(results[label])[0], 0):.1%}" for figure in (mean_job, worst_job)
        )
        for row, label in EXAMPLE_ROWS.items()
    }


def print_table(corner, headings, columns):
    print(f"\n| {corner} | " + " | ".join(headings) + " |\n" + "|---" * (len(headings) + 1) + "|")
    for row in columns[0]:
        print(f"| {row} | " + " | ".join(each[row] for each in columns) + " |")


def measure(shape, seed, runs):
    simulations = {
        count: Simulation(
            scenario_from_document(cluster_document(shape, seed, count)), Effort(runs), seed
        )
        for count in (1, 4)
    }
    in_order = reordered(simulations[4].scenario, RoutingOptions("ecmp"))
    simulations["reordered"] = Simulation(in_order, Effort(runs), seed)
    return {row: simulations[count].under(options) for row, (count, options) in ROWS.items()}


def mean_job(result):
    return result.mean_slowdown - 1, result.mean_slowdown_margin


def worst_job(result):
    return result.worst_job.slowdown - 1, result.worst_job.slowdown_margin


def column(clusters, figure):
    """Each row's mean over the clusters, and the part of the gap to spraying that is closed."""
    cells, means = {}, {}
    for row in ROWS:
        excesses, margins = zip(*(figure(cluster[row]) for cluster in clusters), strict=True)
        means[row], margin = fmean(excesses), math.hypot(*margins) / len(margins)
        cells[row] = f"{100 * max(means[row], 0):.2f} ± {100 * margin:.2f}"
    closed = (means[HASHED] - means[SPLIT]) / (means[HASHED] - means[SPRAYED])
    return cells | {"gap to spraying closed": f"{closed:.0%}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12])
    parser.add_argument("--shapes", nargs="+", default=[name for name in SHAPES if name != "16k"])
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--example", action="store_true")
    arguments = parser.parse_args()
    if arguments.example:
        with ProcessPoolExecutor(arguments.processes) as pool:
            columns = list(pool.map(example_column, EXAMPLE_FABRICS.values()))
        print_table("routing", EXAMPLE_FABRICS, columns)
        return
    cases = product(arguments.shapes, arguments.seeds, [arguments.runs])
    with ProcessPoolExecutor(arguments.processes) as pool:
        results = pool.map(measure, *zip(*cases, strict=True))
        found = {shape: list(islice(results, len(arguments.seeds))) for shape in arguments.shapes}
    print(f"Seeds {arguments.seeds}, {arguments.runs} runs each, with 95% margins.")
    for corner, figure in (("mean excess, %", mean_job), ("worst job's excess, %", worst_job)):
        columns = [column(clusters, figure) for clusters in found.values()]
        print_table(corner, found, columns)


if __name__ == "__main__":
    main()
