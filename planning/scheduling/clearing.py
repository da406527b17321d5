"""The prices at which the jobs that are here, and those forecast, ask for what there is.

This is the dual of a fluid schedule, in which a job may split any band of time among its sizes and
rescales are free. In each round every job buys its cheapest run, or drops out if that costs much
more than the one deadline that it would meet, and each price follows its excess demand.
"""

import math
from typing import NamedTuple

import numpy as np

from hocket.planning.scheduling.bookings import Calendar
from hocket.planning.scheduling.forecast import Forecast
from hocket.planning.scheduling.queue import Queue
from hocket.routing.kernels import Flags, Floats, Ints, bulky, inner, kernel

_ROUNDS = 8
_OPENING_COST = 0.4
"""What a typical job pays in the first round, in deadlines."""
_FLOOR = 0.02
"""What a typical job pays on an idle cluster."""


class Market(NamedTuple):
    prices: Floats
    """What a GPU-second costs, in deadlines, by [type, band]."""
    costs: Floats
    """What each job's cheapest run costs."""


class _Bids(NamedTuple):
    """By band: the size that one job has bought, the next faster one, and what that one adds."""

    bought: Ints
    faster: Ints
    unit_cost: Floats


def clear(queue: Queue, promised: Flags, calendar: Calendar, forecast: Forecast) -> Market:
    """`calendar` holds the reservations of the jobs that are not in the queue."""
    horizon_s, starts_s = queue.due.max() - queue.now, forecast.band_starts_s
    bands = int(starts_s.searchsorted(horizon_s))
    edges_s = np.append(starts_s, horizon_s)[: bands + 1]
    middles = calendar.times.searchsorted(queue.now + (edges_s[1:] + edges_s[:-1]) / 2, "right") - 1
    booked = (forecast.totals[:, None] - calendar.free[:, middles]).astype(float, order="C")
    unit = forecast.weights / typical_gpu_seconds(queue)
    market = Market((_OPENING_COST * unit)[:, None].repeat(bands, 1), np.empty(len(promised)))
    bids = _Bids(np.empty(bands, np.int64), np.empty(bands, np.int64), np.empty(bands))
    worth, totals, loads = forecast.worth, forecast.totals, np.empty((2, *booked.shape))
    _clear(queue, promised, edges_s, booked, worth, totals, _FLOOR * unit, market, bids, loads)
    return market


def typical_gpu_seconds(queue: Queue) -> float:
    """The geometric mean over the jobs, each on its leanest size that is in time."""
    within_s = (queue.due - queue.now).repeat(np.diff(queue.first))
    lateness = np.maximum(queue.seconds / within_s, 1.0)
    leanest = np.minimum.reduceat(queue.gpus * queue.seconds * lateness**8, queue.first[:-1])
    return math.exp(np.log1p(leanest).mean())


@kernel
def _clear(
    queue: Queue,
    promised: Flags,
    edges_s: Floats,
    booked: Floats,
    worth: Floats,
    totals: Ints,
    floors: Floats,
    market: Market,
    bids: _Bids,
    loads: Floats,
) -> None:
    prices, load, own = market.prices, loads[0], loads[1]
    rows, bands = prices.shape
    for step in range(_ROUNDS):
        for row, band in np.ndindex(rows, bands):
            load[row, band] = own[row, band] = 0.0
        for job in range(len(promised)):
            market.costs[job] = cost = _buy(queue, job, edges_s, prices, bids, own)
            share = 1.0 if promised[job] else 1 / (1 + cost**4)
            for row, band in np.ndindex(rows, bands):
                load[row, band] += share * own[row, band]
                own[row, band] = 0.0
        for row, band in np.ndindex(rows, bands):
            wanted = booked[row, band] + load[row, band] / (edges_s[band + 1] - edges_s[band])
            total, price = int(totals[row]), float(prices[row, band])
            wanted += _forecast_demand(worth[row, band], total, price)
            excess = min(wanted / max(total, 1) - 1, 1.0)
            price *= math.exp(excess / (1 + 0.3 * step))
            prices[row, band] = max(price, float(floors[row]))


@inner
def _forecast_demand(worth: Floats, total: int, price: float) -> int:
    """How many GPUs are each worth more than `price` to the jobs to come."""
    low, high = 0, total
    while low < high:
        middle = (low + high) // 2
        if worth[middle + 1] - worth[middle] > price:
            low = middle + 1
        else:
            high = middle
    return low


@bulky
def _buy(
    queue: Queue, job: int, edges_s: Floats, prices: Floats, bids: _Bids, load: Floats
) -> float:
    """Buy progress wherever it is cheapest, add its GPU-seconds to `load`, and return its cost."""
    within_s, bands = queue.due[job] - queue.now, 0
    while bands < prices.shape[1] and edges_s[bands] < within_s:
        bids.bought[bands] = -1
        _bid(queue, job, bands, prices, bids)
        bands += 1
    left, cost = 1.0, 0.0
    while left > 0:
        band = 0
        for other in range(1, bands):
            if bids.unit_cost[other] < bids.unit_cost[band]:
                band = other
        old, new = bids.bought[band], bids.faster[band]
        if new < 0:
            break
        gain = 1 / queue.seconds[new] - (1 / queue.seconds[old] if old >= 0 else 0.0)
        seconds = min(edges_s[band + 1], within_s) - edges_s[band]
        if seconds * gain >= left:
            seconds, left = left / gain, 0.0
        else:
            left -= seconds * gain
        cost += seconds * gain * bids.unit_cost[band]
        load[queue.rows[new], band] += seconds * queue.gpus[new]
        if old >= 0:
            load[queue.rows[old], band] -= seconds * queue.gpus[old]
        bids.bought[band] = new
        _bid(queue, job, band, prices, bids)
    return cost


@inner
def _bid(queue: Queue, job: int, band: int, prices: Floats, bids: _Bids) -> None:
    """Find the next size along the lower hull of cost against speed."""
    old, speed, paid = bids.bought[band], 0.0, 0.0
    if old >= 0:
        speed, paid = 1 / queue.seconds[old], prices[queue.rows[old], band] * queue.gpus[old]
    best, least = -1, math.inf
    for size in range(queue.first[job], queue.first[job + 1]):
        if old < 0 or queue.seconds[size] < queue.seconds[old]:
            dearer = prices[queue.rows[size], band] * queue.gpus[size] - paid
            gain = 1 / queue.seconds[size] - speed
            if gain > 0 and dearer < least * gain:
                best, least = size, dearer / gain
    bids.faster[band], bids.unit_cost[band] = best, least
