"""What keeping history costs the control loop, how much room it takes, and how quickly it answers.

`loop`: the real daemon on scripted switches, with 1,024 hosts and 16 jobs, while links are cut. The
baseline is the same daemon with `--history off`. The two take turns, since the machine drifts.

`recorder`: the CPU time of the recorder's own steps on that daemon's loop, which `loop` cannot tell
from noise. The baseline is reading every channel's rate once, as each refresh of the page does.

`file`: a made-up day on the same fabric, in which every channel has a random load in every sample,
every job's time wanders by 2%, and one job is moved each minute. Name a part to run only that.
"""

import asyncio
import random
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from bench_controller_repair import daemon, installed, time_a_cut
from processes import cpu_s, total
from scripted_fabric import ScriptedFabric

from hocket.controller.api import history_answers as answers
from hocket.controller.api.messages import submit_request
from hocket.controller.status.history.database import Retention
from hocket.controller.status.history.entries import JobSeen, Readings, Routed, RoutedJob
from hocket.controller.status.history.writer import Opening, Writer
from hocket.controller.telemetry.ports import Sample
from hocket.controller.web import history_views
from hocket.diagnosis.lost_time import Pace
from hocket.proto.v1 import history_pb2 as pb
from hocket.routing.predict import ideal_seconds
from hocket.routing.router import RoutingOptions, route
from hocket.topology.document import fabric_from_document
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile

DESCRIPTION = {"kind": "fat-tree", "k": 16}
FABRIC = fabric_from_document(DESCRIPTION)
HOSTS = random.Random(0).sample(list(FABRIC.hosts), len(FABRIC.hosts))
PROFILE = Profile(64, (Compute(0.3), Collective("all_reduce", 1e9)))
JOBS = [Job(f"job-{n}", tuple(HOSTS[n::16]), PROFILE, steering="address") for n in range(16)]
TURNS, CUTS, STEADY_S = 2, 6, 20
DAY_S, INTERVAL_S, BEGAN = 86_400, 10, 1.7e9


def loop_cpu_s(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


async def one_turn(*flags):
    """The loop's share of a core, all processes' share, and each repair's times."""
    switches, cuts = ScriptedFabric(FABRIC), []
    with daemon(DESCRIPTION, *flags) as (pid, stub, openflow):
        await switches.connect(openflow)
        for job in JOBS:
            await asyncio.to_thread(stub.SubmitJob, submit_request(job))
        await installed(stub)
        await asyncio.sleep(3)
        before = loop_cpu_s(pid), total(cpu_s, pid)
        await asyncio.sleep(STEADY_S)
        after = loop_cpu_s(pid), total(cpu_s, pid)
        for pod in range(CUTS):
            (link,) = FABRIC.links_between(f"e{pod}-0", f"a{pod}-0")
            cuts.append(await time_a_cut(switches, stub, pid, f"e{pod}-0", link))
    return [(end - start) / STEADY_S for start, end in zip(before, after, strict=True)], cuts


def loop():
    cases = {
        "off": ("--history", "off"),
        "every 10 s": (),
        "every 1 s": ("--history-interval", "1"),
    }
    shares, cuts = {name: [] for name in cases}, {name: [] for name in cases}
    for _ in range(TURNS):
        for name, flags in cases.items():
            share, times_ms = asyncio.run(one_turn(*flags))
            shares[name].append(share)
            cuts[name] += times_ms
    baseline = np.mean(shares["off"], axis=0)[0]
    for name in cases:
        loop_share, whole_share = np.mean(shares[name], axis=0)
        turns = ", ".join(f"{share:.1%}" for share, _ in shares[name])
        first_ms, last_ms, *_ = (median(column) for column in zip(*cuts[name], strict=True))
        print(
            f"history {name:10}: the loop takes {loop_share:.1%} of a core ({turns}), "
            f"{loop_share / baseline:.2f} of the baseline; all processes {whole_share:.1%}; "
            f"a repair's first rule in {first_ms:.0f} ms, its last in {last_ms:.0f} ms"
        )


def recorder():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.web import WebDaemon

    async def median_ms(step):
        times_s = []
        for _ in range(21):
            began_s = time.thread_time()
            if asyncio.iscoroutine(work := step()):
                await work
            times_s.append(time.thread_time() - began_s)
        return 1000 * median(times_s)

    async def measure(pipeline):
        meter, recorder, channels = pipeline.meter, pipeline.recorder, range(len(FABRIC.channels))
        for age_s, channel in product(range(8, -1, -1), channels):
            meter._record(channel, Sample(time.monotonic() - age_s, 10**9 - age_s))
        baseline_ms = await median_ms(lambda: [meter.rate_bps(each) for each in channels])
        for name, step in {
            "a sample": recorder._readings,
            "noting a fault": recorder.on_links,
            "noting a replan": lambda: recorder.on_replan(""),
        }.items():
            step_ms = await median_ms(step)
            print(
                f"{name}: {step_ms:.3f} ms of the loop, {step_ms / baseline_ms:.4f} of the baseline"
            )

    with tempfile.TemporaryDirectory() as folder, WebDaemon(Path(folder), FABRIC) as local:
        for job in JOBS:
            local.submit(submit_request(job))
        asyncio.run_coroutine_threadsafe(measure(local.pipeline), local.loop).result()


def write_day(path):
    draw, count = np.random.default_rng(0), len(FABRIC.channels)
    plans = [route(FABRIC, JOBS, RoutingOptions("ecmp", seed=seed)).routes for seed in (0, 1)]
    versions = [
        {
            job.name: RoutedJob(job, routes, None, ideal_seconds(FABRIC, job), None)
            for job in JOBS
            for routes in [{flow: way for flow, way in plan.items() if flow.job == job.name}]
        }
        for plan in plans
    ]
    writer = Writer(Opening(Retention(path, 1e9, 1e12), FABRIC, INTERVAL_S, "", BEGAN))
    entries = [JobSeen(BEGAN, job.name, job.name, 64) for job in JOBS]
    entries.append(Routed(BEGAN, versions[0], ""))
    counters = np.column_stack([np.arange(count), np.zeros((count, 2))])
    for second in range(0, DAY_S + 1, INTERVAL_S):
        at = BEGAN + second
        counters[:, 2] += draw.random(count) * INTERVAL_S * FABRIC.links[0].rate_bps / 8
        paces = {job.name: Pace(draw.normal(0.5, 0.01)) for job in JOBS}
        entries.append(Readings(at, paces, counters.tobytes(), 5.0, {}))
        if second % 60 == 0:
            sweep, number = divmod(second // 60, len(JOBS))
            name = JOBS[number].name
            entries.append(Routed(at, {name: versions[(sweep + 1) % 2][name]}, "made up"))
        writer.write(entries, at, is_last=second == DAY_S)
        entries = []


def file():
    with tempfile.TemporaryDirectory() as folder:
        path, began_s = Path(folder, "history"), time.process_time()
        write_day(path)
        each_ms = 1000 * (time.process_time() - began_s) * INTERVAL_S / DAY_S
        print(f"a day takes {path.stat().st_size / 1e6:.0f} MB, and {each_ms:.1f} CPU ms a sample")
        at, link = BEGAN + DAY_S / 2, FABRIC.links[-1]
        one = pb.GetLoadAtRequest(question={"place": [link.a, link.b]}, at=at)
        explain = pb.ExplainAtRequest(question={"job": "job-0"}, at=at)
        chart = history_views.Query("", f"{link.a}:{link.a_port}", "", BEGAN + DAY_S, DAY_S, "")
        for name, ask in {
            "one link": lambda: answers.load_at(path, one),
            "all links": lambda: answers.load_at(path, pb.GetLoadAtRequest(at=at)),
            "explain": lambda: answers.explain_at(path, explain),
            "a link's day on the page": lambda: history_views.window_view(path, chart),
        }.items():
            ask()
            began_s = time.process_time()
            ask()
            print(f"  {name}: {time.process_time() - began_s:.2f} CPU s")


if __name__ == "__main__":
    parts = {"loop": loop, "recorder": recorder, "file": file}
    for part in sys.argv[1:] or parts:
        parts[part]()
