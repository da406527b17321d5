"""What a free GPU of each type is worth to the jobs to come, at each distance ahead.

The unit is one deadline met. A GPU is worth the jobs yet to come that would be turned away without
it, so its price rises as its interval fills, and is nothing for a GPU that would idle now. Jobs to
come are forecast from those that came lately.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hocket.planning.scheduling.bookings import Calendar
from hocket.planning.scheduling.jobs import Capacity, Request, fitting
from hocket.routing.kernels import Floats, Ints, kernel

REMEMBERED_ARRIVALS = 256
_BANDS = 48
_BAND_RATIO = 1.5
_LOOK_BACK = 2.0
"""A forecast for some time ahead rests on this many times as much of the past."""
_BALANCING_ROUNDS = 12


class Arrival(NamedTuple):
    """What a job asked for, whether or not it was admitted."""

    name: str
    time: float
    needs: dict[str, tuple[int, float]]
    """For each type, these are the GPUs and seconds of the leanest size that meets its deadline."""


def arrival_of(request: Request, now: float, capacity: Capacity) -> Arrival:
    assert request.deadline is not None
    needs = {}
    for size in sorted(fitting(request.sizes, capacity), key=lambda s: s.steps_per_s / s.gpus):
        seconds = request.steps / size.steps_per_s
        if now + seconds <= request.deadline:
            needs[size.gpu_type] = size.gpus, seconds
    return Arrival(request.name, now, needs)


@dataclass(frozen=True)
class Forecast:
    band_starts_s: Floats
    worth: Floats
    """By [type, band, free GPUs], what those GPUs are worth for one second."""
    weights: Floats
    """The types' relative prices, at which the jobs would load them alike."""
    totals: Ints

    def total_worth(self, calendar: Calendar, until: float) -> float:
        """The worth of all the GPUs that are free from now to `until`."""
        times = calendar.times
        bands = (calendar.now + self.band_starts_s).searchsorted(times, "right") - 1
        lengths = np.diff(np.minimum(times, until), append=until)
        rows = np.arange(len(calendar.free))[:, None]
        return float((self.worth[rows, bands, calendar.free] * lengths).sum())


def forecast_from(arrivals: Sequence[Arrival], capacity: Capacity, rescale_s: float) -> Forecast:
    ends_s = max(2 * rescale_s, 1.0) * _BAND_RATIO ** np.arange(_BANDS)
    totals = np.maximum(list(capacity.values()), 1)
    worth = np.zeros((len(capacity), _BANDS, totals.max(initial=0) + 1))
    weights = np.ones(len(capacity))
    if known := [each for each in arrivals if not each.needs.keys().isdisjoint(capacity)]:
        needs = [[each.needs.get(name, (1, math.inf)) for name in capacity] for each in known]
        gpus, seconds = np.array(needs).T
        weights, shares = _balance(gpus * seconds, totals)
        ages_s = np.array([arrivals[-1].time - each.time for each in known])
        ahead_s = ends_s / math.sqrt(_BAND_RATIO)
        # Less of the past than a typical job lasts would say little about the rate.
        recent = _rates(ages_s, np.maximum(ahead_s, np.median(seconds.min(axis=0))))
        for row, total in enumerate(totals):
            if (mine := shares[row] > 0).any():
                rates = recent[:, mine] * shares[row, mine]
                demand = _demand(gpus[row, mine], seconds[row, mine], rates, ahead_s)
                _add_worth(*demand, worth[row], total)
    starts_s = np.concatenate(([0.0], ends_s[:-1]))
    return Forecast(starts_s, worth, weights, np.array(list(capacity.values()), np.int64))


def _balance(gpu_seconds: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Relative prices at which the jobs load every type alike, and each job's share on each."""
    weights, shares = np.ones(len(totals)), np.isfinite(gpu_seconds) * 1.0
    loads = np.nan_to_num(gpu_seconds, posinf=0.0) / totals[:, None]
    for step in range(_BALANCING_ROUNDS if len(totals) > 1 else 0):
        costs = weights[:, None] * gpu_seconds
        liking = np.square(np.square(costs.min(axis=0) / costs))
        shares = liking / liking.sum(axis=0)
        load = (shares * loads).sum(axis=1)
        weights = weights * np.clip(load / load.mean(), 0.5, 2) ** (1 / (2 + step / 2))
    return weights / weights.max(), shares


def _rates(ages_s: Floats, ahead_s: Floats) -> Floats:
    """How many jobs like each past one are expected a second, indexed by [band, job]."""
    windows_s = _LOOK_BACK * ahead_s[:, None]
    lately = (ages_s <= windows_s) / windows_s
    always = 1 / np.maximum(ages_s.max(), windows_s)
    return np.asarray((lately + always) / 2)


def _demand(
    gpus: Floats, seconds: Floats, rates: Floats, ahead_s: Floats
) -> tuple[Floats, Floats, Floats]:
    """Jobs are classed by GPU-seconds, and the smaller are served first.

    Returns how much more a GPU-second earns in each class than in the next, and by [band, class]
    the mean and the variance of the GPUs that it and the smaller ones will be using. Arrivals come
    in bursts, so beyond Poisson noise their rate is taken to be as uncertain as it is large.
    """
    classes = np.unique(np.floor(np.log2(gpus * seconds)), return_inverse=True)[1]
    earnings = np.bincount(classes) / np.bincount(classes, gpus * seconds)
    running = rates * np.minimum(ahead_s[:, None], seconds)
    within = classes[:, None] <= np.arange(len(earnings))
    mean = np.einsum("bj,jc->bc", running, within * gpus[:, None])
    variance = np.einsum("bj,jc->bc", running, within * gpus[:, None] ** 2)
    return -np.diff(earnings, append=0.0), mean, variance + mean**2


@kernel
def _add_worth(
    premium: Floats, means: Floats, variances: Floats, worth: Floats, total: int
) -> None:
    """Demand is taken to be as uneven as its mean and variance allow (Scarf's bound)."""
    for band in range(len(worth)):
        for size_class in range(len(premium)):
            mean, variance = means[band, size_class], variances[band, size_class]
            square = mean * mean + variance
            for free in range(total + 1):
                if 2 * mean * free < square:
                    served = free * mean * mean / square
                else:
                    served = (mean + free - math.sqrt(variance + (free - mean) ** 2)) / 2
                worth[band, free] += premium[size_class] * served
