"""The stream to the controller, kept up in the background."""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import count
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import Any

import grpc

from hocket.agent.nics import Place
from hocket.agent.rank.pacing import STALE_S, ClockOffset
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
# On `Attach`, a hello, a batch and a goodbye each take a message and a sequence number.
_PARTS = 3

log = logging.getLogger("hocket.agent")


class Link:
    """One stream for all the ranks of a server. None of its public methods but `close` waits."""

    _waits_for_answers = True
    """A controller that is behind gets fewer and fuller reports, which cost it less a step."""

    def __init__(self, settings: Settings, token: str = "") -> None:
        """Of `settings`, only the controllers and their certificates count."""
        self.fabric_addresses: frozenset[int] | None = None
        """The addresses of the fabric's NICs, once `ask_for_addresses` has been answered."""
        self.is_failing = False
        """Whether no controller has answered since all of them were last tried."""
        self._leader = LeaderChannel(settings.controllers, token, settings.ca_certificates)
        self._attachments: list[Attachment] = []
        self._links_of_ranks: dict[Attachment, Link] | None = None
        self._address_request: pb.AddressRequest | None = None
        self._request_is_due = False
        self._sequence = self._acknowledged = 0
        self._numbers = count(1)
        self._heard_at: float | None = None
        self._closing = False
        self._lock = Lock()
        self._wake = Event()
        self._thread = Thread(target=self._run, name="hocket-agent", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def add(self, attachment: Attachment) -> None:
        with self._lock:
            self._attachments.append(attachment)
            self._give_own_link(attachment)
        self.wake()

    def remove(self, attachment: Attachment) -> None:
        with self._lock:
            self._attachments.remove(attachment)

    def depart(self, attachment: Attachment, departure: pb.Departure) -> None:
        """Its `departed` is set when the controller has heard."""
        with self._lock:
            attachment.departure = attachment.departure or departure
            own_link = (self._links_of_ranks or {}).pop(attachment, None)
        if own_link:
            own_link.stop()
        self.wake()

    def ask_for_addresses(self, settings: Settings) -> None:
        self._address_request = pb.AddressRequest(job=settings.job, token=settings.token)
        self._request_is_due = self.fabric_addresses is None
        self.wake()

    def wake(self) -> None:
        """Send what there is now, and not with the next report."""
        self._wake.set()

    def stop(self) -> None:
        """Send what is left, and then end the stream."""
        self._closing = True
        self.wake()

    def close(self) -> None:
        self.stop()
        self._thread.join(CLOSE_S)

    def _run(self) -> None:
        self._leader.follow(self._attend, self._pause)
        self._leader.close()

    def _pause(self, seconds: float) -> bool:
        self._wake.clear()
        if self._closing or self._links_of_ranks is not None:
            return False
        self.is_failing = self._heard_at is None
        self._wake.wait(seconds)
        return True

    def _open(
        self, replica: Replica, messages: Iterator[pb.RelayMessage]
    ) -> tuple[Any, Iterator[pb.RelayDirective]]:
        """Returns the call, and its directives."""
        call = AgentsStub(replica.channel).Relay(messages)
        return call, call

    def _attend(self, replica: Replica) -> bool:
        """Report over one stream until it ends. Returns whether the replica answered."""
        outbox: SimpleQueue[pb.RelayMessage | None] = SimpleQueue()
        ended = Event()
        self._heard_at, self._request_is_due = None, True
        call, directives = self._open(replica, iter(outbox.get, None))
        reader = Thread(target=self._read, args=(directives, replica.address, ended), daemon=True)
        reader.start()
        opened_at, is_urgent = time.monotonic(), True
        while not ended.is_set() and time.monotonic() - (self._heard_at or opened_at) < SILENCE_S:
            closing = self._closing
            is_answered = self._acknowledged == self._sequence or not self._waits_for_answers
            if is_answered or is_urgent or closing:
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
                self._give_own_link(attachment)
        return self._heard_at is not None or self._links_of_ranks is not None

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
                    clock.add(directive.echoed_seconds, directive.controller_seconds, now)
                if directive.fabric_addresses:
                    self.fabric_addresses = frozenset(directive.fabric_addresses)
                with self._lock:
                    self._hand_out(directive, controller, clock.ahead_s, now)
        except grpc.RpcError as error:
            with self._lock:
                self._see_failure(controller, error)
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
                attachment.see_refusal(controller, code, told.refusal.details, now)
            elif attachment:
                attachment.see_orders(told.orders)
        for attachment in self._attachments:
            attachment.see_directive(directive.acknowledged, ahead_s, now)

    def _see_failure(self, controller: str, error: grpc.RpcError) -> None:
        if error.code() == grpc.StatusCode.UNIMPLEMENTED and not isinstance(self, _RankLink):
            self._links_of_ranks, self.fabric_addresses = {}, frozenset()
            return
        cause = "it does not answer" if error.code() == grpc.StatusCode.CANCELLED else None
        cause = cause or error.details() or error.code().name
        for attachment in self._attachments:
            attachment.see_failure(controller, error.code(), cause)

    def _give_own_link(self, attachment: Attachment) -> None:
        """A controller of release 0.1.0 has only `Attach`, so there each rank needs a stream."""
        if self._links_of_ranks is None or attachment in self._links_of_ranks:
            return
        link = _RankLink(attachment)
        if attachment.departure:
            link.stop()
        else:
            self._links_of_ranks[attachment] = link
        link.start()


class _RankLink(Link):
    """The same over `Attach`, which carries one rank and none of its connections."""

    _waits_for_answers = False

    def __init__(
        self, attachment: Attachment, find_place: Callable[[], Place] | None = None
    ) -> None:
        super().__init__(attachment.settings, attachment.settings.token)
        self._attachment, self._find_place = attachment, find_place
        self.add(attachment)

    def _run(self) -> None:
        if self._find_place:
            self._attachment.place = self._find_place()
        super()._run()

    def _open(
        self, replica: Replica, messages: Iterator[pb.RelayMessage]
    ) -> tuple[Any, Iterator[pb.RelayDirective]]:
        parts = (part for message in messages for part in _parts_of(message))
        call = AgentsStub(replica.channel).Attach(parts, metadata=self._leader.metadata)
        return call, map(self._as_relayed, call)

    def _as_relayed(self, directive: pb.Directive) -> pb.RelayDirective:
        relayed = pb.RelayDirective(
            acknowledged=directive.acknowledged // _PARTS,
            echoed_seconds=directive.echoed_seconds,
            controller_seconds=directive.controller_seconds,
        )
        if directive.HasField("orders"):
            relayed.ranks.add(attachment=self._attachment.number, orders=directive.orders)
        return relayed


def _parts_of(message: pb.RelayMessage) -> Iterator[pb.AgentMessage]:
    """They are numbered so that only the last one's acknowledgement counts for the whole."""
    said = message.ranks[0] if message.ranks else pb.RankMessage()
    bodies: list[dict[str, Any]] = [{"hello": said.hello}] * said.HasField("hello")
    bodies += [{"batch": said.batch}]
    bodies += [{"goodbye": pb.Goodbye()}] * (said.departure == pb.DEPARTURE_FINISHED)
    for sequence, body in enumerate(bodies, _PARTS * message.sequence - len(bodies) + 1):
        yield pb.AgentMessage(sequence=sequence, sent_seconds=message.sent_seconds, **body)


class DirectLink(Attachment):
    """A rank with a stream of its own, in its own process."""

    def __init__(self, settings: Settings, find_place: Callable[[], Place]) -> None:
        super().__init__(settings, new_life(), log.warning)
        self._link = _RankLink(self, find_place)
        self._link.start()

    def close(self) -> None:
        """Send what is left and say goodbye, if that takes less than `CLOSE_S`."""
        self.departure = pb.DEPARTURE_FINISHED
        self._link.close()
