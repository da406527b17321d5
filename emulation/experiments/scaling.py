"""A scenario at rates that one machine can switch, with the same slowdowns.

Rates are multiplied by one factor, times by another, and bytes by both.
"""

from dataclasses import dataclass, replace

from hocket.emulation.network.shaping import MTU_BYTES
from hocket.routing.predict import ideal_seconds
from hocket.simulation.scenario import Fault, Scenario, ScenarioJob
from hocket.topology.fabric import Fabric
from hocket.traffic.profile import Collective, Compute, Exchange, Phase

TOTAL_RATE_BPS = 160e6
"""What all hosts may send at once, before calibration has its say."""
HIGHEST_RATE_BPS = 20e6

_SHORTEST_PERIOD_S = 0.5
_LONGEST_PERIOD_S = 4.0
# A phase starts and ends to within a packet or two, which this makes a few percent.
_PACKET_TIMES_A_PHASE = 50


@dataclass(frozen=True)
class Scale:
    """The lab's figures over the scenario's."""

    rate: float
    time: float


def host_rate_bps(fabric: Fabric) -> float:
    """The rate of the fastest host."""
    return max(fabric.channels[fabric.outgoing[host][0]].rate_bps for host in fabric.hosts)


def first_rate_bps(scenario: Scenario) -> float:
    """The rate to try first for the fastest host."""
    busy = {host for job in scenario.jobs for host in job.hosts}
    rate_bps = min(HIGHEST_RATE_BPS, TOTAL_RATE_BPS / len(busy))
    return min(rate_bps, host_rate_bps(scenario.fabric)) if _has_commands(scenario) else rate_bps


def choose_scale(scenario: Scenario, rate_bps: float) -> Scale:
    """Iterations as short as can be timed well when the fastest host runs at `rate_bps`."""
    rate = rate_bps / host_rate_bps(scenario.fabric)
    if _has_commands(scenario):
        return Scale(rate, 1.0)
    packet_s = MTU_BYTES * 8 / rate_bps
    periods_s = [ideal_seconds(scenario.fabric, job) for job in scenario.jobs]
    stretches = []
    for job, period_s in zip(scenario.jobs, periods_s, strict=True):
        sends = sum(not isinstance(phase, Compute) for phase in job.profile.phases)
        wanted_s = max(_SHORTEST_PERIOD_S, sends * _PACKET_TIMES_A_PHASE * packet_s)
        stretches.append(wanted_s / period_s)
    return Scale(rate, min(max(stretches), _LONGEST_PERIOD_S / max(periods_s)))


def scaled(scenario: Scenario, scale: Scale) -> Scenario:
    links = enumerate(scenario.fabric.links)
    return Scenario(
        scenario.fabric.with_rates({index: link.rate_bps * scale.rate for index, link in links}),
        tuple(_scaled_entry(entry, scale) for entry in scenario.entries),
        tuple(_scaled_fault(fault, scale) for fault in scenario.faults),
    )


def _has_commands(scenario: Scenario) -> bool:
    """A real program's time and bytes cannot be scaled."""
    return any(entry.command for entry in scenario.entries)


def _scaled_entry(entry: ScenarioJob, scale: Scale) -> ScenarioJob:
    if entry.command:
        return entry
    profile = entry.job.profile
    phases = tuple(_scaled_phase(phase, scale) for phase in profile.phases)
    job = replace(entry.job, profile=replace(profile, phases=phases))
    return replace(entry, job=job, start_s=entry.start_s * scale.time)


def _scaled_phase(phase: Phase, scale: Scale) -> Phase:
    size = scale.rate * scale.time
    if isinstance(phase, Collective):
        return replace(phase, size_bytes=phase.size_bytes * size)
    if isinstance(phase, Exchange):
        return replace(phase, flows=tuple((a, b, sent * size) for a, b, sent in phase.flows))
    return Compute(phase.seconds * scale.time)


def _scaled_fault(fault: Fault, scale: Scale) -> Fault:
    return Fault(
        fault.at_s * scale.time,
        fault.links,
        fault.until_s and fault.until_s * scale.time,
        fault.rate_bps and fault.rate_bps * scale.rate,
    )
