"""One gobgpd, which the daemon starts, watches and replaces, and the routes that wait for it."""

import asyncio
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc

from hocket.controller.forwarding.bgp import gobgp, guard
from hocket.controller.forwarding.bgp.peering import Peering
from hocket.controller.forwarding.bgp.sessions import Sessions
from hocket.controller.tasks import run_together, wait_for_event

_BEAT_S = 0.5
_START_S = 30.0
_RESTART_S = 1.0
_ROUTES_AT_A_TIME = 50
"""An urgent route waits behind no more. GoBGP sends a withdrawal to every peer, which is slow."""
_CHANNEL = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 200)]

log = logging.getLogger(__name__)

NextHops = tuple[int, ...]


class Speaker:
    """A new gobgpd starts with no routes. Its sessions end and begin, which calls for them anew."""

    def __init__(
        self,
        peering: Peering,
        switches: Sequence[str],
        sessions: Sessions,
        on_change: Callable[[], None],
    ) -> None:
        self.failure: tuple[float, str] | None = None
        """When gobgpd last had to be replaced, and why."""
        self.writes = dict.fromkeys(switches, 0)
        self.sent: dict[str, dict[int, NextHops]] = {switch: {} for switch in switches}
        self._peering, self._sessions, self._on_change = peering, sessions, on_change
        self._numbers = {switch: number for number, switch in enumerate(switches)}
        self._urgent: dict[str, dict[int, NextHops]] = {}
        self._others: dict[str, dict[int, NextHops]] = {}
        self._sending: set[str] = set()
        self._sends_urgent = False
        self._work = asyncio.Event()
        self._last_words = ""

    def put(self, switch: str, address: int, next_hops: NextHops, is_urgent: bool) -> None:
        """Head for this route, or with no next hops for none."""
        for queue in (self._urgent, self._others):
            if queue.get(switch, {}).pop(address, None) is not None and not queue[switch]:
                del queue[switch]
        (self._urgent if is_urgent else self._others).setdefault(switch, {})[address] = next_hops
        self._work.set()

    def withdraw_all(self, switch: str) -> None:
        self._urgent.pop(switch, None)
        self._others.pop(switch, None)
        for address in self.sent[switch]:
            self.put(switch, address, (), True)

    @property
    def is_busy(self) -> bool:
        """Whether urgent routes are waiting, or on their way in."""
        return bool(self._urgent or (self._sending and self._sends_urgent))

    def is_behind(self, switch: str) -> bool:
        return switch in self._urgent or switch in self._others or switch in self._sending

    async def run(self) -> None:
        """Work until cancelled. Every route then goes at once, with the sessions."""
        while True:
            self._last_words = ""
            try:
                with TemporaryDirectory(prefix="hocket-bgp-") as folder:
                    await self._run_once(Path(folder))
                cause = "it stopped"
            except grpc.aio.AioRpcError as error:
                is_late = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
                cause = "it did not answer" if is_late else "it stopped"
                self._last_words = self._last_words or error.details() or ""
            except OSError as error:
                cause = f"it could not run: {error}"
            self.failure = time.monotonic(), cause
            log.warning("replacing the BGP speaker: %s. %s", cause, self._last_words)
            self._forget()
            await asyncio.sleep(_RESTART_S)

    async def _run_once(self, folder: Path) -> None:
        """Only this user can enter the folder, which holds the password and the API's socket."""
        endpoints = [self._peering.endpoints[switch] for switch in self._numbers]
        file, socket = folder / "gobgpd.json", f"unix://{folder}/api"
        file.write_text(json.dumps(gobgp.configuration(self._peering, endpoints)))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", guard.__file__, str(self._peering.hold_s), folder),
            *(self._peering.program, "--config-type", "json", "--config-file", file),
            *("--api-hosts", socket, "--pprof-disable", "--log-plain"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            async with grpc.aio.insecure_channel(socket, _CHANNEL) as channel:
                work = self._feed(process), self._read_log(process), self._use(gobgp.Api(channel))
                await run_together(*work)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def _feed(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        while not process.stdin.is_closing():
            process.stdin.write(b".")
            await asyncio.sleep(_BEAT_S)

    async def _read_log(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        while words := await process.stdout.read(4096):
            self._last_words = words.decode(errors="replace").strip().rpartition("\n")[2]
            log.debug("gobgpd: %s", self._last_words)

    async def _use(self, api: gobgp.Api) -> None:
        await api.await_start(_START_S)
        await run_together(self._ping(api), self._listen(api), self._send(api))

    async def _ping(self, api: gobgp.Api) -> None:
        while True:
            await asyncio.sleep(2 * _BEAT_S)
            await api.ping(self._peering.hold_s)

    async def _listen(self, api: gobgp.Api) -> None:
        names = {self._peering.endpoints[switch][0]: switch for switch in self._numbers}
        async for event in api.events():
            if event.peer not in names:
                continue  # GoBGP gives no address for a peer that it has never reached.
            if isinstance(event, gobgp.SessionEvent):
                self._sessions.on_session(names[event.peer], event.is_up, time.monotonic())
            else:
                self._sessions.on_route(names[event.peer], *event[1:], time.monotonic())
            self._on_change()

    async def _send(self, api: gobgp.Api) -> None:
        while True:
            await wait_for_event(self._work)
            while self._urgent or self._others:
                self._sends_urgent = bool(self._urgent)
                if paths := list(self._next_paths()):
                    await api.send(paths)
                self._sending.clear()
                self._on_change()

    def _next_paths(self) -> Iterator[gobgp.Path]:
        """A new next hop takes the place of an old one, so the route is never absent."""
        for _ in range(_ROUTES_AT_A_TIME):
            if not (queue := self._urgent or self._others):
                return
            switch = next(iter(queue))
            address, next_hops = queue[switch].popitem()
            if not queue[switch]:
                del queue[switch]
            self._sending.add(switch)
            before = self.sent[switch].pop(address, ())
            if next_hops:
                self.sent[switch][address] = next_hops
            self.writes[switch] += before != next_hops
            for position, (old, new) in enumerate(zip_longest(before, next_hops)):
                if old != new:
                    yield gobgp.Path(self._numbers[switch], address, position, new)

    def _forget(self) -> None:
        self._urgent, self._others, self._sending = {}, {}, set()
        for switch in self._numbers:
            self.sent[switch] = {}
            self._sessions.on_session(switch, False, time.monotonic())
        self._on_change()
