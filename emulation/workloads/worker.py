"""A stand-in for a training job: it sleeps for compute, and sends each collective's bytes."""

import asyncio
import math
import random
import socket
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from threading import Lock

from hocket.agent import Agent
from hocket.controller.tasks import all_of, running, sleep_until
from hocket.emulation.errors import LabError
from hocket.emulation.network.emulated import Network
from hocket.emulation.workloads.streams import CONNECT_TIMEOUT_S, PATIENCE_S, Stream, dial_plainly
from hocket.routing.demand import Demand, DemandStep, demand_of
from hocket.simulation.faults import RankFault
from hocket.topology.fabric import Fabric
from hocket.topology.paths import layout_of
from hocket.traffic.job import MAX_CONNECTIONS, Job
from hocket.traffic.profile import Collective, Compute, Exchange, SimplePhase, occurrences, unrolled

_DIRECTIVES_TIMEOUT_S = 30
_FAULTS_POLL_S = 0.05
_STUCK_S = 0.3


_Background = list[asyncio.Task[float]]


def pairs_of(fabric: Fabric, demand: Demand) -> list[tuple[str, str]]:
    """The names of the sending and the receiving NIC of each of a demand's pairs."""
    names = layout_of(fabric).host_names
    return [(names[src], names[dst]) for src, dst in zip(demand.src, demand.dst, strict=True)]


def fewest_connections(job: Job) -> int:
    """How many connections a worker opens between two NICs, unless it is directed to open more."""
    return job.connections or (MAX_CONNECTIONS if job.steering == "port-ranges" else 1)


def cycle_of(job: Job) -> int:
    """The number of iterations in which every recurring phase has its turn."""
    return math.lcm(*(each.every for each in occurrences(job.profile.phases)))


class Worker:
    """Runs all the ranks of `job`, each with its own agent, and with sockets on its own NIC.

    It sends the flows that the router and the simulator take the job to send. Call `connect`,
    `run`, then `close`. With no `controller` it has no agents. `marks` holds when each iteration
    began, on the monotonic clock, and then when the last one ended. `faults` gives those that its
    ranks have at the moment.
    """

    def __init__(
        self,
        network: Network,
        job: Job,
        controller: str | None = None,
        seed: int = 0,
        patience_s: float = PATIENCE_S,
        faults: Callable[[], Sequence[RankFault]] | None = None,
    ) -> None:
        self.job, self._faults = job, faults
        self.marks: list[float] = []
        self.is_cut_off = False
        self._network, self._controller, self._patience_s = network, controller, patience_s
        self._random = random.Random(f"{job.name} {seed}")
        demand = demand_of(layout_of(network.fabric), job)
        phases = (phase for phase, _ in unrolled(job.profile.phases))
        self._steps = list(zip(phases, demand.steps, strict=True))
        self._pairs = pairs_of(network.fabric, demand)
        self._streams: dict[tuple[str, str], Stream] = {}
        self._agents: list[Agent] = []
        self._agent_at: dict[str, Agent] = {}
        self._iterations = count(1)
        self._thread = ThreadPoolExecutor(1)

    def connect(self) -> None:
        self._attach()
        self.open_streams()

    def open_streams(self) -> None:
        """Open every pair's connections, in place of any that it has."""
        for pair in self._pairs:
            self._open(*pair)
        self.is_cut_off = False

    def close(self) -> None:
        self._thread.shutdown()
        for stream in self._streams.values():
            stream.close()
        for agent in self._agents:
            agent.close()

    async def run(self, iterations: int | None = None) -> None:
        """Iterate that many times, or until cancelled."""
        reopening = asyncio.Lock()
        try:
            async with running(self._rescue_forever(reopening)):
                for _ in count() if iterations is None else range(iterations):
                    await self._iterate(next(self._iterations), reopening)
        except OSError as error:
            self.is_cut_off = True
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
                synchronous=True,
            )
            self._agents.append(agent)
            self._agent_at.setdefault(host, agent)
        if not all(agent.wait_for_orders(_DIRECTIVES_TIMEOUT_S) for agent in self._agents):
            raise LabError(f"the controller did not answer the agents of job {job.name!r}")

    def _address(self, host: str) -> str:
        return self._network.fabric.hosts[host].address

    def _dial(self, src: str, address: str, port: int, least: int = 1) -> list[socket.socket]:
        """Directives reach only a NIC that holds a rank, so any other chooses its own ports."""
        wanted = max(least, fewest_connections(self.job))
        if self.job.steering == "port-ranges" or src not in self._agent_at:
            return dial_plainly(address, port, wanted)
        ends: list[socket.socket] = []
        while len(ends) < wanted:
            ends += self._agent_at[src].connect(address, port, CONNECT_TIMEOUT_S)
        return ends

    def _open(self, src: str, dst: str) -> None:
        try:
            stream = Stream(self._network, src, dst, partial(self._dial, src))
        except OSError as error:
            raise LabError(f"job {self.job.name!r}: {src} cannot reach {dst}: {error}") from None
        if (src, dst) in self._streams:
            self._streams[src, dst].close()
        self._streams[src, dst] = stream

    def _has_new_ports(self, src: str, dst: str) -> bool:
        return src in self._agent_at and self._agent_at[src].ports_changed(self._address(dst))

    async def _rescue_forever(self, reopening: asyncio.Lock) -> None:
        """A transfer into a black hole never ends, so it cannot wait for a quiet moment to move."""
        while True:
            await asyncio.sleep(_STUCK_S)
            async with reopening:
                stuck = [pair for pair in self._pairs if self._streams[pair].is_stuck(_STUCK_S)]
                await all_of(*(self._rescue(*pair) for pair in stuck if self._has_new_ports(*pair)))

    async def _rescue(self, src: str, dst: str) -> None:
        stream = self._streams[src, dst]
        dial = partial(self._dial, src, least=len(stream.connections))
        with suppress(OSError):  # The next round tries again.
            stream.move_to(await asyncio.to_thread(Stream, self._network, src, dst, dial))

    def _begin(self, iteration: ExitStack) -> None:
        """Follow new directives while the job is quiet, and wait for its slot if it has one."""
        with self._waiting():
            changed = [pair for pair in self._pairs if self._has_new_ports(*pair)]
            # Where this fails the old connections still work, and the next iteration tries again.
            with suppress(LabError):
                for pair in changed:
                    self._open(*pair)
            for agent in self._agents:
                iteration.enter_context(agent.iteration())

    async def _iterate(self, number: int, reopening: asyncio.Lock) -> None:
        """`due` is when the next step would begin if the worker's own work took no time.

        Sleeps end by it, so timers' and reports' delays do not add up over many short steps.
        """
        with ExitStack() as iteration:
            if self._agents:
                async with reopening:
                    await asyncio.wrap_future(self._thread.submit(self._begin, iteration))
            self.marks.append(due := time.monotonic())
            faults = list(self._faults()) if self._faults else []
            nothing_yet: list[Awaitable[float]] = []
            async with running(*nothing_yet) as background:
                for phase, step in self._steps:
                    if number % step.every:
                        continue
                    if faults and isinstance(phase, Collective | Exchange):
                        due = await self._communicate_late(
                            phase, step, faults, number, due, background
                        )
                    elif isinstance(phase, Compute):
                        due += step.seconds * max(self._random.gauss(1, self.job.profile.jitter), 0)
                        await sleep_until(due)
                    elif step.join:
                        due = await self._join(background, due)
                    else:
                        with self._reporting(phase):
                            due = await self._start(step, due, background)
                await self._join(background, due)
                if faults:
                    await self._await_ranks(faults, number)

    async def _start(self, step: DemandStep, due: float, background: _Background) -> float:
        """Returns when the next step is due."""
        if step.wait:
            return await self._send(step, due)
        background.append(asyncio.create_task(self._send(step, due)))
        return due

    async def _communicate_late(
        self,
        phase: Collective | Exchange,
        step: DemandStep,
        faults: list[RankFault],
        number: int,
        due: float,
        background: _Background,
    ) -> float:
        """The faults of the ranks in this phase take effect, and leave the list."""
        everyone = range(self.job.profile.ranks)
        members = {rank for *_, group in _calls(phase, len(everyone)) for rank in group}
        met = [fault for fault in faults if fault.rank in members]
        faults[:] = [fault for fault in faults if fault not in met]
        late = {fault.rank for fault in met}
        odd = {fault.rank for fault in met if fault.failure == "mismatch"}
        with self._reporting(phase, set(everyone) - late), self._reporting(phase, odd, True):
            due += await self._await_ranks(met, number)
            with self._reporting(phase, late):
                return await self._start(step, due, background)

    async def _await_ranks(self, faults: Sequence[RankFault], number: int) -> float:
        """Wait for faulty ranks, as their peers do. Returns how long that took."""
        assert self._faults
        began, slow_s = time.monotonic(), defaultdict[int, float](float)
        for fault in faults:
            slow_s[fault.rank] += 0 if number % fault.every else fault.slow_s
        busy = {fault.rank for fault in faults if fault.failure != "mismatch"}
        with self._waiting(set(range(len(self._agents))) - busy) as waits:
            for fault in faults:
                if fault.failure == "crash":
                    self._crash(fault.rank)
            with self._hanging():
                while any(each.failure and each in self._faults() for each in faults):  # noqa: ASYNC110
                    await asyncio.sleep(_FAULTS_POLL_S)
            for rank in sorted(busy, key=slow_s.__getitem__):
                await sleep_until(began + slow_s[rank])
                waits.enter_context(self._waiting({rank}))
        return time.monotonic() - began

    @contextmanager
    def _hanging(self) -> Iterator[None]:
        """An incident shows the stack of the ranks' thread, so that should say why they wait."""
        with (hold := Lock()):
            self._thread.submit(_hang_until_the_fault_ends, hold)
            yield

    def _crash(self, rank: int) -> None:
        """The rank raises an error, and its peers then fail for want of it."""
        errors: dict[int, Exception] = {rank: RuntimeError("the scenario crashes this rank")}
        for each in dict.fromkeys([rank, *range(len(self._agents))]) if self._agents else ():
            self._agents[each].__exit__(None, errors.get(each, ConnectionResetError()), None)
        raise LabError(f"rank {rank} of job {self.job.name!r} crashed")

    async def _send(self, step: DemandStep, due: float) -> float:
        """Returns when the step would have ended, had it begun when it was `due`."""
        began = time.monotonic()
        sizes = zip(step.pairs.tolist(), step.size_bytes.tolist(), strict=True)
        streams = ((self._streams[self._pairs[pair]], size) for pair, size in sizes)
        await all_of(*(stream.carry(size, self._patience_s) for stream, size in streams))
        ended = due + max(time.monotonic() - began, step.min_seconds)
        await sleep_until(ended)
        return ended

    async def _join(self, background: _Background, due: float) -> float:
        with self._waiting():
            ended = await asyncio.gather(*background)
        background.clear()
        return max([due, *ended])

    def _reporting(
        self, phase: SimplePhase, ranks: Collection[int] | None = None, is_wrong: bool = False
    ) -> ExitStack:
        """These ranks, or all, enter the phase. If it `is_wrong`, they call another collective."""
        if not isinstance(phase, Collective | Exchange):
            return self._waiting()
        stack = ExitStack()

        def enter() -> None:
            for due, size_bytes, group in _calls(phase, len(self._agents)) if self._agents else ():
                kind = due if not is_wrong else "all_reduce" if due == "broadcast" else "broadcast"
                for rank in (rank for rank in group if ranks is None or rank in ranks):
                    agent = self._agents[rank]
                    stack.enter_context(agent.phase(kind, size_bytes, group, phase.wait))

        if self._faults:
            # An agent judges by the calling thread's stack whether its rank is still at work, and
            # the event loop's keeps changing while a rank hangs.
            self._thread.submit(enter).result()
        else:
            enter()
        return stack

    def _waiting(self, ranks: Collection[int] | None = None) -> ExitStack:
        stack = ExitStack()
        for rank, agent in enumerate(self._agents):
            if ranks is None or rank in ranks:
                stack.enter_context(agent.waiting())
        return stack


def _hang_until_the_fault_ends(hold: Lock) -> None:
    hold.acquire()


def _calls(
    phase: Collective | Exchange, ranks: int
) -> Iterator[tuple[str, float, tuple[int, ...]]]:
    """The collective calls that make up a phase: each one's kind, size and group."""
    if isinstance(phase, Exchange):
        yield from (("send", size_bytes, (src, dst)) for src, dst, size_bytes in phase.flows)
    else:
        for group in phase.groups or [tuple(range(ranks))]:
            yield phase.kind, phase.size_bytes, group
