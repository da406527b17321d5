"""Training on real NCCL, which knows nothing of Hocket.

The arguments are the name of a function here, and `cuda`. With `cpu` it runs on Gloo, so that
machines without a GPU keep most of this code working. Each rank prints one line of JSON.
"""

import json
import os
import sys
import time
from datetime import timedelta
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import torch
import torch.distributed as dist

ON_GPU = sys.argv[2] == "cuda"
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = torch.device("cuda", RANK) if ON_GPU else torch.device("cpu")
LAYER_S = 0.05


def tell(**facts):
    print("FACTS", json.dumps(facts), flush=True)


def finish():
    if ON_GPU:
        torch.cuda.synchronize()


def floats(count):
    return torch.ones(count, device=DEVICE)


def new_compute():
    """Returns what keeps the device busy for some seconds. On a GPU it only queues that work."""
    if not ON_GPU:
        return time.sleep
    # The first spins bring the GPU's clock up to speed.
    for _ in range(3):
        started = time.perf_counter()
        torch.cuda._sleep(10**9)
        finish()
    cycles_a_second = 10**9 / (time.perf_counter() - started)
    return lambda seconds: torch.cuda._sleep(int(seconds * cycles_a_second))


def new_optimizer():
    weight = floats(1).requires_grad_()
    weight.grad = floats(1)
    return torch.optim.SGD([weight], lr=1e-6)


def rules():
    from support.process_group_rules import check_process_group

    group, outgoing, incoming = dist.group.WORLD, floats(8), floats(8)
    rank = SimpleNamespace(group=group)
    rank.isend = lambda: group.send([outgoing], (RANK + 1) % RANKS, 0)
    rank.irecv = lambda: group.recv([incoming], (RANK - 1) % RANKS, 0)

    def all_reduce(async_op):
        options = dist.AllreduceOptions()
        options.asyncOp = async_op
        return group.allreduce([outgoing], options)

    rank.all_reduce = all_reduce
    check_process_group(rank, DEVICE)
    tell()


def timing():
    """Three layers, of which the second hides a transfer. Every rank but the first is late."""
    compute, optimizer = new_compute(), new_optimizer()
    blocking, hidden = floats(1000), floats(2000)
    for _ in range(24):
        compute(LAYER_S * (1 + 3 * bool(RANK)))
        dist.all_reduce(blocking)
        work = dist.all_reduce(hidden, async_op=True)
        compute(LAYER_S)
        work.wait()
        compute(LAYER_S)
        optimizer.step()
        finish()
    tell(layer_s=LAYER_S)


def graphs():
    """As torchtitan does, it warms up on a side stream, and captures all but the optimizer."""
    compute, optimizer, side = new_compute(), new_optimizer(), torch.cuda.Stream()
    blocking, hidden = floats(1000), floats(2000)

    def forward_and_backward():
        dist.all_reduce(blocking.fill_(1))
        work = dist.all_reduce(hidden.fill_(2), async_op=True)
        compute(LAYER_S)
        work.wait()

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        forward_and_backward()
    finish()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        forward_and_backward()
    for _ in range(12):
        graph.replay()
        graph.replay()
        optimizer.step()
        finish()
    tell(sums=[blocking[0].item(), hidden[0].item()])
    # NCCL does not shut down while a graph refers to it.
    graph.reset()


def libraries():
    optimizer = new_optimizer()
    for _ in range(4):
        dist.all_reduce(total := floats(1))
        optimizer.step()
        finish()
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    tell(total=total.item(), libraries=[str(path) for path in mapped if ".so" in path.name])


def hang():
    """After eight steps the last rank's device stops, until PyTorch gives up on it."""
    compute, optimizer, tensor = new_compute(), new_optimizer(), floats(1000)
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=30 if ON_GPU else 10))
    for _ in range(8):
        compute(LAYER_S)
        dist.all_reduce(tensor, group=group)
        optimizer.step()
        finish()
    if RANK == RANKS - 1:
        compute(200 if ON_GPU else 15)
    started = time.perf_counter()
    for _ in range(3):
        dist.all_reduce(tensor, group=group)
        optimizer.step()
    tell(queued_in_s=time.perf_counter() - started)
    finish()


def cost():
    """DDP with five buckets, and a step of 100 ms that ends by reading its loss."""
    compute = new_compute()
    layers = (torch.nn.Linear(64, 64, bias=False) for _ in range(5))
    model = torch.nn.Sequential(*layers).to(DEVICE)
    model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01)
    optimizer, inputs = torch.optim.SGD(model.parameters(), lr=1e-6), floats(64)
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    rests_s = []
    for _ in range(120):
        started = time.perf_counter()
        before.record()
        compute(0.1)
        after.record()
        optimizer.zero_grad()
        (loss := model(inputs).sum()).backward()
        optimizer.step()
        loss.item()
        # The spin counts as 100 ms whatever it took, since a GPU's clock drifts by more than 1%.
        rests_s.append(time.perf_counter() - started - before.elapsed_time(after) / 1000)
    tell(step_s=0.1 + median(rests_s[40:]))


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    torch.set_num_threads(1)
    dist.init_process_group("nccl" if ON_GPU else "gloo")
    # As in many scripts, a barrier comes before the GPU is chosen.
    dist.barrier()
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    globals()[sys.argv[1]]()
    finish()
    dist.destroy_process_group()
