"""The GPUs of each type that are not yet promised, over time."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hocket.planning.scheduling.jobs import Capacity, Size
from hocket.routing.kernels import Floats, Ints


class Booking(NamedTuple):
    start: float
    end: float
    size: Size


Reservation = tuple[Booking, ...]
"""One job's bookings, in order."""


def size_at(reservation: Reservation, now: float) -> Size | None:
    return next((size for start, end, size in reservation if start <= now < end), None)


def next_change(reservations: Iterable[Reservation], now: float) -> float:
    edges = (start if start > now else end for each in reservations for start, end, _ in each)
    return min((edge for edge in edges if edge > now), default=math.inf)


class Calendar:
    """`free[type, i]` holds from `times[i]` to `times[i + 1]`, and the last for ever."""

    def __init__(
        self,
        capacity: Capacity,
        now: float,
        reservations: Iterable[Reservation],
        marks: Floats | Sequence[float] = (),
    ) -> None:
        """`marks` are further times at which an interval is to begin."""
        self.now = now
        self.row_of = {gpu_type: row for row, gpu_type in enumerate(capacity)}
        booked = [
            (max(start, now), end, self.row_of[size.gpu_type], size.gpus)
            for reservation in reservations
            for start, end, size in reservation
            if end > now
        ]
        starts, ends, rows, gpus = np.array(booked, float).reshape(-1, 4).T
        self.times = np.unique(np.concatenate(([now], marks, starts, ends)))
        change = np.zeros((len(capacity), len(self.times)), np.int64)
        change[:, 0] = list(capacity.values())
        for edges, sign in ((starts, -1), (ends, 1)):
            at = rows.astype(int), self.times.searchsorted(edges)
            np.add.at(change, at, sign * gpus.astype(int))
        self.free = change.cumsum(axis=1)

    def copy(self) -> "Calendar":
        twin = object.__new__(Calendar)
        twin.__dict__.update(self.__dict__, free=self.free.copy())
        return twin

    def book(self, reservation: Reservation) -> None:
        self._add(reservation, -1)

    def cancel(self, reservation: Reservation) -> None:
        self._add(reservation, 1)

    def has_room(self, reservation: Reservation) -> bool:
        return all(
            size.gpus <= self._stretch(start, end, size).min()
            for start, end, size in reservation
            if end > self.now
        )

    def free_until(self, gpu_type: str, gpus: int) -> float:
        """The first time at which fewer GPUs than this are free."""
        short = np.flatnonzero(self.free[self.row_of[gpu_type]] < gpus)
        return float(self.times[short[0]]) if len(short) else math.inf

    def _add(self, reservation: Reservation, sign: int) -> None:
        for start, end, size in reservation:
            if end > self.now:
                self._stretch(start, end, size)[:] += sign * size.gpus

    def _stretch(self, start: float, end: float, size: Size) -> Ints:
        first, last = self._cut(max(start, self.now)), self._cut(end)
        return self.free[self.row_of[size.gpu_type], first:last]

    def _cut(self, time: float) -> int:
        at = int(self.times.searchsorted(time))
        if at == len(self.times) or self.times[at] != time:
            self.times = np.concatenate((self.times[:at], [time], self.times[at:]))
            self.free = np.concatenate((self.free[:, :at], self.free[:, at - 1 :]), axis=1)
        return at
