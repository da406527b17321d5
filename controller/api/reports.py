"""Agents' batches, checked and turned into the controller's records."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise

from hocket.controller.api.profile_messages import BACKENDS, KINDS
from hocket.formats.errors import InputError
from hocket.proto.v1 import agent_pb2
from hocket.traffic.nccl.settings import NcclSettings
from hocket.traffic.profile import Backend
from hocket.traffic.steps import Folding, Operation, RankContext, StepRecord

MAX_STEPS = 256
# An agent folds repeated calls, but never distinct ones, and those grow in number with the job.
MAX_OPERATIONS = 4096
MAX_OPERATIONS_A_RANK = 8
MAX_NOTES = 16
MAX_NOTE_LENGTH = 1024
MAX_SECONDS = 1e7
MAX_BYTES = 1e15
# Only where a group's runs interleave does checking it cost time for each member.
MAX_INTERLEAVED_MEMBERS = 1_000_000


class BatchReader:
    """Reads one rank's batches. Their patterns seldom change, and cost the most to check."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._encoded: list[bytes] = []
        self._patterns: list[tuple[Operation, ...]] = []

    def read(self, batch: agent_pb2.Batch) -> list[StepRecord]:
        steps, patterns = batch.steps, batch.patterns
        if len(steps) > MAX_STEPS:
            raise InputError(f"a batch of {len(steps):,} steps; the limit is {MAX_STEPS}")
        if len(patterns) > len(steps):
            raise InputError("a batch has more patterns than steps")
        if (encoded := [pattern.SerializeToString() for pattern in patterns]) != self._encoded:
            operations = [_operations(pattern, self._ranks) for pattern in patterns]
            _check_repeats(operations)
            self._encoded, self._patterns = encoded, operations
        records, context = [], _context(batch)
        for step in steps:
            try:
                records.append(_record(step, self._patterns, context, batch.life))
            except InputError as error:
                raise InputError(f"step {step.step}: {error}") from None
        return records


def _context(batch: agent_pb2.Batch) -> RankContext:
    nccl, blind_spots = tuple(sorted(batch.nccl.items())), tuple(batch.blind_spots)
    texts = chain(blind_spots, *nccl)
    if max(len(nccl), len(blind_spots)) > MAX_NOTES or any(len(t) > MAX_NOTE_LENGTH for t in texts):
        raise InputError(
            f"a batch may have {MAX_NOTES} NCCL settings and {MAX_NOTES} blind spots, "
            f"each of at most {MAX_NOTE_LENGTH:,} characters"
        )
    return _shared_context(BACKENDS.get(batch.backend), batch.device_timed, nccl, blind_spots)


@lru_cache(maxsize=256)
def _shared_context(
    backend: Backend | None,
    device_timed: bool,
    nccl: tuple[tuple[str, str], ...],
    blind_spots: tuple[str, ...],
) -> RankContext:
    """The ranks of a job all say the same, every second, so it is read once."""
    if not all(map(str.isprintable, blind_spots)):
        raise InputError("a blind spot must be printable text")
    settings = NcclSettings.reported(dict(nccl) if backend == "nccl" else {})
    return RankContext(backend, backend == "nccl" and not device_timed, settings, blind_spots)


def _record(
    step: agent_pb2.StepReport,
    patterns: list[tuple[Operation, ...]],
    context: RankContext,
    life: int,
) -> StepRecord:
    if step.pattern_index >= len(patterns):
        raise InputError(f"the batch has no pattern {step.pattern_index}")
    if not 0 <= step.seconds <= MAX_SECONDS:
        raise InputError(f"seconds must be from 0 to {MAX_SECONDS:g}, not {step.seconds}")
    operations = patterns[step.pattern_index]
    count = len(operations)
    return StepRecord(
        step.step,
        step.seconds,
        operations,
        array("f", _amounts("compute_seconds", step.compute_seconds, count + 1, MAX_SECONDS)),
        array("f", _amounts("overlap_seconds", step.overlap_seconds, count, MAX_SECONDS)),
        array("d", _amounts("size_bytes", step.size_bytes, count, MAX_BYTES)),
        _folding(step, count) if step.calls else None,
        context,
        life,
        step.length_only,
    )


def _folding(step: agent_pb2.StepReport, count: int) -> Folding:
    if len(step.calls) != count or 0 in (calls := step.calls[:]):
        raise InputError(f"calls needs {count:,} entries, each of 1 or more")
    largest_bytes = _amounts("largest_bytes", step.largest_bytes, count, MAX_BYTES)
    return Folding(array("I", calls), array("d", largest_bytes))


def _amounts(name: str, field: Sequence[float], count: int, limit: float) -> Sequence[float]:
    if len(field) != count:
        raise InputError(f"{name} has {len(field):,} entries, and its pattern needs {count:,}")
    amounts = field[:]
    # A NaN or an infinity anywhere carries into the sum.
    if amounts and not (min(amounts) >= 0 and sum(amounts) <= limit):
        raise InputError(f"{name} must be numbers from 0 up, that add up to at most {limit:g}")
    return amounts


def _operations(pattern: agent_pb2.Pattern, ranks: int) -> tuple[Operation, ...]:
    count = len(pattern.kinds)
    if count > (limit := MAX_OPERATIONS + MAX_OPERATIONS_A_RANK * ranks):
        raise InputError(f"a pattern of {count:,} operations; the limit is {limit:,}")
    if len(pattern.group_indexes) != count or len(pattern.groups) > count:
        raise InputError("a pattern needs a group index for each kind, and no unused groups")
    groups = [checked_group(group, ranks) for group in pattern.groups]
    pairs = list(zip(pattern.kinds[:], pattern.group_indexes[:], strict=True))
    distinct = {}
    for kind, index in set(pairs):
        if kind not in KINDS:
            raise InputError(f"a pattern has an unknown kind of collective, {kind}")
        if index >= len(groups):
            raise InputError(f"a pattern has no group {index}")
        distinct[kind, index] = Operation(KINDS[kind], groups[index])
    operations = list(map(distinct.__getitem__, pairs))
    for index in pattern.scaled:
        if index >= count or operations[index].kind != "reduce_scatter":
            raise InputError(f"a pattern's operation {index} is scaled, but is no reduce-scatter")
        operations[index] = operations[index]._replace(algorithm="ring")
    return tuple(operations)


def checked_group(group: agent_pb2.RankRuns, ranks: int) -> tuple[range, ...]:
    runs = []
    for run in group.runs:
        first, count, stride = run.first, run.count, run.stride
        if not count or not stride:
            raise InputError("a run of ranks needs a count and a stride")
        if first >= ranks or not 0 <= first + (count - 1) * stride < ranks:
            raise InputError(f"a group goes outside the job's ranks, 0 to {ranks - 1}")
        runs.append(range(first, first + count * stride, stride))
    if not runs:
        raise InputError("a group is empty")
    return tuple(runs)


def _check_repeats(patterns: list[tuple[Operation, ...]]) -> None:
    groups = {operation.group for pattern in patterns for operation in pattern}
    interleaved = [group for group in groups if len(group) > 1 and _interleaves(group)]
    members = sum(len(run) for group in interleaved for run in group)
    if members > MAX_INTERLEAVED_MEMBERS:
        raise InputError(
            f"a batch's groups of interleaved runs have {members:,} members; "
            f"the limit is {MAX_INTERLEAVED_MEMBERS:,}"
        )
    if any(map(_repeats_a_rank, interleaved)):
        raise InputError("a group lists a rank twice")


def _interleaves(runs: tuple[range, ...]) -> bool:
    spans = sorted(sorted((run[0], run[-1])) for run in runs)
    return any(high >= low for (_, high), (low, _) in pairwise(spans))


@lru_cache(maxsize=64)
def _repeats_a_rank(runs: tuple[range, ...]) -> bool:
    return len(set(chain(*runs))) < sum(map(len, runs))
