"""When a process becomes a rank that reports, and what it says of its GPU and its backend."""

import atexit
import multiprocessing.util
import os
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from hocket.agent.nics import locate
from hocket.agent.pytorch.operations import Membership
from hocket.agent.rank.reporter import Reporter, uncaught_error
from hocket.agent.rank.steps import runs_of
from hocket.agent.rank.trail import Track
from hocket.agent.relay.client import RelayedLink
from hocket.agent.settings import read_settings


def membership_of(group: Any) -> Membership | None:
    """None for a group made outside `torch.distributed`, whose ranks cannot be known."""
    if group not in dist.distributed_c10d._world.pg_group_ranks:
        return None
    # One group may have a backend for each type of device, as in `cpu:gloo,cuda:nccl`.
    pairs = (entry.partition(":") for entry in dist.get_backend_config(group).split(","))
    backends = {
        device: known for device, _, name in pairs for known in ("nccl", "gloo") if known in name
    }
    members = runs_of(dist.get_process_group_ranks(group))
    return Membership(dist.get_rank(), members, backends, Track(group.group_name, members))


def may_use_nccl() -> bool:
    """Counting the GPUs asks NVML, and makes no CUDA context."""
    return bool(dist.is_nccl_available() and torch.cuda.device_count())


def nccl_facts(device: Any) -> dict[str, str]:
    """What NCCL's choice of algorithm depends on, besides its variables."""
    return {
        "version": ".".join(map(str, torch.cuda.nccl.version()[:3])),
        "compute_capability": ".".join(map(str, torch.cuda.get_device_capability(device))),
    }


def start_reporter(tensor: Any, backend: str | None) -> Reporter:
    """The tensor and the backend are those of the call that shows how the rank sends."""
    environ = {**os.environ, "RANK": str(dist.get_rank()), "WORLD_SIZE": str(dist.get_world_size())}
    settings = read_settings(environ)
    uses_nccl = "nccl" in (backend, dist.get_backend())
    device = tensor.device.index if tensor.is_cuda else None
    link = RelayedLink(settings, partial(locate, environ, settings.address, uses_nccl, device))
    reporter = Reporter(link, settings.pace, ranks=settings.ranks)
    atexit.register(lambda: reporter.close(uncaught_error()))
    # A rank that `multiprocessing` forked leaves without running `atexit`.
    multiprocessing.util.Finalize(None, reporter.close, exitpriority=0)
    return reporter
