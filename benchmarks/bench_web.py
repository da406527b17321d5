"""How long the page and a scrape hold up the event loop, at k=16 with 16 jobs of 64 ranks.

The baseline is the API's GetLoad, made to read the same counters in one piece. A stall is the CPU
time that the loop's thread spends in one turn, so other work on the machine does not count.
Switches are scripted, and are stilled once every channel has a reading.
"""

import asyncio
import logging
import math
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

ROUNDS = 5
PATHS = ("/data/live", "/data/job?name=job-0", "/data/link/1024", "/metrics")


async def note_turns(turns_s):
    while True:
        before_s = time.thread_time()
        await asyncio.sleep(0)
        turns_s.append(time.thread_time() - before_s)


def longest_turn_s(daemon, request):
    longest_s = []
    for _ in range(ROUNDS):
        time.sleep(0.6)  # Until the last answer is no longer shared.
        turns_s = []
        noting = asyncio.run_coroutine_threadsafe(note_turns(turns_s), daemon.loop)
        request()
        noting.cancel()
        longest_s.append(max(turns_s, default=0.0))
    return median(longest_s)


def main():
    from hocket.controller.forwarding.openflow import server
    from hocket.controller.telemetry import ports
    from hocket.emulation.waiting import wait_for
    from hocket.proto.v1.operations_pb2 import GetLoadRequest
    from support.fabrics import generated
    from support.jobs import ring_request
    from support.web import WebDaemon, counting_switches, fetch

    logging.disable(logging.WARNING)
    server.AUDIT_INTERVAL_S = server.PROBE_INTERVAL_S = 1e6
    ports._MISSED_SWEEPS = math.inf  # The stilled readings must not lapse.
    fabric = generated("fat-tree", k=16)
    hosts = random.Random(0).sample(list(fabric.hosts), len(fabric.hosts))
    busy = dict.fromkeys(range(len(fabric.channels)), 1e6)
    with (
        tempfile.TemporaryDirectory() as folder,
        WebDaemon(Path(folder), fabric) as daemon,
        counting_switches(daemon, busy),
    ):
        for number in range(16):
            daemon.submit(ring_request(f"job-{number}", " ".join(hosts[number::16])))
        wait_for(lambda: all(daemon.data("live")["percents"]), "readings", 300)
        wait_for(lambda: not daemon.data("live")["pending"], "the rules", 300)
        asyncio.run_coroutine_threadsafe(daemon.pipeline.meter.spend(10**6), daemon.loop)

        with mock.patch("hocket.controller.tasks._SLICE_S", math.inf):
            baseline_s = longest_turn_s(daemon, lambda: daemon.call("GetLoad", GetLoadRequest()))
        print(f"{'GetLoad':22} longest stall {baseline_s * 1e3:5.1f} ms")
        for path in PATHS:
            stall_s = longest_turn_s(daemon, lambda path=path: fetch(daemon.http, path))
            size_bytes = len(fetch(daemon.http, path).text)
            print(
                f"{path:22} longest stall {stall_s * 1e3:5.1f} ms, "
                f"{stall_s / baseline_s:.2f} of GetLoad's; {size_bytes / 1e3:.0f} kB"
            )


if __name__ == "__main__":
    main()
