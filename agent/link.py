"""The stream to the controller, kept up in the background."""

import logging
import math
import os
import random
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

import grpc

from hocket.agent.batches import batch_of
from hocket.agent.pacing import STALE_S, ClockOffset, Slot
from hocket.agent.ports import PortClass
from hocket.agent.settings import Settings, own_address
from hocket.agent.steps import MAX_STEPS, Step
from hocket.proto.leader import LeaderChannel, Replica
from hocket.proto.v1 import agent_pb2, agent_pb2_grpc

REPORT_EVERY_S = 1.0
SILENCE_S = 2 * STALE_S
"""A controller that answers pings and nothing else for this long is given up for the next."""
CLOSE_S = 1.0

log = logging.getLogger("hocket.agent")


class Link:
    """The training thread only appends steps and reads attributes, so it never waits for this."""

    def __init__(self, settings: Settings) -> None:
        self.slot: Slot | None = None
        self.ports: dict[str, tuple[PortClass, ...]] = {}
        self.ordered = Event()
        self._settings = settings
        self._leader = LeaderChannel(settings.controllers, settings.token, settings.ca_certificates)
        # The global generator's draws belong to the training script.
        self._life = random.SystemRandom().getrandbits(64)
        self._steps: deque[Step] = deque(maxlen=MAX_STEPS)
        self._acknowledged_step = 0
        self._sequence = 0
        self._closing = False
        self._wake = Event()
        self._heard_at: float | None = None
        self._complaints: set[grpc.StatusCode] = set()
        self._thread = Thread(target=self._run, name="hocket-agent", daemon=True)
        self._thread.start()

    def report(self, step: Step) -> None:
        self._steps.append(step)

    def close(self) -> None:
        """Send what is left and say goodbye, if that takes less than `CLOSE_S`."""
        self._closing = True
        self._wake.set()
        self._thread.join(CLOSE_S)

    def _run(self) -> None:
        address = self._settings.address or own_address(os.environ)
        self._leader.follow(partial(self._attach, address), self._pause)

    def _pause(self, seconds: float) -> bool:
        self._wake.clear()
        if self._closing:
            return False
        self._wake.wait(seconds)
        return True

    def _attach(self, address: str, replica: Replica) -> bool:
        """Report over one stream until it ends. Returns whether the replica answered."""
        settings = self._settings
        outbox: SimpleQueue[agent_pb2.AgentMessage | None] = SimpleQueue()
        in_flight: deque[tuple[int, int]] = deque()
        ended = Event()
        self._heard_at = None
        hello = agent_pb2.Hello(
            job=settings.job,
            rank=settings.rank,
            ranks=settings.ranks,
            address=address,
            steering=f"STEERING_{settings.steering.upper().replace('-', '_')}",
            can_pace=settings.pace,
        )
        outbox.put(self._message(hello=hello))
        stub = agent_pb2_grpc.AgentsStub(replica.channel)
        call = stub.Attach(iter(outbox.get, None), metadata=self._leader.metadata)
        reader = Thread(
            target=self._read, args=(call, replica.address, in_flight, ended), daemon=True
        )
        reader.start()

        opened_at = time.monotonic()
        sent_step = self._acknowledged_step
        while not ended.is_set() and time.monotonic() - (self._heard_at or opened_at) < SILENCE_S:
            closing = self._closing
            steps = [step for step in self._steps.copy() if step.number > sent_step]
            sent_step = steps[-1].number if steps else sent_step
            message = self._message(batch=batch_of(steps, self._life))
            in_flight.append((message.sequence, sent_step))
            outbox.put(message)
            if closing:
                outbox.put(self._message(goodbye=agent_pb2.Goodbye()))
                outbox.put(None)
                ended.wait(CLOSE_S)
                break
            self._wake.wait(REPORT_EVERY_S)
            self._wake.clear()
        outbox.put(None)
        call.cancel()
        reader.join()
        return self._heard_at is not None

    def _message(self, **body: Any) -> agent_pb2.AgentMessage:
        self._sequence += 1
        return agent_pb2.AgentMessage(
            sequence=self._sequence, sent_seconds=time.monotonic(), **body
        )

    def _read(
        self,
        directives: Iterator[agent_pb2.Directive],
        controller: str,
        in_flight: deque[tuple[int, int]],
        ended: Event,
    ) -> None:
        clock = ClockOffset()
        orders = agent_pb2.Orders()
        try:
            for directive in directives:
                self._heard_at = now = time.monotonic()
                if directive.acknowledged:
                    clock.add(directive.echoed_seconds, directive.controller_seconds, now)
                while in_flight and in_flight[0][0] <= directive.acknowledged:
                    self._acknowledged_step = in_flight.popleft()[1]
                    self._complaints.clear()
                if directive.HasField("orders"):
                    orders = directive.orders
                    self.ports = _ports(orders)
                self.slot = _slot(orders.slot, clock.ahead_s, now)
                self.ordered.set()
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT and in_flight and self._heard_at:
                # Sending it again would only be refused again.
                self._acknowledged_step = in_flight[0][1]
            self._complain(controller, error)
        finally:
            ended.set()
            self._wake.set()

    def _complain(self, controller: str, error: grpc.RpcError) -> None:
        """Warn once for each kind of failure, until a report gets through."""
        if error.code() in self._complaints or self._closing:
            return
        self._complaints.add(error.code())
        cause = "it does not answer" if error.code() == grpc.StatusCode.CANCELLED else None
        cause = cause or error.details() or error.code().name
        if self._settings.token:
            cause = cause.replace(self._settings.token, "...")
        log.warning(
            "hocket: rank %d cannot report to %s, and trains on while it retries: %s",
            self._settings.rank,
            controller,
            cause,
        )


def _ports(orders: agent_pb2.Orders) -> dict[str, tuple[PortClass, ...]]:
    return {
        peer.address: tuple(sorted(PortClass(c.value, c.mask, c.connections) for c in peer.classes))
        for peer in orders.peers
    }


def _slot(slot: agent_pb2.Slot, ahead_s: float | None, now: float) -> Slot | None:
    period_s, offset_s = slot.period_seconds, slot.offset_seconds
    if ahead_s is None or not 0 < period_s < math.inf:
        return None
    countable = math.isfinite((now + ahead_s - offset_s) / period_s)
    return Slot(period_s, offset_s, ahead_s, now) if countable else None
