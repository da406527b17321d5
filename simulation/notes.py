"""What a job's figures do not show."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from hocket.routing.flows import job_flows
from hocket.routing.plan import Plan
from hocket.routing.router import plan_notes
from hocket.routing.table import table_of
from hocket.simulation.disturbances import left_out
from hocket.simulation.result import JobResult
from hocket.simulation.scenario import Scenario

_OVER_TCP = "runs NCCL over TCP, but its flows and times are those that RDMA would give"


def notes_of(
    scenario: Scenario,
    plans: Iterable[Plan],
    jobs: Sequence[JobResult],
    pinned: Plan | None,
    plays_iterations: bool = True,
) -> dict[str, str]:
    """Each job's notes from the scenario, from the plans of a run and from the run itself."""
    notes = [(entry.job.name, note) for entry in scenario.entries for note in entry.notes]
    routed = (plan for plan in plans if table_of(plan) is not None)
    notes += [item for plan in routed for item in routing_notes(plan).items()]
    noted = {job for job, note in notes if _OVER_TCP in note}
    notes += [
        (job.name, f"it {_OVER_TCP}")
        for job in scenario.jobs
        if job.profile.nccl.uses_tcp and job.name not in noted
    ]
    notes += _left_to_hashing(scenario, pinned) if pinned else ()
    notes += _shared_hosts(scenario, jobs)
    notes += left_out(scenario, plays_iterations)
    by_job = defaultdict(list)
    for name, note in dict.fromkeys(notes):
        by_job[name].append(note)
    return {name: "; ".join(each) for name, each in by_job.items()}


def routing_notes(plan: Plan) -> dict[str, str]:
    """The plan's notes without the jobs' names, which a report puts before each."""
    return {job: note.replace(f"job {job!r}", "it", 1) for job, note in plan_notes(plan).items()}


def _left_to_hashing(scenario: Scenario, pinned: Plan) -> Iterator[tuple[str, str]]:
    for job in scenario.jobs:
        if count := len(job_flows(scenario.fabric, job).keys() - pinned.routes.keys()):
            yield job.name, f"the plan leaves {count:,} of its pairs to hashing"


def _shared_hosts(scenario: Scenario, jobs: Sequence[JobResult]) -> Iterator[tuple[str, str]]:
    """A note for each job that starts on hosts which an earlier job still holds."""
    finished_s = {job.name: job.finished_s or math.inf for job in jobs}
    holders: dict[str, tuple[float, str]] = {}
    for entry in sorted(scenario.entries, key=lambda entry: entry.start_s):
        name, hosts = entry.job.name, dict.fromkeys(entry.job.hosts)
        held = [host for host in hosts if host in holders and holders[host][0] > entry.start_s]
        if held and not entry.waits:
            holder = holders[held[0]][1]
            others = f", and shares {len(held)} of its hosts in all" * (len(held) > 1)
            yield name, f"it starts while job {holder!r} still holds {held[0]}{others}"
        claim = finished_s.get(name, math.inf), name
        holders |= {host: max(claim, holders.get(host, claim)) for host in hosts}
