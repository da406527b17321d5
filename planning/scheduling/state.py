"""A scheduler's whole state as a JSON document. One that is read back decides exactly the same."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from hocket.formats.errors import InputError
from hocket.planning.scheduling.bookings import Booking, Reservation
from hocket.planning.scheduling.forecast import Arrival
from hocket.planning.scheduling.jobs import Progress, Request, Size
from hocket.planning.scheduling.scheduler import Scheduler

VERSION = 1


def scheduler_to_document(scheduler: Scheduler) -> dict[str, Any]:
    return {
        "version": VERSION,
        "capacity": dict(scheduler.capacity),
        "rescale_seconds": scheduler.rescale_s,
        "now": scheduler.now if math.isfinite(scheduler.now) else None,
        "review_due": scheduler.review_due,
        "jobs": [
            {
                "name": name,
                "steps": job.request.steps,
                "sizes": job.request.sizes,
                "deadline": job.request.deadline,
                "steps_left": job.steps_left,
                "size": job.size,
                "working_from": job.working_from,
                "first_start_pauses": job.request.first_start_pauses,
            }
            for name, job in scheduler.jobs.items()
        ],
        # The reservations keep the key that version 1 gave them.
        "itineraries": list(scheduler.reservations.items()),
        "provisional": list(scheduler.provisional.items()),
        "owed": sorted(scheduler.owed),
        "arrivals": list(scheduler.arrivals),
    }


def scheduler_from_document(document: Mapping[str, Any]) -> Scheduler:
    if document.get("version") != VERSION:
        found = document.get("version")
        raise InputError(f"this Hocket reads schedules of version {VERSION}, not {found!r}")
    scheduler = Scheduler(document["capacity"], document["rescale_seconds"])
    scheduler.now = -math.inf if document["now"] is None else document["now"]
    scheduler.review_due = document["review_due"]
    for job in document["jobs"]:
        sizes = tuple(Size(*size) for size in job["sizes"])
        scheduler.jobs[job["name"]] = Progress(
            Request(job["name"], job["steps"], sizes, job["deadline"], job["first_start_pauses"]),
            job["steps_left"],
            job["size"] and Size(*job["size"]),
            job["working_from"],
        )
    scheduler.reservations = _reservations(document["itineraries"])
    scheduler.provisional = _reservations(document.get("provisional", ()))
    scheduler.owed = frozenset(document.get("owed", ()))
    scheduler.arrivals = [
        Arrival(name, time, {gpu_type: tuple(need) for gpu_type, need in needs.items()})
        for name, time, needs in document["arrivals"]
    ]
    return scheduler


def _reservations(entries: Iterable[Any]) -> dict[str, Reservation]:
    return {
        name: tuple(Booking(start, end, Size(*size)) for start, end, size in bookings)
        for name, bookings in entries
    }
