"""The best degrees, ZeRO stage, recomputation and microbatch for a model on the GPUs at hand.

The search is best-first. It refines a candidate only while a lower bound on its time could still
beat the best plan found, so it returns what trying every candidate would.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from typing import NamedTuple

from hocket.formats.errors import FieldError, InputError
from hocket.planning.sizing import degrees
from hocket.planning.sizing.bounds import Bounds, least_seconds
from hocket.planning.sizing.degrees import Experts, Grid
from hocket.planning.sizing.goal import Goal, NoPlanError
from hocket.planning.sizing.shortfall import shortfall
from hocket.training.constants import FITTED
from hocket.training.estimate import Estimate, estimate
from hocket.training.frameworks import FRAMEWORKS, Framework, is_runnable
from hocket.training.gpus import GPU_TYPES, GpuType, gpu_named
from hocket.training.job import (
    MAX_GPUS,
    ServerShape,
    Training,
    TrainingJob,
    precision_fault,
    usual_server,
)
from hocket.training.memory import least_state_bytes
from hocket.training.savings import has_narrowed_states, with_states_that_fit
from hocket.training.schedule import iteration_seconds
from hocket.training.stages import stages_of
from hocket.training.transformer import Transformer

# Narrow gradients or moments change the arithmetic, so a plan that needs them must gain this much.
NARROW_STATES_HANDICAP = 1.03
# Estimates for experts err by 10%, so each departure from the usual plans must gain half of that.
DEPARTURE_HANDICAP = 1.05


@dataclass(frozen=True)
class JobChoice:
    """`proven` means that no candidate ranks higher, which is not known for mixed GPUs."""

    job: TrainingJob
    estimate: Estimate
    proven: bool


def search_job(
    model: Transformer,
    gpus: Mapping[str, int],
    training: Training,
    goal: Goal | None = None,
    server: ServerShape | None = None,
    gpu_types: Mapping[str, GpuType] = GPU_TYPES,
    framework: Framework | None = None,
) -> JobChoice:
    """The search chooses the microbatch and recomputation of `training`, and keeps the rest.

    The job may leave GPUs unused. Without `server`, GPUs are in the servers that they come in.
    Only plans that the `framework` can run are tried, and without one, those that Megatron can.
    """
    goal = goal or Goal()
    stock = gpu_stock(gpus, gpu_types, goal)
    if fault := precision_fault(training, stock):
        raise FieldError(("precision",), fault)
    if cause := shortfall(model, replace(training, framework=None), stock, gpu_types):
        raise NoPlanError(cause)
    if framework:
        training = replace(training, framework=framework.key)

    def best(goal: Goal) -> TrainingJob | None:
        return _Search(model, training, goal, server).run(stock)

    def figures(goal: Goal) -> tuple[float, float] | None:
        if (job := best(goal)) is None:
            return None
        seconds = estimate(job).iteration_s
        return seconds, seconds * (job.dollars_per_hour or 0.0) / 3600

    if job := best(goal):
        return JobChoice(job, estimate(job), len(stock) == 1)
    if cause := goal.why_missed(figures):
        raise NoPlanError(cause)
    unnamed = replace(training, framework=None)
    if training.framework and (job := _Search(model, unnamed, Goal(), server).run(stock)):
        named, timed = FRAMEWORKS[training.framework], estimate(job).timed
        fault = named.fault(timed)
        cause = f"asks it to run {fault}" if fault else "needs more memory under it"
        raise NoPlanError(
            f"no plan that {named.name} can run fits on these GPUs. Others do, but the best of "
            f"them {cause}"
        )
    raise NoPlanError("no plan fits on these GPUs")


def gpu_stock(
    gpus: Mapping[str, int], gpu_types: Mapping[str, GpuType], goal: Goal
) -> Mapping[GpuType, int]:
    stock: Counter[GpuType] = Counter()
    for name, number in gpus.items():
        own = gpu_named(name, gpu_types)
        if number < 0:
            raise InputError(f"{name}: a count of GPUs cannot be negative")
        if number:
            goal.check_price(own, gpu_types[own].dollars_per_hour)
            stock[gpu_types[own]] += number
    if not 0 < stock.total() <= MAX_GPUS:
        raise InputError(f"a search takes 1 to {MAX_GPUS:,} GPUs, not {stock.total():,}")
    return stock


def handicap(job: TrainingJob, fitting: TrainingJob | None = None) -> float:
    """The factor on a plan's time as the search ranks it. `fitting` has its states' precisions.

    Most published plans for experts spread them whole over at least a server, with little tensor
    parallelism, no sharding of weights or gradients, and no full recomputation.
    """
    factor = NARROW_STATES_HANDICAP if fitting and has_narrowed_states(job, fitting) else 1.0
    if job.model.experts == 1:
        return factor
    parallel, training = job.parallel, job.training
    departures = (
        parallel.ep < math.gcd(job.model.experts, job.server.gpus, job.gpus),
        parallel.tp > 2,
        parallel.expert_tp > 1,
        parallel.zero > 1 and training.framework != "torchtitan",
        training.recompute == "full",
    )
    return factor * DEPARTURE_HANDICAP ** sum(departures)


class _Candidate(NamedTuple):
    """A job, or a family of jobs to refine. None of them has less of either figure."""

    seconds: float
    handicap: float
    rest: "TrainingJob | Iterator[_Candidate]"


class _Search:
    """A queue of ever more definite candidates, each under a lower bound on its value."""

    def __init__(
        self, model: Transformer, training: Training, goal: Goal, server: ServerShape | None
    ) -> None:
        self._model, self._training, self._goal, self._server = model, training, goal, server
        self._bounds = cache(partial(Bounds, model, training))

    def run(self, stock: Mapping[GpuType, int]) -> TrainingJob | None:
        queue: list[tuple[float, int, float, _Candidate]] = []
        ticket = count()

        def push(candidate: _Candidate, price: float) -> None:
            seconds = candidate.seconds
            if self._goal.allows(seconds, seconds * price):
                value = seconds * price if self._goal.objective == "cost" else seconds
                heapq.heappush(queue, (value * candidate.handicap, next(ticket), price, candidate))

        for grid in degrees.grids(self._model, self._training, stock):
            memory = grid.width * sum(stages * gpu.memory_bytes for gpu, stages in grid.mix)
            if memory > least_state_bytes(self._training) * self._model.parameters:
                hourly = sum(stages * (gpu.dollars_per_hour or 0) for gpu, stages in grid.mix)
                bounds = self._bounds(self._server or usual_server(gpu for gpu, _ in grid.mix))
                rest = self._expert_degrees(grid, bounds)
                push(_Candidate(bounds.of_grid(grid), 1.0, rest), grid.width * hourly / 3600)
        while queue:
            *_, price, best = heapq.heappop(queue)
            if isinstance(best.rest, TrainingJob):
                return best.rest
            for candidate in best.rest:
                push(candidate, price)
        return None

    def _expert_degrees(self, grid: Grid, bounds: Bounds) -> Iterator[_Candidate]:
        simplest = replace(self._training, recompute="none")
        for experts in degrees.expert_degrees(self._model, grid):
            plain = grid.job(self._model, simplest, experts, bounds.server)
            least = handicap(plain)
            rest = self._settings(grid, experts, bounds, least)
            yield _Candidate(bounds.of_grid(grid, experts), least, rest)

    def _settings(
        self, grid: Grid, experts: Experts, bounds: Bounds, least: float
    ) -> Iterator[_Candidate]:
        """Most settings are never refined, so their jobs are made only when they are."""

        def refined(training: Training, zero: int) -> Iterator[_Candidate]:
            plain = grid.job(self._model, training, experts, bounds.server)
            yield from self._in_memory(degrees.with_zero(plain, zero))

        for seconds, training, zero in bounds.of_settings(grid, experts):
            yield _Candidate(seconds, least, refined(training, zero))

    def _in_memory(self, job: TrainingJob) -> Iterator[_Candidate]:
        """Interleaving only adds to memory, so a job that does not fit without it is dropped."""
        if not is_runnable(job):
            return
        job = degrees.balanced(job)
        stages = stages_of(job, FITTED)
        if fitting := with_states_that_fit(job, stages):
            least = handicap(job, fitting)
            for interleave, seconds in least_seconds(job, stages, degrees.interleavings(job)):
                yield _Candidate(seconds, least, self._exact(job, interleave))

    def _exact(self, job: TrainingJob, interleave: int) -> Iterator[_Candidate]:
        if interleave > 1:
            job = degrees.with_zero(job, job.parallel.zero, interleave)
        stages = stages_of(job, FITTED)
        if fitting := with_states_that_fit(job, stages):
            yield _Candidate(
                iteration_seconds(fitting, stages, FITTED), handicap(job, fitting), job
            )
