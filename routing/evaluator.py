"""Choosing between routings by running them in the fluid model."""

from collections.abc import Iterable
from functools import cached_property, reduce

import numpy as np

from hocket.routing.kernels import Floats
from hocket.routing.predict import seconds_by_run
from hocket.routing.problem import Problem, Routing

WORTHWHILE = 0.01
"""The least gain that a plan is changed for, in iterations of a job of average weight."""

_MOST_CHEAP_PAIRS = 500
_MOST_CHEAP_TRANSFERS = 3000
_ITERATIONS = 10
_TRANSFERS_A_ROUND_OF_ALL_RUNS = 6000
_TRANSFERS_OF_ALL_RUNS = 1_000_000
_MOST_RUNS = 16
_BATCH = 4
_HOPELESS = 1.5  # Standard errors.
# Far from the seeds that `simulate` reports on, so that it never sees a run the plan was picked by.
_FIRST_SEED = 1 << 40


class PlanEvaluator:
    """Every routing meets the same starts and jitter, so that differences are its own."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._seconds: dict[tuple[int, range], Floats] = {}

    @cached_property
    def seeds(self) -> range:
        """The runs of a large problem are shortened, so that several can still be afforded."""
        problem = self.problem
        runs = (
            _TRANSFERS_A_ROUND_OF_ALL_RUNS / problem.transfers_a_round
            if self.is_cheap
            else _TRANSFERS_OF_ALL_RUNS / max(problem.sampler.transfers_a_run, 1)
        )
        return range(_FIRST_SEED, _FIRST_SEED + min(_MOST_RUNS, max(2, int(runs))))

    @property
    def _batches(self) -> list[range]:
        return [self.seeds[at : at + _BATCH] for at in range(0, len(self.seeds), _BATCH)]

    @property
    def is_cheap(self) -> bool:
        """Whether running the fluid model many times costs no more than a few seconds."""
        small = self.problem.pairs <= _MOST_CHEAP_PAIRS
        return small and self.problem.transfers_a_round <= _MOST_CHEAP_TRANSFERS

    def seconds(self, routing: Routing) -> Floats:
        """Each job's mean iteration time."""
        runs = np.concatenate([self._run(routing, seeds) for seeds in self._batches])
        return np.asarray(runs.mean(axis=0))

    def beats(self, challenger: Routing, holder: Routing, margin: float = 0.0) -> bool:
        """Whether it lowers the weighted sum of slowdowns by more than `margin`.

        Most challengers lose, so one that falls clearly behind is not run to the end.
        """
        if challenger is holder:
            return False
        problem, leads = self.problem, np.zeros(0)
        for seeds in self._batches:
            old, new = self._run(holder, seeds), self._run(challenger, seeds)
            runs = np.isfinite(old[0]) & (problem.ideal_s > 0)
            worth = problem.weight[runs] / problem.ideal_s[runs]
            leads = np.append(leads, (old[:, runs] - new[:, runs]) @ worth - margin)
            if leads.mean() < -_HOPELESS * leads.std(ddof=1) / np.sqrt(len(leads)):
                return False
        return bool(leads.mean() > 0)

    def best(self, routings: Iterable[Routing]) -> Routing:
        return reduce(
            lambda holder, other: other if self.beats(other, holder) else holder, routings
        )

    def _run(self, routing: Routing, seeds: range) -> Floats:
        """A search often comes back to a routing, so runs are remembered by its content."""
        content = routing.paths.tobytes(), routing.parts.tobytes(), tuple(routing.pacing.items())
        key = hash(content), seeds
        if key not in self._seconds:
            self._seconds[key] = seconds_by_run(self.problem, routing, seeds, _ITERATIONS)
        return self._seconds[key]
