"""A scenario at rates that one machine can switch, with the same slowdowns.

Rates are multiplied by one factor, times by another, and bytes by both.
"""

from dataclasses import dataclass, replace

from hocket.emulation.network.shaping import MTU_BYTES
from hocket.emulation.trials.coarsening import coarsened, scaled_phase, sends_of
from hocket.planning.job_spec import JobSpec
from hocket.routing.flows import job_flows
from hocket.routing.predict import ideal_seconds
from hocket.simulation.faults import Fault, LinkFault, RankFault, Tenant, times_of
from hocket.simulation.scenario import Scenario
from hocket.topology.fabric import Fabric, link_of

TOTAL_RATE_BPS = 160e6
"""What all hosts may send at once through Open vSwitch, before calibration has its say."""
HIGHEST_RATE_BPS = 20e6
LONGEST_PERIOD_S = 30.0
"""No iteration is stretched further than this."""

_SHORTEST_PERIOD_S = 0.5
_COMFORTABLE_PERIOD_S = 4.0
_LONGEST_FAULTS_S = 600.0
# A phase starts and ends to within a packet or two. The first of these counts of packet times for
# each phase makes that a few percent of an iteration, and the second keeps it under ten.
_PACKET_TIMES_WANTED = 50
_PACKET_TIMES_NEEDED = 20


@dataclass(frozen=True)
class Scale:
    """The lab's rates and times, over the scenario's."""

    rate: float
    time: float


@dataclass(frozen=True)
class Fit:
    """A scenario as the lab runs it.

    `merged` names the jobs whose blocks were coarsened. `too_fine` explains, for each job whose
    phases are still too short to be timed, why they are.
    """

    scenario: Scenario
    scale: Scale
    merged: tuple[str, ...]
    too_fine: tuple[str, ...]


def host_rate_bps(fabric: Fabric) -> float:
    """The rate of the fastest host, not counting storage."""
    return max(map(fabric.rate_of, fabric.hosts.keys() - set(fabric.storage)))


def busy_hosts(scenario: Scenario) -> list[str]:
    """The NICs that hold a rank, and the others that a job sends from."""
    if any(entry.queues for entry in scenario.entries):
        return [nic for server in scenario.fabric.servers.values() for nic in server.nics]
    senders = (flow.src for job in scenario.jobs for flow in job_flows(scenario.fabric, job))
    return list(dict.fromkeys([*(host for job in scenario.jobs for host in job.hosts), *senders]))


def first_rate_bps(scenario: Scenario, speed: float = 1.0) -> float:
    """The rate to try first for the fastest host, on switches of this `speed`."""
    rate_bps = speed * min(HIGHEST_RATE_BPS, TOTAL_RATE_BPS / len(busy_hosts(scenario)))
    return min(rate_bps, host_rate_bps(scenario.fabric)) if _has_commands(scenario) else rate_bps


def fit(scenario: Scenario, rate_bps: float) -> Fit:
    """Make iterations as short as can be timed well when the fastest host runs at `rate_bps`."""
    fabric = scenario.fabric
    rate = rate_bps / host_rate_bps(fabric)
    ports = (out for job in scenario.jobs for host in job.hosts for out in fabric.outgoing[host])
    packet_s = MTU_BYTES * 8 / (rate * max(fabric.links[link_of(out)].rate_bps for out in ports))
    stand_ins = [entry for entry in scenario.entries if not entry.command]
    ideal_s = {entry.job.name: ideal_seconds(fabric, entry.job) for entry in stand_ins}
    comfortable, most = (
        1.0 if _has_commands(scenario) else period_s / max(ideal_s.values())
        for period_s in (_COMFORTABLE_PERIOD_S, LONGEST_PERIOD_S)
    )
    coarse = {
        entry.job.name: coarsened(
            fabric, entry, ideal_s[entry.job.name] * comfortable / packet_s / _PACKET_TIMES_WANTED
        )
        for entry in stand_ins
    }
    sends = {name: sends_of(fabric, entry.job) for name, entry in coarse.items()}

    def stretch(name: str, packet_times: float, at_least_s: float = 0.0) -> float:
        return max(at_least_s, sends[name] * packet_times * packet_s) / ideal_s[name]

    needed = {name: stretch(name, _PACKET_TIMES_NEEDED) for name in coarse}
    time = 1.0
    if not _has_commands(scenario):
        wanted = max(stretch(name, _PACKET_TIMES_WANTED, _SHORTEST_PERIOD_S) for name in coarse)
        if scenario.faults:
            # The controller's clock is the real one, so a fault must not pass faster than it says.
            wanted = max(
                wanted, _LONGEST_FAULTS_S / max(_LONGEST_FAULTS_S, *times_of(scenario.faults))
            )
        time = min(max(min(wanted, comfortable), *needed.values()), most)
    entries = tuple(coarse.get(entry.job.name, entry) for entry in scenario.entries)
    return Fit(
        scaled(replace(scenario, entries=entries), Scale(rate, time)),
        Scale(rate, time),
        merged=tuple(each.job.name for each in stand_ins if coarse[each.job.name] != each),
        too_fine=tuple(
            f"job {name!r} sends in {sends[name]:,.0f} phases, which take an iteration of "
            f"{needed[name] * ideal_s[name]:,.1f} s to time at the lab's rates, "
            f"and it can be given {time * ideal_s[name]:.3g} s"
            for name in coarse
            if needed[name] > time
        ),
    )


def scaled(scenario: Scenario, scale: Scale) -> Scenario:
    return Scenario(
        _scaled_fabric(scenario.fabric, scale.rate),
        tuple(_scaled_entry(entry, scale) for entry in scenario.entries),
        tuple(_scaled_fault(fault, scale) for fault in scenario.faults),
    )


def _has_commands(scenario: Scenario) -> bool:
    """A real program's time and bytes cannot be scaled."""
    return any(entry.command for entry in scenario.entries)


def _scaled_fabric(fabric: Fabric, rate: float) -> Fabric:
    links = tuple(replace(link, rate_bps=link.rate_bps * rate) for link in fabric.links)
    hardware = {
        server: each.model_copy(
            update={"interconnect_rate": each.interconnect_rate and each.interconnect_rate * rate}
        )
        for server, each in fabric.hardware.items()
    }
    return replace(fabric, links=links, hardware=hardware)


def _scaled_entry(entry: JobSpec, scale: Scale) -> JobSpec:
    if entry.command:
        return entry
    profile = entry.job.profile
    size = scale.rate * scale.time
    phases = tuple(scaled_phase(phase, scale.time, size) for phase in profile.phases)
    job = replace(entry.job, profile=replace(profile, phases=phases))
    deadline_s = entry.deadline_s and entry.deadline_s * scale.time
    return replace(entry, job=job, start_s=entry.start_s * scale.time, deadline_s=deadline_s)


def _scaled_fault(fault: Fault, scale: Scale) -> Fault:
    at_s, until_s = fault.at_s * scale.time, fault.until_s and fault.until_s * scale.time
    match replace(fault, at_s=at_s, until_s=until_s):
        case LinkFault(rate_bps=rate_bps, flap_s=flap_s) as timed:
            rate_bps, flap_s = rate_bps and rate_bps * scale.rate, flap_s and flap_s * scale.time
            return replace(timed, rate_bps=rate_bps, flap_s=flap_s)
        case Tenant() as tenant:
            return replace(tenant, rate_bps=tenant.rate_bps * scale.rate)
        case RankFault() as rank:
            return replace(rank, slow_s=rank.slow_s * scale.time)
