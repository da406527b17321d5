"""The Kubernetes bridge on a real API server with 2,048 nodes and 10,000 pods. It needs root.

The controller is real too, and the nodes have no kubelets. Requests are counted in the API server's
audit log. The baseline is the official client's informer, following the same nodes and pods.
Run `make kubernetes` first.
"""

import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
from processes import cpu_s, memory_mb, total

from hocket.controller.api.client import connect
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import GetStateRequest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.commands import HOCKET
from support.kubernetes import ControlPlane, node_without_kubelet
from support.pods import indexed_pod

NODES, JOBS, PODS_A_JOB = 2048, 625, 16
FABRIC = {"kind": "leaf-spine", "leaves": 512, "spines": 16, "hosts_per_leaf": 32, "rails": 8}
PODS = "/api/v1/namespaces/ml/pods"
INFORMERS = """
import time, kubernetes
kubernetes.config.load_kube_config()
api = kubernetes.client.CoreV1Api()
lists = api.list_node, api.list_pod_for_all_namespaces
informers = [kubernetes.informer.SharedInformer(each) for each in lists]
for each in informers:
    each.start()
while not all(each.cache.list_keys() for each in informers):
    time.sleep(0.1)
print("ready", flush=True)
time.sleep(600)
"""


def call_all(cluster, calls):
    def call(method, path, body):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        cluster.api.call(method, path, body, kind)

    for each in [cluster.threads.submit(call, *each) for each in calls]:
        each.result()


def pods_of(job):
    for index in range(PODS_A_JOB):
        node = f"server{(job * PODS_A_JOB + index) % NODES}"
        pod = indexed_pod(f"job{job}", index, node, uid=str(job))
        pod["metadata"]["name"] = f"job{job}-{index}"
        yield "POST", PODS, pod


def count_jobs(client):
    with suppress(grpc.RpcError):
        return len(client.GetState(GetStateRequest(), timeout=30).jobs)
    return None


class Meter:
    """Prints a row for each block: its length, and what the bridge did in it."""

    def __init__(self, cluster):
        self._cluster, self._requests, self._cpu_s = cluster, 0, Counter()
        print("| while | seconds | writes | lists | CPU s | peak MB | controller's CPU s |")

    @contextmanager
    def row(self, title):
        controller = self._cluster.process("controller").pid
        began, controller_s = time.monotonic(), total(cpu_s, controller)
        yield
        seconds, pid = time.monotonic() - began, self._cluster.process("bridge").pid
        requests = self._cluster.bridge_requests()
        verbs = Counter(verb for verb, _ in requests[self._requests :])
        writes = verbs.total() - verbs["list"] - verbs["watch"] - verbs["get"]
        self.cpu_s, self.peak_mb = cpu_s(pid) - self._cpu_s[pid], memory_mb(pid, "VmHWM")
        self._requests, self._cpu_s[pid] = len(requests), cpu_s(pid)
        figures = f"{writes} | {verbs['list']} | {self.cpu_s:.2f} | {self.peak_mb:.0f}"
        controller_s = total(cpu_s, controller) - controller_s
        print(f"| {title} | {seconds:.1f} | {figures} | {controller_s:.2f} |", flush=True)


def measure(cluster, client, address):
    def start_bridge():
        command = [*HOCKET, "kubernetes", "bridge", "--controller", address]
        cluster.spawn("bridge", command, KUBECONFIG=f"{cluster.folder}/bridge.json")

    def await_jobs(count):
        while count_jobs(client) != count:
            time.sleep(0.25)

    def await_labels():
        while cluster.get("/api/v1/nodes?limit=1&labelSelector=!hocket/leaf")["items"]:
            time.sleep(1)

    meter = Meter(cluster)
    with meter.row("it first starts, until all nodes have labels and all jobs are known"):
        start_bridge()
        await_jobs(JOBS)
        await_labels()
    with meter.row("nothing changes"):
        time.sleep(10)
    with meter.row("every node and 2,000 pods report their status"):
        beat = {"status": {"allocatable": {"cpu": "63"}}}
        call_all(
            cluster, (("PATCH", f"/api/v1/nodes/server{n}/status", beat) for n in range(NODES))
        )
        running = {"status": {"phase": "Running"}}
        names = (f"job{job}-{index}" for job in range(125) for index in range(PODS_A_JOB))
        call_all(cluster, (("PATCH", f"{PODS}/{name}/status", running) for name in names))
        time.sleep(2)
    with meter.row("10 nodes lose a label, until they have it again"):
        loss = {"metadata": {"labels": {"hocket/leaf": None}}}
        call_all(cluster, (("PATCH", f"/api/v1/nodes/server{n}", loss) for n in range(10)))
        await_labels()
    with meter.row("a job starts, until the controller has it"):
        call_all(cluster, pods_of(JOBS))
        await_jobs(JOBS + 1)
    cluster.process("bridge").kill()
    call_all(cluster, pods_of(JOBS + 1))
    with meter.row("it restarts, tells of a job that began meanwhile, and runs 5 s more"):
        start_bridge()
        await_jobs(JOBS + 2)
        time.sleep(5)  # It fetches the fabric only after it has told of the jobs.
    own_s, own_mb = meter.cpu_s, meter.peak_mb

    cluster.spawn("informers", [sys.executable, "-c", INFORMERS])
    wait_for((cluster.folder / "informers.log").read_text, "the informers", 120)
    pid = cluster.process("informers").pid
    their_s, their_mb = cpu_s(pid), memory_mb(pid, "VmHWM")
    print(
        f"The informers start in {their_s:.1f} CPU s and {their_mb:.0f} MB. The bridge's restart "
        f"takes {own_s / their_s:.2f} of that CPU and {own_mb / their_mb:.2f} of that memory."
    )


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(Path(folder), with_controllers=False) as cluster,
    ):
        address = f"unix:{folder}/controller"
        cluster.write("fabric.json", FABRIC)
        flags = ["--listen", address, "--forwarding", "observe", "--http", "off"]
        cluster.spawn("controller", [*HOCKET, "serve", "fabric.json", *flags])
        cluster.add_namespace("ml")
        nodes = (node_without_kubelet(f"server{n}", gpus=8) for n in range(NODES))
        call_all(cluster, (("POST", "/api/v1/nodes", node) for node in nodes))
        call_all(cluster, (call for job in range(JOBS) for call in pods_of(job)))
        with connect(address) as client:
            wait_for(lambda: count_jobs(client) == 0, "the controller", 120)
            measure(cluster, client, address)


if __name__ == "__main__":
    main()
