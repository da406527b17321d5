"""CPU time to learn a job of 16,384 ranks, from its agents' bytes to a profile.

Each rank sends one batch of the four steps that learning needs. The baseline is the least that
any learner must do: parse those bytes, and read the numbers out of them.
"""

import random
import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

from hocket.agent.rank.batches import batch_of
from hocket.agent.rank.folding import entry_limit
from hocket.agent.rank.steps import Step, runs_of
from hocket.controller.api.reports import BatchReader
from hocket.proto.v1.agent_pb2 import Batch
from hocket.traffic.learning import WARM_UP_STEPS, ProfileLearner
from hocket.traffic.steps import MIN_STEPS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

RANKS = 16_384
EVERYONE = (range(RANKS),)


def ddp(rank):
    return [("all_reduce", EVERYONE)] * 16


def fsdp(rank):
    """80 layers."""
    gather, scatter = ("all_gather", EVERYONE), ("reduce_scatter", EVERYONE)
    return [gather] * 80 + [gather, scatter] * 80


def three_dimensional(rank):
    """Tensor groups of 8, 16 pipeline stages with 8 micro-batches, and 128 replicas."""
    width = RANKS // 16
    stage_start = rank // width * width
    tensor = ("all_reduce", (range(rank // 8 * 8, rank // 8 * 8 + 8),))
    data = ("all_reduce", (range(stage_start + rank % 8, stage_start + width, 8),))

    def micro_batch(hop):
        pairs = (rank - hop, rank), (rank, rank + hop)
        receive, send = (
            [("send", runs_of(pair))] if min(pair) >= 0 and max(pair) < RANKS else []
            for pair in pairs
        )
        return [*receive, tensor, *send]

    return micro_batch(width) * 8 + micro_batch(-width) * 8 + [data]


def report_of(operations, draw):
    count = len(operations)
    steps = []
    for number in range(WARM_UP_STEPS + 1, WARM_UP_STEPS + MIN_STEPS + 1):
        compute_s = [draw.gauss(0.01, 0.0002)] * (count + 1)
        steps.append(
            Step(number, 5, tuple(operations), compute_s, [0] * count, [1e8] * count, None)
        )
    return batch_of(steps, life=1).SerializeToString()


def folded_reports():
    """The same groups with over 5,000 calls a step, which the agents fold."""
    from support.three_dimensional import Layout, one_step, typical_steps

    layout = Layout(tensor=8, stages=16, replicas=RANKS // 128, layers=10, microbatches=64)
    brief = replace(layout, layers=1, microbatches=1)
    step_of = cache(lambda rank: one_step(layout.work(rank), entry_limit(RANKS)))
    for rank in range(RANKS):
        # The ranks of a stage differ only in their groups.
        first = rank - rank % (RANKS // layout.stages)
        calls = zip(brief.work(first), brief.work(rank), strict=True)
        groups = {runs_of(a): runs_of(b) for a, b in {(a[3], b[3]) for a, b in calls}}
        operations = tuple((kind, groups[group]) for kind, group in step_of(first).operations)
        steps = typical_steps(replace(step_of(first), operations=operations))
        yield batch_of(steps, life=1).SerializeToString()


def measure(name, reports):
    started = time.process_time()
    for report in reports:
        for step in Batch.FromString(report).steps:
            step.compute_seconds[:], step.overlap_seconds[:], step.size_bytes[:]
    parsed = time.process_time()
    learner = ProfileLearner(RANKS)
    for rank, report in enumerate(reports):
        learner.add(rank, BatchReader(RANKS).read(Batch.FromString(report)))
    added = time.process_time()
    profile = learner.profile()
    learned = time.process_time()

    entries = len(Batch.FromString(reports[RANKS // 2]).patterns[0].kinds)
    print(
        f"{name}: {entries} entries a step, "
        f"{len(reports[RANKS // 2]):,} B a batch, {len(profile.phases)} phases; "
        f"add {added - parsed:.1f} s + learn {learned - added:.1f} s = {learned - parsed:.1f} s, "
        f"{(learned - parsed) / (parsed - started):.0f} times parsing alone"
    )


if __name__ == "__main__":
    for each in (ddp, fsdp, three_dimensional):
        draw = random.Random(0)
        measure(each.__name__, [report_of(each(rank), draw) for rank in range(RANKS)])
    measure("over 5,000 calls", list(folded_reports()))
