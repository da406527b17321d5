"""How finely a job's traffic can be steered, and whether it is too fine to pin at all."""

from collections import Counter
from collections.abc import Iterable, Sequence

from hocket.topology.fabric import Fabric, Host
from hocket.traffic.job import MAX_CONNECTIONS, Job
from hocket.traffic.profile import Collective, Exchange, occurrences


def queue_pairs(job: Job, max_paths: int | None) -> int:
    """The connections between two of a job's hosts. Switches hash each one by itself."""
    return job.connections or max_paths or 1


def steerable_parts(job: Job, max_paths: int | None) -> int | None:
    """The equal parts in which a plan may split a pair, or None if the router may choose."""
    if (max_paths or job.connections or 1) == 1 or job.steering == "address":
        return 1
    if job.steering == "ports":
        return job.connections
    # A few connections from unknown ports fall unevenly into the ranges, so they stay together.
    return MAX_CONNECTIONS if (job.connections or MAX_CONNECTIONS) >= MAX_CONNECTIONS else 1


def paths_allowed(job: Job, max_paths: int | None) -> int:
    """The most paths that a plan may give one of the job's pairs."""
    return max_paths or min(steerable_parts(job, None) or 1, MAX_CONNECTIONS)


def chooses_ports(job: Job, max_paths: int | None) -> bool:
    """Whether the job is steered by its source ports, which takes the shim or `Agent.connect`."""
    return job.steering == "ports" and paths_allowed(job, max_paths) > 1


def shim_note(jobs: Iterable[Job], max_paths: int | None) -> str | None:
    """What a plan that splits these jobs takes for granted."""
    names = list({job.name for job in jobs if chooses_ports(job, max_paths)})
    if not names:
        return None
    who = f"job {names[0]!r} runs" if len(names) == 1 else f"{len(names):,} jobs run"
    return f"Splitting assumes that {who} with the shim (`hocket run --steering ports`)."


def too_fine(fabric: Fabric, job: Job, max_pairs: int) -> bool:
    """Whether one phase of a placed job joins more than `max_pairs` pairs of hosts.

    No flow is built, so this costs next to nothing even where there are millions.
    """
    if len(job.hosts) ** 2 <= max_pairs:
        return False
    keeps_to_rails = job.profile.keeps_to_rails
    for phase, _, _ in occurrences(job.profile.phases):
        if isinstance(phase, Exchange) and len(phase.flows) > max_pairs:
            return True
        if isinstance(phase, Collective) and phase.kind == "all_to_all":
            groups = phase.groups or [range(len(job.hosts))]
            if sum(len(group) ** 2 for group in groups) <= max_pairs:
                continue
            members = ([fabric.hosts[job.hosts[rank]] for rank in group] for group in groups)
            if sum(_all_to_all_pairs(each, keeps_to_rails) for each in members) > max_pairs:
                return True
    return False


def _all_to_all_pairs(hosts: Sequence[Host], keeps_to_rails: bool) -> int:
    nics = Counter(host.server for host in set(hosts))
    total = sum(nics.values())
    if keeps_to_rails:
        return total * (len(nics) - 1)
    return total**2 - sum(count**2 for count in nics.values())
