"""How long calls take while a large job is being placed, beside the same calls on an idle daemon.

The daemon is real and has no switches. Half of its hosts are in the cluster file.
"""

import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from processes import free_address, server

from hocket.controller.api.client import connect
from hocket.proto.v1 import planner_pb2
from hocket.proto.v1.controller_pb2 import FinishJobRequest, SubmitJobRequest

FABRIC = {"kind": "leaf-spine", "leaves": 64, "spines": 16, "hosts_per_leaf": 32}
GPU_HOSTS, RANKS, SHARES = 1024, 1000, 200
PROFILE = {
    "phases": [
        {"compute_seconds": 0.3},
        {"collective": {"kind": "COLLECTIVE_KIND_ALL_TO_ALL", "size_bytes": 1e9}},
    ]
}
_names = (f"job{number}" for number in count())


def timed_ms(call, request):
    started = time.perf_counter()
    call(request, timeout=600)
    return 1000 * (time.perf_counter() - started)


def sample(client, goes_on):
    """Finish a small job and renew a share, about twenty times a second."""
    finishes_ms, renewals_ms = [], []
    while goes_on(len(finishes_ms)):
        name = next(_names)
        client.SubmitJob(SubmitJobRequest(name=name, hosts=["h2047"]), timeout=600)
        finishes_ms.append(timed_ms(client.FinishJob, FinishJobRequest(job=name)))
        renewals_ms.append(timed_ms(client.RenewShares, planner_pb2.ShareNames(names=["share0"])))
        time.sleep(0.05)
    return finishes_ms, renewals_ms


def show(case, seconds, finishes_ms, renewals_ms):
    figures = (f"{statistics.median(ms):.1f}, {max(ms):.1f}" for ms in (finishes_ms, renewals_ms))
    print(f"| {case} | {seconds} | {len(finishes_ms)} | {' | '.join(figures)} |", flush=True)


def measure(client):
    need = {"compute": 0.02, "memory_bytes": 1e8, "lease_seconds": 3600}
    for index in range(SHARES):
        needs = [need | {"name": f"share{index}"}]
        client.AcquireShares(planner_pb2.AcquireSharesRequest(needs=needs), timeout=600)
    client.SubmitJob(SubmitJobRequest(name="first", ranks=2), timeout=600)  # It loads the kernels.
    print("| while | placing, s | calls | FinishJob: median, longest ms | RenewShares, ms |")
    print("|---|---|---|---|---|")
    show("idle", "", *sample(client, lambda calls: calls < 40))
    size = {"gpu_type": "A100-40", "gpus": RANKS, "steps_per_second": 1, "profile": PROFILE}
    for method, request in {
        "SubmitJob": SubmitJobRequest(name="large", ranks=RANKS, profile=PROFILE),
        "ScheduleJob": planner_pb2.ScheduleJobRequest(name="large", steps=1e6, sizes=[size]),
    }.items():
        with ThreadPoolExecutor(1) as pool:
            placing = pool.submit(timed_ms, getattr(client, method), request)
            samples = sample(client, lambda _, placing=placing: not placing.done())
        show(f"{method} places {RANKS} ranks", f"{placing.result() / 1000:.1f}", *samples)
        client.FinishJob(FinishJobRequest(job="large"), timeout=600)


def main():
    address = free_address()
    cluster = {"gpus": [{"hosts": f"h[0-{GPU_HOSTS - 1}]", "type": "A100-40", "count": 1}]}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fabric.json").write_text(json.dumps(FABRIC))
        Path(folder, "cluster.json").write_text(json.dumps(cluster))
        arguments = ["-m", "hocket.cli", "serve", f"{folder}/fabric.json", "--listen", address]
        arguments += ["--cluster", f"{folder}/cluster.json", "--store", f"{folder}/hocket.db"]
        arguments += ["--openflow", free_address(), "--http", "off"]
        with server(arguments, address), connect(address) as client:
            measure(client)


if __name__ == "__main__":
    main()
