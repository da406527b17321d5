"""Excess slowdown of network-aware placement against best-fit packing, under the same router.

Jobs arrive and leave on a fabric of the shape of Alibaba's Lingjun cluster, 85% occupied. Each
rack has four uplinks for up to eight hosts (2:1), and nothing above it is oversubscribed. Every
policy sees the same arrivals, is routed by `temporal` after each, and is scored by the fluid
model.

The jobs are synthetic, of 4 to 128 hosts, and send for 20 to 45% of an iteration. Each figure is
the mean of five moments after warm-up, on three seeds of 130 arrivals.
"""

import argparse
import csv
import os
import random
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

from hocket.planning.placement import Neighbours, place
from hocket.planning.placement.packing import pack
from hocket.routing.predict import predict_seconds
from hocket.routing.router import RoutingOptions, route
from hocket.routing.table import table_of
from hocket.topology.wiring import Cable, Endpoint, wire
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile

TABLE = Path(os.environ.get("HOCKET_SHARED", "../shared")) / "data/fabrics/lingjun-topo.csv"
RATE_BPS = 100e9
UPLINKS = 4
OCCUPANCY = 0.85
SIZES = {
    "mixed": (4, 4, 8, 8, 8, 12, 16, 16, 24, 32, 64, 128),
    "whole-racks": (8, 8, 8, 16, 16, 16, 32, 32, 64, 128),
}
ARRIVALS = 130
WARM_UP = 70
SCORED_EVERY = 12
OPTIONS = RoutingOptions()


def lingjun():
    with TABLE.open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["PSW"], row["ASW"]))
    racks = {row["ip"]: (row["PSW"], f"{row['PSW']}/{row['ASW']}") for row in rows}
    cables = [Cable(host, rack, RATE_BPS) for host, (_, rack) in racks.items()]
    for index, (pod, rack) in enumerate(dict.fromkeys(racks.values())):
        for plane in range(UPLINKS):
            cables.append(Cable(rack, f"{pod}-{plane}", RATE_BPS))
            cables.append(Cable(f"{pod}-{plane}", f"core{plane}-{index % 4}", RATE_BPS))
    return wire([Endpoint(host) for host in racks], cables)


def draw_profile(draw, sizes):
    """Data-parallel, sharded, pipelined or expert-parallel; sending for 20 to 45% of a period."""
    ranks, period_s, share = draw.choice(sizes), draw.uniform(0.6, 2.0), draw.uniform(0.2, 0.45)
    width = draw.choice([each for each in (2, 4, 8) if each < ranks and ranks % each == 0])
    rows = tuple(tuple(range(first, first + width)) for first in range(0, ranks, width))
    columns = tuple(tuple(range(first, ranks, width)) for first in range(width))

    def compute(part):
        return Compute(period_s * (1 - share) * part)

    def sends(kind, part, groups=None):
        n = len(groups[0]) if groups else ranks
        on_wire = 1 if kind == "send" else (n - 1) / n * (2 if kind == "all_reduce" else 1)
        return Collective(kind, period_s * share * part * RATE_BPS / 8 / on_wire, groups)

    gradients, shuffle = sends("all_reduce", 0.5, columns), sends("all_to_all", 0.25, rows)
    back = sends("send", 0.25, tuple(row[::-1] for row in rows))
    kinds = [
        (compute(1), sends("all_reduce", 1)),
        (sends("all_gather", 0.5), compute(1), sends("reduce_scatter", 0.5)),
        (compute(0.35), sends("send", 0.25, rows), compute(0.65), back, gradients),
        (compute(0.35), shuffle, compute(0.65), shuffle, gradients),
    ]
    return Profile(ranks, draw.choice(kinds))


def in_tree_order(fabric, profile, busy, _):
    return pack(fabric, Profile(profile.ranks, ()), busy)


def by_traffic(fabric, profile, busy, _):
    return pack(fabric, profile, busy)


def make_room(jobs, ranks, hosts):
    """The last of `jobs` end, for as long as that brings the occupancy nearer to its target."""
    wanted = ranks + sum(len(job.hosts) for job in jobs)
    while jobs and (wanted > hosts or wanted - len(jobs[-1].hosts) / 2 > OCCUPANCY * hosts):
        wanted -= len(jobs.pop().hosts)


def replay(fabric, policy, sizes, seed, figures):
    draw, jobs, plan = random.Random(seed), [], None
    for arrival in range(ARRIVALS):
        profile = draw_profile(draw, sizes)
        make_room(jobs, profile.ranks, len(fabric.hosts))
        busy = {host for job in jobs for host in job.hosts}
        started = time.process_time()
        hosts = policy(fabric, profile, busy, Neighbours(tuple(jobs), plan, OPTIONS))
        figures["seconds"].append(time.process_time() - started)
        jobs.insert(draw.randint(0, len(jobs)), Job(f"job{arrival}", hosts, profile))
        plan = route(fabric, jobs, OPTIONS, plan)
        if arrival >= WARM_UP:
            figures["occupancy"].append((len(busy) + len(hosts)) / len(fabric.hosts))
            figures["racks"].append(len(set(map(fabric.edge_of, hosts))) / (len(hosts) / 8))
        if arrival >= WARM_UP and (ARRIVALS - 1 - arrival) % SCORED_EVERY == 0:
            seconds, problem = predict_seconds(fabric, jobs, plan), table_of(plan).problem
            slowdowns = [seconds[job.name] for job in problem.jobs] / problem.ideal_s
            figures[seed].append(fmean(slowdowns) - 1)


def main(sizes, seeds):
    if not TABLE.exists():
        print(f"placement: skipped, since there is no {TABLE}; set HOCKET_SHARED")
        return
    fabric, excess = lingjun(), {}
    place(fabric, draw_profile(random.Random(0), sizes))  # Compiles.
    policies = {"best fit": in_tree_order, "best fit, ordered": by_traffic, "hocket": place}
    for name, policy in policies.items():
        figures = defaultdict(list)
        for seed in seeds:
            replay(fabric, policy, sizes, seed, figures)
        by_seed = [fmean(figures[seed]) for seed in seeds]
        excess[name] = fmean(by_seed)
        print(
            f"{name}: excess {excess[name]:.4f} ({', '.join(f'{e:.4f}' for e in by_seed)}), "
            f"{fmean(figures['occupancy']):.0%} occupied, "
            f"{fmean(figures['racks']):.2f} racks for each 8 hosts, CPU a placement "
            f"{median(figures['seconds']):.3f} s (most: {max(figures['seconds']):.2f} s)",
            flush=True,
        )
    ours = excess.pop("hocket")
    print(f"hocket has {ours / min(excess.values()):.0%} of the better one's excess")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", choices=SIZES, default="mixed", help="the jobs' hosts")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags = parser.parse_args()
    main(SIZES[flags.sizes], flags.seeds)
