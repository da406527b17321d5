"""Blocking calls to whichever member of an etcd cluster answers.

aetcd's `Client` has neither TLS nor a second member, so this uses its stubs on our own channels.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from threading import Event
from typing import Any

import grpc
from aetcd import rpc

from hocket.controller.store.base import StoreError
from hocket.controller.store.location import EtcdLocation

_REST_S = 0.05
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)
# A member that is cut off from its leader then says so at once.
_METADATA = (("hasleader", "true"),)
_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.OUT_OF_RANGE,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNAUTHENTICATED,
)

Operation = Any
"""One step of a transaction: aetcd's RequestOp, which has no type."""


@dataclass(frozen=True)
class Attempts:
    """Each round of the members that times out doubles the time allowed, for large replies."""

    patience_s: float = 10.0
    first_s: float = 1.0
    first_member: int | None = None
    """By default it is the member that last answered."""


USUAL = Attempts()


class RefusedError(StoreError):
    """etcd said no, and no earlier copy of the request can still be on its way."""


class Cluster:
    """Every request may be sent more than once. Keys are given without the store's prefix."""

    def __init__(self, location: EtcdLocation) -> None:
        self.location = location
        tls = location.tls
        credentials = tls and grpc.ssl_channel_credentials(tls.ca, tls.key, tls.cert)
        self._channels = [
            grpc.secure_channel(member, credentials, _OPTIONS)
            if credentials
            else grpc.insecure_channel(member, _OPTIONS)
            for member in location.members
        ]
        self._keys = [rpc.KVStub(channel) for channel in self._channels]
        self._leases = [rpc.LeaseStub(channel) for channel in self._channels]
        self._answering = 0
        self._closed = Event()

    def key(self, name: str) -> bytes:
        return f"{self.location.prefix}/{name}".encode()

    def get(self, name: str, end: str | None = None, **options: bool) -> Operation:
        span = rpc.RangeRequest(key=self.key(name), range_end=end and self.key(end), **options)
        return rpc.RequestOp(request_range=span)

    def put(self, name: str, value: bytes, **options: int) -> Operation:
        return rpc.RequestOp(request_put=rpc.PutRequest(key=self.key(name), value=value, **options))

    def delete(self, name: str, end: str) -> Operation:
        span = rpc.DeleteRangeRequest(key=self.key(name), range_end=self.key(end))
        return rpc.RequestOp(request_delete_range=span)

    def read(self, *gets: Operation, attempts: Attempts = USUAL) -> list[Any]:
        """Read the latest entries for each of `gets`, all as of one revision."""
        answer = self.transact((), gets, (), attempts)
        return [response.response_range.kvs for response in answer.responses]

    def transact(
        self,
        conditions: Sequence[Any],
        then: Sequence[Operation],
        otherwise: Sequence[Operation] = (),
        attempts: Attempts = USUAL,
    ) -> Any:
        request = rpc.TxnRequest(compare=conditions, success=then, failure=otherwise)
        return self._call(lambda at, **call: self._keys[at].Txn(request, **call), attempts)

    def is_shared(self) -> bool:
        """Whether etcd holds keys outside our prefix. It does if we may not look."""
        spans = (b"\0", self.key("")), (f"{self.location.prefix}0".encode(), b"\0")
        asked = (rpc.RangeRequest(key=a, range_end=b, limit=1, keys_only=True) for a, b in spans)
        try:
            return any(self.read(*(rpc.RequestOp(request_range=each) for each in asked)))
        except RefusedError:
            return True

    def compact(self, revision: int) -> None:
        request = rpc.CompactionRequest(revision=revision)
        self._call(lambda at, **call: self._keys[at].Compact(request, **call))

    def grant(self) -> tuple[int, int]:
        """A new lease and its seconds, which etcd may make more than were asked for."""
        request = rpc.LeaseGrantRequest(TTL=self.location.lease_s)
        lease = self._call(lambda at, **call: self._leases[at].LeaseGrant(request, **call))
        return lease.ID, lease.TTL

    def renew(self, lease: int, attempts: Attempts) -> bool:
        def attempt(at: int, **call: object) -> bool:
            requests = iter([rpc.LeaseKeepAliveRequest(ID=lease)])
            answers = list(self._leases[at].LeaseKeepAlive(requests, **call))
            return any(answer.TTL > 0 for answer in answers)

        return bool(self._call(attempt, attempts))

    def revoke(self, lease: int, attempts: Attempts) -> None:
        request = rpc.LeaseRevokeRequest(ID=lease)
        self._call(lambda at, **call: self._leases[at].LeaseRevoke(request, **call), attempts)

    def close(self) -> None:
        """This also ends the calls that other threads are making."""
        self._closed.set()
        for channel in self._channels:
            channel.close()

    def _call(self, attempt: Callable[..., Any], attempts: Attempts = USUAL) -> Any:
        deadline, timeout_s = time.monotonic() + attempts.patience_s, attempts.first_s
        first = self._answering if attempts.first_member is None else attempts.first_member
        cause, in_doubt = "the store is closed", False
        for tries in count():
            left_s = deadline - time.monotonic()
            if self._closed.is_set() or (tries and left_s <= 0):
                break
            member = (first + tries) % len(self._channels)
            try:
                answer = attempt(member, timeout=min(timeout_s, left_s), metadata=_METADATA)
            except grpc.RpcError as error:
                cause = error.details() or error.code().name
                if error.code() in _REFUSALS:
                    self._answering = member
                    kind = StoreError if in_doubt else RefusedError
                    raise kind(f"{self.location}: {cause}") from None
                # A learner of etcd 3.6 answers so. It has done nothing, and speaks only for itself.
                in_doubt |= error.code() != grpc.StatusCode.FAILED_PRECONDITION
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    timeout_s *= 2 ** (1 / len(self._channels))
            except ValueError:  # What gRPC raises once a channel is closed.
                break
            else:
                self._answering = member
                return answer
            if (tries + 1) % len(self._channels) == 0:
                self._closed.wait(_REST_S)
        raise StoreError(f"{self.location}: no quorum of members answers: {cause}")
