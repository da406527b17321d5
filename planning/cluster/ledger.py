"""The planner's state: who holds each node, and what has been promised.

A node changes hands in two steps. Its allocation is revoked, and stays on the books until the job
says that it has stopped or its time to checkpoint is up. Only then is the node granted again.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from hocket.planning.cluster.inventory import Inventory
from hocket.planning.cluster.islands import whole_pool
from hocket.planning.cluster.specs import Spec
from hocket.planning.cluster.speeds import Pace, pace_of
from hocket.planning.cluster.stock import Stock
from hocket.planning.scheduling.jobs import Size
from hocket.planning.scheduling.scheduler import Scheduler
from hocket.planning.sharing.model import Grant as Share


@dataclass(frozen=True)
class Allocation:
    """The GPUs that a job holds. `hosts` has the host of each, in rank order."""

    size: Size
    hosts: tuple[str, ...]
    generation: int
    free_by: float | None = None
    """When the job must have left, once the allocation is revoked."""


@dataclass
class Ledger:
    """Only `step` changes a ledger, and only its own copy of one.

    In the methods, `usable` is what `usable_nodes` gives.
    """

    inventory: Inventory
    scheduler: Scheduler
    specs: dict[str, Spec] = field(default_factory=dict)
    sizes: dict[str, tuple[Size, ...]] = field(default_factory=dict)
    """Each job's sizes, at the rates that the fabric was last found to give them."""
    steps_done: dict[str, float] = field(default_factory=dict)
    allocations: dict[str, Allocation] = field(default_factory=dict)
    shares: Mapping[str, Share] = field(default_factory=dict)
    generation: int = 0
    broken_promises: frozenset[str] = frozenset()
    """The jobs that were promised their deadlines, and no longer are."""
    paces: dict[str, tuple[Pace, ...]] = field(default_factory=dict)
    """The sizes of each job that has ever been measured to be slow. The latest comes last."""
    stock: Stock | None = field(default=None, compare=False, repr=False)
    """The nodes that the scheduler was last told of. It is not stored."""

    @classmethod
    def empty(cls, inventory: Inventory) -> "Ledger":
        return cls(inventory, Scheduler({}, inventory.rescale_s))

    def copy(self) -> "Ledger":
        return replace(
            self,
            scheduler=self.scheduler.copy(),
            specs=dict(self.specs),
            sizes=dict(self.sizes),
            steps_done=dict(self.steps_done),
            paces=dict(self.paces),
            allocations=dict(self.allocations),
        )

    def end(self, name: str, now: float) -> None:
        self.scheduler.finish(name, now)
        for entries in (self.specs, self.sizes, self.steps_done, self.paces, self.allocations):
            entries.pop(name, None)
        self.broken_promises -= {name}

    def revoke(self, name: str, now: float) -> None:
        free_by = now + self.inventory.checkpoint_s
        self.allocations[name] = replace(self.allocations[name], free_by=free_by)

    def rate_of(self, name: str, size: Size) -> float:
        """The steps a second that a job is predicted to make on so many GPUs of that pool."""
        key = whole_pool(size.gpu_type), size.gpus
        return next((each.steps_per_s for each in self.sizes[name] if each[:2] == key), 0.0)

    def paced(self, name: str, size: Size) -> Size:
        """A size at the rate to book, from the rate that is predicted."""
        share = pace_of(self.paces.get(name, ()), size)
        return size if share == 1 else size._replace(steps_per_s=share * size.steps_per_s)

    def is_promised(self, name: str) -> bool:
        return name in self.scheduler.reservations

    def schedulable(self, usable: Mapping[str, str]) -> Mapping[str, str]:
        """The usable nodes that hold no share, each with the name of its pool."""
        shared = {share.gpu.host for share in self.shares.values()}
        return {n: pool for n, pool in usable.items() if n not in shared} if shared else usable

    def idle(self, usable: Mapping[str, str]) -> dict[str, list[str]]:
        """The schedulable nodes that no job holds, by the name of their pool."""
        hosts = set[str]().union(*(each.hosts for each in self.allocations.values()))
        held = self.inventory.nodes_under(hosts)
        idle: dict[str, list[str]] = {}
        for node, pool in self.schedulable(usable).items():
            if node not in held:
                idle.setdefault(pool, []).append(node)
        return idle

    def lendable(self, usable: Mapping[str, str], wanted: Collection[str] = ()) -> Iterator[str]:
        """Idle nodes that could all be taken for good and break no promise, `wanted` first."""
        nodes, needed = Counter(self.schedulable(usable).values()), self.scheduler.peak_use()
        for pool, idle in self.idle(usable).items():
            idle.sort(key=lambda node: node not in wanted)
            width = self.inventory.nodes[idle[0]].pool.gpus_per_node
            yield from idle[: max(nodes[pool] - needed.get(pool, 0) // width, 0)]

    def is_current(self, usable: Mapping[str, str], now: float) -> bool:
        """Whether the scheduler's last decision still stands, if no event has come since."""
        has_same_nodes = self.stock is not None and self.stock.pool_of == self.schedulable(usable)
        return has_same_nodes and not self.scheduler.review_due and now < self.next_change()

    def next_change(self) -> float:
        """When `step` must next be called, even if nothing happens."""
        handovers = (each.free_by or math.inf for each in self.allocations.values())
        expiries = (share.expires_at for share in self.shares.values())
        return min(self.scheduler.next_change(), *handovers, *expiries, math.inf)
