"""The plan in the store, a job to a key, so that a restart moves no flow."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel

from hocket.controller.forwarding.interface import ConnectionRoute
from hocket.controller.jobs.connections import five_tuple_from
from hocket.controller.jobs.registry import JOB_PREFIX
from hocket.controller.store.records import StoredRecords
from hocket.routing.plan import Flow, PathShare, Plan, Route, Slot
from hocket.topology.fabric import Fabric, Path

_PREFIX = "routes/"
_FLOWS_AT_A_TIME = 100

JobPlan = tuple[dict[Flow, Route], Slot | None]

_UNREADABLE: JobPlan = ({}, Slot(0.0, 0.0))
"""A damaged record counts as this. No real slot has a period of 0, so any new plan replaces it."""


class _StoredFlow(NamedTuple):
    src: str
    dst: str
    parts: list[tuple[list[int], float]]
    """The ports and the share of each path."""
    connections: list[list[Any]] | None = None


class _StoredPlan(BaseModel):
    flows: list[_StoredFlow]
    slot: tuple[float, float] | None


def by_job(routes: Mapping[Flow, Route], pacing: Mapping[str, Slot]) -> dict[str, JobPlan]:
    grouped: defaultdict[str, dict[Flow, Route]] = defaultdict(dict)
    for flow, route in routes.items():
        grouped[flow.job][flow] = route
    return {job: (flows, pacing.get(job)) for job, flows in grouped.items()}


class StoredRoutes:
    """A path is kept as its ports, which outlast a reordering of the fabric file."""

    def __init__(self, fabric: Fabric, stored: StoredRecords) -> None:
        self.fabric = fabric
        self._stored = stored
        self._ports = [channel.src_port for channel in fabric.channels]
        self._saved = stored.read_all(_PREFIX, self._decode)
        # Damaged routes are simply planned again, so they count as none and get replaced.
        self._saved |= dict.fromkeys(stored.damaged_under(_PREFIX), _UNREADABLE)
        # A damaged job's routes are left in the store, where they still say which hosts it has.
        for job in stored.damaged_under(JOB_PREFIX):
            self._saved.pop(job, None)

    def plan(self) -> Plan:
        return Plan(
            {flow: route for routes, _ in self._saved.values() for flow, route in routes.items()},
            {job: slot for job, (_, slot) in self._saved.items() if slot and slot.period_s},
        )

    async def save(self, plans: Mapping[str, JobPlan]) -> None:
        """Store the plans that differ from those stored, and delete those of other jobs."""
        if gone := self._saved.keys() - plans.keys():
            await self._stored.write({_PREFIX + job: None for job in gone})
            self._saved = {job: plan for job, plan in self._saved.items() if job not in gone}
        for job, plan in list(plans.items()):
            if (saved := self._saved.get(job)) is plan:
                continue
            if text := await asyncio.to_thread(self._encode_if_new, plan, saved):
                await self._stored.write({_PREFIX + job: text})
            self._saved[job] = plan

    def _encode_if_new(self, plan: JobPlan, saved: JobPlan | None) -> str | None:
        return None if plan == saved else self._encode(plan)

    def _encode(self, plan: JobPlan) -> str:
        routes, slot = plan
        flows = (self._encode_flow(flow, route) for flow, route in routes.items())
        # One call for all the flows would hold the interpreter's lock, and so the event loop.
        batches = iter(lambda: list(islice(flows, _FLOWS_AT_A_TIME)), [])
        listed = ", ".join(json.dumps(batch, check_circular=False)[1:-1] for batch in batches)
        times = json.dumps(slot and [slot.period_s, slot.offset_s])
        return f'{{"flows": [{listed}], "slot": {times}}}'

    def _encode_flow(self, flow: Flow, route: Route) -> list[object]:
        parts = [([self._ports[hop] for hop in path], share) for path, share in route]
        named = [route.connections] if isinstance(route, ConnectionRoute) else []
        return [flow.src, flow.dst, parts, *named]

    def _decode(self, job: str, text: str) -> JobPlan:
        kept, routes = _StoredPlan.model_validate_json(text), {}
        for src, dst, parts, connections in kept.flows:
            route = tuple(PathShare(self._follow(src, dst, ports), share) for ports, share in parts)
            if connections is not None:
                on_paths = (each for _, each in zip(parts, connections, strict=True))
                route = ConnectionRoute(route, (map(five_tuple_from, each) for each in on_paths))
            if all(part.path for part in route):
                routes[Flow(job, src, dst)] = route
        return routes, Slot(*kept.slot) if kept.slot else None

    def _follow(self, src: str, dst: str, ports: list[int]) -> Path:
        """The path by these ports. It is empty where a changed fabric no longer leads there."""
        node, path = src, []
        for port in ports:
            channel = self.fabric.channel_at(node, port)
            if channel is None:
                return ()
            path.append(channel)
            node = self.fabric.channels[channel].dst
        return tuple(path) if node == dst and {src, dst} <= self.fabric.hosts.keys() else ()
