"""Which transfer crosses which link, with the transfers that must behave alike lumped together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hocket.routing.kernels import Floats, Ints, offsets, stretches

_FEWEST_TO_LUMP = 64
_MOST_REFINEMENTS = 12

Colours = NDArray[np.uint64]


class Usage(NamedTuple):
    """Pair `pair[i]` sends `share[i]` of its bytes over `channel[i]`. Sorted by pair."""

    pair: Ints
    channel: Ints
    share: Floats


class Transfers(NamedTuple):
    """Each transfer's batch, its pair, and its size as a part of the batch's largest."""

    batch: Ints
    pair: Ints
    size: Floats


class Links(NamedTuple):
    """The transfers of each batch, the hops of each transfer, and room for each link's users.

    `limit` is the rate that a transfer gets alone, which its `tightest` link sets. It is inf for
    one that has no path.
    """

    first_transfer: Ints
    batch: Ints
    size: Floats
    limit: Floats
    tightest: Ints
    first_hop: Ints
    hop_link: Ints
    hop_share: Floats
    hop_transfer: Ints
    first_user: Ints
    capacity: Floats


class _Hops(NamedTuple):
    transfer: Ints
    link: Ints
    share: Floats


def link_up(transfers: Transfers, usage: Usage, bytes_per_s: Floats, lump: bool) -> Links:
    """A transfer whose pair is missing from `usage` has no path, and stalls."""
    batch, pair, size = transfers
    used = np.bincount(usage.channel, minlength=len(bytes_per_s)) > 0
    capacity = bytes_per_s[used]
    rows_of_pair = np.bincount(usage.pair, minlength=pair.max(initial=0) + 1)
    counts = rows_of_pair[pair]
    rows = stretches(offsets(rows_of_pair)[pair], counts)
    link = (np.cumsum(used) - 1)[usage.channel[rows]]
    hops = _Hops(np.repeat(np.arange(len(pair)), counts), link, usage.share[rows])
    if lump and len(pair) >= _FEWEST_TO_LUMP:
        kept, hops, capacity = _lumped(transfers, hops, capacity)
        batch, size = batch[kept], size[kept]
    alone = capacity[hops.link] / hops.share
    limit, tightest = np.full(len(batch), np.inf), np.zeros(len(batch), np.int64)
    np.minimum.at(limit, hops.transfer, alone)
    binding = alone == limit[hops.transfer]
    tightest[hops.transfer[binding]] = hops.link[binding]
    return Links(
        first_transfer=offsets(np.bincount(batch)),
        batch=batch,
        size=size,
        limit=limit,
        tightest=tightest,
        first_hop=offsets(np.bincount(hops.transfer, minlength=len(batch))),
        hop_link=hops.link,
        hop_share=hops.share,
        hop_transfer=hops.transfer,
        first_user=offsets(np.bincount(hops.link, minlength=len(capacity))),
        capacity=capacity,
    )


def _lumped(transfers: Transfers, hops: _Hops, capacity: Floats) -> tuple[Ints, _Hops, Floats]:
    """One transfer and one link of each class that colour refinement cannot tell apart.

    Every link of a class carries the same shares of each class of transfers, so all transfers of a
    class get one rate, and lumping them changes no result.
    """
    of_transfer = _mixed(_mixed(transfers.batch.astype(np.uint64)) + _bits(transfers.size))
    of_link, of_share, classes = _bits(capacity), _bits(hops.share), 0
    for _ in range(_MOST_REFINEMENTS):
        np.add.at(of_link, hops.link, _mixed(of_transfer[hops.transfer] + of_share))
        np.add.at(of_transfer, hops.transfer, _mixed(of_link[hops.link] + of_share))
        _, first, transfer_class = np.unique(of_transfer, return_index=True, return_inverse=True)
        if len(first) > 0.8 * len(of_transfer):
            break
        if len(first) == classes:
            kept, links = np.sort(first), np.unique(of_link, return_index=True)[1]
            number = np.full(len(capacity), -1)
            number[links] = np.arange(len(links))
            rows = np.flatnonzero(number[hops.link] >= 0)
            transfer = np.searchsorted(kept, first)[transfer_class[hops.transfer[rows]]]
            keys, hop = np.unique(
                transfer * len(links) + number[hops.link[rows]], return_inverse=True
            )
            share = np.bincount(hop, hops.share[rows]).astype(np.float64)
            return kept, _Hops(keys // len(links), keys % len(links), share), capacity[links]
        classes = len(first)
    return np.arange(len(of_transfer)), hops, capacity


def _bits(values: Floats) -> Colours:
    return _mixed(values.astype(np.float32).view(np.uint32).astype(np.uint64))


def _mixed(colours: Colours) -> Colours:
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        colours = (colours ^ colours >> np.uint64(30)) * np.uint64(multiplier) + np.uint64(1)
    return colours ^ colours >> np.uint64(31)
