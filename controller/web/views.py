"""The documents that the page draws. Links and channels go by their numbers in the fabric."""

from collections import defaultdict
from heapq import nlargest
from itertools import islice
from typing import Any

from google.protobuf.json_format import MessageToDict

from hocket.controller.api.explanations import explain
from hocket.controller.status.alarms import alarms_of
from hocket.controller.status.decisions import Decision
from hocket.controller.tasks import gently
from hocket.controller.usage import Burst
from hocket.controller.web.watch import Watch, fault_kind
from hocket.proto.v1.operations_pb2 import ExplainRequest
from hocket.topology.fabric import Fabric
from hocket.traffic.profile import Collective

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
    core, pending = watch.core, watch.pending()
    fabric, settings, alarms = core.fabric, core.config.settings, alarms_of(core)
    jobs = await watch.jobs(all_installed=pending is None)
    slowdowns = {j.name: j.measured_s / j.ideal_s for j in jobs if j.measured_s and j.ideal_s}
    worst = sorted(jobs, key=lambda job: -slowdowns.get(job.name, 0))[:MOST_JOBS]
    # A switch that is away leaves its last reading behind, which must not pass for live.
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
        "pending": pending,
        "away": [
            name for name, switch in core.forwarding.switches().items() if not switch.connected
        ],
        "percents": percents,
        "faults": [[link, fault_kind(why), why] for link, why in core.links.down.items()],
        "slow": list(core.links.usable_bps.items()),
        "alarms": alarms[:MOST_ALARMS],
        "alarm_count": len(alarms),
        "jobs": [vars(job) for job in worst],
        "job_count": len(jobs),
        "mean_slowdown": sum(slowdowns.values()) / len(slowdowns) if slowdowns else None,
        "decisions": list(map(_decision, islice(reversed(core.decisions.recent), MOST_DECISIONS))),
    }


def _decision(decision: Decision) -> Document:
    return vars(decision) | {
        "causes": [note._asdict() for note in decision.causes],
        "changes": [note._asdict() for note in decision.changes],
    }


async def job_view(watch: Watch, name: str) -> Document:
    core = watch.core
    record = core.registry.get(name)
    routes, _ = core.replanner.outcome.job_plans.get(name, ({}, None))
    links = {
        hop // 2 async for route in gently(routes.values()) for part in route for hop in part.path
    }
    longest = nlargest(MOST_FLOWS, routes.values(), key=lambda route: len(route[0].path))
    return {
        "status": vars(watch.job(record, all_installed=watch.pending() is None)),
        "hosts": list(dict.fromkeys(record.job.hosts)),
        "links": sorted(links),
        "slot": _slot(watch, name),
        "flow_count": len(routes),
        "flows": [
            [{"channels": path, "share": share} for path, share in route] for route in longest
        ],
    }


async def explanation_view(watch: Watch, name: str) -> Document:
    async with watch.explaining:  # It takes a thread for a while, and the router needs one too.
        message = await explain(watch.core, watch.load, ExplainRequest(job=name))
    document = MessageToDict(message, preserving_proto_field_name=True)
    return {key: document.get(key) for key in ("predicted_seconds", "findings")}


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
    """The one that the job's agents were given, so a shadow plan shows none."""
    orders = watch.core.orders.get(job)
    return vars(orders.slot) if orders and orders.slot else None


def _lane(watch: Watch, name: str, bursts: list[Burst]) -> Document:
    job = watch.core.replanner.outcome.jobs.get(name)
    phases = dict(enumerate(job.profile.phases)) if job else {}
    largest = sorted(bursts, key=lambda burst: -burst.size_bytes)[:MOST_BURSTS]
    return {
        "job": name,
        "period_s": bursts[0].period_s,
        "slot": _slot(watch, name),
        "burst_count": len(bursts),
        "bursts": [
            burst._asdict() | {"kind": _kind(phases.get(burst.phase))} for burst in sorted(largest)
        ],
    }


def _kind(phase: object) -> str:
    return phase.kind if isinstance(phase, Collective) else "traffic"
