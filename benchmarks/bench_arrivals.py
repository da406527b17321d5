"""What a week of arrivals on 1,024 GPUs costs in `hocket simulate`, network included.

Times are CPU times of the whole command, in the unit U of costs.py. Arguments choose
the policies.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from bench_simulation import simulate_command
from costs import unit_seconds
from llm_clusters import MODELS, RAILS, SEQUENCE


def kind(model, parallel, microbatches, sizes, lasts, share):
    return {
        "name": model,
        "model": str(MODELS / f"{model}.json"),
        "gpu": "H100-80",
        "parallel": parallel,
        "training": {"sequence": SEQUENCE, "global_batch": microbatches * parallel["dp"]},
        "connections": 4,
        "sizes": sizes,
        "lasts": lasts,
        "share": share,
    }


def week_document(hours=168):
    fabric = {"kind": "leaf-spine", "leaves": 32, "spines": 16, "hosts_per_leaf": 32}
    mix = [
        kind("dense-8b", {"dp": 8, "zero": 3}, 2, [8, 16, 32, 64], "3h", 4),
        kind("dense-70b", {"tp": 8, "pp": 4, "dp": 2, "zero": 1}, 16, [64, 128, 256], "8h", 2),
        kind(
            "experts-8x7b", {"tp": 2, "pp": 4, "dp": 8, "ep": 8, "zero": 1}, 8, [64, 128], "6h", 1
        ),
    ]
    return {
        "fabric": fabric | {"rails": RAILS, "link_rate": "400Gbps"},
        "rescale": "2min",
        "arrivals": {"load": 0.8, "duration": f"{hours}h", "seed": 1, "mix": mix},
    }


def main(policies):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scenario.json"
        unit_s = unit_seconds()
        print(f"U = {unit_s:.2f} s\n")
        print("| policy | jobs | slowdown | mean wait | restarts | time | memory |")
        print("|---" * 7 + "|")
        path.write_text(json.dumps(week_document()))
        for policy in policies:
            seconds, peak_bytes, found = simulate_command(
                path, "--policy", policy, "--max-paths", "4"
            )
            jobs = found["jobs"]
            cells = (
                f"`{policy}`",
                len(jobs),
                f"{found['mean_slowdown']:.4f} ± {found['mean_slowdown_margin']:.4f}",
                f"{fmean(job['queued_seconds'] for job in jobs) / 60:.0f} min",
                sum(job["restarts"] for job in jobs),
                f"{seconds / unit_s:.1f} U",
                f"{peak_bytes / 1e6:.0f} MB",
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ("ecmp", "temporal"))
