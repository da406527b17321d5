"""Holding a flow's new route back until the flow is quiet, so that no packet is overtaken."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hocket.controller.tasks import wait_for_event
from hocket.controller.telemetry.ports import PortMeter, shortest_silence_s
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Fabric

IDLE_S = 1.0
"""A flow silent for this long is moved at once. Any other is moved just after its next burst."""
_TICK_S = 0.004


@dataclass
class _Move:
    route: Route
    revision: int
    deadline: float
    saw_burst: bool = False


class Mover:
    def __init__(
        self,
        fabric: Fabric,
        meter: PortMeter,
        routes: Mapping[Flow, Route],
        on_move: Callable[[], None],
    ) -> None:
        self.live = dict(routes)
        """The routes that the switches should hold now."""
        self.moves = 0
        self.forced_moves = 0
        self._fabric = fabric
        self._meter = meter
        self._on_move = on_move
        self._waiting: dict[Flow, _Move] = {}
        self._work = asyncio.Event()

    def aim(
        self, routes: Mapping[Flow, Route], revision: int, patience_s: Callable[[Flow], float]
    ) -> None:
        """Head for these routes. A flow that is never quiet moves when its patience runs out."""
        now, earlier, self._waiting = time.monotonic(), self._waiting, {}
        self.live = {flow: route for flow, route in self.live.items() if flow in routes}
        for flow, route in routes.items():
            if self.live.get(flow) == route:
                continue
            wait_s = patience_s(flow)
            if wait_s == 0:
                self.live[flow] = route
            else:
                move = self._waiting[flow] = earlier.get(flow) or _Move(
                    route, revision, now + wait_s
                )
                move.route = route
        self._work.set()
        self._on_move()

    def oldest_waiting(self) -> int | None:
        """The revision that asked for the move that has waited longest."""
        return min((move.revision for move in self._waiting.values()), default=None)

    async def run(self) -> None:
        while True:
            await wait_for_event(self._work)
            while self._waiting:
                watched = dict(self._waiting)
                edges = {self._fabric.edge_of(host) for flow in watched for host in flow[1:]}
                await self._meter.poll(edges)
                now = time.monotonic()
                due = [
                    flow for flow in watched if flow in self._waiting and self._is_due(flow, now)
                ]
                for flow in due:
                    self.live[flow] = self._waiting.pop(flow).route
                if due:
                    self.moves += len(due)
                    self._on_move()
                await asyncio.sleep(_TICK_S)

    def _is_due(self, flow: Flow, now: float) -> bool:
        """Nothing is in flight once the sender's link and the receiver's are both silent."""
        move, outgoing = self._waiting[flow], self._fabric.outgoing
        ends = (outgoing[flow.src][0], outgoing[flow.dst][0] ^ 1)
        silent_s = min(map(self._meter.silent_s, ends))
        slowest_bps = min(self._fabric.channels[hop].rate_bps for hop in move.route[0].path)
        if silent_s < shortest_silence_s(slowest_bps):
            move.saw_burst |= self._meter.is_sending(ends[0])
        elif move.saw_burst or silent_s >= IDLE_S:
            return True
        if now >= move.deadline:
            self.forced_moves += 1
        return now >= move.deadline
