"""Max-min fair rates, recomputed only as far as a change reaches.

Rates are max-min fair when every transfer has a bottleneck: a full link on which none is faster.
After a change, the transfers that may have lost theirs are solved again while the rest keep their
rates. That region grows until every transfer has a bottleneck again. On a large fabric, ever
fainter ripples would reach everywhere, so a large region grows only once. No link is overloaded.
"""

import math
from typing import NamedTuple

import numpy as np

from hocket.routing.fluid.links import Links
from hocket.routing.kernels import Flags, Floats, Ints, as_int, bulky, inner

TOLERANCE = 1e-3
"""A rate may differ from the fair one by this part before it is corrected."""

_ROUNDING = 1e-9
_LARGE_REGION = 64
_OUTSIDE, _UNSETTLED, _SETTLED = 0, 1, 2


class Shares(NamedTuple):
    """Each transfer's rate and each link's load, and the working state of `reshare`.

    `soonest_s` is a tournament tree whose second half holds the transfers' finishing times. `user`
    lists the hops in use on each link, and `held` counts the transfers whose bottleneck it is.
    `updates` counts the changes to links' loads, as a measure of work that needs no clock.
    """

    rate: Floats
    left: Floats
    bottleneck: Ints
    soonest_s: Floats
    region: Ints
    standing: Ints
    user: Ints
    place: Ints
    users: Ints
    held: Ints
    load: Floats
    changed: Ints
    touched: Ints
    marked: Flags
    wanted: Floats
    headroom: Floats
    heap: Ints
    level: Floats
    updates: Ints


def idle_shares(links: Links) -> Shares:
    transfers, hops, count = len(links.batch), len(links.hop_link), len(links.capacity)
    return Shares(
        rate=np.zeros(transfers),
        left=np.zeros(transfers),
        bottleneck=np.zeros(transfers, np.int64),
        soonest_s=np.full(2 * max(transfers, 1), math.inf),
        region=np.empty(transfers, np.int64),
        standing=np.zeros(transfers, np.int64),
        user=np.empty(hops, np.int64),
        place=np.empty(hops, np.int64),
        users=np.zeros(count, np.int64),
        held=np.zeros(count, np.int64),
        load=np.zeros(count),
        changed=np.empty(count, np.int64),
        touched=np.empty(count, np.int64),
        marked=np.zeros(count, np.bool_),
        wanted=np.empty(count),
        headroom=np.empty(count),
        heap=np.empty(count, np.int64),
        level=np.empty(count),
        updates=np.zeros(1, np.int64),
    )


@inner
def finish_s(shares: Shares, transfer: int) -> float:
    return float(shares.soonest_s[len(shares.rate) + transfer])


@inner
def _set_finish(shares: Shares, transfer: int, time_s: float) -> None:
    tree, node = shares.soonest_s, len(shares.rate) + transfer
    while node and tree[node] != time_s:
        tree[node] = time_s
        time_s = min(time_s, tree[node ^ 1])
        node >>= 1


@inner
def first_to_finish(shares: Shares) -> int:
    node = 1
    while node < len(shares.rate):
        node = 2 * node + (shares.soonest_s[2 * node + 1] < shares.soonest_s[2 * node])
    return node - len(shares.rate)


@inner
def _note_change(shares: Shares, link: int, changed: int) -> int:
    if shares.marked[link]:
        return changed
    shares.marked[link], shares.changed[changed] = True, link
    return changed + 1


@bulky
def begin(links: Links, shares: Shares, transfer: int, now: float, changed: int) -> int:
    """Start a transfer at its limit. Returns the number of links that await `reshare`."""
    rate = links.limit[transfer]
    if rate == math.inf:
        return changed
    shares.rate[transfer], shares.bottleneck[transfer] = rate, links.tightest[transfer]
    shares.held[links.tightest[transfer]] += 1
    shares.updates[0] += links.first_hop[transfer + 1] - links.first_hop[transfer]
    _set_finish(shares, transfer, now + shares.left[transfer] / rate)
    for hop in range(links.first_hop[transfer], links.first_hop[transfer + 1]):
        link = links.hop_link[hop]
        shares.place[hop] = links.first_user[link] + shares.users[link]
        shares.user[shares.place[hop]] = hop
        shares.users[link] += 1
        shares.load[link] += links.hop_share[hop] * rate
        if shares.load[link] > links.capacity[link] * (1 + _ROUNDING):
            changed = _note_change(shares, link, changed)
    return changed


@inner
def end(links: Links, shares: Shares, transfer: int, changed: int) -> int:
    """Take a transfer off its links. Returns the number of links that await `reshare`."""
    shares.held[shares.bottleneck[transfer]] -= 1
    for hop in range(links.first_hop[transfer], links.first_hop[transfer + 1]):
        link = links.hop_link[hop]
        shares.users[link] -= 1
        last = shares.user[links.first_user[link] + shares.users[link]]
        shares.user[shares.place[hop]], shares.place[last] = last, shares.place[hop]
        shares.load[link] -= links.hop_share[hop] * shares.rate[transfer]
        if shares.held[link]:
            changed = _note_change(shares, link, changed)
    shares.rate[transfer] = shares.left[transfer] = 0.0
    _set_finish(shares, transfer, math.inf)
    return changed


@inner
def _draw_in(links: Links, shares: Shares, link: int, above: float, now: float, size: int) -> int:
    """Add to the region the link's users that it holds back, and those faster than `above`."""
    for at in range(links.first_user[link], links.first_user[link] + shares.users[link]):
        transfer = links.hop_transfer[shares.user[at]]
        if shares.standing[transfer] == _OUTSIDE and (
            shares.rate[transfer] > above or shares.bottleneck[transfer] == link
        ):
            shares.left[transfer] = (finish_s(shares, transfer) - now) * shares.rate[transfer]
            shares.standing[transfer], shares.region[size] = _SETTLED, transfer
            shares.held[shares.bottleneck[transfer]] -= 1
            size += 1
    return size


@inner
def _sift(heap: Ints, level: Floats, size: int, at: int) -> None:
    link, key = heap[at], level[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and level[child + 1] < level[child]:
            child += 1
        if level[child] >= key:
            break
        heap[at], level[at] = heap[child], level[child]
        at = child
    heap[at], level[at] = link, key


@inner
def _lift(links: Links, shares: Shares, size: int) -> int:
    """Take the region's rates off its links, and return the number of those links."""
    touched = 0
    for at in range(size):
        transfer = shares.region[at]
        shares.standing[transfer] = _UNSETTLED
        shares.updates[0] += links.first_hop[transfer + 1] - links.first_hop[transfer]
        for hop in range(links.first_hop[transfer], links.first_hop[transfer + 1]):
            link, share = links.hop_link[hop], links.hop_share[hop]
            if not shares.marked[link]:
                shares.marked[link], shares.touched[touched] = True, link
                shares.wanted[link] = 0.0
                shares.headroom[link] = links.capacity[link] - shares.load[link]
                touched += 1
            shares.load[link] -= share * shares.rate[transfer]
            shares.wanted[link] += share
            shares.headroom[link] -= share * (links.limit[transfer] - shares.rate[transfer])
    return touched


@inner
def _fill(links: Links, shares: Shares, unsettled: int, touched: int) -> None:
    """Progressive filling. A link's fair level only rises, so the heap is corrected lazily.

    A link with `headroom` when all run at their limits cannot fill. For a link that does fill,
    `headroom` ends as minus the rate of those that it holds back, and for others as 0.
    """
    heap, level, load, wanted = shares.heap, shares.level, shares.load, shares.wanted
    size = 0
    for at in range(touched):
        link = shares.touched[at]
        if shares.headroom[link] < links.capacity[link] * _ROUNDING:
            heap[size], level[size] = link, (links.capacity[link] - load[link]) / wanted[link]
            size += 1
        shares.marked[link], shares.headroom[link] = False, 0.0
    for at in range(size // 2 - 1, -1, -1):
        _sift(heap, level, size, at)
    while unsettled and size:
        full = heap[0]
        if wanted[full] > _ROUNDING:
            fair = (links.capacity[full] - load[full]) / wanted[full]
            if fair > level[0] + abs(level[0]) * _ROUNDING:
                level[0] = fair
                _sift(heap, level, size, as_int(0))
                continue
            fair = max(fair, links.capacity[full] * _ROUNDING)
            shares.headroom[full] = -fair
            for at in range(links.first_user[full], links.first_user[full] + shares.users[full]):
                transfer = links.hop_transfer[shares.user[at]]
                if shares.standing[transfer] != _UNSETTLED:
                    continue
                shares.standing[transfer], shares.bottleneck[transfer] = _SETTLED, full
                shares.rate[transfer] = fair
                unsettled -= 1
                for hop in range(links.first_hop[transfer], links.first_hop[transfer + 1]):
                    load[links.hop_link[hop]] += fair * links.hop_share[hop]
                    wanted[links.hop_link[hop]] -= links.hop_share[hop]
        size -= 1
        heap[0], level[0] = heap[size], level[size]
        _sift(heap, level, size, as_int(0))


@inner
def _is_unfair(links: Links, shares: Shares, link: int) -> bool:
    """Whether the link is named as the bottleneck of a transfer that it should not hold back."""
    slowest, fastest = math.inf, 0.0
    for at in range(links.first_user[link], links.first_user[link] + shares.users[link]):
        transfer = links.hop_transfer[shares.user[at]]
        fastest = max(fastest, shares.rate[transfer])
        if shares.bottleneck[transfer] == link:
            slowest = min(slowest, shares.rate[transfer])
    has_room = shares.load[link] < links.capacity[link] * (1 - TOLERANCE)
    return bool(has_room or fastest > slowest * (1 + TOLERANCE))


@bulky
def reshare(links: Links, shares: Shares, changed: int, now: float) -> None:
    size = solved = rounds = as_int(0)
    for at in range(changed):
        link = shares.changed[at]
        shares.marked[link] = False
        overloaded = shares.load[link] > links.capacity[link] * (1 + _ROUNDING)
        if overloaded or (shares.held[link] and _is_unfair(links, shares, link)):
            size = _draw_in(links, shares, link, 0.0 if overloaded else math.inf, now, size)
    while size > solved:
        touched, solved = _lift(links, shares, size), size
        _fill(links, shares, size, touched)
        rounds += 1
        if rounds > 1 and size > _LARGE_REGION:
            break
        for at in range(touched):
            link = shares.touched[at]
            fair = -shares.headroom[link]
            if (fair > 0 or shares.held[link]) and _is_unfair(links, shares, link):
                size = _draw_in(links, shares, link, fair if fair > 0 else math.inf, now, size)
    for at in range(size):
        transfer = shares.region[at]
        shares.standing[transfer] = _OUTSIDE
        shares.held[shares.bottleneck[transfer]] += 1
        _set_finish(shares, transfer, now + shares.left[transfer] / shares.rate[transfer])
