"""The real hooks, on a model of a GPU whose streams run behind the host."""

import time
from types import SimpleNamespace

import pytest

from hocket.agent.pytorch.operations import Membership
from hocket.agent.pytorch.watcher import Watcher
from hocket.agent.rank.batches import batch_of
from hocket.agent.rank.pacing import Slot
from hocket.agent.rank.reporter import Reporter
from hocket.traffic.learning import ProfileLearner
from hocket.traffic.profile import Collective, Compute
from support.model_cuda import Cuda, Stream
from support.steps import records_of

pytestmark = pytest.mark.torch

LAYERS, LAYER_S = 4, 0.02


class Rank:
    """One rank of two, whose collectives each take `network_s` on a stream of NCCL's own."""

    def __init__(self, monkeypatch, network_s, on_gpu=True, slot=None):
        from hocket.agent.pytorch import hooks

        self.cuda = cuda = Cuda()
        self.network_s, self.nccl, self.steps, self.starts_s = network_s, Stream(cuda), [], []
        monkeypatch.setattr(time, "monotonic", lambda: cuda.host_s)
        monkeypatch.setattr(time, "sleep", lambda s: setattr(cuda, "host_s", cuda.host_s + s))
        monkeypatch.setattr(hooks.torch, "cuda", cuda)
        link = SimpleNamespace(report=self.steps.append, slot=slot)
        monkeypatch.setattr(hooks, "_start", lambda _: Watcher(Reporter(link, bool(slot))))
        self.hooks = hooks._Hooks()
        self.hooks._membership = lambda *_: Membership(0, (range(2),), "nccl")
        cuda.Event.record = self.hooks.event_recording(cuda.Event.record)
        cuda.Event.wait = self.hooks.event_waiting(cuda.Event.wait)
        self.wait = self.hooks.waiting(lambda done_s: cuda.current.wait_until(done_s))
        self.tensor = SimpleNamespace(
            is_meta=False, is_sparse=False, is_cuda=on_gpu, device=0, nbytes=2000
        )

    def all_reduce(self, async_op):
        def call():
            self.nccl.wait_until(self.cuda.current.free_at)
            self.nccl.run(self.network_s)
            if not async_op:
                self.cuda.current.wait_until(self.nccl.free_at)
            return self.nccl.free_at

        arguments = {"tensors": [self.tensor], "process_group": None, "async_op": async_op}
        return self.hooks.collective("allreduce_", arguments, call)

    def learn(self, iteration, reads_loss=True):
        for _ in range(12):
            self.starts_s.append(max(self.cuda.host_s, self.cuda.compute.free_at))
            iteration(self)
            self.hooks.optimizer_stepped(self)
            if reads_loss:
                self.cuda.finish()
        learner = ProfileLearner(2)
        for rank in range(2):
            learner.add(rank, records_of(batch_of(self.steps, life=1), 2))
        return learner.profile()


def blocking(rank):
    for _ in range(LAYERS):
        rank.cuda.compute.run(LAYER_S)
        rank.all_reduce(async_op=False)


def buckets(rank):
    works = []
    for _ in range(LAYERS):
        rank.cuda.compute.run(LAYER_S)
        works.append(rank.all_reduce(async_op=True))
    for work in works:
        rank.wait(work)


def prefetching(rank):
    """As FSDP2 does: a blocking call on a side stream, and an event that compute waits for."""
    side, ready = Stream(rank.cuda), None
    for _ in range(LAYERS):
        if ready:
            ready.wait()
        side.wait_until(rank.cuda.compute.free_at)
        with rank.cuda.stream(side):
            rank.all_reduce(async_op=False)
            (ready := rank.cuda.Event()).record()
        rank.cuda.compute.run(LAYER_S)
    ready.wait(rank.cuda.compute)


def compute_s(profile):
    return sum(phase.seconds for phase in profile.phases if isinstance(phase, Compute))


@pytest.mark.parametrize("network_s", [0.001, 0.03, 0.3])
@pytest.mark.parametrize(
    ("iteration", "waits"),
    [(blocking, [True] * 4), (buckets, [False] * 3 + [True]), (prefetching, [False] * 4)],
)
def test_a_slower_network_leaves_the_learned_compute(monkeypatch, iteration, waits, network_s):
    profile = Rank(monkeypatch, network_s).learn(iteration)
    assert compute_s(profile) == pytest.approx(LAYERS * LAYER_S, rel=0.05)
    assert [phase.wait for phase in profile.phases if isinstance(phase, Collective)] == waits
    assert not profile.host_timed


def test_the_hosts_times_hold_the_congestion_and_are_marked(monkeypatch):
    profile = Rank(monkeypatch, 0.3, on_gpu=False).learn(blocking)
    assert compute_s(profile) > 10 * LAYERS * LAYER_S
    assert profile.host_timed


def test_the_host_is_never_made_to_wait_for_the_device(monkeypatch):
    rank = Rank(monkeypatch, 0.03)
    rank.learn(blocking, reads_loss=False)
    assert (rank.steps, rank.cuda.host_s < 0.01) == ([], True)
    rank.cuda.finish()
    blocking(rank)
    rank.hooks.optimizer_stepped(rank)
    assert [step.seconds for step in rank.steps] == pytest.approx([0.2] * 11, rel=0.01)


def test_a_slot_holds_the_devices_work_and_the_hold_is_not_compute(monkeypatch):
    rank = Rank(monkeypatch, 0.01, slot=Slot(0.25, 0.1, 0.0, heard_at=1e9))
    profile = rank.learn(blocking, reads_loss=False)
    slots = [0.1 + 0.25 * index for index in range(1, 11)]
    assert rank.starts_s[2:] == pytest.approx(slots, abs=1e-3)
    assert compute_s(profile) == pytest.approx(LAYERS * LAYER_S, rel=0.05)


def test_nothing_is_recorded_while_a_graph_is_captured(monkeypatch, caplog):
    rank = Rank(monkeypatch, 0.01)
    rank.learn(blocking)
    reported, rank.cuda.capturing = len(rank.steps), True
    rank.learn(buckets)
    assert (len(rank.steps), caplog.text) == (reported, "")


def test_a_failing_event_turns_the_hooks_off_and_the_call_is_still_made(monkeypatch, caplog):
    rank = Rank(monkeypatch, 0.01)
    rank.learn(blocking)
    work = rank.all_reduce(async_op=True)
    rank.cuda.Event = None
    rank.wait(work)
    assert rank.cuda.compute.free_at == work
    assert "no longer watching" in caplog.text
