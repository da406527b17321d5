"""The one comparison of two policies, for simulations, sweeps and demos.

A seed gives every policy the same starts and jitter, so runs are compared in pairs.
"""

import math
from collections.abc import Iterable, Mapping
from statistics import StatisticsError, correlation, fmean
from typing import NamedTuple

import numpy as np

from hocket.simulation.margins import margin_of

LEAST_SAVING = 0.0005
"""Rounding alone can make one policy beat an equal one on every seed, by less than this."""


class Estimate(NamedTuple):
    """A mean, and half the width of its 95% interval. One run gives no margin."""

    mean: float
    margin: float | None

    @classmethod
    def of(cls, values: Iterable[float]) -> "Estimate | None":
        if not len(sample := np.fromiter(values, float)):
            return None
        return cls(fmean(sample), float(margin_of(sample)) if len(sample) > 1 else None)

    @property
    def is_clear(self) -> bool:
        """Whether a saving can be told from none."""
        return abs(self.mean) > max(self.margin or 0.0, LEAST_SAVING)

    def __format__(self, form: str) -> str:
        mean = f"{self.mean:{form}}"
        mean = mean if mean.strip("-0.%") else mean.removeprefix("-")
        return mean if self.margin is None else f"{mean} ± {self.margin:{form}}"


class Slowdowns(NamedTuple):
    """A policy's mean slowdown, and that of each of its runs, by seed."""

    overall: Estimate | None
    by_seed: Mapping[int, float]

    @classmethod
    def of(cls, by_seed: Mapping[int, float]) -> "Slowdowns":
        return cls(Estimate.of(by_seed.values()), by_seed)

    def saving_on(self, baseline: "Slowdowns") -> Estimate | None:
        """The part of the baseline's time that this policy saves.

        With the same seeds on both sides, the margin is that of Student's paired test. Seeds that
        only one side ran still count in its mean.
        """
        ours, theirs = self.overall, baseline.overall
        if ours is None or theirs is None:
            return None
        ratio = ours.mean / theirs.mean
        if ours.margin is None or theirs.margin is None:
            return Estimate(1 - ratio, None)
        a, b = ours.margin, ratio * theirs.margin
        square = a**2 + b**2 - 2 * a * b * _correlation_of_means(self.by_seed, baseline.by_seed)
        return Estimate(1 - ratio, math.sqrt(max(square, 0.0)) / theirs.mean)


def _correlation_of_means(a: Mapping[int, float], b: Mapping[int, float]) -> float:
    seeds = sorted(a.keys() & b.keys())
    try:
        of_runs = correlation([a[seed] for seed in seeds], [b[seed] for seed in seeds])
    except StatisticsError:  # There are too few pairs, or one side never varies.
        return 0.0
    return of_runs * len(seeds) / math.sqrt(len(a) * len(b))
