import os
import subprocess
import sys
from itertools import accumulate
from pathlib import Path
from statistics import median

import pytest

from hocket.proto.v1 import agent_pb2
from hocket.traffic.profile import Collective, Compute
from support.ranks import LOOPBACK, free_port, run_ranks, watched
from support.reports import eventually

pytestmark = pytest.mark.torch

WORKLOADS = Path(__file__).parent / "scripts" / "workloads.py"
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_ddp.py"


def learn(listener, workload, ranks=2, flags=()):
    command = [*watched(listener.address, *flags), sys.executable, WORKLOADS, workload]
    (_, errors), *_ = run_ranks(ranks, *command)
    assert "hocket" not in errors
    return listener.profile()


def traffic(profile):
    return [phase for phase in profile.phases if not isinstance(phase, Compute)]


def compute_s(phases):
    return sum(phase.seconds for phase in phases if isinstance(phase, Compute))


@pytest.mark.slow
def test_ddp_around_torchrun(listener):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [*watched(listener.address), *torchrun, WORKLOADS, "ddp"]
    subprocess.run(command, env=os.environ | LOOPBACK, check=True, timeout=120)
    eventually(lambda: len(listener.goodbyes) == 2)

    # Neither torchrun nor a forked loader spoke, and torchrun's default id named nothing.
    assert sorted(hello.rank for hello in listener.hellos) == sorted(listener.goodbyes) == [0, 1]
    assert listener.hellos[0].job.startswith("torch-")
    profile = listener.profile()
    buffers, first, second = traffic(profile)
    assert profile.backend == "gloo"
    assert buffers == Collective("broadcast", 400)
    assert first == Collective("all_reduce", 4 * 1024 * 1024, wait=False)
    assert (second.kind, second.size_bytes) == ("all_reduce", 4 * 512 * 1024)
    between = profile.phases[profile.phases.index(first) : profile.phases.index(second)]
    assert compute_s(between) >= 0.03

    # Rank 0 waits 100 ms for the buffers and 100 ms for the gradients, and neither is compute.
    own_s = [median(sum(step.compute_s) for step in listener.records[rank]) for rank in (0, 1)]
    assert own_s[1] - own_s[0] == pytest.approx(0.2, abs=0.06)


@pytest.mark.slow
def test_fsdp(listener):
    phases = [(phase.kind, phase.size_bytes) for phase in traffic(learn(listener, "fsdp"))]
    first, second = 4 * 64 * 64, 4 * 64 * 32
    assert phases[:2] == [("all_gather", first), ("all_gather", second)]
    assert sorted(phases[2:]) == [
        ("all_gather", second),
        ("all_gather", first),
        ("reduce_scatter", second),
        ("reduce_scatter", first),
    ]


@pytest.mark.slow
def test_a_compiled_model_and_optimizer(listener):
    (phase,) = traffic(learn(listener, "compiled"))
    assert (phase.kind, phase.size_bytes) == ("all_reduce", 4 * 64 * 64)


@pytest.mark.slow
def test_every_collective_of_a_script_without_an_optimizer(listener):
    phases = traffic(learn(listener, "collectives", ranks=3))
    assert [(phase.kind, phase.size_bytes, phase.groups) for phase in phases] == [
        ("all_reduce", 100, None),
        ("broadcast", 200, ((1, 2, 0),)),
        ("all_gather", 300, None),
        ("reduce_scatter", 600, None),
        ("all_to_all", 900, None),
        ("send", 400, ((1, 2, 0),)),
        ("send", 500, ((0, 2), (1, 2))),
        ("send", 700, ((0, 1), (0, 2))),
        ("all_reduce", 800, ((0, 2),)),
        ("send", 1000, ((0, 1), (1, 2), (2, 0))),
        ("all_reduce", 1100, None),
        ("all_reduce", 1200, None),
    ]
    assert [phase.wait for phase in (phases[0], phases[-2])] == [True, False]


@pytest.mark.slow
def test_losses_are_the_same_alone_watched_and_with_no_controller(listener, nobody):
    def train(*launcher):
        (output, _), _ = run_ranks(2, *launcher, sys.executable, EXAMPLE, "--steps", "12")
        return [line.split()[3] for line in output.splitlines()]

    losses = train()
    assert len(set(losses)) == 12
    assert train(*watched(nobody)) == losses
    assert train(*watched(listener.address)) == losses
    assert listener.profile()


@pytest.mark.slow
def test_a_paced_script_keeps_the_period_and_its_holds_are_not_compute(listener):
    listener.orders = agent_pb2.Orders(slot=agent_pb2.Slot(period_seconds=0.2))
    profile = learn(listener, "paced", flags=["--pace"])
    (learner,) = listener.learners.values()
    assert learner.period_s == pytest.approx(0.2, rel=0.2)
    assert compute_s(profile.phases) < 0.1


@pytest.mark.slow
def test_each_of_pytorchs_handles_waits_for_its_own_call(listener):
    learn(listener, "waits", ranks=1)
    step = listener.records[0][-1]
    started_s = list(accumulate(step.compute_s))
    awaited_s = [started_s[index] + overlap_s for index, overlap_s in enumerate(step.overlap_s)]
    # The blocking calls, of 20 bytes, follow the waits so closely that they are left out.
    waits = sorted(zip(awaited_s, step.size_bytes, strict=True))
    assert [size for _, size in waits if size != 20] == [12, 4, 16, 8]
    assert max(awaited_s) < started_s[-1] - 0.02


def test_an_error_in_the_hooks_leaves_training_running(listener):
    script = (
        "import torch, torch.distributed as dist, hocket.agent.pytorch.hooks as hooks\n"
        "hooks.describe = None\n"
        "dist.init_process_group('gloo')\n"
        "for _ in range(3): dist.all_reduce(ones := torch.ones(1)); print(ones.item())\n"
        "dist.destroy_process_group()"
    )
    (output, errors), _ = run_ranks(2, *watched(listener.address), sys.executable, "-c", script)
    assert output.split() == ["2.0"] * 3
    assert errors.count("no longer watching") == 1


def test_a_call_that_has_no_work_as_on_nccl_passes_through_the_real_dispatcher(listener):
    script = (
        "import torch, torch.distributed as dist\n"
        "library, null = torch.library.Library('c10d', 'IMPL'), dist.Work.boxed(None)\n"
        "library.impl('allreduce_', lambda tensors, *_: (tensors, null), 'CPU')\n"
        "library.impl('send', lambda *_: null, 'CPU')\n"
        "dist.init_process_group('gloo')\n"
        "for _ in range(12):\n"
        "    assert dist.group.WORLD.allreduce([torch.ones(2)]) is None\n"
        "    assert dist.group.WORLD.send([torch.ones(1)], 0, 0) is None\n"
        "dist.destroy_process_group()"
    )
    ((_, errors),) = run_ranks(1, *watched(listener.address), sys.executable, "-c", script)
    assert "no longer watching" not in errors
    assert sum(listener.records[0][-1].size_bytes) == 8


def test_the_hooks_give_way_to_the_scripts_own_agent(listener):
    script = (
        "import torch, torch.distributed as dist, hocket.agent\n"
        "dist.init_process_group('gloo')\n"
        "agent = hocket.agent.Agent()\n"
        "for _ in range(20):\n"
        "    with agent.iteration(), agent.phase('all_gather', 7): dist.all_reduce(torch.ones(1))\n"
        "dist.destroy_process_group()"
    )
    run_ranks(1, *watched(listener.address), sys.executable, "-c", script)
    assert len(listener.hellos) == 1
    assert {record.size_bytes[0] for record in listener.records[0]} == {7}


@pytest.mark.slow
def test_a_blocking_call_is_told_from_a_prefetch_where_operators_lack_async_op(listener):
    script = (
        "import time, torch, torch.distributed as dist, hocket.agent.pytorch.hooks as hooks\n"
        "hooks.Hooks._blocks = lambda self, arguments: False\n"
        "dist.init_process_group('gloo')\n"
        "for _ in range(24):\n"
        "    ahead = dist.all_reduce(torch.ones(2), async_op=True); time.sleep(0.01)\n"
        "    dist.all_reduce(torch.ones(1)); time.sleep(0.01)\n"
        "    ahead.wait(); time.sleep(0.01)\n"
        "dist.destroy_process_group()"
    )
    run_ranks(2, *watched(listener.address), sys.executable, "-c", script)
    waits = {phase.size_bytes: phase.wait for phase in traffic(listener.profile())}
    assert waits == {8: False, 4: True}
