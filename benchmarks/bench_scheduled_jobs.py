"""What one ScheduleJob costs as the controller's jobs grow from 100 to 478.

The daemon is real, and has 512 servers and no switches. Its CPU time is that of its main process.
"""

import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from processes import cpu_s, free_address, server

from hocket.controller.api.client import connect
from hocket.proto.v1.planner_pb2 import ScheduleJobRequest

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


def main():
    print(f"| jobs | a call at {COUNTS[0]} and {COUNTS[1]} jobs | the daemon's CPU for each |")
    print("|---|---|---|")
    for name, case in CASES.items():
        address = free_address()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "fabric.json").write_text(json.dumps(FABRIC))
            Path(folder, "cluster.json").write_text(json.dumps(CLUSTER))
            arguments = ["-m", "hocket.cli", "serve", f"{folder}/fabric.json", "--listen", address]
            arguments += ["--cluster", f"{folder}/cluster.json", "--store", f"{folder}/hocket.db"]
            arguments += ["--openflow", free_address(), "--http", "off"]
            with server(arguments, address) as pid, connect(address) as client:
                figures = measure(client, pid, case)
        cells = (f"{few:.1f}, {many:.1f} ms ({many / few:.1f} times)" for few, many in figures)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
