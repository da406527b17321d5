"""The documents that the page draws. Links and channels go by their numbers in the fabric."""

import time
from collections import defaultdict
from collections.abc import Collection
from heapq import nlargest, nsmallest
from itertools import islice
from typing import Any

from hocket.controller.settings import Settings, is_loopback
from hocket.controller.status.decisions import Decision, link_state
from hocket.controller.status.observer import Observer
from hocket.controller.status.path_knowledge import paths_under
from hocket.controller.tasks import gently
from hocket.controller.web.incident_views import incident_view, overview
from hocket.controller.web.watch import Watch
from hocket.diagnosis.advice import severity_of, urgency
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.links import fault_kind
from hocket.diagnosis.usage import Burst
from hocket.topology.fabric import Fabric, link_of

Document = dict[str, Any]

MOST_DECISIONS = 30
MOST_JOBS = 500
MOST_FLOWS = 64
MOST_LANES = 12
MOST_BURSTS = 64

SLOW_FROM = 1.1
"""A job whose slowdown is above this counts as slow."""


def fabric_view(fabric: Fabric, term: str) -> Document:
    return {
        "term": term,
        "switches": [
            [name, fabric.heights[name], f"{switch.dpid:016x}"]
            for name, switch in fabric.switches.items()
        ],
        "hosts": [[name, host.addresses, host.role] for name, host in fabric.hosts.items()],
        "servers": [
            _server(fabric, name) for name, nics in fabric.nics_by_server.items() if nics != [name]
        ],
        "links": [[x.a, x.a_port, x.b, x.b_port, x.rate_bps] for x in fabric.links],
        "switch_addresses": list(fabric.switch_by_address.items()),
    }


def _server(fabric: Fabric, name: str) -> Document:
    """`rails` are its NICs on the back end. A machine without GPUs has none."""
    server = fabric.servers.get(name)
    return {
        "name": name,
        "nics": fabric.nics_by_server[name],
        "rails": server.nics if server else (),
        "gpus": server.gpus if server else 0,
        "gpu_type": server.gpu_type if server else None,
    }


async def live_view(watch: Watch) -> Document:
    network, jobs = watch.network, await watch.jobs.of_all()
    fabric, settings, incidents = network.fabric, network.settings, network.incidents.open()
    slowdowns = {j.name: j.measured_s / j.ideal_s for j in jobs if j.measured_s and j.ideal_s}
    worst = sorted(jobs, key=lambda job: (not job.stalled_s, -slowdowns.get(job.name, 0)))
    echoes = network.nodes.coverage
    percents = [
        round(100 * bps / channel.rate_bps)
        if (bps := watch.load.measured_bps(index)) is not None
        else None
        async for index, channel in gently(enumerate(fabric.channels))
    ]
    return {
        "term": watch.term,
        "revision": watch.revision,
        "listening": _listening(settings),
        "policy": settings.policy,
        "paths": paths_under(settings),
        "now": time.time(),
        "forwarding": settings.forwarding,
        "observation": _observation(network.observer) if network.observer else None,
        "pending": network.rollout.pending(),
        "away": [
            name for name, switch in network.forwarding.switches().items() if not switch.connected
        ],
        "unseen": sorted(network.links.unseen),
        "drained_hosts": sorted(network.drains.hosts),
        "drained_switches": _drained_switches(watch),
        "percents": percents,
        "faults": [
            [link, fault_kind(why), link_state(why), _out_since(watch, link)]
            for link, why in network.links.down.items()
        ],
        **_blamed(fabric, incidents),
        "slow": list(network.links.usable_bps.items()),
        **overview(incidents, network.incidents.ended()),
        "echoes": {"nodes": echoes.nodes, "covered": echoes.links_covered, "links": echoes.links},
        "jobs": [vars(job) for job in worst[:MOST_JOBS]],
        "job_count": len(jobs),
        "stalled_count": sum(job.stalled_s is not None for job in jobs),
        "slow_count": sum(slowdown > SLOW_FROM for slowdown in slowdowns.values()),
        "worst_slowdown": max(slowdowns.values(), default=None),
        "mean_slowdown": sum(slowdowns.values()) / len(slowdowns) if slowdowns else None,
        "decisions": list(map(_decision, islice(reversed(watch.decisions.recent), MOST_DECISIONS))),
        "has_more_decisions": len(watch.decisions.recent) > MOST_DECISIONS,
    }


def _blamed(fabric: Fabric, incidents: Collection[Incident]) -> Document:
    """What the map marks: the links and the hosts that open incidents name."""
    links, hosts = {}, set[str]()
    for each in (each for each in incidents if severity_of(each) != "notice"):
        if not each.link:
            hosts.update(each.hosts)
        elif (out := fabric.channel_at(each.link.a, each.link.a_port)) is not None:
            links[link_of(out)] = each.kind.removesuffix("_link").replace("_", " ")
    return {"blamed_links": list(links.items()), "blamed_hosts": sorted(hosts)}


def _listening(settings: Settings) -> Document:
    """Where switches and agents must connect."""
    return {
        "api": settings.listen,
        "openflow": settings.openflow,
        "openflow_tls": settings.switch_ca is not None,
        "openflow_loopback": is_loopback(settings.openflow),
    }


def _drained_switches(watch: Watch) -> list[str]:
    alone = (target[0] for target in watch.network.drains.targets if len(target) == 1)
    return sorted(name for name in alone if name in watch.network.fabric.switches)


def _out_since(watch: Watch, link: int) -> float | None:
    """A link that the router has not heard of yet went out just now."""
    outage = watch.outages.by_link.get(link)
    return outage.since_unix_s if outage else time.time()


def _observation(observer: Observer) -> Document:
    assessment = observer.assessment
    collisions = assessment.collisions if assessment else ()
    gains = assessment.gains if assessment else {}
    largest = nlargest(MOST_JOBS, gains, key=lambda job: gains[job].saved)
    return {
        "probes": observer.forwarding.probes,
        "flows_known": observer.latest.flows_known,
        "flows_unknown": observer.latest.flows_unknown,
        "assessing": assessment is None,
        "modelled": bool(assessment and assessment.modelled),
        "collision_count": len(collisions),
        "collisions": [
            {"channel": channel, "flows": flows, **_some(jobs)}
            for channel, jobs, flows in collisions[:MOST_FLOWS]
        ],
        "gains": [{"job": job, **gains[job]._asdict()} for job in largest],
        "gain_count": len(gains),
    }


def _decision(decision: Decision) -> Document:
    return vars(decision) | {
        "causes": [note._asdict() for note in decision.causes],
        "changes": [note._asdict() for note in decision.changes],
    }


async def placement_view(watch: Watch) -> Document:
    """Every job's hosts, also of the jobs that `live_view` leaves out."""
    jobs = [
        [record.job.name, [host for host in dict.fromkeys(watch.jobs.hosts(record)) if host]]
        async for record in gently(watch.jobs.records())
    ]
    return {"jobs": jobs}


def incidents_of(incidents: Collection[Incident]) -> Document:
    """The open incidents of one job, link, switch, host or server."""
    urgent = nsmallest(MOST_LANES, incidents, key=urgency)
    return {
        "incidents": [incident_view(each, most=0) for each in urgent],
        "incident_count": len(incidents),
    }


async def switch_view(watch: Watch, name: str) -> Document:
    leaving, usage = watch.network.fabric.outgoing[name], await watch.load.usage()
    bursts = (burst for out in leaving for burst in usage.get(out, ()))
    jobs = {burst.job async for burst in gently(bursts)}
    maybe = {job async for out in gently(leaving) for job in watch.users.maybe_on(link_of(out))}
    status, incidents = (
        watch.network.forwarding.switches().get(name),
        watch.network.incidents.latest,
    )
    own = [e for e in incidents if name in e.switches or (e.link and name in (e.link.a, e.link.b))]
    return {
        "is_programmed": status is not None,
        "rules": status.rules if status and status.connected else None,
        "known": _some(jobs),
        "maybe": _some(maybe - jobs),
        "taken_off": _taken_off(watch, [link_of(out) for out in leaving]),
        **incidents_of(own),
    }


async def hosts_view(watch: Watch, hosts: Collection[str]) -> Document:
    named, incidents = set(hosts), watch.network.incidents.latest
    return incidents_of([each for each in incidents if not named.isdisjoint(each.hosts)])


def _some(jobs: Collection[str]) -> Document:
    return {"jobs": nsmallest(MOST_LANES, jobs), "job_count": len(jobs)}


def _taken_off(watch: Watch, links: Collection[int]) -> Document:
    flows = watch.outages.taken_off(links)
    most = nsmallest(MOST_LANES, flows, key=lambda job: (-sum(flows[job]), job))
    return {"jobs": [(job, *flows[job]) for job in most], "job_count": len(flows)}


async def link_view(watch: Watch, link: int) -> Document:
    usage, directions = await watch.load.usage(), []
    for channel in (2 * link, 2 * link + 1):
        by_job: defaultdict[str, list[Burst]] = defaultdict(list)
        async for burst in gently(usage.get(channel, ())):
            by_job[burst.job].append(burst)
        heaviest = sorted(by_job, key=lambda job: -_mean_bytes_a_second(by_job[job]))
        directions.append(
            {
                "predicted_bps": watch.load.predicted_bps(usage, channel),
                "background_bps": watch.load.background_bps.get(channel),
                "job_count": len(by_job),
                "lanes": [_lane(watch, job, by_job[job]) for job in sorted(heaviest[:MOST_LANES])],
            }
        )
    fabric = watch.network.fabric
    cable = fabric.links[link]
    known = {burst.job for out in (2 * link, 2 * link + 1) for burst in usage.get(out, ())}
    return {
        "directions": directions,
        "maybe": _some(watch.users.maybe_on(link) - known),
        "cables": len(fabric.links_between(cable.a, cable.b)),
        "taken_off": _taken_off(watch, [link]),
        **incidents_of([each for each in watch.network.incidents.latest if each.link == cable]),
    }


def _mean_bytes_a_second(bursts: list[Burst]) -> float:
    return sum(burst.size_bytes for burst in bursts) / bursts[0].period_s


def slot_of(watch: Watch, job: str) -> Document | None:
    """Give the slot that the job's agents were told, so that a shadow plan shows none."""
    slot = watch.jobs.directives.slots.get(job)
    return vars(slot) if slot else None


def _lane(watch: Watch, name: str, bursts: list[Burst]) -> Document:
    largest = nlargest(MOST_BURSTS, bursts, key=lambda burst: burst.size_bytes)
    return {
        "job": name,
        "period_s": bursts[0].period_s,
        "slot": slot_of(watch, name),
        "burst_count": len(bursts),
        "bursts": [burst._asdict() for burst in sorted(largest)],
    }
