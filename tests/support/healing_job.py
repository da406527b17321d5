"""Ordinary, seeded DDP on Gloo. Compute is sleep, to fit on two cores."""

import sys
import time

import torch
import torch.distributed as dist
import torch.distributed.nn  # If first imported later, it keeps the process group for ever.

width, steps, compute_s = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
dist.init_process_group("gloo", *sys.argv[4:])
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(width, width))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.manual_seed(dist.get_rank())
for _ in range(steps):
    time.sleep(compute_s)
    optimizer.zero_grad()
    loss = model(torch.randn(8, width)).square().mean()
    loss.backward()
    optimizer.step()
    print("step", time.time(), loss.item().hex(), flush=True)
del model
dist.destroy_process_group()
