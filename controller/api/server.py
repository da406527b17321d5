"""The gRPC server, with the standard health and reflection services."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from hocket.controller.api.agents_service import AgentsService
from hocket.controller.api.batch_service import BatchService
from hocket.controller.api.controller_service import ControllerService
from hocket.controller.api.history_service import HistoryService
from hocket.controller.api.operations_service import OperationsService
from hocket.controller.api.planner_service import PlannerService
from hocket.controller.api.probes_service import ProbesService
from hocket.controller.settings import Settings
from hocket.formats.documents import read_bytes
from hocket.formats.errors import InputError
from hocket.proto.leader import SERVER_PING_OPTIONS
from hocket.proto.v1 import (
    agent_pb2_grpc,
    batch_pb2_grpc,
    controller_pb2_grpc,
    history_pb2_grpc,
    operations_pb2_grpc,
    planner_pb2_grpc,
    probe_pb2_grpc,
)

MAX_MESSAGE_BYTES = 16_000_000
_SERVICES = (
    "hocket.v1.Controller",
    "hocket.v1.Agents",
    "hocket.v1.Operations",
    "hocket.v1.Planner",
    "hocket.v1.History",
    "hocket.v1.BatchScheduler",
)
_WAITING_CALLS = 200_000
SERVER_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise a second daemon would share the port, and get half the agents.
    ("grpc.so_reuseport", 0),
    # All the ranks of a large job connect at once.
    ("grpc.server.max_pending_requests", _WAITING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _WAITING_CALLS),
    # A host that loses power closes nothing.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    *SERVER_PING_OPTIONS,
)


class Services(NamedTuple):
    controller: ControllerService
    agents: AgentsService
    operations: OperationsService
    planner: PlannerService
    history: HistoryService
    batch: BatchService
    probes: ProbesService | None = None


@asynccontextmanager
async def serving_api(settings: Settings, services: Services) -> AsyncIterator[None]:
    server = grpc.aio.server(options=SERVER_OPTIONS)
    controller_pb2_grpc.add_ControllerServicer_to_server(services.controller, server)
    agent_pb2_grpc.add_AgentsServicer_to_server(services.agents, server)
    operations_pb2_grpc.add_OperationsServicer_to_server(services.operations, server)
    planner_pb2_grpc.add_PlannerServicer_to_server(services.planner, server)
    history_pb2_grpc.add_HistoryServicer_to_server(services.history, server)
    batch_pb2_grpc.add_BatchSchedulerServicer_to_server(services.batch, server)
    served = list(_SERVICES)
    if services.probes:
        probe_pb2_grpc.add_ProbesServicer_to_server(services.probes, server)
        served.append("hocket.v1.Probes")
    checks = health.aio.HealthServicer()
    for service in served:
        await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (*served, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    try:
        if settings.tls_cert and settings.tls_key:
            pair = read_bytes(settings.tls_key), read_bytes(settings.tls_cert)
            server.add_secure_port(settings.listen, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(settings.listen)
    except RuntimeError:
        raise InputError(f"--listen {settings.listen}: in use, or not an address here") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(grace=None)
