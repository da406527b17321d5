"""What `hocket run` adds to a DDP step of 100 ms: two Gloo ranks on loopback, five buckets.

A sleep stands for the accelerator's work. A plain and a watched job run side by side, so that
whatever else the machine does falls on both.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

BUCKETS = 5
SLEEP_S = 0.095
WARM_UP_STEPS = 40
STEPS = 300


def rank_main(rank, rendezvous):
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=int(rank), world_size=2)
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64, bias=False) for _ in range(BUCKETS)))
    model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    marks = []
    for _ in range(WARM_UP_STEPS + STEPS + 1):
        marks.append((time.perf_counter(), time.process_time()))
        time.sleep(SLEEP_S)
        optimizer.zero_grad()
        model(torch.ones(8, 64)).sum().backward()
        optimizer.step()
    wall, cpu = zip(*marks[WARM_UP_STEPS:], strict=True)
    print(median(wall[i + 1] - wall[i] for i in range(STEPS)), (cpu[-1] - cpu[0]) / STEPS)
    dist.destroy_process_group()


def run(*launcher):
    """A step's median length and the mean CPU time of all a rank's threads, over both ranks."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            subprocess.Popen(
                [*launcher, sys.executable, __file__, rank, f"{folder}/rendezvous"],
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
                stdout=subprocess.PIPE,
            )
            for rank in "01"
        ]
        figures = [map(float, rank.communicate()[0].split()) for rank in ranks]
    return [median(column) for column in zip(*figures, strict=True)]


def main():
    from support.commands import HOCKET
    from support.reports import Listener

    with Listener() as listener, ThreadPoolExecutor() as pool:
        launcher = *HOCKET, "run", "--controller", listener.address, "--"
        jobs = pool.submit(run), pool.submit(run, *launcher)
        plain, watched = (job.result() for job in jobs)
        assert len(listener.records[0][-1].operations) == BUCKETS

    step_s = plain[0]
    for name, before, after in zip(("step", "CPU a step"), plain, watched, strict=True):
        print(
            f"{name}: {before * 1e3:.2f} ms plain, {after * 1e3:.2f} ms watched; "
            f"adds {(after - before) / step_s:.2%} of a step"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        rank_main(*sys.argv[1:])
    elif importlib.util.find_spec("torch"):
        main()
    else:
        print("bench_agent: skipped, since it needs PyTorch")
