"""How long a replica takes to replace a leader that is killed, frozen or stopped. Needs root.

Real Open vSwitch (a fat-tree with k=4), three etcd members and two replicas, all with their default
timing. Then the time of a write to each store.
"""

import asyncio
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import grpc

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hocket.controller.settings import read_settings
from hocket.controller.store.location import locate
from hocket.controller.store.opening import store_at
from hocket.emulation.errors import LabError
from hocket.emulation.network.emulated import open_network
from hocket.emulation.network.machine import check_machine
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.proto.v1.controller_pb2 import GetStateRequest
from support.etcd import Etcd
from support.jobs import ring, ring_request
from support.lab import fat_tree
from support.replicas import replicas

FAULTS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP, "stopped": signal.SIGTERM}
ROUNDS = ("frozen", "frozen", "killed", "stopped")
GIVE_UP_S = 60


def take_over(follower, job):
    """The seconds until it acknowledges a job, and until every switch has confirmed its rules."""
    started, acknowledged_s = time.monotonic(), None
    while time.monotonic() - started < GIVE_UP_S:
        with suppress(grpc.RpcError), follower.client() as stub:
            if acknowledged_s is None:
                # On one host, since a new route would first wait for its flow's quiet time.
                stub.SubmitJob(ring_request(job, "h1"), timeout=GIVE_UP_S)
                acknowledged_s = time.monotonic() - started
            switches = stub.GetState(GetStateRequest(), timeout=GIVE_UP_S).switches
            if all(switch.in_sync for switch in switches):
                return acknowledged_s, time.monotonic() - started
        time.sleep(0.05)
    raise LabError(f"no takeover in {GIVE_UP_S} s")


def takeovers():
    times = {fault: [] for fault in FAULTS}
    with (
        open_network(fat_tree()) as network,
        Etcd(3, spawn=network.spawn) as etcd,
        replicas(network, etcd.url()) as (leader, follower),
    ):
        leader.submit(ring("steady", "h0 h15"))
        with numbered_traffic(network, "h0", "h15", Pattern()) as tally:
            for number, fault in enumerate(ROUNDS):
                follower.await_switches()
                leader.process.send_signal(FAULTS[fault])
                times[fault].append(take_over(follower, f"job{number}"))
                if fault == "frozen":
                    leader.wake()
                elif fault == "killed":  # The last one need not come back.
                    leader.process.wait()
                    leader.follow()
                leader, follower = follower, leader
    print("Seconds from the fault until the other replica")
    print(f"  {'leader':8} {'acknowledges a job':22} has all 20 switches claimed and in sync")
    for fault, runs in times.items():
        columns = (", ".join(f"{run[column]:.2f}" for run in runs) for column in (0, 1))
        print("  {:8} {:22} {}".format(fault, *columns))
    print(f"  packets lost: {tally.lost} of {tally.sent}")


async def write_ms(url, size_bytes, count):
    store, times = store_at(locate(read_settings(None, {"store": url}))), []
    try:
        async with store.lead():
            for number in range(count):
                value, started = str(number).ljust(size_bytes), time.perf_counter()
                await store.write({"key": value})
                times.append(1000 * (time.perf_counter() - started))
    finally:
        await store.close()
    return median(times)


def writes():
    print("Median milliseconds of a write, both stores with their files in memory")
    with Etcd(3) as etcd:
        for size_bytes, count in ((1000, 100), (4_000_000, 5)):
            urls = str(etcd.folder / f"{size_bytes}.db"), etcd.url()
            local, shared = (asyncio.run(write_ms(url, size_bytes, count)) for url in urls)
            print(f"  {size_bytes:9,} bytes: SQLite {local:.2f}, etcd {shared:.2f}", end="")
            print(f" ({shared / local:.0f} times)")


if __name__ == "__main__":
    try:
        check_machine()
        if not shutil.which("etcd"):
            raise LabError("needs etcd; run `scripts/install-system-packages etcd-server`")
    except LabError as error:
        print(f"skipped: {error}")
    else:
        takeovers()
        writes()
