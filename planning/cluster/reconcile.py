"""Bringing the allocations into line with what the scheduler wants."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from hocket.planning.cluster.blocks import Holder, cheapest_blocks
from hocket.planning.cluster.events import Placed
from hocket.planning.cluster.ledger import Allocation, Ledger
from hocket.planning.cluster.placing import Placement
from hocket.planning.cluster.stock import Stock
from hocket.planning.scheduling.jobs import Size


def reconcile(
    ledger: Ledger, placed: Sequence[Placed], stock: Stock, now: float, is_current: bool
) -> tuple[Placement, ...]:
    """Revoke what is no longer wanted, grant what has been `placed`, and list what is due.

    If the schedule `is_current`, the scheduler's last decision stands, and it is not asked again.
    """
    jobs = ledger.scheduler.jobs.items()
    wanted = {n: job.size for n, job in jobs if job.size} if is_current else _wanted(ledger, now)
    while waiting := {n: size for n, size in wanted.items() if n not in ledger.allocations}:
        turns = _Turns(ledger, stock, waiting, now)
        due = {placement.job: placement for placement in turns.due()}
        if turns.has_moved_a_job:
            wanted = _wanted(ledger, now)
            continue
        generation = ledger.generation
        for each in placed:
            name, nodes = each.placement.job, ledger.inventory.nodes_under(each.hosts)
            if name in due and due[name].configuration == each.placement.configuration:
                idle = turns.idle[waiting[name].gpu_type]
                if nodes <= idle.keys():
                    ledger.generation += 1
                    allocation = Allocation(waiting[name], each.hosts, ledger.generation)
                    ledger.allocations[name] = allocation
                    del due[name]
                    for node in nodes:
                        del idle[node]
        if ledger.generation == generation:
            return tuple(due.values())
        placed = ()
    return ()


def _wanted(ledger: Ledger, now: float) -> dict[str, Size]:
    wanted = ledger.scheduler.allocate(now)
    for name, held in ledger.allocations.items():
        if held.free_by is None and wanted.get(name) != held.size:
            ledger.revoke(name, now)
    ledger.allocations = {
        name: held
        for name, held in ledger.allocations.items()
        if held.free_by is None or held.free_by > now
    }
    return wanted


class _Turns:
    """Which of the waiting jobs have idle nodes enough. Those with the largest blocks go first."""

    def __init__(
        self, ledger: Ledger, stock: Stock, waiting: Mapping[str, Size], now: float
    ) -> None:
        self._ledger, self._stock, self._waiting, self._now = ledger, stock, waiting, now
        idle = ledger.idle(stock.pool_of)
        self.idle = {p: {n: own[n] for n in idle.get(p, ())} for p, own in stock.nodes.items()}
        self.has_moved_a_job = False

    def due(self) -> Iterator[Placement]:
        ledger, claimed = self._ledger, Counter[str]()
        configurations = {
            name: ledger.specs[name].configuration_of(size) for name, size in self._waiting.items()
        }
        for name in sorted(
            configurations,
            key=lambda name: (-configurations[name].nodes_a_block, not ledger.is_promised(name)),
        ):
            configuration, pool = configurations[name], self._waiting[name].gpu_type
            idle, length = self.idle[pool], configuration.nodes_a_block
            if length > 1 and not configuration.fits_on(idle.values()):
                self._make_room(name, pool, length, configuration.blocks)
                if self.has_moved_a_job:
                    return
            elif len(idle) - claimed[pool] >= configuration.nodes:
                claimed[pool] += configuration.nodes
                yield Placement(name, configuration, tuple(idle.values()))

    def _make_room(self, name: str, pool: str, length: int, count: int) -> None:
        """Keep the nearest blocks for a job, and move their holders if that breaks no promise."""
        ledger = self._ledger
        holders = {
            node: job
            for job, held in ledger.allocations.items()
            for node in ledger.inventory.nodes_under(held.hosts)
        }
        staying = {job: held for job, held in ledger.allocations.items() if held.free_by is None}
        movable = {
            job: Holder(ledger.is_promised(job), held.size.gpus, job)
            for job, held in staying.items()
            if ledger.specs[job].configuration_of(held.size).nodes_a_block < length
        }
        yielding = (ledger.allocations.keys() - staying.keys()) | movable.keys()
        nodes = {
            key: node
            for key, node in self._stock.nodes[pool].items()
            if key in self.idle[pool] or holders.get(key) in yielding
        }
        chosen = cheapest_blocks(
            nodes, length, count, lambda node: movable.get(holders.get(node, ""))
        )
        for node in chosen or ():
            self.idle[pool].pop(node, None)
        if moved := sorted(movable.keys() & set(map(holders.get, chosen or ()))):
            scheduler = ledger.scheduler.copy()
            scheduler.resize(scheduler.capacity, self._now, interrupted=moved)
            if scheduler.reservations.keys() >= ledger.scheduler.reservations.keys():
                ledger.scheduler, self.has_moved_a_job = scheduler, True
                for job in moved:
                    ledger.revoke(job, self._now)
