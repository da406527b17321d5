"""Blocks: nodes of one server that a job must have together, as tensor parallelism needs.

The scheduler only counts GPUs. Where a server is several nodes, enough of them can be idle and
still lie scattered, and then smaller jobs are moved aside.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from hocket.planning.cluster.inventory import ServerSlice


class Holder(NamedTuple):
    """A job that could be moved off a node. The cheapest to move sorts first."""

    is_promised: bool
    gpus: int
    job: str


def blocks_of(nodes: Iterable[ServerSlice], length: int) -> list[list[ServerSlice]]:
    """Each server's nodes in runs of `length`. Those left over belong to no block."""
    by_server: dict[str, list[ServerSlice]] = {}
    for node in nodes:
        by_server.setdefault(node.server.name, []).append(node)
    return [
        own[start : start + length]
        for own in by_server.values()
        for start in range(0, len(own) - length + 1, length)
    ]


def cheapest_blocks(
    nodes: Mapping[str, ServerSlice],
    length: int,
    count: int,
    holder_of: Callable[[str], Holder | None],
) -> list[str] | None:
    """The nodes of the `count` blocks that disturb their holders least, if there are so many."""
    holders = {node: holder_of(name) for name, node in nodes.items()}

    def cost(block: Iterable[ServerSlice]) -> tuple[int, int]:
        moved = set(filter(None, map(holders.__getitem__, block)))
        return sum(each.is_promised for each in moved), sum(each.gpus for each in moved)

    blocks = sorted(blocks_of(sorted(holders, key=lambda n: holders[n] or ()), length), key=cost)
    if len(blocks) < count:
        return None
    chosen = {node for block in blocks[:count] for node in block}
    return [name for name, node in nodes.items() if node in chosen]
