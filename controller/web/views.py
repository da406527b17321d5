"""The documents that the page draws. Links and channels go by their numbers in the fabric."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection
from heapq import nlargest
from itertools import islice
from typing import Any

from hocket.controller.settings import Settings, is_loopback
from hocket.controller.status.decisions import Decision
from hocket.controller.status.observer import Observer
from hocket.controller.tasks import gently
from hocket.controller.web.watch import Watch
from hocket.diagnosis.links import fault_kind
from hocket.diagnosis.usage import Burst
from hocket.routing.plan import Route
from hocket.topology.fabric import Fabric, link_of

Document = dict[str, Any]

MOST_INCIDENTS = 20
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
        "shadow": settings.shadow,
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
            [link, fault_kind(why), why, _out_since(watch, link)]
            for link, why in network.links.down.items()
        ],
        "slow": list(network.links.usable_bps.items()),
        "incidents": [
            {"kind": each.kind, "summary": each.summary, "began": each.began_unix_s}
            for each in incidents[-MOST_INCIDENTS:][::-1]
        ],
        "incident_count": len(incidents),
        "jobs": [vars(job) for job in worst[:MOST_JOBS]],
        "job_count": len(jobs),
        "stalled_count": sum(job.stalled_s is not None for job in jobs),
        "slow_count": sum(slowdown > SLOW_FROM for slowdown in slowdowns.values()),
        "worst_slowdown": max(slowdowns.values(), default=None),
        "mean_slowdown": sum(slowdowns.values()) / len(slowdowns) if slowdowns else None,
        "decisions": list(map(_decision, islice(reversed(watch.decisions.recent), MOST_DECISIONS))),
    }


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
    largest = nlargest(MOST_LANES, gains, key=lambda job: gains[job].saved)
    return {
        "probes": observer.forwarding.probes,
        "flows_known": observer.latest.flows_known,
        "flows_unknown": observer.latest.flows_unknown,
        "assessing": assessment is None,
        "modelled": bool(assessment and assessment.modelled),
        "collision_count": len(collisions),
        "collisions": [each._asdict() for each in collisions[:MOST_FLOWS]],
        "gains": [{"job": job, **gains[job]._asdict()} for job in largest],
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


async def job_view(watch: Watch, name: str) -> Document:
    record, routes = watch.jobs.registry.get(name), watch.jobs.outcome().routes_of(name)
    links = {
        link_of(hop)
        async for route in gently(routes.values())
        for part in route
        for hop in part.path
    }
    longest = await asyncio.to_thread(nlargest, MOST_FLOWS, routes.values(), _hops)
    return {
        "status": vars(watch.jobs.of(record)),
        "links": sorted(links),
        "slot": _slot(watch, name),
        "flow_count": len(routes),
        "flows": [
            [{"channels": path, "share": share} for path, share in route] for route in longest
        ],
    }


def _hops(route: Route) -> int:
    return len(route[0].path)


async def explanation_view(watch: Watch, name: str) -> Document:
    async with watch.explaining:  # The page takes one worker at most, and leaves one for the API.
        at_unix_s = time.time()
        told = await watch.explainer.explain(name)
    findings = [
        {"cause": each.cause, "cost_seconds": each.cost_s, "summary": each.summary}
        for each in told.findings
    ]
    return {
        "at_unix_s": at_unix_s,
        "predicted_seconds": told.predicted_s,
        "findings": findings or None,
    }


async def switch_view(watch: Watch, name: str) -> Document:
    leaving, usage = watch.network.fabric.outgoing[name], await watch.load.usage()
    bursts = (burst for out in leaving for burst in usage.get(out, ()))
    jobs = sorted({burst.job async for burst in gently(bursts)})
    status = watch.network.forwarding.switches().get(name)
    return {
        "rules": status.rules if status and status.connected else None,
        "jobs": jobs[:MOST_LANES],
        "job_count": len(jobs),
        "moved_off": _moved_off(watch, [link_of(out) for out in leaving]),
    }


def _moved_off(watch: Watch, links: Collection[int]) -> Document:
    flows = watch.outages.moved_off(links)
    most = sorted(flows.items(), key=lambda each: (-each[1], each[0]))[:MOST_LANES]
    return {"jobs": most, "job_count": len(flows)}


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
    return {"directions": directions, "moved_off": _moved_off(watch, [link])}


def _mean_bytes_a_second(bursts: list[Burst]) -> float:
    return sum(burst.size_bytes for burst in bursts) / bursts[0].period_s


def _slot(watch: Watch, job: str) -> Document | None:
    """Give the slot that the job's agents were told, so that a shadow plan shows none."""
    slot = watch.jobs.directives.slots.get(job)
    return vars(slot) if slot else None


def _lane(watch: Watch, name: str, bursts: list[Burst]) -> Document:
    largest = nlargest(MOST_BURSTS, bursts, key=lambda burst: burst.size_bytes)
    return {
        "job": name,
        "period_s": bursts[0].period_s,
        "slot": _slot(watch, name),
        "burst_count": len(bursts),
        "bursts": [burst._asdict() for burst in sorted(largest)],
    }
