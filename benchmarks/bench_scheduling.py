"""Deadlines met on real traces, the distance to the offline bound, and the time of a decision.

Everything is simulated. Each cluster is sized so that EDF meets about half the deadlines.
"""

import os
import random
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from hocket.planning.scheduling.mixed import read_mixed_trace
from hocket.planning.scheduling.optimum import most_deadlines
from hocket.planning.scheduling.replay import POLICIES, replay
from hocket.planning.scheduling.scheduler import Scheduler
from hocket.planning.scheduling.traces import read_trace

DATA = Path(os.environ.get("HOCKET_SHARED", Path(__file__).parents[2] / "shared")) / "data"
TRACES = ("195job", "cluster10", "cluster01", "cluster06")
CLUSTERS = {"A100": ("A100",), "mixed": ("K80", "P100", "V100")}
SMALL_CASE_JOBS = 30
ELASTICFLOW_COUNTS = {
    "195job": {8: 54, 16: 90, 32: 116, 128: 171},
    "cluster10": {4: 111, 8: 175, 16: 207, 32: 246},
}
ACTIVE_JOBS, GPUS, DECISIONS = 500, 2048, 300


def load(name, types):
    path = DATA / "elasticflow" / f"{name}.csv"
    if types == ("A100",):
        return read_trace(path, {"A100": DATA / "elasticflow/throughputs_A100"})
    gavel = DATA / "gavel/simulation_throughputs.json"
    return read_mixed_trace(path, gavel, dict.fromkeys(types, 1), seed=0)


def outcomes_of(trace, capacity, policy):
    outcomes = replay(trace, capacity, POLICIES[policy])
    assert all(job.met for job in outcomes if job.promised)
    return outcomes


def met(trace, capacity, policy):
    return sum(job.met for job in outcomes_of(trace, capacity, policy))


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
    return dict.fromkeys(types, high)


def whole_traces(cluster, types):
    ratios = []
    for name in TRACES:
        trace = load(name, types)
        capacity = half_for_edf(trace, types)
        runs = {policy: outcomes_of(trace, capacity, policy) for policy in POLICIES}
        counts = {policy: sum(job.met for job in run) for policy, run in runs.items()}
        counts["promised by deadline"] = sum(job.promised for job in runs["deadline"])
        ratios.append(
            [counts["deadline"] / counts[p] for p in ("edf", "edf-greedy", "elasticflow")]
        )
        print(f"{name}, {len(trace)} jobs on {capacity}: {counts}", flush=True)
    edf, greedy, elasticflow = np.mean(ratios, axis=0)
    print(
        f"{cluster}: {edf:.2f} times EDF (target: 1.05), {greedy:.2f} times greedy EDF, "
        f"{elasticflow:.2f} times ElasticFlow-style (target: 1, and more on mixed GPUs)"
    )


def beside_elasticflow():
    """Our baseline with free rescales, beside the counts of ElasticFlow's own simulator."""
    for name, counts in ELASTICFLOW_COUNTS.items():
        trace = load(name, ("A100",))
        for gpus, theirs in counts.items():
            outcomes = replay(trace, {"A100": gpus}, POLICIES["elasticflow"], rescale_s=0)
            ours = sum(job.met for job in outcomes)
            print(f"{name} on {gpus} A100: {ours} deadlines, and {theirs} by ElasticFlow's code")


def small_cases(cluster, types):
    totals = np.zeros(3, int)
    for name in TRACES:
        whole = load(name, types)
        for start in (0, len(whole) // 3, 2 * len(whole) // 3):
            trace = whole[start : start + SMALL_CASE_JOBS]
            capacity = half_for_edf(trace, types)
            online = [met(trace, capacity, policy) for policy in ("deadline", "edf")]
            totals += [*online, most_deadlines(trace, capacity, limit_s=2)]
    ours, edf, bound = totals
    print(
        f"{cluster}, 12 cases of {SMALL_CASE_JOBS} jobs: {ours} of the ILP's {bound}, "
        f"{ours / bound:.0%} (target: 90%); the ILP itself is {bound / edf:.2f} times EDF"
    )


def decisions(cluster, types):
    """Arrivals outrun the cluster, and jobs leave so that 500 stay active."""
    capacity = {name: GPUS // len(types) + (i < GPUS % len(types)) for i, name in enumerate(types)}
    draw, jobs = random.Random(0), load("cluster06", types)
    scheduler, now, seconds, refused = Scheduler(capacity), 0.0, [], 0
    while len(seconds) < DECISIONS:
        arrived, job = draw.choice(jobs)
        now += 0.5
        job = replace(job, name=str(now), deadline=now + job.deadline - arrived)
        full, offer = len(scheduler.jobs) >= ACTIVE_JOBS, None
        started = time.process_time()
        if len(scheduler.jobs) > ACTIVE_JOBS:
            scheduler.finish(draw.choice(list(scheduler.jobs)), now)
        if not scheduler.submit(job, now) and full:
            offer = scheduler.earliest_deadline(job, now)
            refused += 1
        given = scheduler.allocate(now)
        if full:
            seconds.append(time.process_time() - started)
        if offer:  # A large job, due as soon as can be: the cluster grows ever tighter.
            scheduler.submit(replace(job, deadline=offer), now)
            scheduler.allocate(now)

    started = time.process_time()
    scheduler.resize(capacity, now, interrupted=scheduler.jobs)
    afresh_s = time.process_time() - started
    median, p99, most = np.percentile(seconds, [50, 99, 100]) * 1000
    print(
        f"{cluster}, {ACTIVE_JOBS} jobs on {sum(size.gpus for size in given.values())} of {GPUS} "
        f"GPUs, {refused} of {DECISIONS} refused: a decision takes {median:.0f} ms, {p99:.0f} at "
        f"the 99th percentile and {most:.0f} at most (target: under 50); the median is "
        f"{median / 1000 / afresh_s:.0%} of planning every job afresh"
    )


if __name__ == "__main__":
    if not DATA.is_dir():
        print(f"skipped: no public data at {DATA}; set HOCKET_SHARED")
        sys.exit()
    beside_elasticflow()
    for part in (whole_traces, small_cases, decisions):
        for each in CLUSTERS.items():
            part(*each)
