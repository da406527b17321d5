"""What a huge job does to other calls, to a small job, and to the memory of all processes.

The daemon runs with its default settings on 2,048 hosts, and no switch connects. The baseline is
the same daemon before the huge job arrives. An all-to-all of 2,048 ranks is too fine to pin, and
one of 312 ranks is about the largest that is not.
"""

import threading
import time
from statistics import quantiles

from processes import cpu_s, daemon, free_address, memory_mb, total

from hocket.controller.api.client import connect
from hocket.controller.api.messages import submit_request
from hocket.proto.v1.controller_pb2 import FinishJobRequest, GetJobRequest
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile

FABRIC = {"kind": "leaf-spine", "leaves": 64, "spines": 16, "hosts_per_leaf": 32}
WATCH_S = 8.0


def request(name, hosts, kind):
    profile = Profile(len(hosts), (Compute(0.2), Collective(kind, 1e9)))
    return submit_request(Job(name, tuple(f"h{n}" for n in hosts), profile, steering="address"))


def all_to_all(ranks):
    return request("huge", range(0, 2048, 2048 // ranks)[:ranks], "all_to_all")


def route_small_job(stub, name):
    began = time.monotonic()
    stub.SubmitJob(request(name, (1, 2047), "all_reduce"))
    while not stub.GetJob(GetJobRequest(job=name)).flows:
        time.sleep(0.005)
    return time.monotonic() - began


def watch(stub, pid, arrive):
    """Call every 10 ms while a job arrives, and route a small one 0.1 s after it."""
    calls_s, peak_mb, until = [], 0.0, time.monotonic() + WATCH_S
    small_s = []

    def submit():
        arrive()
        time.sleep(0.1)
        small_s.append(route_small_job(stub, "small"))

    submitter = threading.Thread(target=submit)
    submitter.start()
    while submitter.is_alive() or time.monotonic() < until:
        began = time.monotonic()
        stub.GetJob(GetJobRequest(job="bystander"))
        calls_s.append(time.monotonic() - began)
        peak_mb = max(peak_mb, total(memory_mb, pid))
        time.sleep(0.01)
    stub.FinishJob(FinishJobRequest(job="small"))
    return (
        f"calls {1000 * quantiles(calls_s, n=100)[-1]:.0f} ms at p99 and "
        f"{1000 * max(calls_s):.0f} ms at worst; a small job routed in {small_s[0]:.2f} s; "
        f"{peak_mb:,.0f} MB resident in all"
    )


def finish_at_once(stub, pid, ranks):
    """Finish a job just after it has arrived, and see how much work goes on regardless."""
    stub.SubmitJob(all_to_all(ranks))
    time.sleep(0.1)
    began = time.monotonic()
    stub.FinishJob(FinishJobRequest(job="huge"))
    finish_s = time.monotonic() - began
    time.sleep(1)
    before_s = total(cpu_s, pid)
    time.sleep(2)
    return (
        f"FinishJob took {1000 * finish_s:.0f} ms, and from a second later the daemon used "
        f"{(total(cpu_s, pid) - before_s) / 2:.0%} of a core"
    )


def main():
    address = free_address()
    with daemon(FABRIC, address) as pid, connect(address) as stub:
        route_small_job(stub, "bystander")
        print(f"no huge job: {watch(stub, pid, lambda: None)}")
        for ranks in (2048, 312):
            print(f"an all-to-all of {ranks:,} ranks:")
            print(f"  {finish_at_once(stub, pid, ranks)}")
            print(f"  {watch(stub, pid, lambda r=ranks: stub.SubmitJob(all_to_all(r)))}")
            while not ((job := stub.GetJob(GetJobRequest(job="huge"))).flows or "hash" in job.note):
                time.sleep(1)
            print(f"  {len(job.flows):,} flows pinned. {job.note}")
            stub.FinishJob(FinishJobRequest(job="huge"))
            time.sleep(2)


if __name__ == "__main__":
    main()
