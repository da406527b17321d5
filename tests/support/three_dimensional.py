"""The calls of a made-up job with tensor, pipeline and data parallelism, as Megatron-LM's are."""

from dataclasses import dataclass, replace

from hocket.agent.rank.recorder import Recorder
from hocket.agent.rank.steps import runs_of
from hocket.traffic.learning import WARM_UP_STEPS
from hocket.traffic.steps import MIN_STEPS


@dataclass(frozen=True)
class Layout:
    """`layers` is those of one stage. Each makes four calls forward, and four backward."""

    tensor: int
    stages: int
    replicas: int
    layers: int
    microbatches: int

    ACTIVATION_BYTES, BUCKET_BYTES, BUCKETS = 32_000_000, 500_000_001, 20
    FORWARD_S, BACKWARD_S = 0.0005, 0.001

    @property
    def ranks(self):
        return self.tensor * self.stages * self.replicas

    @property
    def critical_path_s(self):
        microbatch_s = 4 * self.layers * (self.FORWARD_S + self.BACKWARD_S)
        return (self.microbatches + self.stages - 1) * microbatch_s

    def work(self, rank):
        """(compute before it, kind, bytes, group) for each call, in the order of 1F1B."""
        width = self.tensor * self.replicas
        stage, first = rank // width, rank - rank % self.tensor
        tensor = tuple(range(first, first + self.tensor))
        data = tuple(range(stage * width + rank % self.tensor, (stage + 1) * width, self.tensor))

        def one_pass(hop, gap_s):
            size, kinds = self.ACTIVATION_BYTES, ("all_gather", "reduce_scatter")
            receive, send = (
                [(0, "send", size, pair)] if 0 <= min(pair) <= max(pair) < self.ranks else []
                for pair in ((rank - hop, rank), (rank, rank + hop))
            )
            return receive, [(gap_s, kind, size, tensor) for kind in kinds] * 2 * self.layers, send

        forward, backward = one_pass(width, self.FORWARD_S), one_pass(-width, self.BACKWARD_S)
        ahead = min(self.stages - 1 - stage, self.microbatches)
        passes = [forward] * ahead + [forward, backward] * (self.microbatches - ahead)
        calls = [call for each in passes + [backward] * ahead for part in each for call in part]
        return calls + [(0, "reduce_scatter", self.BUCKET_BYTES, data)] * self.BUCKETS


def one_step(work, limit):
    """What the recorder reports of these blocking calls, each of which takes a millisecond."""
    steps, now, runs = [], 0.0, {group: runs_of(group) for *_, group in set(work)}
    recorder = Recorder(steps.append, "nccl", limit)
    recorder.device_timed = True
    recorder.next_step(now)
    for compute_s, kind, size_bytes, group in work:
        now += compute_s
        recorder.pause(now, recorder.launch((kind, runs[group]), size_bytes, now))
        recorder.resume(now := now + 0.001)
    recorder.next_step(now)
    return steps[0]


def typical_steps(step):
    """As many copies of a step as the learner needs."""
    return [replace(step, number=WARM_UP_STEPS + 1 + n) for n in range(MIN_STEPS)]
