"""Giving up on a job that a fault has stopped for good, so that a run ends."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from hocket.controller.tasks import sleep_until
from hocket.emulation.errors import LabError
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.workloads.streams import PATIENCE_S
from hocket.emulation.workloads.worker import Worker
from hocket.planning.job_spec import JobSpec
from hocket.simulation.faults import Fault, LinkFault, RankFault

_ITERATIONS_OF_PATIENCE = 5
_HOLDING_KINDS = ("hang", "mismatch", "job_stalled", "job_cut_off")


async def give_up_on(
    entry: JobSpec, worker: Worker | None, faults: Sequence[Fault], daemon: Daemon, origin: float
) -> None:
    """Raise once the job has stood still for long, under a fault that will never end."""
    name, lasting = entry.job.name, [fault for fault in faults if _can_stop(fault, entry)]
    first_s = min((fault.at_s for fault in lasting), default=math.inf)
    await sleep_until(origin + max(first_s, entry.start_s))
    frozen_s = [f.at_s for f in lasting if isinstance(f, RankFault) and f.failure == "freeze"]
    frozen_at, moved_at = origin + min(frozen_s, default=math.inf), time.monotonic()
    while True:
        await asyncio.sleep(1)
        with suppress(LabError):  # The job has just ended.
            state = await asyncio.to_thread(daemon.job, name)
            if worker:
                moved_at = max([moved_at, *worker.marks[-1:]])
            elif not (state.stalled_seconds or await asyncio.to_thread(_is_held, daemon, name)):
                moved_at = max(moved_at, min(time.monotonic(), frozen_at))
            period_s = max(state.measured_seconds, state.ideal_seconds)
            if time.monotonic() - moved_at > max(PATIENCE_S, _ITERATIONS_OF_PATIENCE * period_s):
                break
    raise LabError(f"job {name!r} stands still, and is given up")


def _can_stop(fault: Fault, entry: JobSpec) -> bool:
    """A stand-in's connections time out by themselves, and a real program's take half an hour."""
    if isinstance(fault, RankFault):
        return not fault.until_s and bool(fault.failure) and fault.job == entry.job.name
    return not fault.until_s and isinstance(fault, LinkFault) and bool(entry.command)


def _is_held(daemon: Daemon, job: str) -> bool:
    """Whether a command is known to stand still, though it may have reported no iteration."""
    harms = (e for e in daemon.incidents() if job in e.jobs and not e.ended_unix_seconds)
    # A black hole stays open after traffic has left it, but is then no longer critical.
    return any(
        each.kind in _HOLDING_KINDS or (each.kind, each.severity) == ("black_hole", "critical")
        for each in harms
    )
