"""On a k=4 fat-tree in the lab: what a cut costs, how fast rules follow a profile, and churn.

A cut's cost is the datagrams lost from a stream of one a millisecond. Its baseline is a cut of a
link that the stream does not use. Needs root.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from processes import memory_mb

from hocket.controller.api.messages import submit_request
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.emulated import open_network
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest, FinishJobRequest, GetStateRequest
from hocket.topology.document import fabric_from_document
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile

FABRIC = fabric_from_document({"kind": "fat-tree", "k": 4, "link_rate": "10Mbps"})
STREAM = Pattern(period_s=0.001)
CUTS, JOBS = 5, 10_000


def ring(name, *hosts, size_bytes=1e5):
    profile = Profile(len(hosts), (Compute(0.5), Collective("all_reduce", size_bytes)))
    return Job(name, tuple(f"h{host}" for host in hosts), profile, steering="address")


def cost_of_a_cut_ms(network, hop):
    with Daemon(network, name=f"cut-{time.monotonic_ns()}") as daemon:
        daemon.submit(ring("gpt", 0, 15))
        nodes = next(flow.paths[0].nodes for flow in daemon.job("gpt").flows if flow.src == "h0")
        (link,) = FABRIC.links_between(*(nodes[hop : hop + 2] if hop else ("e1-0", "a1-0")))
        with numbered_traffic(network, "h0", "h15", STREAM) as tally:
            network.cut(link)
            time.sleep(0.7)
    network.restore(link)
    return tally.lost * STREAM.period_s * 1000


def time_to_rules(stub):
    def milliseconds(call, request):
        started = time.perf_counter()
        reply = call(request)
        assert getattr(reply, "receipt", reply).installed
        return (time.perf_counter() - started) * 1000

    times, idle = [], []
    for number in range(30):
        request = submit_request(ring(f"job{number}", *range(number % 4, 16, 4)))
        request.wait_seconds = 30
        times.append(milliseconds(stub.SubmitJob, request))
        idle.append(milliseconds(stub.AwaitInstalled, AwaitInstalledRequest()))
        if number >= 3:
            stub.FinishJob(FinishJobRequest(job=f"job{number - 3}", wait_seconds=30))
    for number in range(27, 30):
        stub.FinishJob(FinishJobRequest(job=f"job{number}", wait_seconds=30))
    print(
        f"from a profile to confirmed rules, on quiet hosts: median {median(times):.0f} ms, "
        "at most "
        f"{max(times):.0f} ms; a call that changes nothing takes "
        f"{median(idle):.1f} ms"
    )


def churn(daemon, stub):
    def come_and_go(number):
        # Light jobs, so that the router's search does not take all the time.
        request = submit_request(ring(f"job{number}", number % 8, 8 + number % 7, size_bytes=100))
        request.wait_seconds = 30
        assert stub.SubmitJob(request).receipt.installed
        stub.FinishJob(FinishJobRequest(job=request.name))

    def rules():
        time.sleep(2)
        return sum(switch.rules for switch in stub.GetState(GetStateRequest()).switches)

    before, memory, started = rules(), [], time.monotonic()
    with ThreadPoolExecutor(16) as pool:
        for first in range(0, JOBS, JOBS // 5):
            list(pool.map(come_and_go, range(first, first + JOBS // 5)))
            memory.append(memory_mb(daemon.process.pid))
    print(
        f"{JOBS:,} jobs came, were installed and went in {time.monotonic() - started:.0f} s; "
        f"MB after each fifth: {', '.join(f'{mb:.0f}' for mb in memory)}; "
        f"{rules() - before} rules left over"
    )


if __name__ == "__main__":
    with open_network(FABRIC) as lab:
        for name, hop in (("unused link", 0), ("uplink", 1), ("downlink", 4)):
            costs = [cost_of_a_cut_ms(lab, hop) for _ in range(CUTS if hop else 1)]
            print(
                f"a cut {name} costs a median of {median(costs):.0f} ms, at most "
                f"{max(costs):.0f} ms"
            )
        with Daemon(lab) as controller, controller.client() as client:
            controller.submit(ring("first", 0, 15))
            controller.finish("first")
            time.sleep(2)
            time_to_rules(client)
            churn(controller, client)
