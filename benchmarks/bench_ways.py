"""Each way of forwarding against ECMP with 4 connections, on 1,024 GPUs with faulty uplinks.

It is simulated. Every seed draws its own jobs, faulty links and runs, which all the ways share.
A slow link is silently slow, so ECMP keeps using it. `observe` is ECMP, and has no row of its own.
"""

import argparse
import math
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice, product
from statistics import fmean

from bench_llm_clusters import mean_job, print_table, worst_job
from llm_clusters import SHAPES, cluster_document

from hocket.routing.options import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.faults import LinkFault
from hocket.simulation.margins import Effort
from hocket.simulation.simulator import Simulation

WAYS = ("bgp", "hosts", "hybrid", "openflow")
FAULTS = {
    "5% down": (0.05, 0.0),
    "20% down": (0.2, 0.0),
    "5% at 3/4 rate": (0.05, 0.75),
    "20% at 1/4 rate": (0.2, 0.25),
}
"""The share of the links between switches that are at fault, and what is left of their rate."""


def damaged(shape, fault, seed):
    scenario = scenario_from_document(cluster_document(shape, seed))
    fabric, (share, left) = scenario.fabric, FAULTS[fault]
    uplinks = [
        n for n, link in enumerate(fabric.links) if not fabric.hosts.keys() & {link.a, link.b}
    ]
    links = tuple(random.Random(seed).sample(uplinks, round(share * len(uplinks))))
    if not left:
        return replace(scenario, fabric=fabric.with_down(links))
    slowed = LinkFault(0.0, links, rate_bps=left * fabric.links[links[0]].rate_bps)
    return replace(scenario, faults=(slowed,))


def measure(shape, fault, seed, ways, runs):
    simulation = Simulation(damaged(shape, fault, seed), Effort(runs), seed)
    rows = {"ECMP": RoutingOptions("ecmp")} | {way: RoutingOptions(forwarding=way) for way in ways}
    results = {row: simulation.under(options) for row, options in rows.items()}
    cells = (
        f"{row} {cell([r], mean_job)}, worst {cell([r], worst_job)}" for row, r in results.items()
    )
    print(f"{shape}, {fault}, seed {seed}:", "; ".join(cells), file=sys.stderr)
    return results


def cell(results, figure):
    excesses, margins = zip(*map(figure, results), strict=True)
    margin = math.hypot(*margins) / len(margins)
    return f"{100 * max(fmean(excesses), 0):.2f} ± {100 * margin:.2f}"


def print_closest_calls(found, ways):
    """A mean over seeds could hide a loss, so each way is also judged on every single cluster."""
    for way, (name, figure) in product(ways, (("mean", mean_job), ("worst", worst_job))):
        calls = []
        for case, clusters in found.items():
            for each in clusters:
                (ours, our_margin), (theirs, margin) = figure(each[way]), figure(each["ECMP"])
                calls.append((ours - theirs, math.hypot(our_margin, margin), case))
        lead, margin, case = max(calls)
        print(
            f"{way}, {name} job: slower than ECMP on {sum(call[0] > 0 for call in calls)} of "
            f"{len(calls)} clusters; at worst {100 * lead:+.2f} ± {100 * margin:.2f} ({case})"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[31, 32, 33])
    parser.add_argument(
        "--shapes", nargs="+", choices=SHAPES, default=["full", "2:1", "4:1", "three tiers"]
    )
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--processes", type=int, default=2)
    given = parser.parse_args()
    cases = list(product(given.shapes, given.faults))
    tasks = [(*case, seed, given.ways, given.runs) for case in cases for seed in given.seeds]
    with ProcessPoolExecutor(given.processes) as pool:
        results = pool.map(measure, *zip(*tasks, strict=True))
        found = {", ".join(case): list(islice(results, len(given.seeds))) for case in cases}
    print(f"Seeds {given.seeds}, {given.runs} runs each, with 95% margins.")
    rows = ("ECMP", *given.ways)
    for corner, figure in (("mean excess, %", mean_job), ("worst job's excess, %", worst_job)):
        columns = [
            {
                case: cell([each[row] for each in clusters], figure)
                for case, clusters in found.items()
            }
            for row in rows
        ]
        print_table(corner, rows, columns)
    print()
    print_closest_calls(found, given.ways)


if __name__ == "__main__":
    main()
