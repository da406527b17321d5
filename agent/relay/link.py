"""The stream to the controller, kept up in the background."""

import logging
import time
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address
from itertools import count
from queue import SimpleQueue
from threading import Event, Lock, Thread

import grpc

from hocket.agent.nics import Place
from hocket.agent.rank.pacing import STALE_S, ClockOffset
from hocket.agent.rank.standstills import Failure
from hocket.agent.rank.steps import new_life
from hocket.agent.relay.attachment import Attachment
from hocket.agent.settings import Settings
from hocket.proto.leader import LeaderChannel, Replica
from hocket.proto.v1 import agent_pb2 as pb
from hocket.proto.v1.agent_pb2_grpc import AgentsStub

REPORT_EVERY_S = 1.0
SILENCE_S = 2 * STALE_S
"""A controller that answers pings and nothing else for this long is given up for the next."""
CLOSE_S = 1.0

# A burst of new connections goes out in few messages, within the controller's limit on their rate.
_LEAST_GAP_S = 0.025
_CODES = {code.value[0]: code for code in grpc.StatusCode}

log = logging.getLogger("hocket.agent")


class Link:
    """One stream for all the ranks of a server. None of its public methods but `close` waits."""

    def __init__(self, settings: Settings, prepare: Callable[[], None] = lambda: None) -> None:
        """`settings` give the controllers. `prepare` runs first, and in the background."""
        self.fabric_addresses: frozenset[str] | None = None
        """The addresses of the fabric's NICs, once `ask_for_addresses` has been answered."""
        self.is_failing = False
        """Whether no controller has answered since all of them were last tried."""
        self._leader = LeaderChannel(settings.controllers, None, settings.ca_certificates)
        self._attachments: list[Attachment] = []
        self._address_request: pb.AddressRequest | None = None
        self._request_is_due = False
        self._sequence = self._acknowledged = 0
        self._numbers = count(1)
        self._heard_at: float | None = None
        self._closing = False
        self._lock = Lock()
        self._wake = Event()
        self._thread = Thread(target=self._run, args=(prepare,), name="hocket-agent", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def add(self, attachment: Attachment) -> None:
        with self._lock:
            self._attachments.append(attachment)
        self.wake()

    def remove(self, attachment: Attachment) -> None:
        with self._lock:
            self._attachments.remove(attachment)

    def depart(self, attachment: Attachment, departure: pb.Departure) -> None:
        """Its `departed` is set when the controller has heard."""
        attachment.departure = attachment.departure or departure
        self.wake()

    def ask_for_addresses(self, settings: Settings) -> None:
        self._address_request = pb.AddressRequest(job=settings.job, token=settings.token)
        self._request_is_due = self.fabric_addresses is None
        self.wake()

    def wake(self) -> None:
        """Send what there is now, and not with the next report."""
        self._wake.set()

    def close(self) -> None:
        """Send what is left and end the stream, if that takes less than `CLOSE_S`."""
        self._closing = True
        self.wake()
        self._thread.join(CLOSE_S)

    def _run(self, prepare: Callable[[], None]) -> None:
        prepare()
        self._leader.follow(self._attend, self._pause)
        self._leader.close()

    def _pause(self, seconds: float) -> bool:
        self._wake.clear()
        if self._closing:
            return False
        self.is_failing = self._heard_at is None
        self._wake.wait(seconds)
        return True

    def _attend(self, replica: Replica) -> bool:
        """Report over one stream until it ends. Returns whether the replica answered."""
        outbox: SimpleQueue[pb.RelayMessage | None] = SimpleQueue()
        ended = Event()
        self._heard_at, self._request_is_due = None, True
        call = AgentsStub(replica.channel).Relay(iter(outbox.get, None))
        reader = Thread(target=self._read, args=(call, replica.address, ended), daemon=True)
        reader.start()
        opened_at, is_urgent = time.monotonic(), True
        while not ended.is_set() and time.monotonic() - (self._heard_at or opened_at) < SILENCE_S:
            closing = self._closing
            # A controller that is behind gets fewer and fuller reports, which cost it less a step.
            if self._acknowledged == self._sequence or is_urgent or closing:
                outbox.put(self._message())
                while closing and any(each.has_backlog for each in self._attachments):
                    outbox.put(self._message())
            if closing:
                outbox.put(None)
                ended.wait(CLOSE_S)
                break
            if not ended.wait(_LEAST_GAP_S):
                is_urgent = self._wake.wait(max(0, REPORT_EVERY_S - _LEAST_GAP_S))
            if is_urgent:
                self._wake.clear()
        outbox.put(None)
        call.cancel()
        reader.join()
        with self._lock:
            for attachment in self._attachments:
                attachment.start_again()
        return self._heard_at is not None

    def _message(self) -> pb.RelayMessage:
        self._sequence += 1
        message = pb.RelayMessage(sequence=self._sequence)
        if self._request_is_due and self._address_request:
            self._request_is_due = False
            message.address_request.CopyFrom(self._address_request)
        with self._lock:
            for attachment in self._attachments:
                attachment.speak(message, self._numbers, time.monotonic())
        message.sent_seconds = time.monotonic()
        return message

    def _read(self, directives: Iterator[pb.RelayDirective], controller: str, ended: Event) -> None:
        clock = ClockOffset()
        try:
            for directive in directives:
                now = time.monotonic()
                self._heard_at, self.is_failing = now, False
                if directive.echoed_seconds:
                    self._acknowledged = directive.acknowledged
                    if any(each.has_backlog for each in self._attachments):
                        self.wake()
                    clock.add(directive.echoed_seconds, directive.controller_seconds, now)
                if directive.fabric_addresses:
                    addresses = map(IPv4Address, directive.fabric_addresses)
                    self.fabric_addresses = frozenset(map(str, addresses))
                with self._lock:
                    self._hand_out(directive, controller, clock.ahead_s, now)
        except grpc.RpcError as error:
            with self._lock:
                self._on_failure(controller, error)
        finally:
            ended.set()
            self.wake()

    def _hand_out(
        self, directive: pb.RelayDirective, controller: str, ahead_s: float | None, now: float
    ) -> None:
        by_number = {attachment.number: attachment for attachment in self._attachments}
        for told in directive.ranks:
            if (attachment := by_number.get(told.attachment)) and told.HasField("refusal"):
                code = _CODES.get(told.refusal.code, grpc.StatusCode.UNKNOWN)
                attachment.on_refusal(controller, code, told.refusal.details, now)
            elif attachment:
                attachment.on_orders(told.orders)
        for attachment in self._attachments:
            attachment.on_directive(directive.acknowledged, ahead_s, now)

    def _on_failure(self, controller: str, error: grpc.RpcError) -> None:
        cause = "it does not answer" if error.code() == grpc.StatusCode.CANCELLED else None
        cause = cause or error.details() or error.code().name
        for attachment in self._attachments:
            attachment.on_failure(controller, error.code(), cause)


class DirectLink(Attachment):
    """A rank with a stream of its own, in its own process."""

    def __init__(self, settings: Settings, find_place: Callable[[], Place]) -> None:
        super().__init__(settings, new_life(), log.warning)

        def locate() -> None:
            self.place = find_place()

        self._link = Link(settings, prepare=locate)
        self._link.add(self)
        self._link.start()

    def close(self, failure: Failure | None = None) -> None:
        self.failure, self.departure = failure, pb.DEPARTURE_FINISHED
        self._link.close()
