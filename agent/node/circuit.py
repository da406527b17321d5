"""One end of a circuit: the packets that it sends, and what it makes of those that arrive.

No packet is ever answered, so a node cannot be made to reflect traffic. Each end numbers its own
packets, which shows the direction of a loss, and repeats its peer's time, which gives a round trip.
"""

import secrets
import struct
import time
from collections.abc import Callable
from itertools import pairwise
from statistics import median

from hocket.proto import echoes
from hocket.proto.v1.node_pb2 import EchoCircuit

# The key, the sender's life, a number, the place in a train or 0, the time, and the peer's time.
PACKET = struct.Struct("!QIIBqq")
_COUNTS = struct.Struct("<" + "".join(echoes.COUNTS.values()))
_PADDING = bytes(echoes.TRAIN_PAYLOAD_BYTES - PACKET.size)
# These hold whatever the controller orders.
_MOST_ECHOES_PER_SECOND, _MOST_TRAINS_PER_SECOND = 100.0, 2.0
# A shaper lets a train's first packets through at once, so only its last gaps are read.
_GAPS_READ = 5
_SENDER_HEADROOM = 0.7
# Packets this much closer than a slow link leaves them were held and let go together.
_BUNCHED = 0.5


class Circuit:
    """Times in nanoseconds are on the wall clock, which is the one that stamps arriving packets."""

    def __init__(self, order: EchoCircuit, send: Callable[[bytes], bool], now: float) -> None:
        """`send` returns False if the packet never left the program."""
        self.key, self.peer, self._leg = order.key, order.headers.peer, order.leg
        self._send = send
        self._sent = self._trains_sent = 0
        # Circuits that begin together must not send their trains together.
        self._echoes_due, self._trains_due = 1.0, secrets.randbelow(1000) / 1000
        self._received = self._lost = self._gaps = self._delayed = 0
        self._trains: list[float] = []
        self._train_number, self._train = 0, list[tuple[int, int]]()
        self._was_ever_heard = False
        self.change(order)
        self.start_afresh(now)

    def change(self, order: EchoCircuit) -> None:
        self._echoes_per_s = min(_MOST_ECHOES_PER_SECOND, order.echoes_per_second)
        self._trains_per_s = min(_MOST_TRAINS_PER_SECOND, order.trains_per_second)
        self._train_packets = min(order.train_packets, echoes.MOST_TRAIN_PACKETS)
        self._queue_ns, self._slow_bps = order.queue_seconds * 1e9, order.slow_bps

    def start_afresh(self, now: float) -> None:
        """After a pause of the node's own, neither end's silence or loss is the network's."""
        self._life, self._peer_life, self._highest = secrets.randbits(32), -1, 0
        self._heard_at = self._steady_since = now
        self._peer_ahead_ns = 0

    def send_due(self, elapsed_s: float) -> None:
        self._echoes_due += elapsed_s * self._echoes_per_s
        while self._echoes_due >= 1:
            self._echoes_due -= 1
            now_ns = time.time_ns()
            echoed_ns = self._peer_ahead_ns and now_ns + self._peer_ahead_ns
            number = (self._sent + 1) & 0xFFFFFFFF
            if self._send(PACKET.pack(self.key, self._life, number, 0, now_ns, echoed_ns)):
                self._sent = number
        self._trains_due += elapsed_s * self._trains_per_s
        if self._trains_due >= 1:
            self._trains_due, self._trains_sent = 0.0, self._trains_sent + 1
            for place in range(1, self._train_packets + 1):
                fields = self.key, self._life, self._trains_sent, place, time.time_ns(), 0
                self._send(PACKET.pack(*fields) + _PADDING)

    def receive(
        self, fields: tuple[int, ...], arrived_ns: int, now: float, shortest_ns: float
    ) -> float:
        """Take a packet. Returns the shortest round trip, which this one may have lowered."""
        _, life, number, place, sent_ns, echoed_ns = fields
        if place:
            self._on_train(number, place, sent_ns, arrived_ns)
            return shortest_ns
        if life != self._peer_life or now - self._heard_at >= echoes.SILENCE_S or not number:
            self._peer_life, self._highest = life, number
        elif number > self._highest:
            if missing := number - self._highest - 1:
                self._lost, self._gaps = self._lost + missing, self._gaps + 1
            self._highest = number
        elif self._gaps:  # It was only overtaken.
            self._lost, self._gaps = self._lost - 1, self._gaps - 1
        self._received += 1
        self._heard_at, self._was_ever_heard = now, True
        self._peer_ahead_ns = sent_ns - arrived_ns
        round_trip_ns = arrived_ns - echoed_ns
        if not (echoed_ns and round_trip_ns > 0):
            return shortest_ns
        self._delayed += round_trip_ns > shortest_ns + self._queue_ns
        return min(shortest_ns, round_trip_ns)

    def take_counts(self, now: float) -> bytes:
        slow = [rate_bps for rate_bps in self._trains if rate_bps < self._slow_bps]
        counts = self._received, self._lost, self._gaps, self._delayed
        record = _COUNTS.pack(
            self._leg,
            *(min(count, 0xFFFF) for count in counts),
            min(len(self._trains), 0xFF),
            min(len(slow), 0xFF),
            self._was_ever_heard,
            sum(slow),
            now - self._heard_at,
            now - self._steady_since,
        )
        self._received = self._lost = self._gaps = self._delayed = 0
        self._trains = []
        return record

    def _on_train(self, number: int, place: int, sent_ns: int, arrived_ns: int) -> None:
        if number != self._train_number:
            self._train_number, self._train = number, []
        if self._train_packets - _GAPS_READ <= place and len(self._train) <= _GAPS_READ:
            self._train.append((sent_ns, arrived_ns))
        if place == self._train_packets and len(self._train) > _GAPS_READ and self._slow_bps:
            sent_gap_ns, gap_ns = (
                median(later - earlier for earlier, later in pairwise(times))
                for times in zip(*self._train, strict=True)
            )
            bit_ns = 8e9 * echoes.TRAIN_FRAME_BYTES
            if gap_ns < _BUNCHED * bit_ns / self._slow_bps:
                gap_ns = (self._train[-1][1] - self._train[0][1]) / _GAPS_READ
            # A sender that was itself slow has measured nothing.
            if sent_gap_ns < _SENDER_HEADROOM * bit_ns / self._slow_bps:
                self._trains.append(bit_ns / max(gap_ns, 1))
