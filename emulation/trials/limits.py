"""The scenarios that the lab can run."""

from hocket.emulation.network.limits import check_fabric, check_size
from hocket.emulation.trials.queueing import with_sample_hosts
from hocket.emulation.trials.scaling import LONGEST_PERIOD_S, first_rate_bps, fit
from hocket.emulation.trials.trial import last_event_s
from hocket.emulation.trials.ways import switching_for
from hocket.emulation.workloads.worker import cycle_of, fewest_connections
from hocket.formats.errors import InputError
from hocket.routing.flows import job_flows
from hocket.routing.predict import ideal_seconds
from hocket.simulation.faults import RankFault
from hocket.simulation.scenario import Scenario
from hocket.topology.paths import Paths

MAX_RANKS = 256
MAX_FLOWS = 450
"""Without routers, each costs two entries in the neighbour table that all namespaces share."""
MAX_CONNECTIONS = 2000
"""One thread serves them all, and would otherwise take longer over a phase than the links do."""
MAX_SECONDS = 7200

_INSTEAD = "use `hocket simulate` for this one"


def check_scenario(scenario: Scenario, forwarding: str = "openflow") -> None:
    """Raise `InputError`, with the cause, for a scenario that the lab cannot measure."""
    scenario = with_sample_hosts(scenario)
    fabric, switching = scenario.fabric, switching_for(forwarding)
    (check_size if switching.routes else check_fabric)(fabric)
    if fabric.is_routed and not switching.routes:
        raise InputError(
            "the fabric is routed, and OpenFlow switches are not routers; "
            "use `hocket emulate` with --forwarding observe, hosts, bgp or hybrid"
        )
    _check_count(sum(len(job.hosts) for job in scenario.jobs), MAX_RANKS, "ranks")
    queueing = {entry.job.name for entry in scenario.entries if entry.queues}
    for fault in scenario.faults:
        if isinstance(fault, RankFault) and fault.job in queueing:
            raise InputError(f"job {fault.job!r} has a faulty rank, so the lab needs its `hosts`")
    paths, flows, connections = Paths(fabric), 0, 0
    for job in (entry.job for entry in scenario.entries if not entry.command):
        if not ideal_seconds(fabric, job):
            raise InputError(f"job {job.name!r} takes no time: give it compute, or traffic")
        own = job_flows(fabric, job)
        for _, src, dst in own:
            if not paths.connected(src, dst):
                raise InputError(f"job {job.name!r}: no path leads from {src!r} to {dst!r}")
        flows += len(own)
        connections += len(own) * fewest_connections(job)
    if not switching.routes:
        _check_count(flows, MAX_FLOWS, "flows")
    _check_count(connections, MAX_CONNECTIONS, "connections")
    fitted = fit(scenario, first_rate_bps(scenario, switching.speed))
    if fitted.too_fine:
        raise InputError(
            f"{fitted.too_fine[0]}, since no job's may exceed {LONGEST_PERIOD_S:g} s and a "
            "command's time is not scaled. Write phases that recur with `repeat`, so that they "
            f"can be merged, use fewer NICs or jobs of more alike periods, or {_INSTEAD}"
        )
    _check_duration(fitted.scenario)


def _check_count(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {things}, and the lab runs at most {limit:,}; {_INSTEAD}")


def _check_duration(scaled: Scenario) -> None:
    ends_s = (
        each.start_s
        + (each.iterations or cycle_of(each.job)) * ideal_seconds(scaled.fabric, each.job)
        for each in scaled.entries
        if not each.command
    )
    # Jobs that take turns cannot all be done before their GPU time is.
    gpu_s = sum(
        (each.iterations or 0) * ideal_seconds(scaled.fabric, each.job) * len(each.job.hosts)
        for each in scaled.entries
        if each.queues
    )
    gpus = sum(server.gpus for server in scaled.fabric.servers.values())
    seconds = max([last_event_s(scaled), gpu_s / max(gpus, 1), *ends_s])
    if seconds > MAX_SECONDS:
        raise InputError(
            f"its starts, iterations and faults would take {seconds / 3600:,.1f} hours in the lab, "
            f"and the limit is {MAX_SECONDS / 3600:g}; shorten them, or {_INSTEAD}"
        )
