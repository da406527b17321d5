"""A control variate for the switches' hashing, which is most of the variance under ECMP.

How crowded a draw of hashes leaves each job's links takes microseconds to work out, and explains
most of the job's time in a run. Its mean over many draws shows how lucky the runs' draws were.
"""

import math
from collections.abc import Sequence

import numpy as np

from hocket.routing.baselines.ecmp import hash_copies
from hocket.routing.kernels import Floats, RngState, new_rng
from hocket.routing.problem import Problem, Routing

_CELLS_OF_ALL_DRAWS = 200_000_000
_CELLS_AT_ONCE = 400_000
_FEWEST_DRAWS = 1000


class HashControlVariate:
    """The pairs that `routing` leaves out are hashed, as they are in a run with the same seed."""

    def __init__(self, problem: Problem, routing: Routing, seed: int, opened: int) -> None:
        self._problem, self._routing, self._opened = problem, routing, opened
        self._rng = np.random.default_rng(seed % 2**64)
        workload, jobs = problem.workload, len(problem.jobs)
        program, transfers = workload.program, workload.transfers
        sends, batches = program.batch >= 0, len(workload.job_of_batch)
        sent = np.bincount(program.batch[sends], program.size_bytes[sends], batches)
        mean_rate = sent / problem.ideal_s[workload.job_of_batch]
        self._mean_rate = mean_rate[transfers.batch] * transfers.size
        self._cost = np.append(0.0, 1 / problem.layout.bytes_per_s)
        self._first_cell = transfers.batch * len(self._cost) + 1
        self._cells = batches * len(self._cost)
        hops = hash_copies(problem, routing, new_rng(0), opened).paths[0].size * len(transfers.pair)
        self._work: int = self._cells + 4 * hops
        self._runs = self._draws = np.zeros((0, jobs, 2))

    @property
    def is_affordable(self) -> bool:
        return self._work * _FEWEST_DRAWS <= _CELLS_OF_ALL_DRAWS

    def explain(
        self, seeds: Sequence[int], slowdowns: Floats, worth: Floats, margin: float
    ) -> tuple[Floats, Floats]:
        """What hashing adds to each job's slowdown in each of the runs, and in many more draws.

        There are enough draws that their mean, weighted by `worth`, has about this `margin`.
        """
        keys = np.array([new_rng(seed)[0] for seed in seeds[len(self._runs) :]], np.uint64)
        self._runs = np.concatenate((self._runs, self._crowding(keys)))
        # Rounding leaves noise in a figure that no hash changes, which must not be fitted.
        spread = np.where(
            np.ptp(self._runs, axis=0) > 1e-9, self._runs - self._runs.mean(axis=0), 0
        )
        fit = np.linalg.pinv(spread.swapaxes(0, 1), rcond=1e-6)
        slopes = np.einsum("jkr,rj->jk", fit, slowdowns - slowdowns.mean(axis=0))
        in_runs = (self._runs * slopes).sum(axis=2)
        wanted = math.ceil((2 * (in_runs @ worth).std() / margin) ** 2)
        draws = min(max(wanted, _FEWEST_DRAWS), _CELLS_OF_ALL_DRAWS // self._work)
        keys = self._rng.integers(2**64, size=max(draws - len(self._draws), 0), dtype=np.uint64)
        self._draws = np.concatenate((self._draws, self._crowding(keys)))
        return in_runs, (self._draws * slopes).sum(axis=2)

    def _crowding(self, keys: RngState) -> Floats:
        step = max(1, _CELLS_AT_ONCE // self._work)
        parts = (self._crowding_at_once(keys[at : at + step]) for at in range(0, len(keys), step))
        return np.concatenate((self._draws[:0], *parts))

    def _crowding_at_once(self, keys: RngState) -> Floats:
        """For each draw and job: the part of its time that its busiest links are busy for.

        The first figure is for the job alone. In the second, each link is slower by the part of the
        time for which other jobs use it.
        """
        problem, workload, draws = self._problem, self._problem.workload, len(keys)
        hashed = hash_copies(problem, self._routing, keys, self._opened)
        rows = np.arange(draws)[:, None] * problem.pairs + workload.transfers.pair
        paths, parts = hashed.paths[rows], hashed.parts[rows]
        rate = parts * (self._mean_rate / np.maximum(parts.sum(axis=2), 1))[:, :, None]
        first = np.arange(draws)[:, None] * self._cells + self._first_cell
        cells, size = first[:, :, None, None] + paths, draws * self._cells
        load = np.bincount(cells.ravel(), np.repeat(rate, paths.shape[3]), size).astype(np.float64)
        for channel in (problem.first_channel, problem.last_channel):
            cells = first + channel[workload.transfers.pair]
            load += np.bincount(cells.ravel(), np.tile(self._mean_rate, draws), size)
        busy = load.reshape(draws, -1, len(self._cost)) * self._cost
        owns = (workload.job_of_batch[:, None] == np.arange(len(problem.jobs))).astype(np.float64)
        others = busy.sum(axis=1, keepdims=True) - (owns.T @ busy)[:, workload.job_of_batch]
        return np.stack([each.max(axis=2) @ owns for each in (busy, busy * (1 + others))], axis=2)
