"""The planner's one decision. It reads no clock, and leaves the state that it is given as it was.

A step is always short, because it chooses no hosts. It lists the `Placement`s that are due; the
caller works each out with `choose_hosts`, for as long as that takes, and answers with `Placed`.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from hocket.planning.cluster import shares
from hocket.planning.cluster.events import (
    Changes,
    ClockStepped,
    Event,
    Finished,
    Network,
    Placed,
    Reported,
    SharesAsked,
    SharesReleased,
    SharesRenewed,
    Submitted,
)
from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.ledger import Allocation, Ledger
from hocket.planning.cluster.placing import Placement
from hocket.planning.scheduling.jobs import Request

MARGIN = 1.05
"""Jobs are booked for this multiple of their steps, so that a small delay breaks no promise."""


def step(
    state: Ledger, event: Event | tuple[Event, ...], network: Network, now: float
) -> tuple[Ledger, Changes]:
    """The state after an event, or after several at once. With none, only time has passed."""
    events = event if isinstance(event, tuple) else (event,)
    if len(events) == 1 and (names := shares.only_renewed(state, events[0], now)) is not None:
        ledger = replace(state)  # A renewal concerns no job, so the schedule is not even copied.
        return ledger, Changes(shares=shares.renew(ledger, names, now))

    ledger, usable = state.copy(), usable_nodes(state.inventory, network)
    # News of the past comes first, so that requests are answered from what is true now.
    for each in events:
        if isinstance(each, ClockStepped):
            _shift(ledger, each.seconds)
    for each in events:
        if isinstance(each, Finished):
            ledger.end(each.job, now)
        elif isinstance(each, Reported):
            _note_progress(ledger, each, now)
    _take_stock(ledger, usable, now)
    answer = Changes()
    for each in events:
        if isinstance(each, Submitted):
            answer = Changes(offer_s=_admit(ledger, each, now))
        elif isinstance(each, SharesAsked):
            answer = Changes(shares=shares.acquire(ledger, each.needs, usable, now))
        elif isinstance(each, SharesRenewed):
            answer = Changes(shares=shares.renew(ledger, each.names, now))
        elif isinstance(each, SharesReleased):
            answer = Changes(shares=shares.release(ledger, each.names))
    _take_stock(ledger, usable, now)
    placed = [each for each in events if isinstance(each, Placed)]
    placements = tuple(_settle(ledger, placed, usable, now))

    ledger.broken_promises = frozenset(
        job
        for job in (*state.broken_promises, *state.scheduler.reservations)
        if ledger.specs.get(job) is state.specs[job] and not ledger.is_promised(job)
    )
    jobs = state.specs.keys() | ledger.specs.keys()
    moved = {job for job in jobs if _generation(state, job) != _generation(ledger, job)}
    regranted = moved | {job for job in jobs if _terms(state, job) != _terms(ledger, job)}
    return ledger, replace(
        answer, moved=frozenset(moved), regranted=frozenset(regranted), placements=placements
    )


def usable_nodes(inventory: Inventory, network: Network) -> set[str]:
    return inventory.nodes.keys() - inventory.nodes_under(network.withheld_hosts)


def _admit(ledger: Ledger, job: Submitted, now: float) -> float | None:
    """If the job gets no promise, this returns the least `within_s` that would get one."""
    sizes = tuple(configuration.size for configuration in job.spec.configurations)
    deadline = None if job.within_s is None else now + job.within_s
    # Even its first nodes may have to be vacated.
    request = Request(job.job, job.spec.steps * MARGIN, sizes, deadline, first_start_pauses=True)
    promised = ledger.scheduler.submit(request, now, job.standby)
    if job.job in ledger.scheduler.jobs:
        ledger.specs[job.job] = job.spec
    if promised or deadline is None:
        return None
    earliest = ledger.scheduler.earliest_deadline(request, now, job.standby)
    return earliest and earliest - now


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
    if not steps_left <= job.steps_left <= steps_left * MARGIN:
        scheduler.report(name, job.request.steps - steps_left * MARGIN, now)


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


def _take_stock(ledger: Ledger, usable: Collection[str], now: float) -> None:
    """End the shares and allocations that cannot go on, and tell the scheduler its nodes."""
    shares.end_lapsed(ledger, usable, now)
    pool_of, node_of = ledger.schedulable(usable), ledger.inventory.node_of
    broken = [
        name
        for name, held in ledger.allocations.items()
        if held.free_by is None
        and any(pool_of.get(node_of.get(host, "")) != held.size.gpu_type for host in held.hosts)
    ]
    for name in broken:
        _revoke(ledger, name, now)
    nodes = Counter(pool_of.values())
    pools = {*ledger.scheduler.capacity, *(pool.name for pool in ledger.inventory.pools)}
    capacity = {pool: nodes[pool] for pool in pools}
    if broken or capacity != ledger.scheduler.capacity:
        ledger.scheduler.resize(capacity, now, broken)


def _settle(
    ledger: Ledger, placed: Sequence[Placed], usable: Collection[str], now: float
) -> Iterator[Placement]:
    """Bring the allocations into line with the scheduler, and yield the jobs to be placed."""
    wanted = ledger.scheduler.allocate(now)
    for name, held in ledger.allocations.items():
        if held.free_by is None and wanted.get(name) != held.size:
            _revoke(ledger, name, now)
    ledger.allocations = {
        name: held
        for name, held in ledger.allocations.items()
        if held.free_by is None or held.free_by > now
    }
    idle = ledger.idle(usable)
    unclaimed = Counter({pool: len(nodes) for pool, nodes in idle.items()})
    due = {}
    waiting = [name for name in wanted if name not in ledger.allocations]
    for name in sorted(waiting, key=lambda name: not ledger.is_promised(name)):
        if unclaimed[wanted[name].gpu_type] >= wanted[name].gpus:
            unclaimed[wanted[name].gpu_type] -= wanted[name].gpus
            due[name] = wanted[name]
    for each in placed:
        name, configuration = each.placement.job, each.placement.configuration
        size, nodes = configuration.size, ledger.inventory.nodes_under(each.hosts)
        is_due = due.get(name) == size and configuration == ledger.specs[name].configuration_of(
            size
        )
        if is_due and nodes <= set(idle[size.gpu_type]):
            ledger.generation += 1
            ledger.allocations[name] = Allocation(due.pop(name), each.hosts, ledger.generation)
            idle[size.gpu_type] = [node for node in idle[size.gpu_type] if node not in nodes]
    choices = {pool: tuple(map(ledger.inventory.nodes.__getitem__, idle[pool])) for pool in idle}
    for name, size in due.items():
        yield Placement(name, ledger.specs[name].configuration_of(size), choices[size.gpu_type])


def _revoke(ledger: Ledger, name: str, now: float) -> None:
    free_by = now + ledger.inventory.checkpoint_s
    ledger.allocations[name] = replace(ledger.allocations[name], free_by=free_by)


def _generation(ledger: Ledger, name: str) -> int | None:
    """This is 0 for a job that waits, and None for one that the ledger does not hold."""
    if name in ledger.allocations:
        return ledger.allocations[name].generation
    return 0 if name in ledger.specs else None


def _terms(ledger: Ledger, name: str) -> object:
    job = ledger.scheduler.jobs.get(name)
    return ledger.allocations.get(name), ledger.is_promised(name), job and job.request.deadline
