"""One rank's part in a stream to the controller: what it has yet to say, and what it was told."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict
from threading import Event, Lock

import grpc

from hocket.agent.nics import Place
from hocket.agent.rank.batches import batch_of, failure_message, standstill_message
from hocket.agent.rank.connector import PortClass
from hocket.agent.rank.pacing import Slot
from hocket.agent.rank.standstills import Failure, Lookout, Standstill
from hocket.agent.rank.steps import MAX_STEPS, Step
from hocket.agent.settings import Settings
from hocket.proto.five_tuple import FiveTuple
from hocket.proto.v1 import agent_pb2 as pb

MESSAGE_BYTES = 4_000_000
"""Steps that would take a message past this wait for the next. The controller takes 16 MB."""

_FIRST_RETRY_S = 0.2
_LAST_RETRY_S = 3.0


class Attachment:
    """Its owner reports and reads attributes without waiting. A `Link` calls the other methods."""

    def __init__(self, settings: Settings, life: int, warn: Callable[[str], None]) -> None:
        self.settings = settings
        self.place: Place | None = None
        """The rank says hello once this is known."""
        self.connections: set[FiveTuple] = set()
        self.has_backlog = False
        """Whether the last message had no room for all of its steps."""
        self.departure = pb.DEPARTURE_UNSPECIFIED
        self.failure: Failure | None = None
        self.standstill: Standstill | None = None
        self.lookout: Lookout | None = None
        """It is set where the rank runs in this process, and keeps `standstill` up to date."""
        self._sent_standstill: Standstill | None = None
        self._orders = pb.Orders()
        self.slot: Slot | None = None
        self.ports: dict[str, tuple[PortClass, ...]] = {}
        self.ordered = Event()
        self.departed = Event()
        self.number: int | None = None
        """What the rank is called on the present stream, once it has said hello there."""
        self.acknowledged_step = 0
        self._life = life
        self._warn = warn
        self._steps: deque[Step] = deque(maxlen=MAX_STEPS)
        self._sent_step = 0
        self._changed: set[FiveTuple] = set()
        self._lock = Lock()
        self._in_flight: deque[tuple[int, int]] = deque()
        self._departure_sequence = math.inf
        self._is_accepted = False
        self._retry_at, self._retry_s = 0.0, _FIRST_RETRY_S
        self._warned_of: set[grpc.StatusCode] = set()

    def report(self, step: Step) -> None:
        self._steps.append(step)

    def set_open(self, connection: FiveTuple, is_open: bool) -> None:
        """A connection that opens and closes between two messages is in neither."""
        with self._lock:
            if is_open != (connection in self.connections):
                self.connections ^= {connection}
                self._changed ^= {connection}

    def speak(self, message: pb.RelayMessage, numbers: Iterator[int], now: float) -> None:
        """Add to the message whatever the controller has not been sent."""
        said, departure, self.has_backlog = pb.RankMessage(), self.departure, False
        if self.number is None:
            if departure == pb.DEPARTURE_LOST:
                self.departed.set()
            if self.departed.is_set() or self.place is None or now < self._retry_at:
                return
            self.number = next(numbers)
            said = pb.RankMessage(token=self.settings.token, hello=self._hello(self.place))
        elif self._departure_sequence < math.inf:
            return
        with self._lock:
            changed, self._changed = self._changed, set()
            opened, closed = changed & self.connections, changed - self.connections
        for listed, connections in (said.opened, opened), (said.closed, closed):
            for connection in connections:
                listed.add(**connection.to_message())
        self._add_steps(said, message)
        still = self.lookout.look(now) if self.lookout else self.standstill
        if still is not self._sent_standstill and not departure:
            said.standstill.CopyFrom(standstill_message(still, now))
            self._sent_standstill = still
        if departure and not self.has_backlog:
            if self.failure:
                said.failure.CopyFrom(failure_message(self.failure, now))
            said.departure, self._departure_sequence = departure, message.sequence
        if said.ListFields():
            said.attachment = self.number
            message.ranks.append(said)

    def on_orders(self, orders: pb.Orders) -> None:
        self._orders, self._is_accepted = orders, True
        self.ports = {
            peer.address: tuple(
                sorted(PortClass(each.value, each.mask, each.connections) for each in peer.classes)
            )
            for peer in orders.peers
        }

    def on_directive(self, acknowledged: int, ahead_s: float | None, now: float) -> None:
        while self._in_flight and self._in_flight[0][0] <= acknowledged:
            self.acknowledged_step = self._in_flight.popleft()[1]
            self._retry_s = _FIRST_RETRY_S
            self._warned_of.clear()
        if acknowledged >= self._departure_sequence:
            self.departed.set()
        if self._is_accepted:
            self.slot = _slot(self._orders.slot, ahead_s, now)
            self.ordered.set()

    def on_refusal(self, controller: str, code: grpc.StatusCode, cause: str, now: float) -> None:
        """The stream goes on for the other ranks, and this one says hello again in a while."""
        self.on_failure(controller, code, cause)
        self._retry_at, self._retry_s = now + self._retry_s, min(2 * self._retry_s, _LAST_RETRY_S)
        self.start_again()

    def on_failure(self, controller: str, code: grpc.StatusCode, cause: str) -> None:
        """Warn once for each kind of failure, until a report gets through."""
        if code == grpc.StatusCode.INVALID_ARGUMENT and self._in_flight:
            # Sending those steps again would only be refused again.
            self.acknowledged_step = self._in_flight[0][1]
        if code in self._warned_of or self.departure:
            return
        self._warned_of.add(code)
        if self.settings.token:
            cause = cause.replace(self.settings.token, "...")
        self._warn(
            f"hocket: rank {self.settings.rank} cannot report to {controller}, "
            f"and trains on while it retries: {cause}"
        )

    def start_again(self) -> None:
        """What was not acknowledged goes out again, with all the connections, after a new hello."""
        self.number, self._is_accepted, self._departure_sequence = None, False, math.inf
        self._sent_step, self._sent_standstill = self.acknowledged_step, None
        self._in_flight.clear()
        with self._lock:
            self._changed = set(self.connections)

    def _add_steps(self, said: pb.RankMessage, message: pb.RelayMessage) -> None:
        steps = [step for step in self._steps.copy() if step.number > self._sent_step]
        room, fitting = MESSAGE_BYTES - message.ByteSize(), len(steps)
        while fitting and room > 0:
            batch = batch_of(steps[:fitting], self._life)
            if fitting == 1 or batch.ByteSize() <= room:
                said.batch.CopyFrom(batch)
                self._sent_step = steps[fitting - 1].number
                self._in_flight.append((message.sequence, self._sent_step))
                break
            fitting //= 2
        self.has_backlog = bool(steps) and steps[-1].number > self._sent_step

    def _hello(self, place: Place) -> pb.Hello:
        settings = self.settings
        return pb.Hello(
            job=settings.job,
            rank=settings.rank,
            ranks=settings.ranks,
            steering=f"STEERING_{settings.steering.upper().replace('-', '_')}",
            can_pace=settings.pace,
            run=pb.Run(**asdict(settings.run)) if settings.run else None,
            series=settings.series,
            life=self._life,
            reports_connections=bool(settings.launch),
            **asdict(place),
        )


def _slot(slot: pb.Slot, ahead_s: float | None, now: float) -> Slot | None:
    period_s, offset_s = slot.period_seconds, slot.offset_seconds
    if ahead_s is None or not 0 < period_s < math.inf:
        return None
    countable = math.isfinite((now + ahead_s - offset_s) / period_s)
    return Slot(period_s, offset_s, ahead_s, now) if countable else None
