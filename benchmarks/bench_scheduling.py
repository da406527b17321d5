"""Deadlines met on job traces, the distance to the offline bound, and the time of a decision.

Everything is simulated. It needs ElasticFlow's traces and tables, and Gavel's throughputs.

Each trace runs on the smallest cluster on which `edf` meets half its deadlines, and on a third and
three times that. The A100 cases are the whole traces, on which the scheduler was developed. The
others give up to 500 jobs of each trace random models, on T4s or on equal numbers of K80s, P100s
and V100s, and add 500 that arrive singly. Their seed was not used in development.

The `elasticflow` policy is our own implementation, and pays for each rescale here. Its ratio is
therefore no measure of a gain over ElasticFlow itself.
"""

import argparse
import os
import random
import statistics
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hocket.planning.cluster.replaying import PlannerPolicy
from hocket.planning.scheduling.jobs import Request, Size
from hocket.planning.scheduling.mixed import read_mixed_trace
from hocket.planning.scheduling.optimum import most_deadlines
from hocket.planning.scheduling.replay import POLICIES, Submission, replay
from hocket.planning.scheduling.scheduler import Scheduler
from hocket.planning.scheduling.traces import read_throughputs, read_trace, timed_rows

DATA = Path(os.environ.get("HOCKET_SHARED", Path(__file__).parents[2] / "shared")) / "data"
TRACES = ("195job", "cluster10", "cluster01", "cluster06")
CLUSTERS = {"A100": ("A100",), "mixed": ("K80", "P100", "V100"), "T4": ("T4",)}
SMALL_CASE_JOBS = 30
ELASTICFLOW_COUNTS = {
    "195job": {8: 54, 16: 90, 32: 116, 128: 171},
    "cluster10": {4: 111, 8: 175, 16: 207, 32: 246},
}
ACTIVE_JOBS, GPUS, DECISIONS = 500, 2048, 300


def load(name, cluster, seed):
    path = DATA / "elasticflow" / f"{name}.csv"
    if cluster == "A100":
        return read_trace(path, {"A100": DATA / "elasticflow/throughputs_A100"})
    if cluster == "T4":
        return list(on_t4(path, random.Random(seed)))
    gavel = DATA / "gavel/simulation_throughputs.json"
    return read_mixed_trace(path, gavel, dict.fromkeys(CLUSTERS[cluster], 1), seed)


def on_t4(path, draw):
    """Each job is a random model that takes its recorded duration on its recorded GPU count."""
    tables = sorted((DATA / "elasticflow/throughputs_T4").iterdir())
    models = [rates for table in tables for rates in read_throughputs(table).values()]
    for row, name, arrival, deadline in timed_rows(path, {"duration": (), "num_gpu": ()}):
        rates = draw.choice(models)
        asked = max(gpus for gpus in rates if gpus <= row.count("num_gpu"))
        sizes = tuple(Size("T4", gpus, steps_per_s) for gpus, steps_per_s in rates.items())
        steps = row.number("duration") * rates[asked]
        yield Submission(arrival, Request(name, steps, sizes, deadline))


def poisson(jobs, count, draw):
    """Jobs come singly and at random, twenty within a typical deadline, unlike in any trace."""
    gap_s, now = statistics.median(job.deadline - arrival for arrival, job in jobs) / 20, 0.0
    for arrival, job in draw.sample(jobs, count):
        now += draw.expovariate(1 / gap_s)
        yield Submission(now, replace(job, deadline=now + job.deadline - arrival))


def workloads(cluster, seed, most_jobs):
    """The A100 traces are whole. Of the others, a long one gives a stretch that the seed picks."""
    traces, draw = {name: load(name, cluster, seed) for name in TRACES}, random.Random(seed)
    if cluster == "A100":
        return traces
    every_job = [
        Submission(arrival, replace(job, name=f"{name} {job.name}"))
        for name, trace in traces.items()
        for arrival, job in trace
    ]
    for name, trace in traces.items():
        start = draw.randint(0, max(len(trace) - most_jobs, 0))
        traces[name] = trace[start : start + most_jobs]
    return traces | {"poisson": list(poisson(every_job, most_jobs, draw))}


def met(trace, capacity, policy):
    return sum(job.met for job in replay(trace, capacity, POLICIES[policy]))


def half_for_edf(trace, types):
    """The fewest GPUs of each type on which EDF meets half the deadlines."""

    def enough(count):
        return 2 * met(trace, dict.fromkeys(types, count), "edf") >= len(trace)

    low, high = 0, 1
    while not enough(high) and high < 256:
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def one_case(trace, capacity, promises):
    """The deadlines met in each configuration. Its promises are added to `promises`."""
    live = [each._replace(request=replace(each.request, first_start_pauses=True)) for each in trace]
    runs = {
        "deadline": replay(trace, capacity, PlannerPolicy),
        "live": replay(live, capacity, partial(PlannerPolicy, live=True)),
        "live without standby": replay(
            live, capacity, partial(PlannerPolicy, live=True), standby=False
        ),
    }
    for name, run in runs.items():
        promises.setdefault(name, Counter()).update(
            met=sum(job.met for job in run),
            promised_on_arrival=sum(job.promised_on_arrival for job in run),
            promised=sum(job.promised for job in run),
            broken=sum(job.promised and not job.met for job in run),
        )
    counts = {name: sum(job.met for job in run) for name, run in runs.items()}
    counts |= {policy: met(trace, capacity, policy) for policy in POLICIES if policy not in runs}
    return counts | {"live edf": met(live, capacity, "edf")}


def deadlines(cluster, options):
    """Each trace runs where EDF meets half its deadlines, and on a third and three times that."""
    cases, promises, types = [], {}, CLUSTERS[cluster]
    for name, trace in workloads(cluster, options.seed, options.jobs).items():
        half = half_for_edf(trace, types)
        for gpus in (max(round(half / 3), 1), half, 3 * half):
            cases.append(one_case(trace, dict.fromkeys(types, gpus), promises))
            print(f"{name}, {len(trace)} jobs on {gpus} {cluster}: {cases[-1]}", flush=True)
    pairs = [("deadline", other) for other in POLICIES if other != "deadline"]
    for ours, other in (*pairs, ("live", "live edf"), ("live without standby", "live edf")):
        ratios = np.array([case[ours] / max(case[other], 1) for case in cases])
        print(
            f"{cluster}: {ours} over {other} is {ratios.mean():.3f} on average and "
            f"{ratios.min():.3f} at least, and below 1 in {(ratios < 1).sum()} of {len(cases)}"
        )
    for name, totals in promises.items():
        print(f"{cluster}, {name}: {dict(totals)}", flush=True)


def elasticflow(cluster, options):
    """Our baseline with free rescales and no standby, beside ElasticFlow's own simulator."""
    for name, counts in ELASTICFLOW_COUNTS.items() if cluster == "A100" else ():
        trace = load(name, cluster, options.seed)
        for gpus, theirs in counts.items():
            outcomes = replay(trace, {cluster: gpus}, POLICIES["elasticflow"], 0, standby=False)
            ours = sum(job.met for job in outcomes)
            print(f"{name} on {gpus} A100: {ours} deadlines, and {theirs} by ElasticFlow's code")


def bound(cluster, options):
    totals, types = np.zeros(3, int), CLUSTERS[cluster]
    for name in TRACES:
        whole = load(name, cluster, options.seed)
        for start in (0, len(whole) // 3, 2 * len(whole) // 3):
            trace = whole[start : start + SMALL_CASE_JOBS]
            capacity = dict.fromkeys(types, half_for_edf(trace, types))
            online = [met(trace, capacity, policy) for policy in ("deadline", "edf")]
            totals += [*online, most_deadlines(trace, capacity, limit_s=2)]
    ours, edf, most = totals
    print(
        f"{cluster}, 12 cases of {SMALL_CASE_JOBS} jobs: {ours} deadlines, {edf} by EDF, and at "
        f"most {most} by the ILP"
    )


def decisions(cluster, options):
    """Arrivals outrun the cluster, and jobs leave so that 500 stay active."""
    types, jobs = CLUSTERS[cluster], load("cluster06", cluster, options.seed)
    capacity = {name: GPUS // len(types) + (i < GPUS % len(types)) for i, name in enumerate(types)}
    for standby in (False, True):
        draw, scheduler, now, seconds = random.Random(options.seed), Scheduler(capacity), 0.0, []
        while len(seconds) < DECISIONS:
            arrived, job = draw.choice(jobs)
            now += 0.5
            job = replace(job, name=str(now), deadline=now + job.deadline - arrived)
            full, offer = len(scheduler.jobs) >= ACTIVE_JOBS, None
            started = time.process_time()
            if len(scheduler.jobs) > ACTIVE_JOBS:
                scheduler.finish(draw.choice(list(scheduler.jobs)), now)
            if not scheduler.submit(job, now, standby) and full:
                offer = scheduler.earliest_deadline(job, now, standby)
            given = scheduler.allocate(now)
            if full:
                seconds.append(time.process_time() - started)
            # A refused job comes back, due as soon as can be, so the cluster grows ever tighter.
            if offer and not standby:
                scheduler.submit(replace(job, deadline=offer), now)
                scheduler.allocate(now)
        median, p99, most = np.percentile(seconds, [50, 99, 100]) * 1000
        print(
            f"{cluster}, {'with' if standby else 'without'} standby, {ACTIVE_JOBS} jobs on "
            f"{sum(size.gpus for size in given.values())} of {GPUS} GPUs: a decision takes "
            f"{median:.0f} ms, {p99:.0f} at the 99th percentile and {most:.0f} at most",
            flush=True,
        )


def main():
    parts = {part.__name__: part for part in (elasticflow, deadlines, bound, decisions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--clusters", nargs="+", choices=CLUSTERS, default=list(CLUSTERS))
    parser.add_argument("--seed", type=int, default=12, help="of the mixed and T4 workloads")
    parser.add_argument("--jobs", type=int, default=500, help="the most in one of those")
    options = parser.parse_args()
    if not DATA.is_dir():
        print(f"skipped: no public data at {DATA}; set HOCKET_SHARED")
        sys.exit()
    for part in options.parts:
        for cluster in options.clusters:
            parts[part](cluster, options)


if __name__ == "__main__":
    main()
