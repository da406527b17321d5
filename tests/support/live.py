"""Looking at a daemon that runs in the lab."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from subprocess import PIPE

from hocket.controller.api.client import connect
from hocket.emulation.network.emulated import OPENFLOW_ADDRESS
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.worker import Worker
from hocket.proto.v1.controller_pb2 import GetStateRequest
from hocket.proto.v1.operations_pb2 import ExplainRequest
from support.commands import HOCKET


def state_of(daemon):
    with daemon.client() as stub:
        return stub.GetState(GetStateRequest(with_paths=True), timeout=30)


def path_of(daemon, job, src):
    return next(list(flow.paths[0].nodes) for flow in daemon.job(job).flows if flow.src == src)


def wait_for_alarm(daemon, text):
    return wait_for(lambda: [alarm for alarm in state_of(daemon).alarms if text in alarm], text)[0]


def links_down(daemon):
    return {frozenset((link.a, link.b)): link.reason for link in state_of(daemon).links_down}


def rules_on(network, switch, containing=""):
    """As Open vSwitch itself lists them, without counters."""
    listing = network.ofctl(switch, "dump-flows", "--no-stats")
    return sorted(line.strip() for line in listing.splitlines() if containing in line)


def ages_on(network, switch):
    return [
        float(age) for age in re.findall(r"duration=([\d.]+)s", network.ofctl(switch, "dump-flows"))
    ]


@contextmanager
def training(network, job, controller=None):
    """A job's workers, sending real TCP while the block lasts. Without a controller, no agent."""
    worker, enough = Worker(network, job, controller), threading.Event()

    async def run():
        task = asyncio.create_task(worker.run(iterations=1000))
        await asyncio.to_thread(enough.wait, 300)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    worker.connect()
    with closing(worker), ThreadPoolExecutor(1) as thread:
        running = thread.submit(asyncio.run, run())
        try:
            yield worker
        finally:
            enough.set()
            running.result()


def in_place_of_the_daemon(network, *arguments):
    """Run a command beside the switches, and have them dial it at once."""
    network.set_controllers(["127.0.0.1:1"])
    with network.spawn([*HOCKET, *arguments], stdout=PIPE, stderr=PIPE) as process:
        listening = ["ss", "-Htln", "src", OPENFLOW_ADDRESS]
        wait_for(lambda: process.poll() is not None or network.run(listening).stdout, "a listener")
        network.set_controllers([OPENFLOW_ADDRESS])
        output, errors = process.communicate(timeout=60)
    assert "Traceback" not in errors, errors
    return process.returncode, output, errors


def explanation(daemon, job):
    with connect(daemon.address) as stub:
        return stub.Explain(ExplainRequest(job=job), timeout=120)
