"""Bringing the scheduler up to date with the nodes that are left, and with new step rates."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from hocket.planning.cluster import shares
from hocket.planning.cluster.islands import whole_pool
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.stock import Stock
from hocket.planning.scheduling.jobs import Revision, Size


def sync_inventory(
    ledger: Ledger, usable: Mapping[str, str], now: float, rerated: Collection[str] = ()
) -> Stock:
    """End the shares and allocations that cannot go on. Jobs that can go on are not stopped."""
    shares.end_lapsed(ledger, usable, now)
    pool_of, stock = ledger.schedulable(usable), ledger.stock
    if stock is None or (stock.pool_of is not pool_of and stock.pool_of != pool_of):
        ledger.stock = stock = Stock(ledger.inventory, pool_of)
        rerated = ledger.specs
    broken, revised = [], {}
    for name in rerated:
        job, held = ledger.scheduler.jobs[name], ledger.allocations.get(name)
        size = None
        if job.size and job.size.gpu_type in stock.nodes:
            size = _as_rated(ledger, name, job.size, job.size.gpu_type)
        if held and held.free_by is None:
            pool = stock.pool_under(held.hosts)
            if pool and whole_pool(pool) == whole_pool(held.size.gpu_type):
                size = _as_rated(ledger, name, held.size, pool)
                ledger.allocations[name] = held if size == held.size else replace(held, size=size)
            else:
                ledger.revoke(name, now)
                broken.append(name)
        paced = [ledger.paced(name, each) for each in ledger.sizes[name]]
        sizes = stock.sizes_for(ledger.specs[name], paced)
        if (sizes, size) != (job.request.sizes, job.size):
            revised[name] = Revision(sizes, size)
    if broken or revised or Counter(stock.gpus) != Counter(ledger.scheduler.capacity):
        ledger.scheduler.resize(stock.gpus, now, broken, revised)
    return stock


def _as_rated(ledger: Ledger, name: str, size: Size, pool: str) -> Size:
    """A size that now makes no steps keeps its old rate, for as long as the job is still on it."""
    rate = ledger.rate_of(name, size)
    if not rate:
        return size._replace(gpu_type=pool)
    return ledger.paced(name, Size(pool, size.gpus, rate))
