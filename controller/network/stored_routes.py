"""The plan in the store, a job to a key, so that a restart moves no flow."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Mapping

from hocket.controller.store.records import StoredRecords
from hocket.routing.plan import Flow, PathShare, Plan, Route, Slot
from hocket.topology.fabric import Fabric, Path

_PREFIX = "routes/"

JobPlan = tuple[dict[Flow, Route], Slot | None]


def by_job(routes: Mapping[Flow, Route], pacing: Mapping[str, Slot]) -> dict[str, JobPlan]:
    grouped: defaultdict[str, dict[Flow, Route]] = defaultdict(dict)
    for flow, route in routes.items():
        grouped[flow.job][flow] = route
    return {job: (flows, pacing.get(job)) for job, flows in grouped.items()}


class StoredRoutes:
    """A path is kept as its ports, which outlast a reordering of the fabric file."""

    def __init__(self, fabric: Fabric, stored: StoredRecords) -> None:
        self.fabric = fabric
        self._store = stored
        self._saved = {
            key.removeprefix(_PREFIX): self._decode(key.removeprefix(_PREFIX), value)
            for key, value in stored.found.items()
            if key.startswith(_PREFIX)
        }

    def plan(self) -> Plan:
        return Plan(
            {flow: route for routes, _ in self._saved.values() for flow, route in routes.items()},
            {job: slot for job, (_, slot) in self._saved.items() if slot},
        )

    async def save(self, plans: Mapping[str, JobPlan]) -> None:
        for job in self._saved.keys() - plans.keys():
            await self._store.write({_PREFIX + job: None})
            del self._saved[job]
        for job, plan in plans.items():
            if self._saved.get(job) is not plan:
                text = await asyncio.to_thread(self._encode, plan)
                await self._store.write({_PREFIX + job: text})
                self._saved[job] = plan

    def _encode(self, plan: JobPlan) -> str:
        routes, slot = plan
        channels = self.fabric.channels
        flows = [
            [src, dst, [[[channels[hop].src_port for hop in path], share] for path, share in route]]
            for (_, src, dst), route in routes.items()
        ]
        return json.dumps({"flows": flows, "slot": slot and [slot.period_s, slot.offset_s]})

    def _decode(self, job: str, text: str) -> JobPlan:
        kept = json.loads(text)
        routes = {}
        for src, dst, parts in kept["flows"]:
            route = tuple(PathShare(self._follow(src, dst, ports), share) for ports, share in parts)
            if all(part.path for part in route):
                routes[Flow(job, src, dst)] = route
        return routes, kept["slot"] and Slot(*kept["slot"])

    def _follow(self, src: str, dst: str, ports: list[int]) -> Path:
        """Empty where the fabric has changed and the ports no longer lead there."""
        node, path = src, []
        for port in ports:
            channel = self.fabric.channel_at(node, port)
            if channel is None:
                return ()
            path.append(channel)
            node = self.fabric.channels[channel].dst
        return tuple(path) if node == dst and {src, dst} <= self.fabric.hosts.keys() else ()
