"""A diagnosis of the live controller's job, as an API message."""

import asyncio

from hocket.controller.api.messages import host_named
from hocket.controller.api.state import path_message
from hocket.controller.core import Core
from hocket.controller.jobs.sessions import MismatchError
from hocket.controller.status.diagnosis import Case, Finding, diagnose, weigh_paths
from hocket.controller.telemetry.load import LoadWatch
from hocket.formats.errors import InputError
from hocket.proto.v1 import operations_pb2 as pb
from hocket.routing.plan import Flow, Plan


async def explain(core: Core, load: LoadWatch, request: pb.ExplainRequest) -> pb.Explanation:
    name, outcome = request.job, core.replanner.outcome
    if name not in outcome.jobs:
        raise MismatchError(f"job {name!r} has no profile yet, or not all its hosts are known")
    usage, roll = await load.usage(), core.attendance.rolls.get(name)
    case = Case(
        fabric=core.links.current_fabric(),
        job=outcome.jobs[name],
        jobs=outcome.jobs,
        plan=Plan(outcome.routes, outcome.slots),
        usage=usage,
        ideal_s=outcome.ideal_s[name],
        measured_s=core.period_s(name),
        lateness_s=await asyncio.to_thread(roll.learner.lateness_s) if roll else {},
        slow_bps=dict(load.slow_bps),
    )
    return await asyncio.to_thread(_explanation, case, request)


def _explanation(case: Case, request: pb.ExplainRequest) -> pb.Explanation:
    predicted_s, findings = diagnose(case)
    message = pb.Explanation(
        measured_seconds=case.measured_s, predicted_seconds=predicted_s, ideal_seconds=case.ideal_s
    )
    for finding in findings:
        channel = None if finding.channel is None else case.fabric.channels[finding.channel]
        message.findings.add(
            cause=finding.cause,
            cost_seconds=finding.cost_s,
            summary=finding.summary,
            link=(channel.src, channel.dst) if channel else (),
            neighbour=finding.neighbour,
            phase=finding.phase,
            rank=finding.rank,
        )
    if flow := _flow_in_question(case, request, findings):
        message.candidates, options = weigh_paths(case, flow)
        for option in options:
            paths = [path_message(case.fabric, *part) for part in option.route]
            message.options.add(paths=paths, seconds=option.seconds)
    return message


def _flow_in_question(
    case: Case, request: pb.ExplainRequest, findings: list[Finding]
) -> Flow | None:
    routes = {flow: route for flow, route in case.plan.routes.items() if flow.job == request.job}
    if request.src or request.dst:
        flow = Flow(request.job, *(host_named(case.fabric, h) for h in (request.src, request.dst)))
        if flow not in routes:
            raise InputError(f"job {flow.job!r} has no path from {flow.src!r} to {flow.dst!r}")
        return flow
    worst = next((finding.channel for finding in findings if finding.channel is not None), None)
    return max(
        routes,
        key=lambda flow: max((worst in path, len(path)) for path, _ in routes[flow]),
        default=None,
    )
