"""Profiles from the bytes that switches counted between pairs of ranks."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from hocket.traffic.flows import flows_per_iteration
from hocket.traffic.profile import Collective, Compute, Exchange, Phase, Profile
from hocket.traffic.rhythm import Rhythm

PairBytes = Mapping[tuple[int, int], float]

_ACKNOWLEDGEMENTS = 0.05
_CHATTER = 0.005
_AGREEMENT = 0.8


def payloads(counted: PairBytes) -> PairBytes:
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


def with_observed_edges(profile: Profile, iteration: PairBytes) -> Profile:
    """Share each pair's bytes among the collectives that have both its ranks in one group."""
    weights: defaultdict[tuple[int, int], dict[int, float]] = defaultdict(dict)
    for index, phase in enumerate(profile.phases):
        if isinstance(phase, Collective):
            groups = phase.groups or [range(profile.ranks)]
            group_of = {rank: number for number, group in enumerate(groups) for rank in group}
            weight = phase.size_bytes * (2 if phase.kind == "all_reduce" else 1)
            for src, dst in iteration:
                if weight and src in group_of and group_of[src] == group_of.get(dst):
                    weights[src, dst][index] = weight
    flows: defaultdict[int, list[tuple[int, int, float]]] = defaultdict(list)
    for pair, by_phase in sorted(weights.items()):
        per_weight = iteration[pair] / sum(by_phase.values())
        for index, weight in by_phase.items():
            flows[index].append((*pair, weight * per_weight))
    phases = (
        Exchange(tuple(flows[index]), phase.wait)
        if isinstance(phase, Collective) and index in flows
        else phase
        for index, phase in enumerate(profile.phases)
    )
    return replace(profile, phases=tuple(phases))
