"""What one ScheduleJob costs as the controller's jobs grow from 100 to 478.

The cluster has 512 servers and no switches. The first table has the CPU time of the planner's steps
and of encoding their writes. The second, which `--steps` leaves out, has calls to a real daemon.
"""

import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from processes import cpu_s, free_address, server

from hocket.controller.api.client import connect
from hocket.controller.api.planner_messages import spec_from
from hocket.controller.jobs.grants.stored import writes_for
from hocket.planning.cluster.events import Placed, Submitted
from hocket.planning.cluster.inventory import load_inventory
from hocket.planning.cluster.islands import Network
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.step import step
from hocket.proto.v1.planner_pb2 import ScheduleJobRequest
from hocket.topology.document import fabric_from_document

FABRIC = {"kind": "leaf-spine", "leaves": 32, "spines": 4, "hosts_per_leaf": 16}
CLUSTER = {"gpus": [{"hosts": "h[0-511]", "type": "A100-40", "count": 8}]}
COUNTS, SAMPLES = (100, 478), 30
# The GPUs of each size of a job, and its deadline as a multiple of its time on the first.
CASES = {
    "One size, and every job runs": ((8,), (2, 4)),
    "Four sizes, with deadlines": ((8, 16, 32, 64), (0.5, 4)),
    "Four sizes, best-effort": ((8, 16, 32, 64), None),
}


def request(name, draw, counts, slack):
    steps = draw.uniform(1e4, 1e5)
    sizes = [{"gpu_type": "A100-40", "gpus": n, "steps_per_second": (n / 8) ** 0.8} for n in counts]
    within_s = slack and steps * draw.uniform(*slack)
    return ScheduleJobRequest(
        name=name, steps=steps, sizes=sizes, deadline_seconds=within_s, standby=True
    )


def admitted(ledger, fabric, asked):
    """The ledger after an admission and the placements that follow, and the CPU ms they took."""
    spec, now = spec_from(asked, ledger.inventory, fabric, 60), len(ledger.specs) / 10
    event = Submitted(asked.name, spec, asked.deadline_seconds or None, standby=True)
    began = time.process_time()
    while event:
        after, changes = step(ledger, event, Network(fabric=fabric), now)
        writes_for(ledger, after)
        ledger, event = after, None
        for due in changes.placements[:1]:
            nodes = due.idle[: due.configuration.nodes]
            event = Placed(due, tuple(host for node in nodes for host in node.rank_hosts))
    return ledger, 1000 * (time.process_time() - began)


def steps_ms(inventory, fabric, case):
    """The mean at each count. The counts take turns, so that other work slows them alike."""
    draw, ledger, kept = random.Random(0), Ledger.empty(inventory), []
    for index in range(COUNTS[-1]):
        ledger, _ = admitted(ledger, fabric, request(f"job{index}", draw, *case))
        kept += [ledger] * (index + 1 in COUNTS)
    samples = [request("new", draw, *case) for _ in range(SAMPLES)]
    costs_ms = [[admitted(ledger, fabric, each)[1] for ledger in kept] for each in samples]
    return [statistics.fmean(column) for column in zip(*costs_ms, strict=True)]


def print_row(name, *figures):
    cells = (f"{few:.1f}, {many:.1f} ms ({many / few:.1f} times)" for few, many in figures)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def measure(client, pid, case):
    """The median milliseconds of a call and the mean of the daemon's CPU, at each count."""
    draw, calls_ms, used_s = random.Random(0), [], []
    for index in range(COUNTS[-1] + 1):
        used_s.append(cpu_s(pid))
        began = time.perf_counter()
        assert client.ScheduleJob(request(f"job{index}", draw, *case), timeout=600).accepted
        calls_ms.append(1000 * (time.perf_counter() - began))
    waits_ms = [statistics.median(calls_ms[count - SAMPLES : count]) for count in COUNTS]
    return waits_ms, [1000 * (used_s[n] - used_s[n - SAMPLES]) / SAMPLES for n in COUNTS]


def main(folder):
    (folder / "fabric.json").write_text(json.dumps(FABRIC))
    (folder / "cluster.json").write_text(json.dumps(CLUSTER))
    fabric, counts = fabric_from_document(FABRIC), f"{COUNTS[0]} and {COUNTS[1]} jobs"
    inventory = load_inventory(folder / "cluster.json", fabric)
    print(f"| jobs | the planner's CPU at {counts} |\n|---|---|")
    for name, case in CASES.items():
        print_row(name, steps_ms(inventory, fabric, case))
    if "--steps" in sys.argv:
        return
    print(f"\n| jobs | a call at {counts} | the daemon's CPU for each |\n|---|---|---|")
    for index, (name, case) in enumerate(CASES.items()):
        address = free_address()
        arguments = ["-m", "hocket.cli", "serve", f"{folder}/fabric.json", "--listen", address]
        arguments += ["--cluster", f"{folder}/cluster.json", "--store", f"{folder}/{index}.db"]
        arguments += ["--openflow", free_address(), "--http", "off"]
        with server(arguments, address) as pid, connect(address) as client:
            print_row(name, *measure(client, pid, case))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
