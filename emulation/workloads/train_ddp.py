"""Trains a small network with DistributedDataParallel on the CPU. Every run gives the same losses.

torchrun --standalone --nproc-per-node 2 examples/train_ddp.py --steps 20
"""

import argparse
import time

import torch
import torch.distributed as dist
import torch.distributed.nn  # If first imported later, it keeps the process group for ever.
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument(
        "--width", type=int, default=256, help="gradients are about 4 * width² bytes"
    )
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--shard", action="store_true", help="use FSDP2 in place of DDP")
    options = parser.parse_args()

    dist.init_process_group("gloo")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    width = options.width
    model = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))
    if options.shard:
        from torch.distributed.fsdp import fully_shard

        fully_shard(model)
    else:
        model = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    data = torch.Generator().manual_seed(1 + dist.get_rank())

    for step in range(options.steps):
        started = time.perf_counter()
        inputs = torch.randn(options.batch, width, generator=data)
        targets = inputs[:, :4].sum(dim=1, keepdim=True).sin()
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0:
            seconds = time.perf_counter() - started
            print(f"step {step} loss {loss.item():.8f} seconds {seconds:.4f}", flush=True)

    # Gloo's threads end with the group's last user, and can abort an exit that they outlast.
    del model
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
