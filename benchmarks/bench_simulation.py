"""What `hocket simulate` costs on clusters of LLM jobs, and how far its margins can be trusted.

Times are CPU times of the whole command, in the unit U of costs.py. Arguments choose
among the parts `cost`, `simplification` and `coverage`.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from costs import command_cost, unit_seconds
from llm_clusters import cluster_document
from routing_cases import scenario_document

from hocket.routing.fluid import detail
from hocket.routing.router import RoutingOptions
from hocket.simulation.document import scenario_from_document
from hocket.simulation.simulator import simulate

SHAPES = ("2:1", "2:1, 5% down", "16k")
POLICIES = ("ecmp", "spray", "temporal")
SEEDS = 60


def simulate_command(path, *flags):
    """The CPU seconds and peak bytes of the whole command, and its result."""
    seconds, peak_bytes, text = command_cost("simulate", path, "--json", *flags)
    return seconds, peak_bytes, json.loads(text)


def cost():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scenario.json"
        path.write_text(json.dumps(scenario_document("sweep", 1)))
        simulate_command(path, "--compare", "--runs", "1")  # Compiles, on a fresh install.
        unit_s = unit_seconds()
        print(f"U = {unit_s:.2f} s\n\n| cluster | policy | slowdown | runs | time | memory |")
        print("|---" * 6 + "|")
        for shape in SHAPES:
            path.write_text(json.dumps(cluster_document(shape, 1)))
            for policy in POLICIES:
                flags = "--policy", policy, "--max-paths", "4"
                seconds, peak_bytes, found = simulate_command(path, *flags)
                mean = f"{found['mean_slowdown']:.3f} ± {found['mean_slowdown_margin']:.3f}"
                spent = f"{seconds / unit_s:.1f} U | {peak_bytes / 1e6:.0f} MB"
                print(f"| {shape} | `{policy}` | {mean} | {found['runs']} | {spent} |", flush=True)


def simplification():
    """The usual runs against some with 10 times the transfers, on the same hashes."""
    print("\n| cluster | connections | usual | 10 times the detail |\n|---|---|---|---|")
    for shape, connections in (("2:1", 4), ("2:1", 1), ("4:1", 1)):
        scenario, means = scenario_from_document(cluster_document(shape, 1, connections)), []
        for transfers in (detail.TRANSFERS_A_RUN, 10 * detail.TRANSFERS_A_RUN):
            with patch.object(detail, "TRANSFERS_A_RUN", transfers):
                result = simulate(scenario, RoutingOptions("ecmp"), runs=16)
            means.append(f"{result.mean_slowdown:.3f} ± {result.mean_slowdown_margin:.3f}")
        print(f"| {shape} | {connections} | {means[0]} | {means[1]} |", flush=True)


def coverage():
    """How many seeds' intervals hold the mean of all seeds. It should be about 95%."""
    print("\n| family | policy | margin asked for | intervals that hold |\n|---|---|---|---|")
    for family, policy, margin in (("small", "ecmp", 0.03), ("sweep", "least-loaded", 0.01)):
        scenario = scenario_from_document(scenario_document(family, 1))
        options = (RoutingOptions(policy, seed=seed) for seed in range(SEEDS))
        results = [simulate(scenario, each, margin=margin) for each in options]
        means = np.array([result.mean_slowdown for result in results])
        held = np.abs(means - means.mean()) <= [result.mean_slowdown_margin for result in results]
        print(f"| `{family}` | `{policy}` | {margin} | {held.sum()} of {SEEDS} |", flush=True)


if __name__ == "__main__":
    for part in (cost, simplification, coverage):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
