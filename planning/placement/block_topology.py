"""Which servers Slurm's block topology lets one job have together.

A job must lie in one block of the smallest level that could hold it. Of the blocks of the level
below, it may touch only as many as it could fill.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass


@dataclass(frozen=True)
class BlockTopology:
    """`blocks` are the base blocks in order, and `sizes` the servers in a block of each level."""

    blocks: Sequence[frozenset[str]] = ()
    sizes: Sequence[int] = ()

    def allows(self, servers: Set[str]) -> bool:
        return self.tightest(servers, len(servers)) is not None

    def tightest(self, free: Set[str], count: int) -> set[str] | None:
        """The fewest free servers of which any `count` may run one job, or None if too few may.

        Servers that are all outside the blocks are under another topology, which sets no rule.
        """
        bases = [block & free for block in self.blocks]
        if not any(bases):
            return set(free)
        base = min(self.sizes)
        above = min((size for size in self.sizes if size >= count), default=base * len(bases))
        below = max((size for size in self.sizes if size < count), default=base)
        choices = []
        for group in _runs(bases, above // base):
            parts = sorted((set().union(*run) for run in _runs(group, below // base)), key=len)
            fullest = parts[-((count + below - 1) // below) :]
            choices.append(set[str]().union(*fullest))
        return min((each for each in choices if len(each) >= count), key=len, default=None)


def _runs(blocks: Sequence[frozenset[str]], length: int) -> list[Sequence[frozenset[str]]]:
    return [blocks[start : start + length] for start in range(0, len(blocks), length)]
