"""Tenants and slow ranks in the fluid model, and the faults that it leaves out."""

from collections.abc import Iterable, Iterator
from copy import copy

import numpy as np

from hocket.planning.job_spec import JobSpec
from hocket.routing.fluid.workload import Workload
from hocket.routing.predict import ideal_seconds
from hocket.simulation.faults import Fault, RankFault, Tenant, holds
from hocket.simulation.scenario import Scenario
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile, unrolled

# A tenant stops only between two of its sends, so they are short beside the jobs' iterations.
_SENDS_AN_ITERATION = 4


def tenants_of(scenario: Scenario) -> list[tuple[JobSpec, Tenant]]:
    """Each tenant as a job that sends without a pause. No job can have its unprintable name."""
    tenants = [fault for fault in scenario.faults if isinstance(fault, Tenant)]
    periods_s = (ideal_seconds(scenario.fabric, job) for job in scenario.jobs if tenants)
    send_s = min(filter(None, periods_s), default=0.0) / _SENDS_AN_ITERATION
    found = []
    for number, tenant in enumerate(tenants if send_s else ()):
        send = Collective("send", tenant.rate_bps * send_s / 8, min_seconds=send_s)
        hosts, profile = (tenant.src, tenant.dst), Profile(2, (send,), jitter=0.0)
        job = Job(f"\0tenant {number}", hosts, profile, None, "address", False, 1)
        found.append((JobSpec(job, tenant.at_s), tenant))
    return found


def with_slow_ranks(workload: Workload, faults: Iterable[Fault], now_s: float) -> Workload:
    """A job's first compute waits for its slowest rank, and pauses are spread over iterations."""
    late_s: dict[str, dict[int, float]] = {}
    for fault in faults:
        if isinstance(fault, RankFault) and fault.slow_s and holds(fault, now_s):
            ranks = late_s.setdefault(fault.job, {})
            ranks[fault.rank] = ranks.get(fault.rank, 0.0) + fault.slow_s / fault.every
    if not late_s:
        return workload
    program = workload.program
    compute_s = program.compute_s.copy()
    for name, ranks in late_s.items():
        stages = np.flatnonzero(program.job == workload.names.index(name))
        computing = stages[program.compute_s[stages] > 0]
        compute_s[computing[:1]] += max(ranks.values())
    slowed = copy(workload)
    slowed.program = program._replace(compute_s=compute_s)
    return slowed


def left_out(scenario: Scenario, plays_iterations: bool) -> Iterator[tuple[str, str]]:
    """A note for each job that a fault could harm, where the simulation does not show it.

    Without `plays_iterations`, jobs keep a mean pace from one event to the next.
    """
    everyone = [job.name for job in scenario.jobs]
    sends_only = {job.name for job in scenario.jobs if not _computes(job)}
    for fault in scenario.faults:
        names, what = everyone, None
        if isinstance(fault, RankFault):
            names = [fault.job]
            if fault.failure or not plays_iterations or fault.job in sends_only:
                what = f"that rank {fault.rank} {fault.effect}"
        elif isinstance(fault, Tenant):
            what = None if plays_iterations else "tenants"
        elif fault.is_black_hole and not plays_iterations:
            what = "that switches keep sending into a black hole, which is taken as a cut"
        if what:
            yield from ((name, f"the simulation leaves out {what}") for name in names)


def _computes(job: Job) -> bool:
    return any(isinstance(phase, Compute) for phase, _ in unrolled(job.profile.phases))
