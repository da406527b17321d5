"""The nodes that the scheduler may grant, and the sizes that a job can have on them."""

from collections.abc import Collection, Mapping

from hocket.planning.cluster.blocks import blocks_of
from hocket.planning.cluster.inventory import Inventory, ServerSlice
from hocket.planning.cluster.islands import whole_pool
from hocket.planning.cluster.specs import Spec
from hocket.planning.scheduling.jobs import Size, useful_sizes


class Stock:
    """`pool_of` has the name of each node's pool. `nodes` and `gpus` are by those names."""

    def __init__(self, inventory: Inventory, pool_of: Mapping[str, str]) -> None:
        self.pool_of, self._node_of = pool_of, inventory.node_of
        self.nodes: dict[str, dict[str, ServerSlice]] = {pool.name: {} for pool in inventory.pools}
        for name, pool in pool_of.items():
            self.nodes.setdefault(pool, {})[name] = inventory.nodes[name]
        width = {pool.name: pool.gpus_per_node for pool in inventory.pools}
        self.gpus = {pool: len(own) * width[whole_pool(pool)] for pool, own in self.nodes.items()}
        self._blocks: dict[tuple[str, int], int] = {}

    def pool_under(self, hosts: Collection[str]) -> str | None:
        """The hosts' pool, or None if one of them is gone or they lie on different islands."""
        pools = {self.pool_of.get(self._node_of.get(host, "")) for host in set(hosts)}
        return pools.pop() if len(pools) == 1 else None

    def sizes_for(self, spec: Spec, sizes: Collection[Size]) -> tuple[Size, ...]:
        """Each of a job's sizes on each island, unless it has too few servers whole enough."""

        def has_blocks(size: Size, pool: str) -> bool:
            configuration = spec.configuration_of(size)
            length = configuration.nodes_a_block
            if length > 1 and (pool, length) not in self._blocks:
                self._blocks[pool, length] = len(blocks_of(self.nodes[pool].values(), length))
            return length == 1 or self._blocks[pool, length] >= configuration.blocks

        return useful_sizes(
            size._replace(gpu_type=pool)
            for size in sizes
            for pool in self.nodes
            if whole_pool(pool) == size.gpu_type and has_blocks(size, pool)
        )
