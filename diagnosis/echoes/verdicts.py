"""The incidents that the echoes' findings make."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from hocket.diagnosis.echoes.rounds import Fault
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.links import JobsOn
from hocket.formats.units import format_rate
from hocket.topology.fabric import Fabric, link_of
from hocket.topology.readers.survey import some_of

_NICS_NAMED = 8
_LINKS_LISTED = 16


def incident_of(
    fabric: Fabric, fault: Fault, jobs_on: JobsOn, senders: Mapping[str, float]
) -> Incident:
    """Where several links fit, the incident lists them and names none as its `link`."""
    jobs = {job for link in fault.links[:_LINKS_LISTED] for job in jobs_on(link)}
    summary = f"link {fabric.link_label(fault.links[0])} {fault.evidence}"
    incident = Incident.of_link(fault.kind, fabric, fault.links[0], summary, jobs)
    if senders:
        rates = (f"{h} sends {format_rate(float(f'{bps:.2g}'))}" for h, bps in senders.items())
        summary = f"{summary}, while {' and '.join(rates)} outside any job"
        return replace(incident, summary=summary, hosts=tuple(senders))
    if len(fault.links) == 1:
        return incident
    labels = [fabric.link_label(link) for link in fault.links[:_LINKS_LISTED]]
    labels += [f"{more:,} more"] if (more := len(fault.links) - len(labels)) else []
    summary = f"one of {len(fault.links)} links {fault.evidence}. It may be {' or '.join(labels)}"
    component = f"{incident.component} or another"
    return Incident(fault.kind, component, summary, jobs=incident.jobs)


def blocked_nics(fabric: Fabric, hosts: Sequence[str], jobs_on: JobsOn) -> Iterator[Incident]:
    cause = "a firewall drops the nodes' UDP ports, or the link passes nothing"
    if len(hosts) > _NICS_NAMED:
        summary = f"no echo has ever passed to or from {some_of(list(hosts))}: {cause}"
        yield Incident("echoes_blocked", "fabric", summary)
        return
    for host in hosts:
        link = link_of(fabric.outgoing[host][0])
        summary = f"no echo has ever passed to or from {host}: {cause}"
        yield Incident.of_link("echoes_blocked", fabric, link, summary, jobs_on(link))


def worth_telling(faults: Sequence[Fault], failed: Collection[int]) -> list[Fault]:
    """A link that has failed outright, or is slow, also loses packets. That is no second fault."""
    slow = {each.links for each in faults if each.kind == "slow_link"}
    return [
        each
        for each in faults
        if not any(link in failed for link in each.links)
        and not (each.kind == "lossy_link" and each.links in slow)
    ]
