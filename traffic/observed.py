"""What the bytes that switches counted say of a job: its profile, or where that is wrong."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import median_low
from typing import NamedTuple, TypeVar

from hocket.traffic.flows import flows_per_iteration
from hocket.traffic.profile import Compute, Exchange, Phase, Profile
from hocket.traffic.rhythm import Rhythm

PairBytes = Mapping[tuple[int, int], float]
NicPair = tuple[str, str]
NicBytes = Mapping[NicPair, float]
End = TypeVar("End", int, str)

_ACKNOWLEDGEMENTS = 0.05
_CHATTER = 0.005
_AGREEMENT = 0.8
# Headers, retransmissions and an uneven period stay well within this factor.
_MISMATCH = 1.5
_NEGLIGIBLE = 0.05
# This gives a pair a route of its own, and hardly changes the times that are predicted.
_ASSUMED_SHARE = 0.01


class Mismatch(NamedTuple):
    """The bytes that one NIC sends another in an iteration, by the profile and as observed.

    Where the bytes are only `assumed`, all that was observed is a queue pair for data.
    """

    src: str
    dst: str
    derived_bytes: float
    observed_bytes: float
    assumed: bool = False


def payloads(counted: Mapping[tuple[End, End], float]) -> Mapping[tuple[End, End], float]:
    """Without the pairs that carry only acknowledgements or chatter."""
    floor = _CHATTER * max(counted.values(), default=0)
    return {
        (src, dst): size
        for (src, dst), size in counted.items()
        if size > max(floor, _ACKNOWLEDGEMENTS * counted.get((dst, src), 0))
    }


def profile_from_counters(ranks: int, rhythm: Rhythm, iteration: PairBytes) -> Profile:
    """Pairs are counted too seldom to tell the bursts apart, so each gets its share of all."""
    whole = sum(size for _, size in rhythm.bursts)
    phases: list[Phase] = []
    for gap_s, size in rhythm.bursts:
        flows = tuple((*pair, sent * size / whole) for pair, sent in sorted(iteration.items()))
        phases += (Compute(gap_s), Exchange(flows))
    return Profile(ranks, tuple(phases))


def pair_bytes(profile: Profile) -> PairBytes:
    total: defaultdict[tuple[int, int], float] = defaultdict(float)
    for src, dst, size in zip(
        *(each.tolist() for each in flows_per_iteration(profile)), strict=True
    ):
        total[src, dst] += size
    return total


def agree(one: PairBytes, other: PairBytes) -> bool:
    """Whether most of their bytes go between the same pairs."""
    total, other_total = sum(one.values()), sum(other.values())
    shared = (min(one[pair] / total, other[pair] / other_total) for pair in one.keys() & other)
    return sum(shared) >= _AGREEMENT


def mismatches(
    derived: NicBytes, observed: NicBytes, unknown: Collection[NicPair] = ()
) -> tuple[Mismatch, ...]:
    """The pairs whose bytes differ by enough to matter, the largest difference first."""
    floor = _NEGLIGIBLE * max((*derived.values(), *observed.values()), default=0.0)
    found = [
        Mismatch(*pair, derived.get(pair, 0.0), observed.get(pair, 0.0))
        for pair in sorted(derived.keys() | observed.keys())
        if pair not in unknown and _differ(derived.get(pair, 0.0), observed.get(pair, 0.0), floor)
    ]
    return tuple(sorted(found, key=lambda each: -abs(each.derived_bytes - each.observed_bytes)))


def same_mismatches(one: Collection[Mismatch], other: Collection[Mismatch]) -> bool:
    """Whether they would correct a job's traffic alike, and say the same of its profile."""
    pairs, others = {each[:2]: each for each in one}, {each[:2]: each for each in other}
    return pairs.keys() == others.keys() and not any(
        _differ(a, b, 0.0)
        for pair in pairs
        for a, b in zip(pairs[pair][2:4], others[pair][2:4], strict=True)
    )


def _differ(one: float, other: float, floor: float) -> bool:
    return max(one, other) > max(floor, _MISMATCH * min(one, other))


def along_connections(
    derived: NicBytes, connected: Collection[NicPair], server_of: Mapping[str, str]
) -> NicBytes:
    """Move the bytes of pairs that have no connection to those between the same servers that do.

    A connection does not show that it is used, so nothing is moved to other servers.
    """
    between: defaultdict[NicPair, list[NicPair]] = defaultdict(list)
    for src, dst in connected:
        between[server_of.get(src, src), server_of.get(dst, dst)].append((src, dst))
    moved: defaultdict[NicPair, float] = defaultdict(float)
    for (src, dst), size in derived.items():
        pairs = between[server_of[src], server_of[dst]]
        pairs = [(src, dst)] if (src, dst) in connected or not pairs else pairs
        for pair in pairs:
            moved[pair] += size / len(pairs)
    return dict(moved)


def unforeseen_pairs(expected: NicBytes, queue_pairs: Collection[NicPair]) -> tuple[Mismatch, ...]:
    """Assume some bytes for each pair that has a queue pair for data, and none `expected`.

    NCCL connects an algorithm when it first uses it, so such a pair is not idle. It may have
    carried no more than a barrier, so the profile is not taken to be wrong.
    """
    size_bytes = _ASSUMED_SHARE * median_low(expected.values() or [0.0])
    pairs = sorted(pair for pair in queue_pairs if size_bytes and not expected.get(pair))
    return tuple(Mismatch(*pair, 0.0, size_bytes, assumed=True) for pair in pairs)
