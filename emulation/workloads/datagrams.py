"""Numbered UDP datagrams between two hosts, to count what is lost, reordered or delayed.

They go to RoCEv2's port, so the switches treat them as they would a queue pair.
"""

import json
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from select import select
from subprocess import PIPE
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hocket.emulation.network.emulated import Network

ROCE_PORT = 4791
_LONGEST_RUN_S = 600
_DRAIN_S = 0.5
_SILENCE_S = 60


@dataclass(frozen=True)
class Pattern:
    """A sender sends `burst` datagrams back to back, every `period_s`."""

    burst: int = 1
    period_s: float = 0.005
    size_bytes: int = 100
    source_port: int = 50000


@dataclass
class Tally:
    """The counts of datagrams, which are filled in when the traffic ends."""

    sent: int = 0
    received: int = 0
    reordered: int = 0
    lost_at: tuple[float, ...] = ()
    """When each lost datagram was due to be sent, on the monotonic clock."""

    @property
    def lost(self) -> int:
        return self.sent - self.received


@contextmanager
def numbered_traffic(network: "Network", src: str, dst: str, pattern: Pattern) -> Iterator[Tally]:
    """Traffic is flowing when the block starts, and stops with it."""
    address = network.fabric.hosts[dst].address
    program = [sys.executable, "-m", __name__, address, json.dumps(asdict(pattern))]
    tally = Tally()
    with network.spawn([*program, "receive"], dst, stdin=PIPE, stdout=PIPE) as receiver:
        assert receiver.stdout
        receiver.stdout.readline()
        with network.spawn([*program, "send"], src, stdin=PIPE, stdout=PIPE) as sender:
            receiver.stdout.readline()
            yield tally
            tally.sent, start = json.loads(sender.communicate("", timeout=30)[0])
        time.sleep(_DRAIN_S)
        numbers, tally.reordered = json.loads(receiver.communicate("", timeout=30)[0])
    tally.received, missing = len(numbers), sorted(set(range(tally.sent)).difference(numbers))
    tally.lost_at = tuple(start + each // pattern.burst * pattern.period_s for each in missing)


def _send(address: str, pattern: Pattern) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind(("", pattern.source_port))
        number, start = 0, time.monotonic()
        for burst in range(1, int(_LONGEST_RUN_S / pattern.period_s)):
            for _ in range(pattern.burst):
                datagram = number.to_bytes(8, "big").ljust(pattern.size_bytes)
                sender.sendto(datagram, (address, ROCE_PORT))
                number += 1
            pause_s = max(0.0, start + burst * pattern.period_s - time.monotonic())
            if select([sys.stdin], [], [], pause_s)[0]:
                break
    print(json.dumps([number, start]))


def _receive(address: str) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        receiver.bind((address, ROCE_PORT))
        print("listening", flush=True)
        received, reordered, highest = list[int](), 0, -1
        while receiver in select([receiver, sys.stdin], [], [], _SILENCE_S)[0]:
            number = int.from_bytes(receiver.recv(8), "big")
            received.append(number)
            reordered += number < highest
            highest = max(highest, number)
            if len(received) == 1:
                print("flowing", flush=True)
    print(json.dumps([received, reordered]))


if __name__ == "__main__":
    if sys.argv[3] == "receive":
        _receive(sys.argv[1])
    else:
        _send(sys.argv[1], Pattern(**json.loads(sys.argv[2])))
