"""What routing, replanning and simulating cost, from 1,000 hosts to the stated limits.

Times are CPU times, in the unit U of costs.py.
"""

import json
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from costs import command_cost, unit_seconds
from llm_clusters import cluster_document
from routing_cases import scenario_document

from hocket.routing.router import RoutingOptions, route
from hocket.simulation.document import scenario_from_document
from hocket.simulation.simulator import simulate

TEMPORAL, BLIND = RoutingOptions(), RoutingOptions("least-loaded")


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def route_command(path, *flags):
    return command_cost("route", path, "--json", *flags)


def moved(before, after):
    return sum(after.routes.get(flow, old) != old for flow, old in before.routes.items())


def replans(scenario, unit_s):
    fabric, jobs = scenario.fabric, scenario.jobs
    plan = route(fabric, jobs, TEMPORAL)
    used = [ways[0].path[2] // 2 for ways in plan.routes.values() if len(ways[0].path) == 6]
    failures = [
        (plan, *timed(route, fabric.with_down([link]), jobs, TEMPORAL, plan))
        for link in used[:: len(used) // 5]
    ]
    arrivals = []
    for new in [job for job in jobs if len(job.hosts) == 128][:5]:
        without = route(fabric, [job for job in jobs if job is not new], TEMPORAL, plan)
        arrivals.append((without, *timed(route, fabric, jobs, TEMPORAL, without)))
    for label, trials in (("a failed link", failures), ("a new 128-host job", arrivals)):
        seconds = median(seconds for _, seconds, _ in trials)
        flows = median(moved(before, after) for before, _, after in trials)
        print(f"| Replan `16k` for {label} | {seconds / unit_s:.3f} U, {flows:.0f} flows moved |")


def at_the_limits(k, jobs):
    """Rings of equal size, on hosts drawn at random from a fat-tree with 64 to an edge switch."""
    rng, count = random.Random(1), 32 * k * k
    hosts, size = [f"h{host}" for host in rng.sample(range(count), count)], count // jobs
    rings = [
        {
            "name": f"ring{job}",
            "hosts": hosts[job * size : (job + 1) * size],
            "phases": [
                {"compute": rng.uniform(0.2, 1)},
                {"collective": "all_reduce", "size": rng.uniform(5e8, 3e9)},
            ],
        }
        for job in range(jobs)
    ]
    return {"fabric": {"kind": "fat-tree", "k": k, "hosts_per_edge": 64}, "jobs": rings}


def main(folder):
    documents = {family: scenario_document(family, 1) for family in ("sweep", "1k", "4k", "16k")}
    fabric = documents["1k"]["fabric"]
    phases = [{"compute": 0.5}, {"collective": "all_to_all", "size": 1e9}]
    everyone = {"name": "all", "hosts": "h[0-1023]", "phases": phases}
    documents["1k, one all-to-all"] = {"fabric": fabric, "jobs": [everyone]}
    documents["32,768 hosts, 10,000 jobs"] = at_the_limits(32, 10_000)
    documents["131,072 hosts, one ring"] = at_the_limits(64, 1)
    documents["131,072 hosts, 10,000 jobs"] = at_the_limits(64, 10_000)
    paths = {name: folder / f"{index}.json" for index, name in enumerate(documents)}
    for name, path in paths.items():
        path.write_text(json.dumps(documents[name]))
    clusters = {}
    for name, shape in (("1,024 GPUs", "2:1"), ("16,384 GPUs", "16k")):
        clusters[name] = folder / f"{len(clusters)}-cluster.json"
        clusters[name].write_text(json.dumps(cluster_document(shape, 11)))
    # These two compile, on a fresh install.
    route_command(paths["sweep"])
    route_command(clusters["1,024 GPUs"], "--max-paths", "4")
    unit_s = unit_seconds()
    # A child's peak memory starts from its parent's, which grows as it reads the largest plans.
    commands = {}
    for label, path in clusters.items():
        for paths_allowed in ("1", "4"):
            seconds, peak, text = route_command(path, "--max-paths", paths_allowed)
            name = f"{label}, --max-paths {paths_allowed}"
            commands[name] = [(seconds, peak, text.count(b'"paths"'))]
    for name, path in paths.items():
        trials = (route_command(path) for _ in range(1 if "," in name else 3))
        commands[name] = sorted((s, peak, text.count(b'"paths"')) for s, peak, text in trials)
    print(f"U = {unit_s:.2f} s\n")
    print("| `hocket route` | pairs | time | memory | least-loaded | `temporal` |")
    print("|---" * 6 + "|")
    for name, trials in commands.items():
        seconds, peak_bytes, pairs = trials[len(trials) // 2]
        scores = ["", ""]
        if name in ("1k", "4k", "16k"):
            scenario = scenario_from_document(documents[name])
            scores = [f"{simulate(scenario, o, 2).mean_slowdown:.3f}" for o in (BLIND, TEMPORAL)]
        cells = (f"{pairs:,}", f"{seconds / unit_s:.2f} U", f"{peak_bytes / 1e6:.0f} MB", *scores)
        print(f"| `{name}` | " + " | ".join(cells) + " |")
    print("\n| in a running process | cost |\n|---|---|")
    replans(scenario_from_document(documents["16k"]), unit_s)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
