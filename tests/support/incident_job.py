"""Ordinary DDP on Gloo that knows nothing of faults. Compute is sleep, to fit on two cores."""

import sys
import time
from itertools import count

import torch
import torch.distributed as dist

width = int(sys.argv[1])
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(width, width))
optimizer = torch.optim.SGD(model.parameters(), 0.001)
for step in count():
    time.sleep(0.3)
    optimizer.zero_grad()
    model(torch.randn(8, width)).square().mean().backward()
    optimizer.step()
    print("step", step)
