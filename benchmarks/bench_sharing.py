"""GPU time saved by sharing, and the slowdown that it costs, simulated at Gavel's measured speeds.

Arrivals, durations and needs are drawn at random. Shares are above a third, so that at most two
functions meet on a GPU, and every speed in the simulation is a measured one.

Each figure is from three seeded runs of 150 workflows on 64 GPUs. The blind packer is the same
allocator with no speeds, and every packer is told which pairs cannot run together at all.
"""

import os
import random
from pathlib import Path

import numpy as np

from hocket.planning.sharing.allocator import DEFAULT_MAX_SLOWDOWN
from hocket.planning.sharing.gavel import load_speeds
from hocket.planning.sharing.interference import Interference
from hocket.planning.sharing.model import Gpu, Request
from hocket.planning.sharing.replay import Function, on_whole_gpus, replay

SHARED = Path(os.environ.get("HOCKET_SHARED", Path(__file__).parents[2] / "shared"))
GAVEL = SHARED / "data/gavel/simulation_throughputs.json"
SEEDS = range(3)
WORKFLOWS = 150
HELD_OUT = 0.3


def draw_functions(workloads, draw):
    """Chains of one to three steps, which keep about 30 functions running."""
    functions, now = [], 0.0
    for workflow in map(str, range(WORKFLOWS)):
        now += draw.expovariate(1 / 4)
        after = ()
        for step in range(draw.randint(1, 3)):
            needs = draw.uniform(0.35, 0.5), draw.uniform(1e9, 8e9)
            name, workload = f"{workflow}.{step}", draw.choice(workloads)
            request = Request(name, *needs, workload=workload, workflow=workflow)
            functions.append(Function(request, draw.uniform(20, 100), now, after))
            after = (name,)
    return functions


def hold_out(speeds, draw):
    pairs = sorted({tuple(sorted(pair)) for pair in speeds})
    hidden = set(draw.sample(pairs, round(HELD_OUT * len(pairs))))
    return {pair: speed for pair, speed in speeds.items() if tuple(sorted(pair)) not in hidden}


def prediction(kind, speeds):
    ours, means, wrongly_allowed = [], [], []
    for seed in SEEDS:
        known = hold_out(speeds, random.Random(seed))
        table = Interference({kind: known})
        for a, b in speeds.keys() - known.keys():
            ours.append(abs(table.speed(kind, a, b) - speeds[a, b]))
            usual = np.mean([speed for pair, speed in known.items() if pair[0] == a])
            means.append(abs(usual - speeds[a, b]))
            if min(table.speed(kind, a, b), table.speed(kind, b, a)) * DEFAULT_MAX_SLOWDOWN >= 1:
                wrongly_allowed.append(min(speeds[a, b], speeds[b, a]) * DEFAULT_MAX_SLOWDOWN < 1)
    print(
        f"{kind}, {HELD_OUT:.0%} of pairs hidden: mean error in relative speed {np.mean(ours):.3f} "
        f"(a workload's own mean: {np.mean(means):.3f}); "
        f"{sum(wrongly_allowed)} of the {len(wrongly_allowed)} that it allows pass the limit"
    )


def packing(kind, speeds):
    gpus = [Gpu(f"node{host}", index, kind, 16e9) for host in range(8) for index in range(8)]
    # Every packer is told which pairs cannot run together at all, or the replay would not end.
    impossible = {pair: 0.0 for pair, speed in speeds.items() if speed == 0}
    truth = Interference({kind: speeds})
    blind = Interference({kind: dict.fromkeys(speeds, 1.0) | impossible})
    rows = {}
    for seed in SEEDS:
        draw = random.Random(seed)
        functions = draw_functions(sorted(truth.workloads), draw)
        whole = replay(on_whole_gpus(functions), gpus, truth, 1)
        partial = Interference({kind: hold_out(speeds, draw) | impossible})
        for name, believed, limit in (
            ("blind to interference", blind, 1),
            ("limit 1.25", truth, 1.25),
            (f"limit 1.25, {HELD_OUT:.0%} of pairs hidden", partial, 1.25),
            ("limit 1.5", truth, 1.5),
            ("limit 2", truth, 2),
        ):
            result = replay(functions, gpus, believed, limit, truth)
            rows.setdefault(name, []).append(figures(result, whole))
    for name, values in rows.items():
        saved, peak, whole_peak, mean, _, close = np.mean(values, axis=0)
        print(
            f"  {name}: {saved:.0%} of GPU time saved; peak {peak:.0f} GPUs against "
            f"{whole_peak:.0f}; slowdown {mean:.2f}, worst {np.max(values, axis=0)[4]:.2f}; "
            f"{close:.0%} of steps on the host of the step before"
        )


def figures(result, whole):
    runs = result.runs
    close = [
        run.grant.gpu.host == runs[name].grant.gpu.host
        for run in runs.values()
        for name in run.function.after
    ]
    saved = 1 - result.gpu_seconds / whole.gpu_seconds
    worst = max(run.slowdown for run in runs.values())
    return saved, result.peak_gpus, whole.peak_gpus, result.mean_slowdown, worst, np.mean(close)


def main():
    if not GAVEL.is_file():
        print(f"sharing: skipped, since there is no {GAVEL}; set HOCKET_SHARED")
        return
    for kind, speeds in sorted(load_speeds(GAVEL).items(), reverse=True):
        prediction(kind, speeds)
        packing(kind, speeds)


if __name__ == "__main__":
    main()
