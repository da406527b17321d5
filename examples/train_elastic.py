"""Trains a small network on the CPU, at any size. On SIGTERM it saves and stops, and later resumes.

It runs under `hocket job launch`: see docs/running-jobs/launching.md.
"""

import argparse
import os
import signal
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # If first imported later, it keeps the process group for ever.
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH = 32
GLOBAL_BATCH = 48


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=os.environ.get("HOCKET_STEPS", "100"))
    parser.add_argument(
        "--checkpoint", type=Path, default="checkpoint.pt", help="seen by all ranks"
    )
    parser.add_argument("--work", type=float, default=0.2, help="a step's seconds on one rank")
    options = parser.parse_args()
    asked_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.set())

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network, step = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)), 0
    optimizer = torch.optim.SGD(network.parameters(), lr=0.02, momentum=0.9)
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        network.load_state_dict(saved["network"])
        optimizer.load_state_dict(saved["optimizer"])
        step = saved["step"]
    model = DistributedDataParallel(network)

    stop = False
    while step < options.steps and not stop:
        # A step's batch does not depend on the job's size, and so nor does the result.
        batch = torch.randn(GLOBAL_BATCH, WIDTH, generator=torch.Generator().manual_seed(step))
        inputs = batch[rank::ranks]
        errors = model(inputs) - inputs[:, :4].sum(dim=1, keepdim=True).sin()
        loss = errors.square().sum() * ranks / GLOBAL_BATCH
        time.sleep(options.work / ranks)  # This stands in for a GPU's work.
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        # The signal reaches the ranks at different times, and all must stop at the same step.
        totals = torch.tensor([loss.item() / ranks, asked_to_stop.is_set()])
        dist.all_reduce(totals)
        stop = bool(totals[1])
        if rank == 0:
            print(f"step {step} ranks {ranks} loss {totals[0]:.6f}", flush=True)

    if rank == 0:
        # A kill in mid-write then leaves the last checkpoint whole.
        state = {"network": network.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(state, unfinished := options.checkpoint.with_suffix(".part"))
        unfinished.replace(options.checkpoint)
    # Gloo's threads end with the group's last user, and can abort an exit that they outlast.
    del model
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
