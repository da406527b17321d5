"""What a job's figures do not show."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from hocket.routing.flows import job_flows
from hocket.routing.loss import RESENT_PACKETS
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Plan
from hocket.routing.router import plan_notes
from hocket.routing.table import table_of
from hocket.simulation.disturbances import left_out
from hocket.simulation.faults import LinkFault
from hocket.simulation.result import JobResult
from hocket.simulation.scenario import Scenario

_OVER_TCP = "runs NCCL over TCP, but its flows and times are those that RDMA would give"

_WAYS = {
    "observe": "Under observe, the switches hash every connection, and no traffic is moved.",
    "hosts": "Under hosts, only jobs that choose their source ports are steered, and over "
    "unnumbered parallel cables only as far as the next switch. Open connections move only if "
    "they are mlx5 queue pairs or Agent.connect's, so a job on Gloo or TCP keeps its first paths.",
    "bgp": "Under bgp, a host route moves all that one switch sends to one NIC, so a pair's "
    "connections go together. Parallel cables are hashed, and so is all that has no route.",
    "hybrid": "Under hybrid, each connection that is steered by itself takes rules of its own, "
    "and pairs stay whole once the budget binds.",
}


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


def assumptions(scenario: Scenario, options: RoutingOptions | None, is_queued: bool) -> list[str]:
    """What a prediction takes for granted about the way of forwarding, and about faulty links."""
    faults = [fault for fault in scenario.faults if isinstance(fault, LinkFault)]
    found = [_WAYS[options.forwarding]] if options and options.forwarding in _WAYS else []
    if any(0 < fault.loss < 1 for fault in faults):
        found.append(
            f"Each lost packet costs {RESENT_PACKETS} sent again, as in RoCE's go-back-N. "
            "TCP, and NICs that resend selectively, lose less."
        )
    if not (faults and options) or options.carried_out.policy == "ecmp":
        return found
    found.append("The router learns of each fault at once, where a real one takes seconds.")
    if not any(fault.rate_bps or fault.loss for fault in faults):
        return found
    if is_queued:
        return [*found, "It plans for what is left of a faulty link, and hashed flows stay on it."]
    if not options.heal:
        return [*found, "Nothing is healed, so traffic stays on lossy links and black holes."]
    who = "steered connections leave" if options.forwarding == "hosts" else "traffic leaves"
    return [
        *found,
        f"Within healing's limits, {who} a black hole, and a slow or lossy link where the jobs "
        "gain by that. The router plans for what is left of the others.",
    ]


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
