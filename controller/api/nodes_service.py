"""The services for nodes, and for the test of the fabric that uses them."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from hocket.controller.api.access import Gate, RateLimit
from hocket.controller.api.calls import Context, rpc, token_of
from hocket.controller.api.state import incident_message
from hocket.controller.nodes.preflight import Preflight
from hocket.controller.nodes.roster import Attendance, Roster
from hocket.controller.settings import Settings
from hocket.controller.tasks import run_together
from hocket.formats.errors import InputError
from hocket.proto.v1 import node_pb2 as pb
from hocket.proto.v1.node_pb2_grpc import NodesServicer, PreflightServicer
from hocket.topology.fabric import Fabric

_REPORTS_PER_SECOND, _REPORTS_AT_ONCE = 5, 100


@dataclass(frozen=True)
class NodesService(NodesServicer):
    settings: Settings
    gate: Gate
    roster: Roster

    @rpc
    async def Attend(self, messages: AsyncIterator[pb.NodeMessage], context: Context) -> None:
        self.gate.require_node(token_of(context))
        if not isinstance(hello := await context.read(), pb.NodeMessage):
            raise InputError("the first message must give the server's addresses")
        attendance = self.roster.attach(hello.addresses, time.monotonic())
        terms = pb.NodeTerms(
            addresses=attendance.nics,
            first_port=self.settings.echo_port,
            dscp=self.settings.echo_dscp,
            report_seconds=self.roster.report_s,
        )
        try:
            await context.write(pb.NodeDirective(terms=terms))
            await run_together(self._read(attendance, context), self._write(attendance, context))
        finally:
            self.roster.detach(attendance)

    async def _read(self, attendance: Attendance, context: Context) -> None:
        limit = RateLimit(_REPORTS_PER_SECOND, _REPORTS_AT_ONCE)
        while isinstance(report := await context.read(), pb.NodeMessage):
            limit.take()
            self.roster.take_report(attendance, report, time.monotonic())

    async def _write(self, attendance: Attendance, context: Context) -> None:
        while (directive := await attendance.outbox.get()) is not None:
            await context.write(directive)


@dataclass(frozen=True)
class PreflightService(PreflightServicer):
    fabric: Fabric
    gate: Gate
    preflight: Preflight

    @rpc
    async def TestFabric(self, request: pb.TestFabricRequest, context: Context) -> pb.FabricTest:
        self.gate.admit(token_of(context))
        result = await self.preflight.test(request.seconds)
        return pb.FabricTest(
            incidents=map(incident_message, result.incidents),
            untested=(
                pb.FabricTest.Untested(link=self.fabric.link_label(link), reason=reason)
                for link, reason in result.untested.items()
            ),
            links=len(self.fabric.links),
            links_in_use=result.links_in_use,
            fewest_echoes=result.fewest_echoes,
            rates_measured=result.rates_measured,
            speeds_read=result.speeds_read,
        )
