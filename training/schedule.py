"""One iteration as segments of compute and traffic. The estimate and the phases both come from it.

All ranks are taken to move in step, at the pace of the slowest pipeline stage.
"""

import math
from typing import NamedTuple

from hocket.training.constants import Constants
from hocket.training.job import TrainingJob
from hocket.training.segments import Segment, Segments
from hocket.training.stages import Stage, layers_by_stage


class Stretch(NamedTuple):
    """Segments that run `repeat` times in turn. Each has up to `bursts` real bursts of traffic."""

    segments: tuple[Segment, ...]
    repeat: float = 1.0
    bursts: int = 1

    @property
    def seconds(self) -> float:
        return self.repeat * sum(each.seconds for each in self.segments)


def effective_chunks(job: TrainingJob) -> float:
    """The factor by which interleaving shortens the bubble, which the largest chunk sets.

    The schedule takes microbatches in rounds of one for each stage, and gains nothing otherwise.
    """
    parallel = job.parallel
    if parallel.interleave == 1 or job.microbatches % parallel.pp:
        return 1.0
    layers = max(layers_by_stage(job))
    return layers / math.ceil(layers / parallel.interleave)


def schedule_of(job: TrainingJob, stages: list[Stage], constants: Constants) -> list[Stretch]:
    pp, microbatches, chunks = job.parallel.pp, job.microbatches, effective_chunks(job)
    segments = Segments(job, constants)
    passes = [(segments.of(stage, False), segments.of(stage, True)) for stage in stages]
    seconds = [forward.seconds + backward.seconds for forward, backward in passes]
    slowest_s = max(seconds)
    slowest = seconds.index(slowest_s)
    forward, backward = passes[slowest]

    # The pipeline fills and drains a chunk at a time.
    crossing_s = sum(stage.copies * each for stage, each in zip(stages, seconds, strict=True))
    bubble_s = (crossing_s - slowest_s) / chunks
    # Until it is full, a stage has no other chunk to compute while it waits for a send.
    sends_s = sum(each.seconds for each in forward.hidden if each.groups.purpose == "pipeline")
    bubble_s += 2 * (pp - 1) * sends_s / job.parallel.interleave
    fill_s = bubble_s * forward.seconds / slowest_s

    # Weights arrive during the first forward passes, and gradients leave during the last backward.
    edge = min(microbatches, 1 + (chunks - 1) * (pp - 1) / chunks)
    first = segments.of(stages[slowest], False, 1 / edge)
    last = segments.of(stages[slowest], True, 1 / edge)
    layers = max(1, stages[slowest].layers)
    stretches = [
        Stretch((first,), edge, layers),
        Stretch((Segment("bubble", fill_s),)),
        Stretch((backward, forward), microbatches - edge, layers),
        Stretch((Segment("bubble", bubble_s - fill_s),)),
        Stretch((last,), edge, layers),
        Stretch((max(map(segments.update, stages)),)),
    ]
    return [each for each in stretches if each.repeat and each.segments[0].compute_s > 0]


def iteration_seconds(job: TrainingJob, stages: list[Stage], constants: Constants) -> float:
    return sum(stretch.seconds for stretch in schedule_of(job, stages, constants))
