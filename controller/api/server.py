"""The gRPC server, with the standard health and reflection services."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from inspect import getmodule

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from hocket.controller.settings import Settings
from hocket.formats.documents import read_bytes
from hocket.formats.errors import InputError
from hocket.proto.leader import SERVER_PING_OPTIONS

MAX_MESSAGE_BYTES = 16_000_000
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


@asynccontextmanager
async def serving_api(settings: Settings, services: Iterable[object]) -> AsyncIterator[None]:
    """Each service derives from its generated servicer, whose module knows how to add it."""
    server, served = grpc.aio.server(options=SERVER_OPTIONS), []
    for each in services:
        servicer = next(kind for kind in type(each).__mro__ if kind.__name__.endswith("Servicer"))
        getattr(getmodule(servicer), f"add_{servicer.__name__}_to_server")(each, server)
        served.append(f"hocket.v1.{servicer.__name__.removesuffix('Servicer')}")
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
