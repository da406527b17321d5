"""Steps as the API spells them."""

from collections.abc import Sequence

from hocket.agent.rank.steps import Group, Operation, Step
from hocket.proto.v1 import agent_pb2, profile_pb2

_BACKENDS = {"nccl": profile_pb2.BACKEND_NCCL, "gloo": profile_pb2.BACKEND_GLOO}


def batch_of(steps: Sequence[Step], life: int) -> agent_pb2.Batch:
    batch = agent_pb2.Batch(life=life)
    patterns: dict[tuple[Operation, ...], int] = {}
    for step in steps:
        batch.steps.add(
            step=step.number,
            pattern_index=patterns.setdefault(step.operations, len(patterns)),
            seconds=step.seconds,
            compute_seconds=step.compute_s,
            overlap_seconds=step.overlap_s,
            size_bytes=step.size_bytes,
        )
        batch.backend = _BACKENDS.get(step.backend or "", profile_pb2.BACKEND_UNSPECIFIED)
        batch.device_timed = step.device_timed
    batch.patterns.extend(map(_pattern, patterns))
    return batch


def _pattern(operations: tuple[Operation, ...]) -> agent_pb2.Pattern:
    groups: dict[Group, int] = {}
    pattern = agent_pb2.Pattern(
        kinds=[f"COLLECTIVE_KIND_{kind.upper()}" for kind, _ in operations],
        group_indexes=[groups.setdefault(group, len(groups)) for _, group in operations],
    )
    for group in groups:
        runs = pattern.groups.add().runs
        for run in group:
            runs.add(first=run.start, count=len(run), stride=run.step)
    return pattern
