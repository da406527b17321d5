"""A rank's end of the relay: finding or starting it, and replacing it. No gRPC is imported."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread

from hocket.agent.nics import Place, locate
from hocket.agent.rank.connector import PortClass
from hocket.agent.rank.pacing import Slot
from hocket.agent.rank.stacks import offer_dumps
from hocket.agent.rank.standstills import Failure, Lookout
from hocket.agent.rank.steps import MAX_STEPS, Step, new_life
from hocket.agent.relay import wire
from hocket.agent.relay.ras import ras_address
from hocket.agent.relay.wire import Announce, Answer, Join, Peer, Report, relay_name, shim_name
from hocket.agent.settings import Settings
from hocket.agent.shim.environment import without_shim
from hocket.proto.five_tuple import FiveTuple

EXCHANGE_EVERY_S = 0.5

_CLOSE_S = 1.5
_START_S = 10.0
_LAST_RETRY_S = 30.0
# A relay that is running but silent, as when it loads from a slow disk, gets this much more time.
_BUSY_FACTOR = 6

# Binding the socket decides a race between ranks, so it comes before anything slow. The process
# that the rank started then leaves, and the relay is nobody's child in the script. Only the relay
# listens, because the listener's process id is what its peers are told.
_START = """
import os, socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("\\0" + sys.argv[1])
if os.fork():
    os._exit(0)
listener.listen(1024)
sys.path[:] = sys.argv[2:]
from hocket.agent.relay.server import serve
serve(listener, sys.argv[1])
"""

log = logging.getLogger("hocket.agent")


def announce(settings: Settings, launch: str, is_rank: bool) -> str | None:
    """Tell the relay of a command that this process is about to become.

    Returns the name of the socket for its shim, or None if there is no relay to be had. If
    `is_rank`, the relay stands in for that rank's agent until the process ends.
    """
    settings = replace(_with_absolute_paths(settings), launch=launch)
    place = locate(os.environ, settings.address, uses_nccl=True) if is_rank else None
    failure = None
    for _ in range(2):  # The first relay may be frozen, or about to leave.
        try:
            with closing(_Relay(relay_name(settings))) as relay:
                relay.send(Announce(settings, place))
                while not relay.peer.has_spoken(EXCHANGE_EVERY_S):
                    relay.note_silence(EXCHANGE_EVERY_S)
                relay.receive()
                return shim_name(relay_name(settings))
        except OSError as error:
            failure = error
    log.warning("hocket: the command runs unsteered, since it has no relay: %s", failure)
    return None


class RelayedLink:
    """A rank's link by way of the relay. Both read one monotonic clock, so slots carry over."""

    def __init__(self, settings: Settings, find_place: Callable[[], Place]) -> None:
        self.slot: Slot | None = None
        self.ports: dict[str, tuple[PortClass, ...]] = {}
        self.ordered = Event()
        self.lookout: Lookout | None = None
        self._failure: Failure | None = None
        self._stack_descriptor = offer_dumps()
        self._settings = _with_absolute_paths(settings)
        self._steps: deque[Step] = deque(maxlen=MAX_STEPS)
        self._connections: frozenset[FiveTuple] = frozenset()
        self._failures = 0
        self._closing = Event()
        self._alarm, self._alarm_button = socket.socketpair()
        # In the background, the script could wait for a child of its own and be given the starter.
        with suppress(OSError):
            if peer := _connect(name := relay_name(self._settings)):
                peer.socket.close()
            else:
                _start(name)
        self._thread = Thread(
            target=self._run, args=(find_place,), name="hocket-agent", daemon=True
        )
        self._thread.start()

    def report(self, step: Step) -> None:
        self._steps.append(step)

    def close(self, failure: Failure | None = None) -> None:
        self._failure = failure
        self._closing.set()
        with self._alarm_button, suppress(OSError):
            self._alarm_button.send(b"!", socket.MSG_NOSIGNAL)
        self._thread.join(_CLOSE_S)

    def _run(self, find_place: Callable[[], Place]) -> None:
        ras = ras_address(os.environ) if self._settings.rank == 0 else ""
        join = Join(
            self._settings, find_place(), new_life(), frozenset(), self._stack_descriptor, ras
        )
        with self._alarm:
            while True:
                try:
                    with closing(_Relay(relay_name(self._settings), EXCHANGE_EVERY_S)) as relay:
                        relay.send(replace(join, connections=self._connections))
                        return self._exchange(relay)
                except OSError as error:
                    self._failures += 1
                    # One failure before any answer may be a relay that was about to leave.
                    if self._failures == 2:
                        message = "hocket: rank %d lost its relay, and trains on: %s"
                        log.warning(message, self._settings.rank, error)
                if self._closing.wait(min(0.1 * 2 ** min(self._failures, 10), _LAST_RETRY_S)):
                    return None

    def _exchange(self, relay: "_Relay") -> None:
        unanswered, is_last = 1, False
        while not is_last:
            due_at = time.monotonic() + EXCHANGE_EVERY_S
            relay.note_silence(EXCHANGE_EVERY_S)
            while relay.peer.has_spoken(due_at - time.monotonic(), self._alarm):
                self._take(relay.receive())
                unanswered -= 1
            is_last = self._closing.is_set()
            steps = [self._steps.popleft() for _ in range(len(self._steps))]
            still = self.lookout.look(time.monotonic()) if self.lookout and not is_last else None
            relay.send(Report(steps, is_last, still, self._failure))
            unanswered += 1
        with suppress(OSError):
            for _ in range(unanswered):
                self._take(relay.receive())

    def _take(self, answer: Answer) -> None:
        self.slot, self._failures = answer.slot, 1
        if answer.connections is not None:
            self._connections = answer.connections
        if answer.ports is not None:
            self.ports = answer.ports
            self.ordered.set()


class _Relay:
    """A connection to the relay, which is started if there is none, and killed if it is frozen."""

    def __init__(self, name: str, start_after_s: float = 0.0) -> None:
        give_up_at, start_at = time.monotonic() + _START_S, time.monotonic() + start_after_s
        while not (peer := _connect(name)):
            if (now := time.monotonic()) > give_up_at:
                raise ConnectionError("it does not start")
            if now >= start_at:
                _start(name)
                start_at = time.monotonic() + _START_S / 4
            time.sleep(0.01)
        self.peer = peer
        self._silent_s = 0.0

    def close(self) -> None:
        self.peer.socket.close()

    def send(self, message: Announce | Join | Report) -> None:
        try:
            self.peer.send(message)
        except TimeoutError:
            self.note_silence(2 * wire.PATIENCE_S)
            raise

    def receive(self) -> Answer:
        answer: Answer = self.peer.receive()
        self._silent_s = 0.0
        for warning in answer.warnings:
            log.warning("%s", warning)
        return answer

    def note_silence(self, seconds: float) -> None:
        """Silence is counted in turns, so that a rank which was suspended blames no relay."""
        state = self.peer.state
        # Busy turns count for less, so one that was slow to load may still wait for the controller.
        self._silent_s += seconds / _BUSY_FACTOR if state in ("R", "D") else seconds
        if self._silent_s <= wire.PATIENCE_S:
            return
        if state:
            os.kill(self.peer.pid, signal.SIGKILL)
        raise ConnectionError("it does not answer")


def _connect(name: str) -> Peer | None:
    """None if nothing listens."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(wire.PATIENCE_S)
    if connection.connect_ex(f"\0{name}"):
        connection.close()
        return None
    return Peer(connection)


def _start(name: str) -> None:
    """The relay may outlive this rank, so it keeps none of its files, its session or its folder."""
    # An editable install's entry is a key for its import hook, and not a path.
    folders = [str(Path(entry).absolute()) if Path(entry).exists() else entry for entry in sys.path]
    environ = {k: v for k, v in without_shim(os.environ).items() if not k.startswith("HOCKET_")}
    silent = subprocess.DEVNULL
    with suppress(subprocess.TimeoutExpired):
        subprocess.run(
            [sys.executable, "-c", _START, name, *folders],
            stdin=silent,
            stdout=silent,
            stderr=silent,
            cwd="/",
            env=environ,
            start_new_session=True,
            timeout=_START_S,
            check=False,
        )


def _with_absolute_paths(settings: Settings) -> Settings:
    controllers = (
        f"unix:{Path(address.removeprefix('unix:')).absolute()}"
        if address.startswith("unix:")
        else address
        for address in settings.controllers
    )
    return replace(settings, controllers=tuple(controllers))
