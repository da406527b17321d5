"""Getting launched jobs started on nodes that a reservation will take later.

Slurm starts no job whose time limit reaches into a reservation, however far off that is. A launcher
starts its job again at a time limit, so a shorter limit costs it only one restart.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from hocket.formats.errors import InputError
from hocket.formats.hostlists import expand
from hocket.integrations.slurm import commands
from hocket.integrations.slurm.commands import Job, Reservation, SlurmError
from hocket.proto.names import GRANTED

ATTEMPTS_A_ROUND = 8

log = logging.getLogger(__name__)


def fit_before_reservations(jobs: Sequence[Job], reservations: Sequence[Reservation]) -> None:
    now = time.time()
    coming = [each for each in reservations if each.start_unix_s > now]
    waiting = (job for job in jobs if coming and job.is_pending and job.comment == GRANTED)
    limits = ((job, minutes) for job in waiting if (minutes := _shorter_limit(job, coming, now)))
    for job, minutes in islice(limits, ATTEMPTS_A_ROUND):
        with suppress(SlurmError):  # It has just ended, or else the next round tries again.
            commands.update(job.id, TimeLimit=str(minutes))
            log.info(
                "job %s is limited to %d minutes, to end before a reservation", job.id, minutes
            )


def _shorter_limit(job: Job, coming: Sequence[Reservation], now: float) -> int:
    """In minutes, of which one is kept for the job to start in. It is 0 where none would help."""
    try:
        nodes = expand(job.required)
    except InputError:
        return 0
    starts = [each.start_unix_s for each in coming if not each.nodes.isdisjoint(nodes)]
    if not starts or now + job.time_limit_s < min(starts):
        return 0
    return max(int((min(starts) - now) // 60) - 1, 0)
