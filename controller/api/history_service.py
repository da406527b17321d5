"""The service for what happened. Workers read the file and make the replies."""

from dataclasses import dataclass

from hocket.controller.api import history_answers as answers
from hocket.controller.api.access import Gate
from hocket.controller.api.calls import Context, rpc, token_of
from hocket.controller.jobs.registry import JobRegistry
from hocket.controller.status.history.archive import Archive
from hocket.proto.v1 import history_pb2 as pb
from hocket.proto.v1.history_pb2_grpc import HistoryServicer


@dataclass(frozen=True)
class HistoryService(HistoryServicer):
    """Only the operator may call it, except that a job may ask to have its own run explained."""

    gate: Gate
    registry: JobRegistry
    archive: Archive

    @rpc
    async def ExplainAt(self, request: pb.ExplainAtRequest, context: Context) -> pb.PastExplanation:
        token, record = token_of(context), self.registry.records.get(request.question.job)
        self.gate.admit(token, record)
        only_run = record.nonce if record and not self.gate.is_operator(token) else None
        return await self.archive.ask(answers.explain_at, request, only_run)

    @rpc
    async def GetLoadAt(self, request: pb.GetLoadAtRequest, context: Context) -> pb.PastLoad:
        self.gate.admit(token_of(context))
        return await self.archive.ask(answers.load_at, request)

    @rpc
    async def ListRuns(self, request: pb.ListRunsRequest, context: Context) -> pb.JobRuns:
        self.gate.admit(token_of(context))
        return await self.archive.ask(answers.list_runs, request)

    @rpc
    async def ListEvents(self, request: pb.ListEventsRequest, context: Context) -> pb.PastEvents:
        self.gate.admit(token_of(context))
        return await self.archive.ask(answers.list_events, request)

    @rpc
    async def ListIncidents(
        self, request: pb.ListIncidentsRequest, context: Context
    ) -> pb.PastIncidents:
        self.gate.admit(token_of(context))
        return await self.archive.ask(answers.list_incidents, request)
