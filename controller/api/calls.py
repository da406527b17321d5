"""What every RPC shares: its token, where its work runs, and our errors as status codes."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from hocket.controller.api.access import ForbiddenError, UnauthenticatedError
from hocket.controller.jobs.registry import JobExistsError, TooManyError, UnknownJobError
from hocket.controller.jobs.sessions import MismatchError
from hocket.controller.network.drains import PartitionError
from hocket.controller.status.history.database import NotRecordedError
from hocket.controller.store.base import StoreError
from hocket.controller.workers import WorkerError, WorkerPool
from hocket.formats.errors import InputError
from hocket.planning.cluster.shares import LeaseEndedError
from hocket.planning.placement import NoRoomError
from hocket.proto.leader import REFUSAL_KEY

Context = grpc.aio.ServicerContext[Any, Any]
Reply = TypeVar("Reply")
Handler = Callable[[Any, Any, Context], Coroutine[Any, Any, Reply]]

_CODES: dict[type[Exception], grpc.StatusCode] = {
    UnauthenticatedError: grpc.StatusCode.UNAUTHENTICATED,
    ForbiddenError: grpc.StatusCode.PERMISSION_DENIED,
    UnknownJobError: grpc.StatusCode.NOT_FOUND,
    LeaseEndedError: grpc.StatusCode.NOT_FOUND,
    JobExistsError: grpc.StatusCode.ALREADY_EXISTS,
    MismatchError: grpc.StatusCode.FAILED_PRECONDITION,
    PartitionError: grpc.StatusCode.FAILED_PRECONDITION,
    NotRecordedError: grpc.StatusCode.OUT_OF_RANGE,
    TooManyError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    NoRoomError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    WorkerError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    StoreError: grpc.StatusCode.UNAVAILABLE,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
}
REFUSALS = tuple(_CODES)
_LONGEST_DETAILS = 1000
MAX_WAIT_S = 3600
_LIGHT_BYTES = 64_000
"""A message of this size is checked in about 10 ms, and is not worth a worker's turn."""


def token_of(context: Context) -> str:
    for key, value in context.invocation_metadata() or ():
        if key == "authorization":
            return str(value).removeprefix("Bearer ")
    return ""


def status_of(error: Exception) -> tuple[grpc.StatusCode, str]:
    """The code and the details for one of the `REFUSALS`."""
    code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
    return code, str(error)[:_LONGEST_DETAILS]


def rpc(handler: Handler[Reply]) -> Handler[Reply]:
    @wraps(handler)
    async def answer(service: object, request: object, context: Context) -> Reply:
        try:
            return await handler(service, request, context)
        except REFUSALS as error:
            await context.abort(*status_of(error), ((REFUSAL_KEY, "1"),))

    return answer


def checked_wait_s(seconds: float) -> float:
    if not 0 <= seconds <= MAX_WAIT_S:
        raise InputError(f"wait_seconds: must be from 0 to {MAX_WAIT_S}")
    return seconds


async def checked_request(
    workers: WorkerPool, check: Callable[..., Reply], request: Message, *arguments: object
) -> Reply:
    """A large request is checked in a worker, which is capped and ends with its caller."""
    if request.ByteSize() > _LIGHT_BYTES:
        return await workers.call(check, request, *arguments)
    return await asyncio.to_thread(check, request, *arguments)
