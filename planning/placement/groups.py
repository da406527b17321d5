"""The runs of consecutive ranks that belong on one server, or in one NVLink domain."""

import math
from collections.abc import Iterator

import numpy as np

from hocket.traffic.flows import RING_KINDS, members_of, times_per_iteration
from hocket.traffic.profile import Collective, Exchange, Profile


def ranks_kept_together(profile: Profile, width: int) -> int:
    """How many consecutive ranks belong on one server of `width` GPUs: a tensor-parallel group.

    Such groups show as a collective over runs of consecutive ranks. A profile may also leave their
    traffic out, as one made from a model does, and then all its other groups stride over them.
    """
    if width == 1 or not profile.phases:
        return 1
    runs = (
        span
        for phase, stride, span in _shapes(profile)
        if phase.groups and phase.kind in RING_KINDS and stride == 1 and span <= width
    )
    return max(_left_out(profile, width), max(runs, default=1))


def domain_groups(profile: Profile, server_gpus: int, domain_gpus: int) -> list[int]:
    """The lengths of run that are worth keeping in one NVLink domain, the longest first.

    The last is required. The others are those of the job's collectives, and the whole job's.
    """
    required = max(ranks_kept_together(profile, server_gpus), _left_out(profile, domain_gpus))
    lengths = {profile.ranks, *(each for _, *shape in _shapes(profile) for each in shape)}
    fitting = {n for n in lengths if n <= domain_gpus and not n % required + profile.ranks % n}
    return sorted(fitting | {required}, reverse=True)


def _left_out(profile: Profile, width: int) -> int:
    """The run that all of an NCCL job's groups stride over, or the part of it that fits `width`."""
    phases = times_per_iteration(profile.phases)
    if profile.backend != "nccl" or not phases or any(isinstance(p, Exchange) for p in phases):
        return 1
    stride = math.gcd(profile.ranks, *(stride for _, stride, _ in _shapes(profile)))
    return stride if stride <= width else math.gcd(stride, width)


def _shapes(profile: Profile) -> Iterator[tuple[Collective, int, int]]:
    """Each collective, the step between its groups' ranks, and the run that holds each group.

    Groups that do not tile the job evenly are held only by the whole job.
    """
    for phase in times_per_iteration(profile.phases):
        if isinstance(phase, Collective):
            rank, group, sizes = members_of(phase, profile.ranks)
            is_inner = np.diff(group) == 0
            stride = int(np.gcd.reduce(np.diff(rank)[is_inner])) or profile.ranks
            span = stride * int(sizes.max())
            is_even = len(rank) == profile.ranks and (sizes == sizes[0]).all()
            tiles = is_even and not np.diff(rank // span)[is_inner].any()
            yield phase, stride, span if tiles else profile.ranks
