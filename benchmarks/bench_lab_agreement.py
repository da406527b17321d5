"""The simulator's mean slowdown against the lab's. Needs root.

Name cases to run only those. `random-N` is the random scenario of seed N.
"""

import random
import sys
from pathlib import Path

from hocket.emulation.errors import LabError
from hocket.emulation.network.machine import check_machine
from hocket.emulation.trials.lab import open_lab
from hocket.routing.options import RoutingOptions
from hocket.simulation.document import load_scenario, scenario_from_document

EXAMPLES = Path(__file__).parents[1] / "examples"
ECMP, GREEDY = RoutingOptions("ecmp"), RoutingOptions("least-loaded")
TEMPORAL, SPLIT = RoutingOptions(), RoutingOptions(max_paths=4)
CASES = {
    "faults": [TEMPORAL],
    "rails": [TEMPORAL],
    "llm-lab": [ECMP, TEMPORAL],
    "splitting": [SPLIT],
    "pacing": [TEMPORAL, RoutingOptions(pace=True)],
    "random-1": [ECMP, GREEDY, SPLIT],
    "random-2": [ECMP, TEMPORAL, SPLIT],
}
FABRICS = [
    {"kind": "fat-tree", "k": 4, "hosts_per_edge": 4},
    {
        "kind": "leaf-spine",
        "leaves": 4,
        "spines": 3,
        "hosts_per_leaf": 4,
        "missing": [["l0", "s0"]],
    },
]


def random_scenario(seed):
    """Four jobs of four ranks, scattered over a tapered or a damaged fabric."""
    dice = random.Random(seed)
    hosts = [f"h{index}" for index in dice.sample(range(16), 16)]
    jobs = []
    for index in range(4):
        phases = [{"compute": dice.uniform(0.1, 0.4)}]
        for kind in dice.sample(["all_reduce", "all_gather", "all_to_all", "send"], 1 + index % 2):
            phases.append({"collective": kind, "size": dice.uniform(1.5e9, 3e9)})
        jobs.append({"name": f"job{index}", "hosts": hosts[index::4], "phases": phases})
    return scenario_from_document({"fabric": FABRICS[seed % 2], "jobs": jobs})


def compare(name):
    _, _, seed = name.partition("random-")
    scenario = random_scenario(int(seed)) if seed else load_scenario(EXAMPLES / f"{name}.yaml")
    with open_lab(scenario) as lab:
        for options in CASES.get(name, [ECMP, TEMPORAL]):
            result = lab.measure(options)
            lab_slowdown, simulated = result.mean_slowdown, result.predicted_slowdown
            levers = " split" * bool(options.max_paths) + " paced" * options.pace
            print(
                f"{name:10} {options.policy + levers:15} lab {lab_slowdown:.3f}  "
                f"simulated {simulated:.3f}  {simulated / lab_slowdown - 1:+.1%}",
                flush=True,
            )


if __name__ == "__main__":
    try:
        check_machine()
    except LabError as error:
        print(f"skipped: {error}")
    else:
        for case in sys.argv[1:] or CASES:
            compare(case)
