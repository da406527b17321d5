"""The simulator beside a packet simulator, on the routings of the shared `data/packet-level`.

A time is one job's collective under one routing. A gain is the part of a job's mean time under the
six ECMP draws that the routing named `hocket` saves.

The packet simulator is htsim, with RoCE at 100 Gbps on 32 to 128 hosts. `pfc` pauses at 15 packets
and `pfc_deep` at 250. `dcqcn` adds htsim's DCQCN, which was not checked against a NIC, and so shows
only how sensitive a result is.
"""

import gzip
import json
import os
from pathlib import Path
from statistics import mean

from hocket.routing.plan_document import plan_from_document
from hocket.routing.predict import predict_seconds
from hocket.simulation.document import load_scenario
from hocket.traffic.profile import Compute

SHARED = Path(os.environ.get("HOCKET_SHARED", Path(__file__).resolve().parents[2] / "shared"))
TRANSPORTS = ("pfc", "pfc_deep", "dcqcn")
BESIDE_AN_INCAST = "ring-beside-incast-4qp", "ring"


def microseconds(path):
    """For each job and routing of a scenario, the time by `fluid` and by each transport."""
    scenario = load_scenario(path)
    times = {(path.stem, job.name): {} for job in scenario.jobs}
    for routing in json.loads(gzip.decompress(path.with_suffix(".json.gz").read_bytes())):
        plan = plan_from_document(scenario.fabric, routing["plan"])
        predicted = predict_seconds(scenario.fabric, scenario.jobs, plan)
        for job in scenario.jobs:
            compute_s = sum(p.seconds for p in job.profile.phases if isinstance(p, Compute))
            measured = {name: each[job.name] for name, each in routing["microseconds"].items()}
            fluid = (predicted[job.name] - compute_s) * 1e6
            times[path.stem, job.name][routing["routing"]] = {"fluid": fluid, **measured}
    return times


def time_errors(routings, transport):
    return [row["fluid"] / row[transport] - 1 for row in routings.values() if transport in row]


def gain(routings, by):
    hashed = mean(row[by] for name, row in routings.items() if name.startswith("ecmp"))
    return 1 - routings["hocket"][by] / hashed


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |")


def print_errors(label, jobs):
    for transport in TRANSPORTS:
        times = [error for routings in jobs for error in time_errors(routings, transport)]
        gains = [100 * (gain(each, "fluid") - gain(each, transport)) for each in jobs]
        time = f"{mean(map(abs, times)):.1%}", f"{mean(times):+.1%}", f"{max(times, key=abs):+.0%}"
        points = f"{mean(map(abs, gains)):.1f}", f"{max(gains, key=abs):+.1f}"
        print_row(label, f"`{transport}`", len(times), *time, *points)


def main():
    paths = sorted((SHARED / "data/packet-level").glob("*.yaml"))
    if not paths:
        print(f"skipped: no packet-level data under {SHARED}; set HOCKET_SHARED")
        return
    jobs = {key: routings for path in paths for key, routings in microseconds(path).items()}
    print_row("scenario", "job", "predicted gain", *(f"`{t}`: gain, time" for t in TRANSPORTS))
    print_row(*["---"] * 6)
    for key, each in jobs.items():
        cells = (f"{gain(each, t):.0%}, {mean(time_errors(each, t)):+.0%}" for t in TRANSPORTS)
        print_row(*key, f"{gain(each, 'fluid'):.0%}", *cells)
    print()
    times, gains = ("error in time", "bias", "worst"), ("error in gain, points", "worst")
    print_row("jobs", "transport", "times", *times, *gains)
    print_row(*["---"] * 8)
    print_errors("All", list(jobs.values()))
    print_errors("All but the incast's neighbour", [jobs[k] for k in jobs if k != BESIDE_AN_INCAST])


if __name__ == "__main__":
    main()
