"""Steps, standstills and failures as the API spells them."""

from collections.abc import Sequence
from statistics import mode

from hocket.agent.rank.standstills import Failure, Standstill
from hocket.agent.rank.steps import KINDS, SCALED_REDUCE_SCATTER, Group, Operation, Step
from hocket.proto.v1 import agent_pb2, profile_pb2

_KINDS = {kind: f"COLLECTIVE_KIND_{kind.upper()}" for kind in KINDS}
_KINDS[SCALED_REDUCE_SCATTER] = _KINDS["reduce_scatter"]
# A standstill of no length is one that is over.
_MOMENT_S = 1e-3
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
            calls=step.calls,
            largest_bytes=step.largest_bytes,
            length_only=step.length_only,
        )
    # One odd step, such as a checkpoint that goes over Gloo, must not label the others.
    if labels := [(step.backend, step.device_timed) for step in steps if not step.length_only]:
        backend, batch.device_timed = mode(labels)
        batch.backend = _BACKENDS.get(backend or "", profile_pb2.BACKEND_UNSPECIFIED)
    if steps:
        batch.nccl.update(steps[-1].nccl or {})
        batch.blind_spots.extend(steps[-1].blind_spots)
    batch.patterns.extend(map(_pattern, patterns))
    return batch


def _pattern(operations: tuple[Operation, ...]) -> agent_pb2.Pattern:
    groups: dict[Group, int] = {}
    pattern = agent_pb2.Pattern(
        kinds=[_KINDS[kind] for kind, _ in operations],
        scaled=[i for i, (kind, _) in enumerate(operations) if kind == SCALED_REDUCE_SCATTER],
        group_indexes=[groups.setdefault(group, len(groups)) for _, group in operations],
    )
    pattern.groups.extend(map(_runs, groups))
    return pattern


def _runs(group: Group) -> agent_pb2.RankRuns:
    message = agent_pb2.RankRuns()
    for run in group:
        message.runs.add(first=run.start, count=len(run), stride=run.step)
    return message


def standstill_message(still: Standstill | None, now: float) -> agent_pb2.Standstill:
    if still is None:
        return agent_pb2.Standstill()
    message = agent_pb2.Standstill(
        seconds=max(now - still.since, _MOMENT_S),
        freeze=f"FREEZE_{still.freeze.upper() or 'UNSPECIFIED'}",
        stack=still.stack,
        is_busy=still.is_busy,
        on_device=still.on_device,
        is_vague=still.is_vague,
        ras_unresponsive=still.ras_unresponsive,
        ras_behind=still.ras_behind,
    )
    for name, members, entered in still.groups:
        message.groups.add(name=name, ranks=_runs(members), entered=entered)
    for call in still.calls:
        message.calls.add(**call._asdict())
    return message


def failure_message(failure: Failure, now: float) -> agent_pb2.Failure:
    return agent_pb2.Failure(
        seconds_ago=max(0.0, now - failure.at),
        error=failure.error,
        signal=failure.signal,
        stack=failure.stack,
    )
