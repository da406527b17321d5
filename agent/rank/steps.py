"""A rank's iterations."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

MAX_STEPS = 64
"""Steps that are kept until the controller acknowledges them. The oldest go first."""

KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send", "broadcast")
SCALED_REDUCE_SCATTER = "scaled_reduce_scatter"
"""A reduce-scatter that averages or multiplies, as FSDP's does. NCCL never gives it to PAT."""

Group = tuple[range, ...]
Operation = tuple[str, Group]


@dataclass(frozen=True)
class Step:
    """The fields of a `StepReport`, and those that its `Batch` takes from it."""

    number: int
    seconds: float
    operations: tuple[Operation, ...]
    compute_s: list[float]
    overlap_s: list[float]
    size_bytes: list[float]
    backend: str | None
    device_timed: bool = False
    calls: Sequence[int] = ()
    largest_bytes: Sequence[float] = ()
    length_only: bool = False
    nccl: Mapping[str, str] | None = None
    blind_spots: tuple[str, ...] = ()


def runs_of(ranks: Iterable[int]) -> Group:
    """The same ranks in the same order, as runs of equal stride. None may repeat."""
    runs: list[range] = []
    for rank in ranks:
        if runs and (len(runs[-1]) == 1 or rank == runs[-1].stop):
            stride = rank - runs[-1][-1]
            runs[-1] = range(runs[-1].start, rank + stride, stride)
        else:
            runs.append(range(rank, rank + 1))
    return tuple(runs)


def new_life() -> int:
    """What tells this start of a rank from any other. The global generator is the script's."""
    return random.SystemRandom().randrange(1, 1 << 64)
