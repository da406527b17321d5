"""How much two workloads slow each other on one GPU: as measured, or as their likes were."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

Speeds = Mapping[tuple[str, str], float]

NEIGHBOURS = 2


class Interference:
    """For each GPU type, a workload's speed beside another, over its speed alone.

    Zero means that the two cannot run together.
    """

    def __init__(self, speeds: Mapping[str, Speeds]) -> None:
        self._speeds = {kind.lower(): _completed(pairs) for kind, pairs in speeds.items()}
        self.workloads = frozenset(a for pairs in self._speeds.values() for a, _ in pairs)

    def speed(self, kind: str, workload: str | None, beside: str | None) -> float | None:
        """The relative speed, or None if the GPU type or one of the workloads is unknown."""
        return self._pairs(kind).get((workload or "", beside or ""))

    def knows(self, kind: str) -> bool:
        return bool(self._pairs(kind))

    def _pairs(self, kind: str) -> Speeds:
        """Measurements of a V100 serve for a V100-16."""
        kind = kind.lower()
        return self._speeds.get(kind) or self._speeds.get(kind.rpartition("-")[0], {})

    def slowdown(self, kind: str, workload: str | None, others: Iterable[str | None]) -> float:
        """Only pairs are measured, so the delays from several neighbours are taken to add."""
        slowdown = 1.0
        for other in others:
            speed = self.speed(kind, workload, other)
            if speed is not None:
                slowdown += max(0.0, 1 / speed - 1) if speed else math.inf
        return slowdown


def _completed(measured: Speeds) -> dict[tuple[str, str], float]:
    """Fill each gap from the workloads most like the sufferer, and those most like its neighbour.

    The lower of the two guesses stands, since a bad pairing costs more than a missed one.
    """
    names = sorted({name for pair in measured for name in pair})
    speeds = np.array([[measured.get((a, b), np.nan) for b in names] for a in names], ndmin=2)
    if np.isnan(speeds).any():
        guesses = np.fmin(_from_similar_rows(speeds), _from_similar_rows(speeds.T).T)
        speeds = np.where(np.isnan(speeds), guesses, speeds)
    unknown = min(measured.values(), default=0.0)
    speeds = np.nan_to_num(speeds, nan=unknown)
    return {(a, b): float(speeds[i, j]) for i, a in enumerate(names) for j, b in enumerate(names)}


def _from_similar_rows(speeds: NDArray[np.float64]) -> NDArray[np.float64]:
    guesses = np.full_like(speeds, np.nan)
    known = ~np.isnan(speeds)
    for row, values in enumerate(speeds):
        shared = (known & known[row]).sum(axis=1)
        distance = np.nansum(np.abs(speeds - values), axis=1) / np.maximum(shared, 1)
        alike = np.argsort(distance, kind="stable")
        alike = alike[shared[alike] > 0]
        for column in np.flatnonzero(~known[row]):
            nearest = alike[known[alike, column]][:NEIGHBOURS]
            if len(nearest):
                weights = 1 / (distance[nearest] + 1e-3)
                guesses[row, column] = np.average(speeds[nearest, column], weights=weights)
    return guesses
