"""A job as a scheduler sees it, and how it advances on the GPUs that it is given."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

RESCALE_S = 30.0
TOLERANCE_S = 1e-4
"""Times this close are the same: it covers rounding at the size of a Unix time."""

Capacity = Mapping[str, int]
"""How many GPUs there are of each type."""


class Size(NamedTuple):
    """One way to run a job."""

    gpu_type: str
    gpus: int
    steps_per_s: float


class Revision(NamedTuple):
    """A job's new sizes, and the one that now stands for the GPUs that it is on."""

    sizes: tuple[Size, ...]
    size: Size | None


@dataclass(frozen=True)
class Request:
    name: str
    steps: float
    sizes: tuple[Size, ...]
    deadline: float | None = None
    """A best-effort job has none."""
    first_start_pauses: bool = False

    @cached_property
    def top_steps_per_s(self) -> float:
        return max(size.steps_per_s for size in self.sizes)

    @cached_property
    def least_gpu_seconds_a_step(self) -> float:
        return min(size.gpus / size.steps_per_s for size in self.sizes)


def useful_sizes(sizes: Iterable[Size]) -> tuple[Size, ...]:
    """Drop each size that is no faster than a smaller one of its type."""
    kept: list[Size] = []
    for size in sorted(sizes, key=lambda size: (size.gpu_type, size.gpus, -size.steps_per_s)):
        same_type = kept and kept[-1].gpu_type == size.gpu_type
        if size.steps_per_s > (kept[-1].steps_per_s if same_type else 0):
            kept.append(size)
    return tuple(kept)


def fitting(sizes: Iterable[Size], room: Capacity) -> list[Size]:
    return [size for size in sizes if size.gpus <= room.get(size.gpu_type, 0)]


@dataclass
class Progress:
    """How far a job has come. A start on a new size pauses it, by default except the first."""

    request: Request
    steps_left: float
    size: Size | None = None
    working_from: float | None = None
    """When `steps_left` starts to fall, if the job keeps its size. None until it first starts."""

    @property
    def due(self) -> float:
        return math.inf if self.request.deadline is None else self.request.deadline

    @property
    def starts_free(self) -> bool:
        return self.working_from is None and not self.request.first_start_pauses

    def copy(self) -> "Progress":
        return Progress(self.request, self.steps_left, self.size, self.working_from)

    def advance(self, now: float) -> None:
        if self.size and self.working_from is not None and now > self.working_from:
            made = (now - self.working_from) * self.size.steps_per_s
            self.steps_left, self.working_from = max(self.steps_left - made, 0.0), now

    def switch(self, size: Size | None, now: float, rescale_s: float) -> None:
        if size != self.size:
            self.advance(now)
            if size:
                self.working_from = now + self.pause_s(size, now, rescale_s)
            self.size = size

    def pause_s(self, size: Size, now: float, rescale_s: float) -> float:
        if size == self.size and self.working_from is not None:
            return max(self.working_from - now, 0.0)
        return 0.0 if self.starts_free else rescale_s

    def finish_on(self, size: Size, now: float, rescale_s: float) -> float:
        """When the job would finish on `size`. It must have been advanced to `now`."""
        return now + self.pause_s(size, now, rescale_s) + self.steps_left / size.steps_per_s


def unstarted(request: Request, capacity: Capacity) -> Progress:
    """A job with all its steps to make. Sizes too large are kept, since the cluster may grow."""
    sizes = useful_sizes(size for size in request.sizes if size.gpu_type in capacity)
    return Progress(replace(request, sizes=sizes), request.steps)
