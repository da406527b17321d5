"""The best degrees, ZeRO stage, recomputation and microbatch for a model on the GPUs at hand.

The search is best-first. It refines a candidate only while a lower bound on its time could still
beat the best plan found, so it returns what trying every candidate would.
"""

import heapq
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


@dataclass(frozen=True)
class JobChoice:
    """`proven` means that no candidate is better, which is not known for mixed GPUs."""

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


class _Found(NamedTuple):
    job: TrainingJob
    is_narrowed: bool


class _Search:
    """A queue of ever more definite candidates, each under a lower bound on its value."""

    def __init__(
        self, model: Transformer, training: Training, goal: Goal, server: ServerShape | None
    ) -> None:
        self._model, self._training, self._goal, self._server = model, training, goal, server
        self._bounds = cache(partial(Bounds, model, training))

    def run(self, stock: Mapping[GpuType, int]) -> TrainingJob | None:
        queue: list[tuple[float, int, float, _Refinement]] = []
        ticket = count()

        def push(seconds: float, price: float, rest: _Refinement) -> None:
            if self._goal.allows(seconds, seconds * price):
                value = seconds * price if self._goal.objective == "cost" else seconds
                if isinstance(rest, _Found) and rest.is_narrowed:
                    value *= NARROW_STATES_HANDICAP
                heapq.heappush(queue, (value, next(ticket), price, rest))

        for grid in degrees.grids(self._model, self._training, stock):
            memory = grid.width * sum(stages * gpu.memory_bytes for gpu, stages in grid.mix)
            if memory > least_state_bytes(self._training) * self._model.parameters:
                hourly = sum(stages * (gpu.dollars_per_hour or 0) for gpu, stages in grid.mix)
                bounds = self._bounds(self._server or usual_server(gpu for gpu, _ in grid.mix))
                price = grid.width * hourly / 3600
                push(bounds.of_grid(grid), price, self._expert_degrees(grid, bounds))
        while queue:
            _, _, price, rest = heapq.heappop(queue)
            if isinstance(rest, _Found):
                return rest.job
            for seconds, refinement in rest:
                push(seconds, price, refinement)
        return None

    def _expert_degrees(self, grid: Grid, bounds: Bounds) -> "_Refinements":
        for experts in degrees.expert_degrees(self._model, grid):
            yield bounds.of_grid(grid, experts), self._settings(grid, experts, bounds)

    def _settings(self, grid: Grid, experts: Experts, bounds: Bounds) -> "_Refinements":
        for seconds, training, zero in bounds.of_settings(grid, experts):
            yield seconds, self._in_memory(grid, experts, training, zero, bounds.server)

    def _in_memory(
        self, grid: Grid, experts: Experts, training: Training, zero: int, server: ServerShape
    ) -> "_Refinements":
        """Interleaving only adds to memory, so a job that does not fit without it is dropped."""
        job = degrees.with_zero(grid.job(self._model, training, experts, server), zero)
        if not is_runnable(job):
            return
        job = degrees.balanced(job)
        stages = stages_of(job, FITTED)
        if with_states_that_fit(job, stages):
            for interleave, seconds in least_seconds(job, stages, degrees.interleavings(job)):
                yield seconds, self._exact(job, interleave)

    def _exact(self, job: TrainingJob, interleave: int) -> "_Refinements":
        if interleave > 1:
            job = degrees.with_zero(job, job.parallel.zero, interleave)
        stages = stages_of(job, FITTED)
        if fitting := with_states_that_fit(job, stages):
            seconds = iteration_seconds(fitting, stages, FITTED)
            yield seconds, _Found(job, has_narrowed_states(job, fitting))


_Refinements = Iterator[tuple[float, "_Refinement"]]
_Refinement = _Found | _Refinements
