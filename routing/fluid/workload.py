"""Several jobs' iterations as the arrays that the event loop runs."""

from collections import Counter
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hocket.routing.demand import Demand, DemandStep
from hocket.routing.fluid.events import Program
from hocket.routing.fluid.links import Links, Transfers, Usage, link_up
from hocket.routing.fluid.stages import folded, sections_of
from hocket.routing.kernels import Floats, joined, offsets

_STAGE = np.dtype(
    [
        ("job", np.int64),
        ("step", np.int64),
        ("batch", np.int64),
        ("size_bytes", np.float64),
        ("compute_s", np.float64),
        ("least_s", np.float64),
        ("wait", np.bool_),
        ("joins", np.bool_),
    ]
)
_JobStages = tuple[NDArray[np.void], list[DemandStep]]
"""One job's stages, and the step of each of its batches."""


class Workload:
    """The jobs' pairs are numbered end to end. With `parts`, each iteration is `folded`.

    A batch holds the transfers of one shape of step. Stages of that shape take turns with it, and
    it has more copies only where they can be in flight together.
    """

    def __init__(self, demands: Sequence[Demand], parts: int | None = None) -> None:
        self.names = [demand.job.name for demand in demands]
        self.first_pair = offsets([len(demand.src) for demand in demands])
        own = [_stages_of(demand, parts) for demand in demands]
        rows = [each for each, _ in own]
        self._batches = [(job, step) for job, (_, sent) in enumerate(own) for step in sent]
        stages = np.concatenate([np.zeros(0, _STAGE), *rows])
        stages["job"] = np.repeat(np.arange(len(rows)), [len(each) for each in rows])
        first_batch = offsets([len(sent) for _, sent in own])
        stages["batch"] += np.where(stages["batch"] >= 0, first_batch[stages["job"]], 0)
        self.step_of_stage = stages["step"]
        self.program = Program(
            first_stage=offsets([len(each) for each in rows]),
            jitter=np.array([demand.job.profile.jitter for demand in demands], np.float64),
            **{name: stages[name].copy() for name in Program._fields[2:]},
        )
        self.job_of_batch = np.array([job for job, _ in self._batches], np.int64)
        counts = np.array([len(step.pairs) for _, step in self._batches], np.int64)
        self.transfers = Transfers(
            batch=np.repeat(np.arange(len(counts)), counts),
            pair=joined(step.pairs + self.first_pair[job] for job, step in self._batches),
            size=joined((_proportions(step) for _, step in self._batches), np.float64),
        )
        sent = np.append(counts, 0)[self.program.batch]
        self.work: Floats = np.bincount(self.program.job, sent + 1.0, len(demands)).astype(float)
        """The transfers and stages in one iteration of each job."""

    def links(self, usage: Usage, bytes_per_s: Floats, lump: bool = False) -> Links:
        """A run on lumped links is quicker where routes are symmetric, but cannot change them."""
        return link_up(self.transfers, usage, bytes_per_s, lump)


# A job that stays is part of a new workload whenever a neighbour comes or goes.
_STAGES: WeakKeyDictionary[Demand, dict[int | None, _JobStages]] = WeakKeyDictionary()


def _stages_of(demand: Demand, parts: int | None) -> _JobStages:
    known = _STAGES.setdefault(demand, {})
    if parts not in known:
        known[parts] = _stages(demand.steps, parts)
    return known[parts]


def _stages(steps: Sequence[DemandStep], parts: int | None) -> _JobStages:
    distinct = {id(step): step for step in steps}
    shapes: dict[tuple[bytes, bytes], int] = {}
    shape_by_id = {
        key: shapes.setdefault((step.pairs.tobytes(), _proportions(step).tobytes()), len(shapes))
        for key, step in distinct.items()
    }
    largest = {key: step.size_bytes.max(initial=0) for key, step in distinct.items()}
    shape_of_step = [shape_by_id[id(step)] for step in steps]
    sections = sections_of(steps)
    if parts:
        sections = folded(steps, shape_of_step, sections, parts)
    batches: dict[tuple[int, int], int] = {}
    sent: list[DemandStep] = []
    rows: list[tuple[object, ...]] = []
    for section in sections:
        in_flight: Counter[int] = Counter()
        for at, (index, scale) in enumerate(section):
            step, shape, batch = steps[index], shape_of_step[index], -1
            if len(step.pairs):
                batch = batches.setdefault((shape, in_flight[shape]), len(sent))
                if batch == len(sent):
                    sent.append(step)
                in_flight[shape] += not step.wait
            computes = batch < 0 and not step.min_seconds
            least_s = step.min_seconds if batch >= 0 else step.seconds * (not computes)
            sizes = largest[id(step)] * scale, step.seconds * computes * scale, least_s * scale
            rows.append((0, index, batch, *sizes, step.wait, step.join or at == 0))
    return np.array(rows, _STAGE), sent


def _proportions(step: DemandStep) -> Floats:
    """In single precision, so that rounding does not tell two steps of one shape apart."""
    largest = step.size_bytes.max(initial=0) or 1.0
    return (step.size_bytes / largest).astype(np.float32).astype(np.float64)
