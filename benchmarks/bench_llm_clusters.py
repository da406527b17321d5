"""What routing gains on rail-optimised clusters of 1,024 GPUs, in Hocket's simulator."""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product
from statistics import fmean

from llm_clusters import SHAPES, cluster_document

from hocket.routing.router import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.margins import Effort
from hocket.simulation.simulator import Simulation

HASHED, SPLIT, SPRAYED = "ECMP, 4 connections", "`temporal --max-paths 4`", "ideal spraying"
ROWS = {
    "ECMP, 1 connection": (1, RoutingOptions("ecmp")),
    HASHED: (4, RoutingOptions("ecmp")),
    "least-loaded, 1 connection": (1, RoutingOptions("least-loaded")),
    "least-loaded, 4 connections": (4, RoutingOptions("least-loaded", 4)),
    "`temporal`, 1 connection": (1, RoutingOptions()),
    SPLIT: (4, RoutingOptions(max_paths=4)),
    SPRAYED: (4, None),
}
"""Each row's queue pairs between two NICs, and its routing."""


def measure(shape, seed, runs):
    simulations = {
        count: Simulation(
            scenario_from_document(cluster_document(shape, seed, count)), Effort(runs), seed
        )
        for count in (1, 4)
    }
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
    arguments = parser.parse_args()
    cases = product(arguments.shapes, arguments.seeds, [arguments.runs])
    with ProcessPoolExecutor(arguments.processes) as pool:
        results = pool.map(measure, *zip(*cases, strict=True))
        found = {shape: list(islice(results, len(arguments.seeds))) for shape in arguments.shapes}
    print(f"Seeds {arguments.seeds}, {arguments.runs} runs each, with 95% margins.")
    for corner, figure in (("mean excess, %", mean_job), ("worst job's excess, %", worst_job)):
        columns = [column(clusters, figure) for clusters in found.values()]
        print(f"\n| {corner} | " + " | ".join(found) + " |\n" + "|---" * (len(found) + 1) + "|")
        for row in columns[0]:
            print(f"| {row} | " + " | ".join(each[row] for each in columns) + " |")


if __name__ == "__main__":
    main()
