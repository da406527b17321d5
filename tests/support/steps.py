"""Made-up reports of ranks, for the learner."""

from hocket.agent.rank.batches import batch_of
from hocket.agent.rank.steps import Step, runs_of
from hocket.controller.api.reports import BatchReader


def step(number, work, *, noise=0.0, draw=None, waited_s=0.05):
    """`work` mixes seconds of compute with (kind, bytes, group), each with its overlap if any."""
    operations, compute_s, overlap_s, sizes = [], [0.0], [], []
    for item in work:
        if isinstance(item, tuple):
            kind, size_bytes, group, *overlap = item
            operations.append((kind, (group,) if isinstance(group, range) else runs_of(group)))
            sizes.append(size_bytes)
            overlap_s.append(sum(overlap))
            compute_s.append(0.0)
        else:
            compute_s[-1] += item * (draw.gauss(1, noise) if noise else 1)
    seconds = sum(compute_s) + waited_s
    return Step(number, seconds, tuple(operations), compute_s, overlap_s, sizes, "nccl", True)


def records_of(batch, ranks):
    return BatchReader(ranks).read(batch)


def report(learner, rank, ranks, steps, life=1):
    learner.add(rank, records_of(batch_of(steps, life), ranks))
