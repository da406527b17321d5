"""Ordinary PyTorch workloads, which know nothing of Hocket. The argument names one."""

import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Slow(torch.autograd.Function):
    """Stands for 30 ms of work in the backward pass."""

    @staticmethod
    def forward(context, tensor):
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.03)
        return gradient


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(512, 1024, bias=False)
        self.second = nn.Linear(1024, 1024, bias=False)
        self.register_buffer("statistics", torch.zeros(100))

    def forward(self, inputs):
        return self.second(Slow.apply(self.first(inputs)))


def train(model, optimizer, batches):
    for inputs in batches:
        optimizer.zero_grad()
        model(inputs).sum().backward()
        optimizer.step()


def ddp():
    """Two buckets, a buffer, forked loaders, and a second optimizer. Rank 1 is twice late."""
    model = DistributedDataParallel(TwoLayers(), bucket_cap_mb=1)
    optimizers = [torch.optim.SGD([each], lr=1e-6) for each in model.parameters()]
    loader = torch.utils.data.DataLoader(
        torch.ones(4, 512), num_workers=1, multiprocessing_context="fork"
    )
    for _ in range(3):
        for inputs in loader:
            time.sleep(0.1 * dist.get_rank())
            loss = model(inputs).sum()
            time.sleep(0.1 * dist.get_rank())
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()


def fsdp():
    from torch.distributed.fsdp import fully_shard

    model = nn.Sequential(nn.Linear(64, 64, bias=False), nn.Linear(64, 32, bias=False))
    for module in (*model, model):
        fully_shard(module)
    train(model, torch.optim.SGD(model.parameters(), lr=1e-6), torch.ones(9, 1, 64))


def compiled():
    model = torch.compile(DistributedDataParallel(nn.Linear(64, 64, bias=False)), backend="eager")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    train(model, optimizer, torch.ones(30, 1, 64))


def paced():
    """Trains until ten steps running have been slow, though its own work is next to nothing."""
    model = DistributedDataParallel(nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    slow = torch.zeros(1)
    for _ in range(1000):
        started = time.monotonic()
        time.sleep(0.02)
        train(model, optimizer, torch.ones(1, 1, 4))
        slow = (slow + 1) * (time.monotonic() - started > 0.1)
        dist.all_reduce(slow, dist.ReduceOp.MIN)
        if slow >= 10:
            break
    assert not {"grpc", "hocket.proto.v1"} & set(sys.modules)


def collectives():
    """Three ranks and no optimizer. Each call moves a size of its own."""
    from torch.distributed._functional_collectives import all_reduce

    def floats(size_bytes):
        return torch.ones(size_bytes // 4)

    rank = dist.get_rank()
    ends = dist.new_group([0, 2])
    for _ in range(14):
        dist.all_reduce(floats(100))
        dist.broadcast(floats(200), src=1)
        dist.all_gather([floats(100) for _ in range(3)], floats(100))
        dist.reduce_scatter(floats(200), [floats(200) for _ in range(3)])
        dist.all_to_all_single(floats(900), floats(900))
        dist.reduce(floats(400), dst=0)
        dist.gather(floats(500), [floats(500) for _ in range(3)] if rank == 2 else None, dst=2)
        dist.barrier()
        dist.scatter(floats(700), [floats(700) for _ in range(3)] if rank == 0 else None, src=0)
        dist.barrier()
        if rank != 1:
            dist.all_reduce(floats(800), group=ends)
        dist.barrier()
        shift = [dist.isend(floats(1000), (rank + 1) % 3), dist.irecv(floats(1000), (rank - 1) % 3)]
        for work in shift:
            work.wait()
        prefetch = dist.all_reduce(floats(1100), async_op=True)
        time.sleep(0.03)
        prefetch.wait()
        assert all_reduce(floats(1200), "sum", dist.group.WORLD).wait()[0] == 3


def waits():
    """Four calls, one from a backward pass, are waited for out of order and 30 ms apart."""
    from torch.distributed._functional_collectives import all_reduce

    weight, works = torch.ones(1, requires_grad=True), []
    weight.register_hook(lambda _: works.append(dist.all_reduce(torch.ones(4), async_op=True)))
    optimizer = torch.optim.SGD([weight], lr=1e-6)
    for _ in range(4):
        work = dist.all_reduce(torch.ones(1), async_op=True)
        future = dist.all_reduce(torch.ones(2), async_op=True).get_future().then(lambda _: None)
        functional = all_reduce(torch.ones(3), "sum", dist.group.WORLD)
        weight.sum().backward()
        for handle in (functional, work, works.pop(), future):
            dist.all_reduce(torch.ones(5))
            time.sleep(0.03)
            handle.wait()
        time.sleep(0.03)
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    globals()[sys.argv[1]]()
    dist.destroy_process_group()
