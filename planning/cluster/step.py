"""The planner's one decision. It reads no clock, and leaves the state that it is given as it was.

A step is always short, because it chooses no hosts. It lists the `Placement`s that are due; the
caller works each out with `choose_hosts`, for as long as that takes, and answers with `Placed`.
Step rates are worked out by the caller too, with `rates`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from hocket.planning.cluster import shares
from hocket.planning.cluster.events import (
    Changes,
    ClockStepped,
    Event,
    Finished,
    Placed,
    Rated,
    Reported,
    SharesAsked,
    SharesReleased,
    SharesRenewed,
    Submitted,
)
from hocket.planning.cluster.inventory_sync import sync_inventory
from hocket.planning.cluster.islands import Network, usable_nodes
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.reconcile import reconcile
from hocket.planning.cluster.speeds import pace_of, with_pace
from hocket.planning.cluster.stock import Stock
from hocket.planning.scheduling.jobs import Request, Size

_LEAST_CHANGE = 0.05
"""A rate is booked anew only if it has changed by this much, since predictions are noisy."""


def step(
    state: Ledger, event: Event | tuple[Event, ...], network: Network, now: float
) -> tuple[Ledger, Changes]:
    """The state after an event, or after several at once. With none, only time has passed."""
    events = event if isinstance(event, tuple) else (event,)
    if len(events) == 1 and (names := shares.only_renewed(state, events[0], now)) is not None:
        ledger = replace(state)  # A renewal concerns no job, so the schedule is not even copied.
        return ledger, Changes(shares=shares.renew(ledger, names, now))

    usable = usable_nodes(state.inventory, network)
    placed = [each for each in events if isinstance(each, Placed)]
    # Placements alone change no schedule, so the scheduler is neither copied nor asked again.
    is_current = 0 < len(placed) == len(events) and state.is_current(usable, now)
    ledger = replace(state, allocations=dict(state.allocations)) if is_current else state.copy()
    # News of the past comes first, so that requests are answered from what is true now.
    for each in events:
        if isinstance(each, ClockStepped):
            _shift(ledger, each.seconds)
    for each in events:
        if isinstance(each, Finished):
            ledger.end(each.job, now)
        elif isinstance(each, Reported):
            _note_progress(ledger, each, now)
    rerated = [each.job for each in events if isinstance(each, Rated) and _rerate(ledger, each)]
    rerated += [each.job for each in events if isinstance(each, Reported) and _repace(ledger, each)]
    stock = sync_inventory(ledger, usable, now, dict.fromkeys(rerated))
    answer = Changes()
    for each in events:
        if isinstance(each, Submitted):
            answer = Changes(offer_s=_admit(ledger, each, stock, now))
        elif isinstance(each, SharesAsked):
            answer = Changes(shares=shares.acquire(ledger, each, usable, now))
        elif isinstance(each, SharesRenewed):
            answer = Changes(shares=shares.renew(ledger, each.names, now))
        elif isinstance(each, SharesReleased):
            answer = Changes(shares=shares.release(ledger, each.names))
    stock = sync_inventory(ledger, usable, now)
    placements = reconcile(ledger, placed, stock, now, is_current)

    unpromised = state.broken_promises.union(state.scheduler.reservations)
    ledger.broken_promises = frozenset(
        job
        for job in unpromised.difference(ledger.scheduler.reservations)
        if ledger.specs.get(job) is state.specs[job]
    )
    touched = _replaced(state.specs, ledger.specs)
    touched |= _replaced(state.allocations, ledger.allocations)
    moved = frozenset(job for job in touched if _generation(state, job) != _generation(ledger, job))
    regranted = touched | (state.scheduler.reservations.keys() ^ ledger.scheduler.reservations)
    if any(isinstance(each, ClockStepped) for each in events):
        regranted |= ledger.specs.keys()
    return ledger, replace(answer, moved=moved, regranted=regranted, placements=placements)


def changed_rates(ledger: Ledger, rated: Rated) -> list[Size]:
    """The event's sizes whose rates have changed enough to be booked again."""
    if ledger.specs.get(rated.job) is not rated.spec:
        return []
    return [
        size
        for size in rated.sizes
        if not math.isclose(
            size.steps_per_s, ledger.rate_of(rated.job, size), rel_tol=_LEAST_CHANGE
        )
    ]


def _admit(ledger: Ledger, job: Submitted, stock: Stock, now: float) -> float | None:
    """If the job gets no promise, this returns the least `within_s` that would get one."""
    inventory, rated = ledger.inventory, _with_rates(job.spec.sizes, job.tried)
    sizes = stock.sizes_for(job.spec, rated)
    deadline = None if job.within_s is None else now + job.within_s
    steps, pauses = job.spec.steps * inventory.margin, inventory.first_start_pauses
    request, standby = Request(job.job, steps, sizes, deadline, pauses), job.standby
    if job.refuse_hopeless and job.within_s is not None:
        working_s = job.within_s - pauses * inventory.rescale_s
        standby &= any(size.steps_per_s * working_s >= job.spec.steps for size in sizes)
    promised = ledger.scheduler.submit(request, now, standby)
    if job.job in ledger.scheduler.jobs:
        ledger.specs[job.job], ledger.sizes[job.job] = job.spec, rated
    if promised or deadline is None or not job.wants_offer:
        return None
    earliest = ledger.scheduler.earliest_deadline(request, now, standby)
    return earliest and earliest - now


def _rerate(ledger: Ledger, rated: Rated) -> bool:
    if changed := changed_rates(ledger, rated):
        ledger.sizes[rated.job] = _with_rates(ledger.sizes[rated.job], changed)
    return bool(changed)


def _repace(ledger: Ledger, report: Reported) -> bool:
    """A job that is faster than predicted ends early, but is promised nothing on that account."""
    name, held = report.job, ledger.allocations.get(report.job)
    if not (report.steps_per_s and held and held.generation == report.generation):
        return False
    if held.free_by is not None or not (predicted := ledger.rate_of(name, held.size)):
        return False
    share, paces = report.steps_per_s / predicted, ledger.paces.get(name, ())
    share = 1.0 if share > 1 - _LEAST_CHANGE else share
    if math.isclose(share, pace_of(paces, held.size), rel_tol=_LEAST_CHANGE):
        return False
    ledger.paces[name] = with_pace(paces, held.size, share)
    return True


def _with_rates(sizes: Iterable[Size], rated: Iterable[Size]) -> tuple[Size, ...]:
    new = {size[:2]: size for size in rated}
    return tuple(new.get(size[:2], size) for size in sizes)


def _note_progress(ledger: Ledger, report: Reported, now: float) -> None:
    name, scheduler = report.job, ledger.scheduler
    if name not in ledger.allocations or _generation(ledger, name) != report.generation:
        return
    job, steps_left = scheduler.jobs[name], ledger.specs[name].steps - report.steps_done
    if steps_left <= 0:
        ledger.end(name, now)
        return
    ledger.steps_done[name] = report.steps_done
    if report.released and ledger.allocations.pop(name).free_by is None:
        scheduler.resize(scheduler.capacity, now, interrupted=[name])
    job.advance(now)
    booked = steps_left * ledger.inventory.margin
    if not steps_left <= job.steps_left <= booked:
        scheduler.report(name, job.request.steps - booked, now)


def _shift(ledger: Ledger, seconds: float) -> None:
    """Deadlines and leases were asked for as lengths of time, so they move with the clock."""
    ledger.scheduler.shift(seconds)
    for name, allocation in ledger.allocations.items():
        if allocation.free_by is not None:
            ledger.allocations[name] = replace(allocation, free_by=allocation.free_by + seconds)
    ledger.shares = {
        name: replace(share, expires_at=share.expires_at + seconds)
        for name, share in ledger.shares.items()
    }


def _generation(ledger: Ledger, name: str) -> int | None:
    """A job that waits has generation 0, and one that the ledger does not hold has none."""
    if name in ledger.allocations:
        return ledger.allocations[name].generation
    return 0 if name in ledger.specs else None


def _replaced(before: Mapping[str, object], after: Mapping[str, object]) -> frozenset[str]:
    """The keys that came, went or have another value."""
    changed = (
        key for key, new in after.items() if (old := before.get(key)) is not new and old != new
    )
    return frozenset(changed).union(before.keys() - after.keys())
