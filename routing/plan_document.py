"""A plan as `hocket route --json` prints it and the store keeps it."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, repeat, starmap
from typing import Annotated, Any

from pydantic import Field

from hocket.formats.errors import FieldError
from hocket.formats.schema import FORMAT_VERSION, Name, Schema, Seconds, Version, validate
from hocket.routing.options import RoutingOptions
from hocket.routing.plan import Flow, PathShare, Plan, Slot
from hocket.routing.router import jobs_left_to_hashing, left_out, route
from hocket.routing.table import stream_routes, table_of
from hocket.topology.fabric import Fabric, Path


def plan_to_document(fabric: Fabric, plan: Plan) -> dict[str, Any]:
    return plan_heading(plan) | {"flows": list(flow_documents(fabric, plan))}


def plan_heading(plan: Plan) -> dict[str, Any]:
    """All of the document but its flows."""
    slots = plan.pacing.items()
    pacing = {job: {"period": slot.period_s, "offset": slot.offset_s} for job, slot in slots}
    return {"version": FORMAT_VERSION, "pacing": pacing}


def flow_documents(fabric: Fabric, plan: Plan) -> Iterator[dict[str, Any]]:
    """A path over parallel links also gives `ports`: the one it leaves each node by."""
    tails = [end for link in fabric.links for end in (link.a, link.b)]
    heads = [end for link in fabric.links for end in (link.b, link.a)]
    cables = Counter(
        (link.a, link.b) if link.a < link.b else (link.b, link.a) for link in fabric.links
    )
    twinned = {ends for (a, b), count in cables.items() if count > 1 for ends in ((a, b), (b, a))}
    channels = enumerate(zip(tails, heads, strict=True)) if twinned else ()
    parallel = {channel for channel, ends in channels if ends in twinned}

    def spell(path: Path, share: float) -> dict[str, Any]:
        entry = {"nodes": [tails[path[0]], *map(heads.__getitem__, path)], "share": share}
        if parallel and not parallel.isdisjoint(path):
            entry["ports"] = [fabric.channels[channel].src_port for channel in path]
        return entry

    for (job, src, dst), ways in stream_routes(plan):
        yield {"job": job, "src": src, "dst": dst, "paths": list(starmap(spell, ways))}


def every_flow(fabric: Fabric, plan: Plan, options: RoutingOptions) -> Iterator[dict[str, Any]]:
    """The flows of a plan from `route`, and then those left to hashing, in one draw of the hash."""
    hashed = jobs_left_to_hashing(plan)
    names = {job.name for job in hashed}
    yield from (flow for flow in flow_documents(fabric, plan) if flow["job"] not in names)
    turned_away, table = set(left_out(plan)[1]), table_of(plan)
    partly = {flow.job for flow in turned_away} - names
    hashed += (
        job for job in (table.problem.jobs if table is not None else ()) if job.name in partly
    )
    if hashed:
        drawn = route(fabric, hashed, replace(options, policy="ecmp", max_pairs=sys.maxsize))
        for flow in flow_documents(fabric, drawn):
            if flow["job"] in names or (flow["job"], flow["src"], flow["dst"]) in turned_away:
                yield flow | {"pinned": False}


class _PathEntry(Schema):
    """One of a flow's paths."""

    nodes: Annotated[list[Name], Field(min_length=3)]
    """The path passes these nodes, from the sending host to the receiving one."""
    share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The path carries this share of the flow. A flow's shares add up to 1."""
    ports: list[int] | None = None
    """The path leaves each node but the last by these ports. They choose among parallel links."""

    def channels(self, fabric: Fabric) -> Path | None:
        """The path's channels, or None where the fabric has no such path."""
        path = []
        ports: Iterable[int | None] = self.ports or repeat(None)
        for (a, b), port in zip(pairwise(self.nodes), ports, strict=False):
            fitting = (
                out
                for out in fabric.outgoing.get(a, ())
                if fabric.channels[out].dst == b and port in (None, fabric.channels[out].src_port)
            )
            if (channel := next(fitting, None)) is None:
                return None
            path.append(channel)
        return tuple(path)


class _FlowEntry(Schema):
    """A job's traffic from one host to another."""

    job: Name
    """The flow belongs to this job."""
    src: Name
    """This host sends it."""
    dst: Name
    """This host receives it."""
    paths: Annotated[list[_PathEntry], Field(min_length=1)]
    """The flow is split over these paths."""
    pinned: bool = True
    """If this is false the flow is left to hashing, and its paths are one random draw that is not
    installed."""


class _SlotEntry(Schema):
    """A paced job starts its iterations at `offset + i * period`, and never before."""

    period: Annotated[Seconds, Field(gt=0)]
    """Iterations start this far apart."""
    offset: Seconds = 0.0
    """The first slot begins at this time."""


class PlanFile(Schema):
    """Paths and slots, as `hocket route --json` prints them for `hocket simulate --plan`."""

    version: Version = 1
    """The file is written in this version of the format."""
    flows: list[_FlowEntry]
    """There is a flow for each job and ordered pair of hosts."""
    pacing: dict[Name, _SlotEntry] = Field(default_factory=dict)
    """Each paced job's slot stands under the job's name."""
    unreachable: Any = None
    """These pairs of hosts have no path."""
    unpinned: Any = None
    """These pairs are left to the switches' hashing."""
    notes: Any = None
    """These give the reasons why pairs are left to hashing."""


def plan_from_document(fabric: Fabric, document: Any) -> Plan:
    """A flow is left out if it is not `pinned`, or if the fabric has since lost a link of it."""
    file = validate(PlanFile, document)
    routes = {}
    for index, flow in enumerate(file.flows):
        if abs(sum(path.share for path in flow.paths) - 1) > 1e-3:
            raise FieldError(("flows", index, "paths"), "the shares must add up to 1")
        route = []
        for way, path in enumerate(flow.paths):
            place = ("flows", index, "paths", way)
            if (path.nodes[0], path.nodes[-1]) != (flow.src, flow.dst):
                raise FieldError(place, f"must lead from {flow.src!r} to {flow.dst!r}")
            if path.ports and len(path.ports) != len(path.nodes) - 1:
                raise FieldError((*place, "ports"), "give one port for each node but the last")
            if channels := path.channels(fabric):
                route.append(PathShare(channels, path.share))
        if flow.pinned and len(route) == len(flow.paths):
            routes[Flow(flow.job, flow.src, flow.dst)] = tuple(route)
    return Plan(routes, {job: Slot(slot.period, slot.offset) for job, slot in file.pacing.items()})
