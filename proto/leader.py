"""The one client that follows the controller's leader. It needs only grpcio.

Only the leader listens, so following it means trying the replicas in turn. A frozen leader closes
nothing and answers nothing. It is found out by HTTP/2 pings, which gRPC's own threads answer even
while the daemon is busy, so a daemon that is merely slow is waited for. With only one address there
is nowhere else to go, so no pings are sent.
"""

import math
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from threading import Lock
from typing import Any, TypeVar

import grpc

REFUSAL_KEY = "hocket-refusal"
"""Trailing metadata that tells the daemon's own UNAVAILABLE from a failure to reach it."""
SERVER_PING_OPTIONS = (("grpc.http2.max_ping_strikes", 0),)
"""Without this, a server hangs up on clients that ping as often as ours do."""
TAKEOVER_S = 8.0
"""How long a call goes round several replicas while none of them leads."""

_PING_EVERY_MS = 1000
_PATIENCE_MS = 2000
_PATIENCE_WITH_ONE_ADDRESS_MS = 8000
_FIRST_RETRY_S = 0.2
_LAST_RETRY_S = 3.0
# gRPC says why a connection failed only in words.
_TIMED_OUT = re.compile("time(d )?out|watchdog|deadline", re.IGNORECASE)
_NOT_REACHED = re.compile("connect|resol|socket|closed|cancel|goaway|stream|msg", re.IGNORECASE)

T = TypeVar("T")


class Failure(IntEnum):
    """Why a call got no reply. A higher one says more, so it is the one that is reported."""

    ABSENT = 0
    SILENT = 1
    SLOW = 2
    REFUSED = 3


def failure_of(error: grpc.RpcError) -> Failure:
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return Failure.SLOW
    trailing: Any = error.trailing_metadata() or ()
    if error.code() != grpc.StatusCode.UNAVAILABLE or REFUSAL_KEY in dict(trailing):
        return Failure.REFUSED
    details = error.details() or ""
    if _TIMED_OUT.search(details):
        return Failure.SILENT
    return Failure.ABSENT if _NOT_REACHED.search(details) else Failure.REFUSED


@dataclass(eq=False)
class Replica:
    """A connection to one address. It is closed once it has been left and has no users."""

    address: str
    channel: grpc.Channel
    users: int = 0


class LeaderChannel:
    """Stands in for a gRPC channel: it adds the token, and sends each call to the leader."""

    def __init__(
        self, addresses: Sequence[str], token: str | None, ca_certificates: bytes | None
    ) -> None:
        self.metadata = (("authorization", f"Bearer {token.strip()}"),) if token else ()
        self._addresses = addresses
        self._ca_certificates = ca_certificates
        self._turn = 0
        self._current: Replica | None = None
        self._open: set[Replica] = set()
        self._closed = False
        self._lock = Lock()

    def close(self) -> None:
        """Cancel the calls under way. As with gRPC's own channels, later ones raise ValueError."""
        with self._lock:
            self._closed, replicas = True, list(self._open)
        for replica in replicas:
            replica.channel.close()

    def unary_unary(self, method: str, **codecs: Any) -> Callable[..., Any]:
        def call(request: object, timeout: float | None = None, **options: Any) -> Any:
            patient = bool(options.pop("wait_for_ready", False))

            def attempt(replica: Replica, left_s: float | None) -> Any:
                send = replica.channel.unary_unary(method, **codecs)
                return send(request, left_s, self.metadata, **options)

            return self.ask_leader(attempt, _deadline(timeout), patient)

        return call

    def unary_stream(self, method: str, **codecs: Any) -> Callable[..., "_Stream"]:
        def call(request: object, timeout: float | None = None, **options: Any) -> _Stream:
            patient = bool(options.pop("wait_for_ready", False))

            def start(replica: Replica, left_s: float | None) -> Any:
                send = replica.channel.unary_stream(method, **codecs)
                return send(request, left_s, self.metadata, **options)

            return _Stream(self, start, _deadline(timeout), patient)

        return call

    def ask_leader(
        self, attempt: Callable[[Replica, float | None], T], deadline: float, patient: bool
    ) -> T:
        """The first reply to `attempt`, which is given a replica and the seconds that are left.

        A `patient` call goes round the replicas until its deadline, as with `wait_for_ready`.
        """
        errors: list[grpc.RpcError] = []
        give_up_at = deadline
        while True:
            for _ in self._addresses:
                left_s = max(deadline - time.monotonic(), 0) if deadline < math.inf else None
                with self.replica() as replica:
                    try:
                        return attempt(replica, left_s)
                    except grpc.RpcError as error:
                        if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                            self.leave(replica)  # It may be stuck, and answer only pings.
                        if error.code() != grpc.StatusCode.UNAVAILABLE:
                            raise
                        self.leave(replica)
                        errors = [max([error, *errors], key=failure_of)]
            now = time.monotonic()
            if not patient:
                takeover_s = TAKEOVER_S if len(self._addresses) > 1 else 0
                give_up_at = min(give_up_at, now + takeover_s)
            if failure_of(errors[0]) == Failure.REFUSED or now + _FIRST_RETRY_S > give_up_at:
                raise errors[0]
            time.sleep(_FIRST_RETRY_S)

    def follow(self, attend: Callable[[Replica], bool], pause: Callable[[float], bool]) -> None:
        """Keep a stream to whichever replica leads, for as long as `pause` returns True.

        `attend` holds one stream until it ends, and returns whether the replica answered on it.
        `pause` waits for the given seconds, or less.
        """
        # The global generator's draws belong to the training script.
        spread, retry_s, unanswered = random.SystemRandom(), _FIRST_RETRY_S, 0
        while True:
            with self.replica() as replica:
                answered = attend(replica)
                self.leave(replica)
            if answered:
                retry_s, unanswered = _FIRST_RETRY_S, 0
            elif (unanswered := unanswered + 1) % len(self._addresses):
                continue
            # The spread keeps a restarted controller from being met by every rank at once.
            if not pause(retry_s * spread.uniform(0.5, 1.0)):
                return
            retry_s = min(2 * retry_s, _LAST_RETRY_S)

    @contextmanager
    def replica(self) -> Iterator[Replica]:
        """The replica that is taken to lead."""
        with self._lock:
            if self._closed:
                raise ValueError("the channel is closed")
            replica = self._current = self._current or self._dial()
            replica.users += 1
        try:
            yield replica
        finally:
            with self._lock:
                replica.users -= 1
                unused = not replica.users and replica is not self._current
                if unused:
                    self._open.remove(replica)
            if unused:
                replica.channel.close()

    def leave(self, replica: Replica) -> None:
        """Go on to the next address, unless another call already has."""
        with self._lock:
            if replica is self._current:
                self._current, self._turn = None, self._turn + 1

    def _dial(self) -> Replica:
        address = self._addresses[self._turn % len(self._addresses)]
        patience_ms = _PATIENCE_MS if len(self._addresses) > 1 else _PATIENCE_WITH_ONE_ADDRESS_MS
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", 0),
            # A shared connection could date from before a freeze, or carry an old back-off.
            ("grpc.use_local_subchannel_pool", 1),
            # Despite its name, this is how long connecting may take.
            ("grpc.min_reconnect_backoff_ms", patience_ms),
        ]
        if len(self._addresses) > 1:
            options += [
                ("grpc.keepalive_time_ms", _PING_EVERY_MS),
                ("grpc.http2.max_pings_without_data", 0),
                # Older releases of gRPC read the first of these two, and newer ones the second.
                ("grpc.keepalive_timeout_ms", patience_ms),
                ("grpc.http2.ping_timeout_ms", patience_ms),
            ]
        if self._ca_certificates is None:
            channel = grpc.insecure_channel(address, options)
        else:
            credentials = grpc.ssl_channel_credentials(self._ca_certificates)
            channel = grpc.secure_channel(address, credentials, options)
        replica = Replica(address, channel)
        self._open.add(replica)
        return replica


class _Stream:
    """A stream of replies that starts again at the next leader. In all else it is gRPC's call."""

    def __init__(
        self,
        leader: LeaderChannel,
        start: Callable[[Replica, float | None], Any],
        deadline: float,
        patient: bool,
    ) -> None:
        self._leader, self._start, self._deadline, self._patient = leader, start, deadline, patient
        self._cancelled = False
        with leader.replica() as self._replica:
            left_s = deadline - time.monotonic() if deadline < math.inf else None
            self._call = start(self._replica, left_s)

    def __iter__(self) -> "_Stream":
        return self

    def __next__(self) -> Any:
        return self._leader.ask_leader(self._read, self._deadline, self._patient)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    def cancel(self) -> bool:
        self._cancelled = True
        return bool(self._call.cancel())

    def _read(self, replica: Replica, left_s: float | None) -> Any:
        if replica is not self._replica:
            self._replica, self._call = replica, self._start(replica, left_s)
            if self._cancelled:
                self._call.cancel()
        return next(self._call)


def _deadline(timeout_s: float | None) -> float:
    return math.inf if timeout_s is None else time.monotonic() + timeout_s
