"""A plan from a file, checked against the scenario that it is to be scored on."""

from pathlib import Path
from typing import Any

from hocket.formats.documents import load_document
from hocket.formats.errors import FieldError, InputError, suggest
from hocket.formats.schema import validate
from hocket.routing.flows import job_flows
from hocket.routing.options import Way
from hocket.routing.plan import Flow, Plan
from hocket.routing.plan_document import PlanFile, plan_from_document
from hocket.routing.validate import beyond_the_way
from hocket.simulation.scenario import Scenario
from hocket.topology.paths import Paths


def load_plan(path: Path, scenario: Scenario, way: Way = "openflow") -> Plan:
    """A flow or a path that could not be carried out is refused, and never quietly hashed."""
    if not all(job.hosts for job in scenario.jobs):
        raise InputError(f"{path}: a plan cannot be scored where jobs queue for their hosts")
    return load_document(path, lambda data: _checked(data, scenario, way))


def _checked(document: Any, scenario: Scenario, way: Way) -> Plan:
    fabric, jobs = scenario.fabric, {job.name: job for job in scenario.jobs}
    file, plan, paths = (
        validate(PlanFile, document),
        plan_from_document(fabric, document),
        Paths(fabric),
    )
    unseen = {flow for job in jobs.values() for flow in job_flows(fabric, job)}
    seen: set[Flow] = set()
    for name in sorted(file.pacing.keys() - jobs.keys()):
        raise FieldError(("pacing", name), f"the scenario has no such job{suggest(name, jobs)}")
    for index, entry in enumerate(file.flows):
        flow = Flow(entry.job, entry.src, entry.dst)
        if flow.job not in jobs:
            cause = f"the scenario has no job {flow.job!r}{suggest(flow.job, jobs)}"
            raise FieldError(("flows", index, "job"), cause)
        if flow not in unseen:
            fault = "is listed twice" if flow in seen else "carries none of that job's traffic"
            raise FieldError(("flows", index), f"{flow.src} to {flow.dst} {fault}")
        unseen.remove(flow)
        seen.add(flow)
        for number, written in enumerate(entry.paths):
            if not ((channels := written.channels(fabric)) and paths.allows(channels)):
                cause = f"{' '.join(written.nodes)} is no shortest path over this fabric's links"
                raise FieldError(("flows", index, "paths", number), cause)
    for fault in beyond_the_way(paths, scenario.jobs, way, plan):
        raise FieldError(("flows",), f"under --forwarding {way}, {fault}")
    return plan
