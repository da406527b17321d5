"""Joining the ranks' typical steps into one iteration of the job, on an instant network."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import numpy as np

from hocket.traffic.profile import Collective, Compute, Exchange, Phase
from hocket.traffic.steps import Operation, TypicalStep

NEGLIGIBLE_S = 0.002
"""Compute this short is the cost of making the calls, and overlaps nothing."""

# Groups that run at once share a phase where their sizes are within this ratio. An all-to-all's
# size follows the data, and so is only ever known roughly.
_ALIKE = 1.01
_ALIKE_ALL_TO_ALL = 1.25

_Members = Callable[[tuple[range, ...]], tuple[int, ...]]


@dataclass(eq=False, slots=True)
class Transfer:
    """One operation, as all of its ranks saw it."""

    operation: Operation
    size_bytes: float = 0.0
    largest_bytes: float = 0.0
    """The size of its largest call, where it stands for several."""
    overlap_s: float = float("inf")
    reporters: int = 0
    absent: int = 0
    start_s: float = 0.0
    started: bool = False
    blocked: "list[_Track] | None" = None


@dataclass(eq=False, slots=True)
class _Track:
    """Ranks that do the same operations. They move at the pace of their slowest."""

    ranks: int
    transfers: list[Transfer]
    compute_s: list[float]
    overlap_s: list[float]
    position: int = 0
    clock_s: float = 0.0
    outstanding: int = 0

    def advance(self) -> list[Transfer]:
        """Runs on to the next transfers that it must wait for. Returns those that can now start."""
        ready = []
        while self.position < len(self.transfers) and (not self.outstanding or self._at_once()):
            transfer = self.transfers[self.position]
            self.clock_s += self.compute_s[self.position]
            self.position += 1
            if not transfer.started:
                self.outstanding += 1
                if transfer.blocked is None:
                    transfer.blocked = []
                transfer.blocked.append(self)
                transfer.start_s = max(transfer.start_s, self.clock_s)
                transfer.absent -= self.ranks
                if not transfer.absent:
                    ready.append(transfer)
        return ready

    def _at_once(self) -> bool:
        """The next transfer follows straight on the last, with no wait in between."""
        gap_s, overlap_s = self.compute_s[self.position], self.overlap_s[self.position - 1]
        if gap_s == overlap_s:
            # It began during the wait for the last, as when a rank is in several sends at once.
            pair = self.transfers[self.position - 1 : self.position + 1]
            return gap_s < NEGLIGIBLE_S and all(each.operation.kind == "send" for each in pair)
        return gap_s < min(NEGLIGIBLE_S, overlap_s)


@dataclass(frozen=True)
class Timeline:
    """The transfers of a round run at once. Times count compute alone."""

    transfers: Mapping[Operation, list[Transfer]]
    """Each time that an operation occurs in a step, which all of its ranks count alike."""
    rounds: list[list[Transfer]]
    compute_s: float

    def ranks_agree(self) -> bool:
        """Every member of each collective reported it."""
        return all(
            transfers[-1].reporters == sum(map(len, operation.group))
            for operation, transfers in self.transfers.items()
            if operation.kind != "send"
        )

    def phases(self, ranks: int, merged: int = 1) -> tuple[Phase, ...]:
        """The phases, with each `merged` rounds in a row taken as one. That loses no bytes."""
        phases: list[Phase] = []
        clock_s = 0.0
        members = cache(lambda group: tuple(chain(*group)))
        for transfers in self.rounds if merged == 1 else _merged(self.rounds, merged):
            if traffic := _traffic(transfers, ranks, members):
                start_s = max(transfer.start_s for transfer in transfers)
                if start_s - clock_s >= NEGLIGIBLE_S:
                    phases.append(Compute(round(start_s - clock_s, 6)))
                    clock_s = start_s
                phases += traffic
        phases.append(Compute(round(self.compute_s - clock_s, 6)))
        return tuple(phases[:-1] if clock_s and self.compute_s - clock_s < NEGLIGIBLE_S else phases)


def join(steps: list[TypicalStep]) -> Timeline:
    alike = defaultdict(list)
    for step in steps:
        alike[step.operations].append(step)
    leaders = [(_leader(same), len(same)) for same in alike.values()]
    spans: dict[Operation, int] = {}
    for step, _ in leaders:
        spans |= {key: span for key, span in step.spans.items() if span > spans.get(key, 1)}
    transfers: dict[Operation, list[Transfer]] = {}
    tracks = [_track(step.folded(spans) if spans else step, n, transfers) for step, n in leaders]
    rounds = _play(tracks)
    compute_s = max(track.clock_s + track.compute_s[-1] for track in tracks)
    return Timeline(transfers, rounds, compute_s)


def _leader(steps: list[TypicalStep]) -> TypicalStep:
    """The slowest rank as a whole, since the slowest of each gap would add up the ranks' noise."""
    if len(steps) == 1:
        return steps[0]
    return replace(
        max(steps, key=lambda step: step.compute_s.sum()),
        size_bytes=np.max([step.size_bytes for step in steps], axis=0),
        largest_bytes=np.max([step.largest_bytes for step in steps], axis=0),
    )


def _track(step: TypicalStep, ranks: int, transfers: dict[Operation, list[Transfer]]) -> _Track:
    track = _Track(ranks, [], step.compute_s.tolist(), step.overlap_s.tolist())
    sizes = step.size_bytes.tolist(), step.largest_bytes.tolist()
    seen: Counter[Operation] = Counter()
    for operation, size, largest, overlap in zip(
        step.operations, *sizes, track.overlap_s, strict=True
    ):
        known = transfers.setdefault(operation, [])
        if len(known) == seen[operation]:
            known.append(Transfer(operation))
        transfer = known[seen[operation]]
        seen[operation] += 1
        if size > transfer.size_bytes:
            transfer.size_bytes, transfer.largest_bytes = size, largest
        if overlap < transfer.overlap_s:
            transfer.overlap_s = overlap
        transfer.absent = transfer.reporters = transfer.reporters + track.ranks
        track.transfers.append(transfer)
    return track


def _play(tracks: list[_Track]) -> list[list[Transfer]]:
    """A round is the transfers that all of their ranks have reached.

    Each rank keeps its own clock. In lockstep, the stages of a pipeline would all pay for the
    longest gap of every round.
    """
    rounds = []
    free = tracks
    while ready := [t for track in free for t in track.advance()] or _unblock(tracks):
        free = []
        for transfer in ready:
            transfer.started = True
            for track in transfer.blocked or ():
                if transfer.start_s > track.clock_s:
                    track.clock_s = transfer.start_s
                track.outstanding -= 1
                if not track.outstanding:
                    free.append(track)
            transfer.blocked = None
        rounds.append(ready)
    return rounds


def _unblock(tracks: list[_Track]) -> list[Transfer]:
    """Ranks wait on each other in a circle where sends are buffered: all that were posted start."""
    posted = (
        transfer
        for track in tracks
        if track.outstanding
        for transfer in track.transfers[: track.position]
        if not transfer.started
    )
    return list(dict.fromkeys(posted))


def _merged(rounds: list[list[Transfer]], count: int) -> Iterator[list[Transfer]]:
    """Add up each operation over `count` rounds. The kinds then follow one another."""
    for first in range(0, len(rounds), count):
        kinds: defaultdict[str, dict[tuple[Operation, bool], Transfer]] = defaultdict(dict)
        for transfer in chain.from_iterable(rounds[first : first + count]):
            totals = kinds[transfer.operation.kind]
            key = transfer.operation, transfer.overlap_s < NEGLIGIBLE_S
            if total := totals.get(key):
                total.size_bytes += transfer.size_bytes
                total.largest_bytes = max(total.largest_bytes, transfer.largest_bytes)
            else:
                totals[key] = replace(transfer)
        yield from (list(totals.values()) for totals in kinds.values())


def _traffic(transfers: list[Transfer], ranks: int, members: _Members) -> list[Phase]:
    real = [t for t in transfers if t.size_bytes and len(members(t.operation.group)) > 1]
    real.sort(key=lambda t: (t.overlap_s < NEGLIGIBLE_S, t.operation.kind, t.size_bytes))
    parts: list[list[Transfer]] = []
    for transfer in real:
        if parts and _share_a_phase(parts[-1][0], transfer):
            parts[-1].append(transfer)
        else:
            parts.append([transfer])
    # Phases run at once only if all but the last are left running; the largest is waited for.
    parts.sort(key=lambda part: (part[-1].overlap_s < NEGLIGIBLE_S, part[-1].size_bytes))
    return [
        _phase(part, part is parts[-1] and part[0].overlap_s < NEGLIGIBLE_S, ranks, members)
        for part in parts
    ]


def _share_a_phase(first: Transfer, other: Transfer) -> bool:
    alike = _ALIKE_ALL_TO_ALL if first.operation.kind == "all_to_all" else _ALIKE
    return (
        first.operation.kind == other.operation.kind
        and first.operation.algorithm == other.operation.algorithm
        and (first.overlap_s < NEGLIGIBLE_S) == (other.overlap_s < NEGLIGIBLE_S)
        and (first.operation.kind == "send" or other.size_bytes <= first.size_bytes * alike)
    )


def _phase(part: list[Transfer], wait: bool, ranks: int, members: _Members) -> Phase:
    kind, size_bytes = part[0].operation.kind, part[-1].size_bytes
    sizes = sorted((members(t.operation.group), t.size_bytes) for t in part)
    if kind == "send" and part[0].size_bytes != size_bytes:
        flows = ((g[i], g[i + 1], size) for g, size in sizes for i in range(len(g) - 1))
        return Exchange(tuple(flows), wait)
    everyone = len(part) == 1 and part[0].operation.group == (range(ranks),)
    groups, largest = None if everyone else tuple(g for g, _ in sizes), part[-1].largest_bytes
    call_bytes = largest if 0 < largest < size_bytes else None
    algorithm = part[0].operation.algorithm
    return Collective(kind, size_bytes, groups, wait, algorithm=algorithm, call_bytes=call_bytes)
