"""What a week of arrivals on 1,024 GPUs costs in `hocket simulate`, network included.

Times are CPU times of the whole command, in the unit U of costs.py. Arguments choose
the weeks.
"""

import heapq
import json
import random
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import fmean

from bench_simulation import simulate_command
from costs import unit_seconds
from llm_clusters import MODELS, RAILS, dense, experts, sharded

from hocket.routing.predict import ideal_seconds
from hocket.simulation.document import scenario_from_document


def kind(model, parallel, microbatches, sizes, lasts, share):
    return {
        "name": model,
        "model": str(MODELS / f"{model}.json"),
        "gpu": "H100-80",
        "parallel": parallel,
        "training": {"sequence": 8192, "global_batch": microbatches * parallel["dp"]},
        "connections": 4,
        "sizes": sizes,
        "lasts": lasts,
        "share": share,
    }


def week_of(mix, **fabric):
    """A load of 0.8 on a 2:1 fabric of 1,024 hosts."""
    sizes = {"kind": "leaf-spine", "leaves": 32, "spines": 16, "hosts_per_leaf": 32}
    arrivals = {"load": 0.8, "duration": "168h", "seed": 1, "mix": mix}
    return {"fabric": sizes | fabric, "rescale": "2min", "arrivals": arrivals}


def models():
    mixture = {"tp": 2, "pp": 4, "dp": 8, "ep": 8, "zero": 1}
    mix = [
        kind("dense-8b", {"dp": 8, "zero": 3}, 2, [8, 16, 32, 64], "3h", 4),
        kind("dense-70b", {"tp": 8, "pp": 4, "dp": 2, "zero": 1}, 16, [64, 128, 256], "8h", 2),
        kind("experts-8x7b", mixture, 8, [64, 128], "6h", 1),
    ]
    return week_of(mix, rails=RAILS, link_rate="400Gbps")


def short_jobs():
    ring = [{"compute": "300ms"}, {"collective": "all_reduce", "size": "2GB"}]
    exchange = [{"compute": "400ms"}, {"collective": "all_to_all", "size": "1GB"}]
    mix = [
        {"name": "ddp", "sizes": [8, 16, 32, 64, 128], "share": 3, "phases": ring},
        {"name": "experts", "sizes": [16, 32, 64], "phases": exchange},
    ]
    return week_of(mix, link_rate="100Gbps")


def scattered(jobs=280):
    """Each job names servers drawn from all that are free, in random order, and lasts for hours."""
    rng, fabric = random.Random(1), models()["fabric"]
    free, running, now_s, entries, lengths_s = set(range(128)), [], 0.0, [], []
    for number in range(jobs):
        now_s += rng.expovariate(jobs / (7 * 86400))
        count = rng.choice([8, 8, 16, 16, 32])
        while running and (running[0][0] <= now_s or len(free) < count):
            end_s, servers = heapq.heappop(running)
            now_s, free = max(now_s, end_s), free.union(servers)
        servers = rng.sample(sorted(free), count)
        free -= set(servers)
        model, parallel, microbatches = (dense, sharded, experts)[number % 3](count * RAILS, rng)
        lengths_s.append(rng.lognormvariate(9.3, 0.7))
        heapq.heappush(running, (now_s + 1.1 * lengths_s[-1], servers))
        keys = kind(model, parallel, microbatches, None, None, None)
        keys = {key: value for key, value in keys.items() if value}
        place = {"servers": [f"server{each}" for each in servers], "start": now_s}
        entries.append(keys | place | {"name": f"{model}-{number}"})
    scenario = scenario_from_document({"fabric": fabric, "jobs": entries})
    for entry, job, length_s in zip(entries, scenario.jobs, lengths_s, strict=True):
        entry["iterations"] = round(length_s / ideal_seconds(scenario.fabric, job))
    return {"fabric": fabric, "jobs": entries}


WEEKS = {"models": models, "scattered": scattered, "short": short_jobs}


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scenario.json"
        unit_s = unit_seconds()
        print(f"U = {unit_s:.2f} s\n")
        print("| week | policy | jobs | slowdown | mean wait | restarts | time | memory |")
        print("|---" * 8 + "|")
        for name, policy in product(names, ("ecmp", "temporal")):
            path.write_text(json.dumps(WEEKS[name]()))
            seconds, peak_bytes, found = simulate_command(path, "--policy", policy)
            jobs = found["jobs"]
            cells = (
                f"`{name}`",
                f"`{policy}`",
                f"{len(jobs):,}",
                f"{found['mean_slowdown']:.4f} ± {found['mean_slowdown_margin']:.4f}",
                f"{fmean(job.get('queued_seconds', 0) for job in jobs) / 60:.0f} min",
                sum(job.get("restarts", 0) for job in jobs),
                f"{seconds / unit_s:.1f} U",
                f"{peak_bytes / 1e6:.0f} MB",
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or WEEKS)
