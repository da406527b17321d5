"""A stand-in for a training job: it sleeps for compute, and sends each collective's bytes."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from hocket.agent import Agent
from hocket.controller.tasks import all_of, running
from hocket.emulation.errors import LabError
from hocket.emulation.network.emulated import Network
from hocket.emulation.workloads.streams import (
    CONNECT_TIMEOUT_S,
    PATIENCE_S,
    Dial,
    Stream,
    dial_plainly,
)
from hocket.traffic.flows import flows_of
from hocket.traffic.job import MAX_CONNECTIONS, Job
from hocket.traffic.profile import Collective, Compute, Exchange

_FOREGROUND = -1
_ORDERS_TIMEOUT_S = 30


class Lane(NamedTuple):
    """A background phase has connections of its own; all other phases share theirs."""

    src: str
    dst: str
    phase: int


def lanes_of(job: Job) -> dict[int, dict[Lane, float]]:
    """The bytes that each phase with traffic, by its index, puts in each lane."""
    lanes: dict[int, dict[Lane, float]] = {}
    for index, phase in enumerate(job.profile.phases):
        if not isinstance(phase, Compute):
            lanes[index] = defaultdict(float)
            for src, dst, size_bytes in zip(*flows_of(phase, job.profile), strict=True):
                lane = Lane(job.hosts[src], job.hosts[dst], _FOREGROUND if phase.wait else index)
                if lane.src != lane.dst:
                    lanes[index][lane] += float(size_bytes)
    return lanes


class Worker:
    """Runs all the ranks of `job`, each with its own agent, and with sockets on its own host.

    Call `connect`, `run`, then `close`. With no `controller` it has no agents. `marks` holds when
    each iteration began, on the monotonic clock, and then when the last one ended.
    """

    def __init__(
        self,
        network: Network,
        job: Job,
        controller: str | None = None,
        seed: int = 0,
        patience_s: float = PATIENCE_S,
    ) -> None:
        self.job = job
        self.marks: list[float] = []
        self._network, self._controller, self._patience_s = network, controller, patience_s
        self._random = random.Random(f"{job.name} {seed}")
        self._lanes = lanes_of(job)
        self._streams: dict[Lane, Stream] = {}
        self._agents: list[Agent] = []
        self._thread = ThreadPoolExecutor(1)

    def connect(self) -> None:
        self._attach()
        for lane in {lane for sizes in self._lanes.values() for lane in sizes}:
            self._open(lane)

    def close(self) -> None:
        self._thread.shutdown()
        for stream in self._streams.values():
            stream.close()
        for agent in self._agents:
            agent.close()

    async def run(self, iterations: int | None = None) -> None:
        """Iterate that many times, or until cancelled."""
        try:
            for _ in count() if iterations is None else range(iterations):
                await self._iterate()
        except OSError as error:
            raise LabError(f"job {self.job.name!r} is cut off: {error}") from None
        self.marks.append(time.monotonic())

    def _attach(self) -> None:
        job = self.job
        for rank, host in enumerate(job.hosts if self._controller else ()):
            agent = Agent(
                job=job.name,
                rank=rank,
                ranks=len(job.hosts),
                address=self._address(host),
                controller=self._controller,
                steering=job.steering,
                pace=job.can_pace,
                backend=job.profile.backend,
            )
            self._agents.append(agent)
        if not all(agent.wait_for_orders(_ORDERS_TIMEOUT_S) for agent in self._agents):
            raise LabError(f"the controller did not answer the agents of job {job.name!r}")

    def _address(self, host: str) -> str:
        return self._network.fabric.hosts[host].address

    def _agent_at(self, host: str) -> Agent:
        return self._agents[self.job.hosts.index(host)]

    def _open(self, lane: Lane) -> None:
        dial: Dial = dial_plainly
        if self.job.steering == "port-ranges":
            dial = partial(dial_plainly, connections=MAX_CONNECTIONS)
        elif self._agents:
            dial = partial(self._agent_at(lane.src).connect, timeout_s=CONNECT_TIMEOUT_S)
        try:
            stream = Stream(self._network, lane.src, lane.dst, dial)
        except OSError as error:
            pair = f"{lane.src} cannot reach {lane.dst}"
            raise LabError(f"job {self.job.name!r}: {pair}: {error}") from None
        if lane in self._streams:
            self._streams[lane].close()
        self._streams[lane] = stream

    def _begin(self, iteration: ExitStack) -> None:
        """Follow new orders while the job is quiet, and wait for its slot if it has one."""
        with self._waiting():
            changed = [
                lane
                for lane in self._streams
                if self._agent_at(lane.src).ports_changed(self._address(lane.dst))
            ]
            # Where this fails the old connections still work, and the next iteration tries again.
            with suppress(LabError):
                for lane in changed:
                    self._open(lane)
            for agent in self._agents:
                iteration.enter_context(agent.iteration())

    async def _iterate(self) -> None:
        with ExitStack() as iteration:
            if self._agents:
                await asyncio.wrap_future(self._thread.submit(self._begin, iteration))
            self.marks.append(time.monotonic())
            nothing_yet: list[Awaitable[None]] = []
            async with running(*nothing_yet) as background:
                for index, phase in enumerate(self.job.profile.phases):
                    if isinstance(phase, Compute):
                        stretch = self._random.gauss(1, self.job.profile.jitter)
                        await asyncio.sleep(phase.seconds * stretch)
                        continue
                    with self._reporting(phase):
                        if phase.wait:
                            await self._send(index)
                        else:
                            background.append(asyncio.create_task(self._send(index)))
                with self._waiting():
                    await asyncio.gather(*background)

    async def _send(self, phase: int) -> None:
        sizes = self._lanes[phase].items()
        await all_of(*(self._streams[lane].carry(size, self._patience_s) for lane, size in sizes))

    def _reporting(self, phase: Collective | Exchange) -> ExitStack:
        stack = ExitStack()
        for kind, size_bytes, group in _calls(phase, len(self._agents)) if self._agents else ():
            for rank in group:
                stack.enter_context(self._agents[rank].phase(kind, size_bytes, group, phase.wait))
        return stack

    def _waiting(self) -> ExitStack:
        stack = ExitStack()
        for agent in self._agents:
            stack.enter_context(agent.waiting())
        return stack


def _calls(
    phase: Collective | Exchange, ranks: int
) -> Iterator[tuple[str, float, tuple[int, ...]]]:
    """The collective calls that make up a phase: each one's kind, size and group."""
    if isinstance(phase, Exchange):
        yield from (("send", size_bytes, (src, dst)) for src, dst, size_bytes in phase.flows)
    else:
        for group in phase.groups or [tuple(range(ranks))]:
            yield phase.kind, phase.size_bytes, group
