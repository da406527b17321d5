"""Incasts, and the jobs that their pauses can reach.

Where many hosts send to one faster than it can receive, a lossless fabric pauses the links that
feed it, and with them every other flow on those links. The fluid model knows no pauses.
"""

from typing import NamedTuple

import numpy as np

from hocket.routing.demand import Demand
from hocket.routing.kernels import Floats, Ints
from hocket.routing.patterns import distinct_steps
from hocket.topology.paths import Layout

# NCCL's trees offer a NIC less than twice its rate, and an all-to-all just its rate.
_LEAST_OVERLOAD = 2.0
# A rare incast, such as a checkpoint, is not worth links of its own.
_LEAST_DUTY = 0.05


class Incast(NamedTuple):
    """The `pairs` of a job that feed an incast, and the rate at which each is drained.

    While it lasts, for a `duty` of the time, their senders offer `overload` times that rate.
    """

    pairs: Ints
    bytes_per_s: Floats
    duty: float
    overload: float


def incast_of(layout: Layout, demand: Demand, period_s: float) -> Incast | None:
    drained, duty, overload = np.zeros(len(demand.src)), 0.0, 1.0
    for step, times in distinct_steps(demand):
        if len(step.pairs) < 2 or step.seconds * times < _LEAST_DUTY * period_s:
            continue
        src, dst = demand.src[step.pairs], demand.dst[step.pairs]
        if len(set(dst.tolist())) == len(dst):
            continue
        sending, receiving = (layout.bytes_per_s[layout.host_channel[end]] for end in (src, dst))
        sender, receiver = (np.unique(end, return_inverse=True)[1] for end in (src, dst))
        # A sender shares its link between its pairs, and sends no faster than its GPU allows.
        alone_s = np.maximum(
            np.bincount(sender, step.size_bytes / sending)[sender], step.min_seconds
        )
        offered = np.bincount(receiver, step.size_bytes / alone_s / receiving)[receiver]
        drain_s = np.bincount(receiver, step.size_bytes / receiving)[receiver]
        lasts = drain_s * times >= _LEAST_DUTY * period_s
        feeds = lasts & (offered >= _LEAST_OVERLOAD) & (np.bincount(receiver)[receiver] > 1)
        if feeds.any():
            np.maximum.at(drained, step.pairs[feeds], (step.size_bytes / drain_s)[feeds])
            duty += drain_s[feeds].max() * times / period_s
            overload = max(overload, float(offered[feeds].max()))
    pairs = np.flatnonzero(drained)
    return Incast(pairs, drained[pairs], min(duty, 1.0), overload) if duty else None
