"""Finding out how a router chooses, before any path through it is believed.

A few five-tuples are probed again and again, with a new queue pair's number each time. A router
that hashes the five-tuple always gives the same answer. Otherwise the same packet is repeated,
and only a router that chooses for each packet or flowlet then keeps changing its mind.

They are five-tuples that no connection has, since a busy flow's flowlet would hold one in place.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass
from random import Random
from typing import Literal, NamedTuple

from hocket.controller.forwarding.hosts.forks import Fork
from hocket.controller.tasks import running
from hocket.proto.five_tuple import UDP, FiveTuple
from hocket.proto.framing import Framing
from hocket.topology.fabric import Path

Choosing = Literal["five_tuple", "queue_pair", "adaptive"]
Ask = Callable[[Fork, FiveTuple, Framing], Awaitable[int | str]]
"""Sends one probe, and gives the branch that it took, or else why none is known."""

_REPEATS = 12
"""A router that picks one of two links at random passes for hashing once in 4,096 times."""
_REPEATS_TO_OVERTURN = 3 * _REPEATS
_CHANGES_OF_MIND = 3
"""A link that fails and returns meanwhile accounts for two."""
_FLOWLET_GAP_S = 0.07
"""A pause this long ends a flowlet, where the switch's timer is 16 bits of microseconds."""
_SPARE_PORTS = 3
"""They share the repeats among several routers, each of which limits its replies to one host."""
_MISSES_ALLOWED = 8
_PORTS_A_PATH = 12
_QUEUE_PAIRS = range(2, 0xFF_FFFF)
_AGAIN_S, _AFTER_A_MOVE_S, _FORGOTTEN_S = 60.0, 30.0, 600.0


class _Subject(NamedTuple):
    """Switches often route only RoCE adaptively, or only one class of it."""

    router: str
    protocol: int
    traffic_class: int

    @classmethod
    def of(cls, router: str, headers: FiveTuple, framing: Framing) -> "_Subject":
        return cls(router, headers.protocol, framing.traffic_class)


class _Due(NamedTuple):
    subject: _Subject
    fork: Fork
    may_renumber: bool


@dataclass
class _Verdict:
    choosing: Choosing
    made_at: float
    due_at: float


class Sample(NamedTuple):
    """A connection's traced path, and the means to probe like it from other source ports."""

    first: Fork
    path: Path
    headers: FiveTuple
    framing: Framing
    ports: range
    ask: Ask


class Vetting:
    """It works in the background, so no connection waits for it."""

    def __init__(self, on_verdict: Callable[[str, Choosing], None]) -> None:
        """`on_verdict` is told of each router whose way of choosing is new, or has changed."""
        self.has_adaptive = False
        """Whether any router has ever been found adaptive."""
        self._on_verdict = on_verdict
        self._verdicts: dict[_Subject, _Verdict] = {}
        self._unusual: dict[str, dict[_Subject, _Verdict]] = {}
        self._begun: dict[_Subject, dict[Path, Sample]] = {}
        """The trials under way, each with the samples that will go on from its verdict."""
        self._waiting: asyncio.Queue[tuple[_Due, Sample]] = asyncio.Queue()
        self._random = Random(0)

    async def run(self) -> None:
        none_yet: list[asyncio.Task[None]] = []
        async with running(*none_yet) as trials:
            while True:
                trials.append(asyncio.create_task(self._vet(*await self._waiting.get())))
                trials[-1].add_done_callback(trials.remove)

    def request(self, sample: Sample) -> None:
        """Vet those that choose along a sample's path, unless that has been done."""
        if due := self._next_due(sample):
            if due.subject not in self._begun:
                self._waiting.put_nowait((due, sample))
            self._begun.setdefault(due.subject, {})[sample.path] = sample

    def doubt(self, router: str, headers: FiveTuple, framing: Framing) -> None:
        """A path has moved at this router, which may have been set to choose in another way."""
        if verdict := self._verdicts.get(_Subject.of(router, headers, framing)):
            verdict.due_at = min(verdict.due_at, verdict.made_at + _AFTER_A_MOVE_S)

    def choosing(self, router: str, headers: FiveTuple, framing: Framing) -> Choosing | None:
        """How a router chooses for such packets, if that is known."""
        verdict = self._verdicts.get(_Subject.of(router, headers, framing))
        return verdict.choosing if verdict else None

    def routers_that(self, choosing: Choosing, among: Set[str] | None = None) -> list[str]:
        """Those that choose so for packets of some kind. Adaptive ones must have done so lately."""
        since = _now() - _FORGOTTEN_S if choosing == "adaptive" else -math.inf
        return sorted(
            router
            for router in (self._unusual if among is None else self._unusual.keys() & among)
            if any(
                verdict.choosing == choosing and verdict.made_at > since
                for verdict in self._unusual[router].values()
            )
        )

    def _next_due(self, sample: Sample) -> _Due | None:
        """Routers are taken in order, since a probe reaches each only by the choices before."""
        fork, may_renumber = sample.first, sample.headers.protocol == UDP
        while fork.branches:
            subject = _Subject.of(fork.chooser, sample.headers, sample.framing)
            if not (verdict := self._verdicts.get(subject)) or verdict.due_at <= _now():
                return _Due(subject, fork, may_renumber)
            onward = [rest for rest in fork.branches.values() if sample.path in rest.paths]
            if verdict.choosing == "adaptive" or not onward:
                break
            fork, may_renumber = onward[0], may_renumber and verdict.choosing == "five_tuple"
        return None

    async def _vet(self, due: _Due, sample: Sample) -> None:
        """A trial that gives no verdict is made again when a connection is next checked."""
        is_unusual = due.subject in self._unusual.get(due.subject.router, ())
        repeats = _REPEATS_TO_OVERTURN if is_unusual else _REPEATS
        try:
            choosing = await _Trial(sample, due.fork, self._random).judge(repeats, due.may_renumber)
        except _UnansweredError:
            choosing = None
        finally:
            samples = self._begun.pop(due.subject)
        if choosing:
            self._record(due.subject, choosing)
            for each in samples.values():
                self.request(each)

    def _record(self, subject: _Subject, choosing: Choosing) -> None:
        earlier, due_at = self._verdicts.get(subject), math.inf
        if choosing == "adaptive":
            self.has_adaptive, due_at = True, _now() + _AGAIN_S
        verdict = self._verdicts[subject] = _Verdict(choosing, _now(), due_at)
        if choosing == "five_tuple":
            self._unusual.get(subject.router, {}).pop(subject, None)
        else:
            self._unusual.setdefault(subject.router, {})[subject] = verdict
        if not earlier or earlier.choosing != choosing:
            self._on_verdict(subject.router, choosing)


class _UnansweredError(Exception):
    """Too few probes came back for a verdict."""


class _Trial:
    """The probes of one fork."""

    def __init__(self, sample: Sample, fork: Fork, random: Random) -> None:
        self._sample, self._fork, self._random = sample, fork, random
        self._misses = 0

    async def judge(self, repeats: int, may_renumber: bool) -> Choosing | None:
        """None if routing changed meanwhile.

        A new number would also change an earlier choice that goes by it. Past such a router, any
        that hashes is therefore taken to do the same.
        """
        own, is_first = self._sample.framing, self._fork is self._sample.first
        spares = [await self._find_spare() for _ in range(_SPARE_PORTS if is_first else 1)]
        for _ in range(repeats):
            headers, branch = self._random.choice(spares)
            number = self._random.choice(_QUEUE_PAIRS) if may_renumber else own.queue_pair
            if await self._ask(headers, other := own._replace(queue_pair=number)) != branch:
                break
        else:
            is_plain = may_renumber or self._sample.headers.protocol != UDP
            return "five_tuple" if is_plain else "queue_pair"
        for _ in range(repeats):
            same, last = self._random.choice(spares)
            if await self._ask(same, own) != last:
                return "adaptive" if await self._wavers(same, 2 * repeats) else None
        # Had a link failed and returned, this number would now take the first branch too.
        is_moved = await self._ask(headers, other) != branch
        return "queue_pair" if is_moved and await self._ask(headers, own) == branch else None

    async def _wavers(self, headers: FiveTuple, turns: int) -> bool:
        changes, last = 0, await self._ask(headers, self._sample.framing)
        for _ in range(turns):
            before, last = last, await self._ask(headers, self._sample.framing)
            changes += last != before
            if changes == _CHANGES_OF_MIND:
                return True
        return False

    async def _find_spare(self) -> tuple[FiveTuple, int]:
        """Headers with a spare source port that lead through the fork, and their branch there."""
        sample, goal = self._sample, self._fork
        for _ in range(_PORTS_A_PATH * len(sample.first.paths) // len(goal.paths)):
            headers = sample.headers._replace(src_port=self._random.choice(sample.ports))
            fork = sample.first
            while headers != sample.headers and goal.paths <= fork.paths:
                if isinstance(branch := await sample.ask(fork, headers, sample.framing), str):
                    self._count_miss()
                    break
                if fork is goal:
                    return headers, branch
                fork = fork.branches[branch]
        raise _UnansweredError

    async def _ask(self, headers: FiveTuple, framing: Framing) -> int:
        while True:
            await asyncio.sleep(_FLOWLET_GAP_S)
            if isinstance(branch := await self._sample.ask(self._fork, headers, framing), int):
                return branch
            self._count_miss()

    def _count_miss(self) -> None:
        self._misses += 1
        if self._misses > _MISSES_ALLOWED:
            raise _UnansweredError


def _now() -> float:
    return asyncio.get_running_loop().time()
