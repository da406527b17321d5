"""The real hooks, on a model of a GPU and of NCCL's process group."""

import gc
import signal
import time
import weakref

import pytest

from hocket.agent import nccl_settings
from hocket.agent.rank.pacing import Slot
from hocket.agent.rank.reporter import FIRST_TIMED_STEPS, SAMPLE_EVERY_STEPS
from hocket.traffic.profile import Collective, Compute
from support.model_cuda import Graph, Stream, gpu
from support.model_nccl import AVG, CPU, SUM, Rank, Tensor
from support.process_group_rules import check_process_group

pytestmark = pytest.mark.torch

LAYERS, LAYER_S = 4, 0.02


@pytest.fixture(autouse=True)
def hooks_stay_on(caplog):
    yield
    assert not [each for each in caplog.get_records("call") if "no longer" in each.message]


def blocking(rank):
    for _ in range(LAYERS):
        rank.compute(LAYER_S)
        rank.all_reduce()


def buckets(rank):
    works = []
    for _ in range(LAYERS):
        rank.compute(LAYER_S)
        works.append(rank.all_reduce(async_op=True))
    for work in works:
        work.wait()


def prefetching(rank):
    """As FSDP2 does: a blocking call on a side stream, and an event that compute waits for."""
    side, ready = Stream(rank.cuda), None
    for _ in range(LAYERS):
        if ready:
            ready.wait()
        side.wait_stream(rank.cuda.current)
        with rank.cuda.stream(side):
            rank.all_reduce()
            (ready := rank.cuda.Event()).record()
        rank.compute(LAYER_S)
    ready.wait(rank.cuda.current)


def coalesced(rank):
    """The kernels of blocking calls are queued only when coalescing ends."""
    for _ in range(LAYERS):
        rank.compute(LAYER_S)
        rank.group._start_coalescing(None)
        rank.all_reduce()
        rank.group._end_coalescing(None)


def compute_s(profile):
    return sum(phase.seconds for phase in profile.phases if isinstance(phase, Compute))


def traffic(profile):
    return [phase for phase in profile.phases if isinstance(phase, Collective)]


def overlaps(rank):
    """The last step's calls, by size, with the layers that were computed before their waits."""
    step = rank.steps[-1]
    layers = (round(overlap_s / LAYER_S) for overlap_s in step.overlap_s)
    return dict(zip(step.size_bytes, layers, strict=True))


def test_the_model_keeps_the_rules_of_nccls_process_group(monkeypatch):
    check_process_group(Rank(monkeypatch, 0.01), None)


@pytest.mark.parametrize("network_s", [0.001, 0.03, 0.3])
@pytest.mark.parametrize(
    ("iteration", "waits"),
    [
        (blocking, [True] * 4),
        (buckets, [False] * 3 + [True]),
        (prefetching, [False] * 4),
        (coalesced, [True] * 4),
    ],
)
def test_a_slower_network_leaves_the_learned_compute(monkeypatch, iteration, waits, network_s):
    profile = Rank(monkeypatch, network_s).learn(iteration)
    assert compute_s(profile) == pytest.approx(LAYERS * LAYER_S, rel=0.05)
    assert [phase.wait for phase in traffic(profile)] == waits
    assert (profile.backend, profile.host_timed) == ("nccl", False)


def test_each_wait_is_for_its_own_call_among_blocking_ones_and_in_any_order(monkeypatch):
    def iteration(rank):
        work = rank.all_reduce(1, async_op=True)
        future = rank.all_reduce(2, async_op=True).get_future().then(None)
        wait_tensor = rank.functional_all_reduce(3)
        send = rank.isend(4)
        for wait in (wait_tensor, send.wait, work.wait, future.wait):
            rank.all_reduce(5)
            rank.compute(LAYER_S)
            wait()
        rank.compute(LAYER_S)

    assert overlaps(Rank(monkeypatch, 0.03).train(iteration)) == {3: 1, 4: 2, 1: 3, 2: 4, 5: 0}


def test_one_work_stands_for_all_the_sends_of_a_batch_and_no_other_call(monkeypatch):
    def iteration(rank):
        gradients = rank.all_reduce(1, async_op=True)
        rank.group._start_coalescing(None)
        rank.isend(2), rank.irecv(3), rank.isend(4)
        batch = rank.group._end_coalescing(None)
        rank.compute(LAYER_S)
        batch.wait()
        rank.compute(2 * LAYER_S)
        gradients.wait()
        rank.compute(LAYER_S)

    assert overlaps(Rank(monkeypatch, 0.03).train(iteration)) == {1: 3, 2: 1, 3: 1, 4: 1}


def test_no_work_outlives_the_scripts_use_of_it(monkeypatch):
    rank = Rank(monkeypatch, 0.01)
    awaited = rank.all_reduce(async_op=True)
    awaited.wait()
    awaited = weakref.ref(awaited)
    gc.collect(0)
    assert awaited() is None
    dropped = weakref.ref(rank.all_reduce(async_op=True))
    rank.step()
    assert dropped() is None


def test_an_early_barrier_and_stray_gloo_calls_decide_neither_gpu_nor_backend(monkeypatch):
    def iteration(rank):
        blocking(rank)
        rank.all_reduce(8, device=CPU)

    rank = Rank(monkeypatch, 0.01)
    rank.call("barrier", tensor=Tensor(1, gpu(0)), async_op=False)
    rank.all_reduce(10**9, device=CPU)
    profile = rank.learn(iteration)
    assert [find_place() for find_place in rank.places] == [(True, 3)]
    assert (profile.backend, profile.host_timed) == ("nccl", False)


def test_a_checkpoint_over_gloo_does_not_change_the_backend(monkeypatch):
    def checkpoint(rank):
        blocking(rank)
        rank.all_reduce(10**9, device=CPU)

    rank = Rank(monkeypatch, 0.01).train(blocking).train(checkpoint, 1).train(blocking, 1)
    assert rank.steps[-1].backend == "gloo"
    assert rank.learner().profile().backend == "nccl"


def test_a_job_on_gloo_alone_is_learned_on_a_server_with_gpus(monkeypatch):
    rank = Rank(monkeypatch, 0.01)
    assert rank.learn(lambda rank: rank.all_reduce(device=CPU)).backend == "gloo"
    assert [find_place() for find_place in rank.places] == [(False, None)]


def test_a_profile_has_nccls_settings_and_keeps_an_average_off_pat(monkeypatch, tmp_path):
    def iteration(rank):
        for op in (SUM, AVG):
            rank.compute(LAYER_S)
            rank.reduce_scatter(1000, op)

    (tmp_path / "nccl.conf").write_text("NCCL_ALGO=Tree\nNCCL_CROSS_NIC=0\n")
    monkeypatch.setattr(nccl_settings, "SYSTEM_FILE", tmp_path / "nccl.conf")
    monkeypatch.setenv("NCCL_ALGO", "^NVLSTree")
    profile = Rank(monkeypatch, 0.01).learn(iteration)
    assert dict(profile.nccl.items) == {
        "NCCL_ALGO": "^nvlstree",
        "NCCL_CROSS_NIC": "0",
        "compute_capability": "9.0",
        "version": "2.27.5",
    }
    assert [phase.algorithm for phase in traffic(profile)] == [None, "ring"]


def test_the_host_is_never_made_to_wait_for_the_device(monkeypatch):
    rank = Rank(monkeypatch, 0.03).train(blocking, reads_loss=False)
    assert (rank.steps, rank.cuda.host_s < 0.01) == ([], True)
    rank.cuda.finish()
    rank.train(blocking, 1)
    assert [step.seconds for step in rank.steps] == pytest.approx([0.2] * 11, rel=0.01)


def test_a_slot_holds_the_devices_work_and_the_hold_is_not_compute(monkeypatch):
    rank = Rank(monkeypatch, 0.01, slot=Slot(0.25, 0.1, 0.0, heard_at=1e9))
    profile = rank.learn(blocking, reads_loss=False)
    slots = [0.1 + 0.25 * index for index in range(1, 11)]
    assert rank.starts_s[2:] == pytest.approx(slots, abs=1e-3)
    assert compute_s(profile) == pytest.approx(LAYERS * LAYER_S, rel=0.05)


def captured(rank, *parts, graph=None):
    graph = graph or rank.cuda.CUDAGraph()
    with rank.cuda.stream(Stream(rank.cuda)):
        graph.capture_begin()
        for part in parts:
            part(rank)
        graph.capture_end()
    return graph


@pytest.mark.parametrize(
    ("iteration", "waits"),
    [(blocking, [True] * 4), (buckets, [False] * 3 + [True]), (prefetching, [True] * 4)],
)
def test_a_graphs_calls_count_at_each_replay(monkeypatch, iteration, waits):
    def two_microbatches(rank):
        graph.replay(), graph.replay()
        rank.all_reduce(4)

    rank = Rank(monkeypatch, 0.01).train(iteration, 1)
    graph = captured(rank, iteration)
    profile = rank.learn(two_microbatches)
    assert [step.size_bytes for step in rank.steps] == [[2000] * 8 + [4]] * 11
    assert [phase.wait for phase in traffic(profile)] == [*waits, *waits, True]
    assert compute_s(profile) >= 2 * LAYERS * LAYER_S
    assert profile.host_timed


@pytest.mark.parametrize("parts", [(blocking, Rank.step), (blocking,)])
def test_replays_are_iterations_with_a_captured_optimizer_or_with_none(monkeypatch, parts):
    rank = Rank(monkeypatch, 0.01)
    graph = captured(rank, *parts)
    for _ in range(24):
        graph.replay()
        rank.cuda.finish()
    learner = rank.learner()
    assert [phase.size_bytes for phase in traffic(learner.profile())] == [2000] * 4
    assert learner.period_s == pytest.approx(LAYERS * (LAYER_S + 0.01), rel=0.01)


def test_a_graph_without_collectives_is_compute_that_is_timed(monkeypatch):
    rank = Rank(monkeypatch, 0.3)
    graph = captured(rank, lambda rank: rank.compute(LAYER_S))
    profile = rank.learn(lambda rank: (graph.replay(), rank.all_reduce()))
    assert (compute_s(profile), profile.host_timed) == (pytest.approx(LAYER_S, rel=0.05), False)


def test_a_graph_that_python_did_not_capture_is_a_blind_spot(monkeypatch, caplog):
    rank = Rank(monkeypatch, 0.01).train(blocking, 1)
    captured(rank, blocking, graph=Graph(rank.cuda))
    assert rank.train(blocking).learner().blind_spots == [
        "a CUDA graph was captured outside torch.cuda"
    ]
    assert caplog.text.count("is not seen") == 1


def test_with_one_queue_to_the_gpu_only_samples_of_the_steps_have_events(monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    rank = Rank(monkeypatch, 0.03).train(buckets, FIRST_TIMED_STEPS + 1)
    assert rank.learner().profile()
    events = []
    for _ in range(6 * SAMPLE_EVERY_STEPS):
        before = rank.cuda.timing_events
        events.append(rank.train(buckets, 1).cuda.timing_events - before)
    # A sample opens with one event, at the end of the step before it.
    assert (sum(count > 1 for count in events), events.count(1)) == (6, 6)

    later = rank.steps[FIRST_TIMED_STEPS:]
    samples = [step for step in later if not step.length_only]
    assert [step.number for step in samples] == [SAMPLE_EVERY_STEPS * n for n in range(1, 7)]
    assert [sum(step.compute_s) for step in samples] == pytest.approx([0.08] * 6, rel=0.02)
    assert len(later) > 5 * SAMPLE_EVERY_STEPS
    learner = rank.learner()
    assert compute_s(learner.profile()) == pytest.approx(LAYERS * LAYER_S, rel=0.05)
    assert learner.period_s == pytest.approx(LAYER_S + LAYERS * 0.03, rel=0.02)


def test_a_failing_event_turns_the_hooks_off_and_the_call_is_still_made(monkeypatch, caplog):
    rank = Rank(monkeypatch, 0.01).train(blocking)
    work = rank.all_reduce(async_op=True)
    rank.cuda.Event = None
    work.wait()
    assert rank.cuda.compute.free_at == rank.nccl.free_at
    assert "no longer watching" in caplog.text
    caplog.clear()


def test_what_the_scripts_signal_handler_raises_during_a_hold_reaches_it(monkeypatch, caplog):
    def on_preemption(number, frame):
        raise InterruptedError("save a checkpoint")

    rank = Rank(monkeypatch, 0.01, slot=Slot(0.25, 0.1, 0.0, heard_at=1e9)).train(blocking, 2)
    monkeypatch.setattr(time, "sleep", lambda _: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, on_preemption)
    try:
        with pytest.raises(InterruptedError, match="checkpoint"):
            rank.train(blocking, 1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    caplog.clear()
