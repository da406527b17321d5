"""The jobs that one decision may move, and their reservations, as arrays for the kernels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hocket.planning.scheduling.bookings import Booking, Reservation
from hocket.planning.scheduling.jobs import Capacity, Progress, fitting
from hocket.routing.kernels import Floats, Ints, offsets

START, END, ROW, GPUS = range(4)
"""A plan is indexed by [job, booking, one of these]. A booking of no GPUs is none."""


class Queue(NamedTuple):
    """Job i has the sizes `first[i]` to `first[i + 1]`. A row is a GPU type's in a calendar."""

    first: Ints
    rows: Ints
    gpus: Ints
    seconds: Floats
    """How long each size would take over the steps that are left, with no pause."""
    pause_now_s: Floats
    """The pause before each size makes steps, if the job is on it from now."""
    pause_later_s: Floats
    """The pause before each job makes steps, if it waits first."""
    held: Ints
    """The size that each job is on, or -1."""
    due: Floats
    now: float
    rescale_s: float


def queue_of(jobs: Sequence[Progress], capacity: Capacity, now: float, rescale_s: float) -> Queue:
    """Each job must have steps left, and a size that fits the cluster."""
    row_of = {gpu_type: row for row, gpu_type in enumerate(capacity)}
    choices = [fitting(job.request.sizes, capacity) for job in jobs]
    first = offsets([len(sizes) for sizes in choices])
    counts = np.diff(first)
    types, gpus, steps_per_s = zip(*(size for sizes in choices for size in sizes), strict=True)
    pause_later_s = np.array([0.0 if job.starts_free else rescale_s for job in jobs], float)
    pause_now_s, held = pause_later_s.repeat(counts), np.full(len(jobs), -1)
    for at, (job, sizes) in enumerate(zip(jobs, choices, strict=True)):
        if job.size and job.size in sizes:
            held[at] = first[at] + sizes.index(job.size)
            pause_now_s[held[at]] = job.pause_s(job.size, now, rescale_s)
    return Queue(
        first,
        np.array([row_of[gpu_type] for gpu_type in types]),
        np.array(gpus),
        np.repeat([job.steps_left for job in jobs], counts) / np.array(steps_per_s),
        pause_now_s,
        pause_later_s,
        held,
        np.array([job.due for job in jobs], float),
        float(now),
        float(rescale_s),
    )


def plan_of(reservations: Sequence[Reservation], row_of: Mapping[str, int]) -> Floats:
    plan = np.zeros((len(reservations), max(2, *map(len, reservations)), 4))
    for job, reservation in enumerate(reservations):
        for at, (start, end, size) in enumerate(reservation):
            plan[job, at] = start, end, row_of[size.gpu_type], size.gpus
    return plan


def reservation_of(job: Progress, bookings: Floats, gpu_types: Sequence[str]) -> Reservation:
    """One job's part of a plan."""
    sizes = {size[:2]: size for size in job.request.sizes}
    return tuple(
        Booking(start, end, sizes[gpu_types[int(row)], int(gpus)])
        for start, end, row, gpus in bookings.tolist()
        if gpus
    )
