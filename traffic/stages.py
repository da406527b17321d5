"""Which ranks of a job do the same work, judged by what they send."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain

from networkx.utils import UnionFind

from hocket.traffic.steps import StepRecord, TypicalStep

# A loss or a gradient's norm is shared by all the stages, and says nothing of their work.
_HEAVY = 1e-4

Stages = list[list[int]]


def stages_of(steps: Mapping[int, StepRecord | TypicalStep]) -> Stages:
    """The ranks of each pipeline stage. A job with no pipeline has one stage.

    Ranks are in one stage if heavy collectives join them. Tied embeddings also join the first stage
    to the last, but only the first sends before it receives.
    """
    groups_of, sends_first = {}, {}
    for rank, step in steps.items():
        floor = _HEAVY * max(step.size_bytes, default=0.0)
        heavy = [
            op for op, size in zip(step.operations, step.size_bytes, strict=True) if size > floor
        ]
        groups_of[rank] = {op.group for op in heavy if op.kind != "send"}
        sends_first[rank] = next(
            (op.group[0][0] == rank for op in heavy if op.kind == "send"), None
        )
    if all(first is None for first in sends_first.values()):
        return [sorted(steps)] if steps else []
    joined = UnionFind()
    for group in set().union(*groups_of.values()):
        joined.union(*chain(*group))
    stages: defaultdict[object, list[int]] = defaultdict(list)
    for rank in sorted(steps):
        stages[joined[rank], bool(sends_first[rank])].append(rank)
    return list(stages.values())
