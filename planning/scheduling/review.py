"""Planning a queue afresh: of several plans packed at the clearing prices, the best is kept."""

from collections.abc import Iterator

import numpy as np

from hocket.planning.scheduling.clearing import Market, clear
from hocket.planning.scheduling.packing import Packer, Tariff
from hocket.planning.scheduling.queue import GPUS
from hocket.routing.kernels import Floats, Ints

_CROWDING = 0.2
_LATENESS = 0.02
"""Each band is this much dearer than its clearing price, so a tie goes to the earlier run."""
_LEAST_SAVING = 0.05


def best_plan(packer: Packer, old: Floats | None, hasten: bool) -> Floats | None:
    """A plan for all the required jobs, and for as many others as are worth their GPUs.

    There is always a plan if an `old` one is given. With `hasten`, jobs use more GPU time to end
    sooner, where nothing else is planned.
    """
    market = clear(packer.queue, packer.required, packer.calendar, packer.forecast)
    bands = np.arange(market.prices.shape[1])
    tariff = Tariff(market.prices * (1 + _LATENESS * bands), _CROWDING)
    orders, plans = list(_orders(packer, market)), []
    order = orders[0]

    def planned(plan: Floats) -> Ints:
        return order.compress(plan[order, 0, GPUS] > 0)

    def left_out(plan: Floats) -> Ints:
        return order.compress(plan[order, 0, GPUS] == 0)

    if old is not None:
        plans.append(old.copy())
        packer.pack(plans[0], np.concatenate((planned(old), left_out(old))), tariff)
    plans += (plan for each in orders if (plan := _afresh(packer, each, tariff)) is not None)
    if not plans:
        return None
    best = max(plans, key=lambda plan: _value(packer, market, plan))

    # The prices have shared out the room. What is left is better used now than kept for later.
    weights = packer.forecast.weights[:, None]
    packer.pack(best, planned(best), Tariff(weights * (1 + bands) ** 0.3))
    packer.pack(best, left_out(best), tariff)
    if hasten:
        ahead_s = packer.forecast.band_starts_s[bands] + packer.forecast.band_starts_s[1]
        packer.pack(best, planned(best), Tariff(weights * ahead_s, 0.0, _LEAST_SAVING))
    return best


def _orders(packer: Packer, market: Market) -> Iterator[Ints]:
    """Cheap jobs go first. Among those that pay their way, so do tight ones, or the first due."""
    queue, costs = packer.queue, np.maximum(market.costs, 1e-9)
    within_s = queue.due - queue.now
    tightness = np.minimum.reduceat(queue.seconds, queue.first[:-1]) / within_s
    dearness = np.log(costs + np.maximum(costs, 1))
    for key in (np.log(costs) - tightness, dearness + np.log(within_s), dearness - 3 * tightness):
        yield key.argsort(kind="stable")


def _afresh(packer: Packer, order: Ints, tariff: Tariff) -> Floats | None:
    """A required job that finds no room is put first, and after two such all the required are."""
    for attempt in range(3):
        plan = np.zeros((len(order), 2, 4))
        if (stuck := packer.pack(plan, order, tariff)) is None:
            return plan
        order = order[np.argsort(order != stuck, kind="stable")]
        if attempt:
            order = order[np.argsort(~packer.required[order], kind="stable")]
    return None


def _value(packer: Packer, market: Market, plan: Floats) -> float:
    """The deadlines that a plan is likely to meet: a dear job may yet give way to cheaper ones."""
    lasting = (plan[:, 0, GPUS] > 0) / (1 + market.costs**2 / 2)
    return float(lasting @ np.maximum(1 - 0.3 * packer.bills(plan, market.prices), 0.02))
