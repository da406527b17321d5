"""The documents that the page draws. Links and channels go by their numbers in the fabric."""

import asyncio
from collections import defaultdict
from heapq import nlargest
from itertools import islice
from typing import Any

from hocket.controller.network.usage import Burst
from hocket.controller.status.decisions import Decision
from hocket.controller.status.observer import Observer
from hocket.controller.tasks import gently
from hocket.controller.web.watch import Watch, fault_kind
from hocket.routing.plan import Route
from hocket.topology.fabric import Fabric, link_of

Document = dict[str, Any]

MOST_ALARMS = 20
MOST_DECISIONS = 30
MOST_JOBS = 500
MOST_FLOWS = 64
MOST_LANES = 12
MOST_BURSTS = 64


def fabric_view(fabric: Fabric, term: str) -> Document:
    return {
        "term": term,
        "switches": [[name, fabric.heights[name]] for name in fabric.switches],
        "hosts": [[name, host.address] for name, host in fabric.hosts.items()],
        "links": [[x.a, x.a_port, x.b, x.b_port, x.rate_bps] for x in fabric.links],
    }


async def live_view(watch: Watch) -> Document:
    network, jobs = watch.network, await watch.jobs.of_all()
    fabric, settings, alarms = network.fabric, network.settings, network.alarms()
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
        "policy": settings.policy,
        "shadow": settings.shadow,
        "forwarding": settings.forwarding,
        "observation": _observation(network.observer) if network.observer else None,
        "pending": network.pending(),
        "away": [name for name, switch in network.switches().items() if not switch.connected],
        "unseen": sorted(network.links.unseen),
        "drained_hosts": sorted(network.drains.hosts),
        "percents": percents,
        "faults": [[link, fault_kind(why), why] for link, why in network.links.down.items()],
        "slow": list(network.links.usable_bps.items()),
        "alarms": alarms[:MOST_ALARMS],
        "alarm_count": len(alarms),
        "jobs": [vars(job) for job in worst[:MOST_JOBS]],
        "job_count": len(jobs),
        "stalled_count": sum(job.stalled_s is not None for job in jobs),
        "mean_slowdown": sum(slowdowns.values()) / len(slowdowns) if slowdowns else None,
        "decisions": list(map(_decision, islice(reversed(watch.decisions.recent), MOST_DECISIONS))),
    }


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
        "hosts": list(dict.fromkeys(record.job.hosts)),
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
        told = await watch.explainer.explain(name)
    findings = [
        {"cause": each.cause, "cost_seconds": each.cost_s, "summary": each.summary}
        for each in told.findings
    ]
    return {"predicted_seconds": told.predicted_s, "findings": findings or None}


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
    return {"directions": directions}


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
