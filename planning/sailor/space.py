"""The plans that a search considers.

A plan's pipelines fall into groups of identical replicas. A layout fixes the microbatch and the
size of each group. Each stage then takes an assignment, which has one kind of node for each group.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from math import prod
from typing import NamedTuple

from hocket.planning.sailor.hardware import Hardware, Replica
from hocket.planning.sailor.layers import settings_to_try
from hocket.planning.sailor.model import Workload, microbatches_each

# Up to here every replica of every stage may differ.
SMALL_CLUSTER_GPUS = 8
# Past that, a pool can still run pipelines of its own: as many as it can, at these depths.
GROUP_DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16)
MAX_DEGREE_MIXES = 16


class Pool(NamedTuple):
    gpu: str
    zone: str


Stock = Mapping[Pool, int]


class Layout(NamedTuple):
    microbatch: int
    groups: tuple[int, ...]


@dataclass(frozen=True)
class Family:
    """Layouts with the same number of groups, and the assignments that their stages choose from."""

    layouts: tuple[Layout, ...]
    assignments: tuple[tuple[Replica, ...], ...]


def pool_of(node: Replica) -> Pool:
    return Pool(node.gpu, node.zone)


def is_small(stock: Stock) -> bool:
    return sum(stock.values()) <= SMALL_CLUSTER_GPUS


def families(workload: Workload, stock: Stock, global_batch: int, uniform: bool) -> list[Family]:
    """The first has a single group, and the others mix nodes within a stage."""
    settings = [
        (Replica(*pool, degree), microbatch)
        for pool, count in stock.items()
        for degree, microbatch in settings_to_try(workload, pool.gpu)
        if degree <= count and global_batch % microbatch == 0
    ]
    nodes = sorted({node for node, _ in settings})
    microbatches = sorted({microbatch for _, microbatch in settings})
    total = sum(stock.values())

    def layouts(shapes: Collection[tuple[int, ...]]) -> tuple[Layout, ...]:
        return tuple(
            Layout(size, groups)
            for size, groups in product(microbatches, shapes)
            if size * sum(groups) <= global_batch
        )

    alike = layouts([(count + 1,) for count in range(min(global_batch, max(stock.values())))])
    found = [Family(alike if is_small(stock) else _lean(alike, global_batch), (*zip(nodes),))]
    if not uniform and is_small(stock):
        for replicas in range(2, total + 1):
            # Groups are interchangeable, so a lone stage needs each mix in only one order.
            assignments = _assignments(nodes, replicas, stock, ordered=2 * replicas > total)
            found.append(Family(layouts([(1,) * replicas]), tuple(assignments)))
    elif not uniform:
        mixes = _node_from_each_pool(nodes)
        shapes = {
            tuple(stock[pool_of(node)] // (node.degree * depth) for node in mix)
            for mix, depth in product(mixes, GROUP_DEPTHS)
        }
        found.append(Family(layouts(sorted(filter(all, shapes))), mixes))
        for zones in _nearby_zones(workload.hardware, stock):
            by_zone = layouts(_group_for_each_zone(stock, zones, global_batch))
            twins = [tuple(node._replace(zone=zone) for zone in zones) for node in nodes]
            present = tuple(dict.fromkeys(mix for mix in twins if set(mix) <= set(nodes)))
            found.append(Family(_lean(by_zone, global_batch), present))
    return [family for family in found if family.layouts and family.assignments]


def _lean(layouts: Iterable[Layout], global_batch: int) -> tuple[Layout, ...]:
    """More pipelines help only where each then has fewer microbatches."""
    by_load: dict[tuple[int, int], Layout] = {}
    for layout in layouts:
        load = microbatches_each(global_batch, layout.microbatch, sum(layout.groups))
        by_load.setdefault((layout.microbatch, load), layout)
    return tuple(by_load.values())


def _assignments(
    nodes: Sequence[Replica], groups: int, left: Stock, ordered: bool
) -> Iterator[tuple[Replica, ...]]:
    if groups == 0:
        yield ()
        return
    for index, node in enumerate(nodes):
        rest = Counter(left)
        rest[pool_of(node)] -= node.degree
        if rest[pool_of(node)] >= 0 and rest.total() >= groups - 1:
            for others in _assignments(
                nodes[index:] if ordered else nodes, groups - 1, rest, ordered
            ):
                yield (node, *others)


def _node_from_each_pool(nodes: Sequence[Replica]) -> tuple[tuple[Replica, ...], ...]:
    by_pool = [list(group) for _, group in groupby(nodes, pool_of)]
    if len(by_pool) < 2:
        return ()
    if prod(map(len, by_pool)) <= MAX_DEGREE_MIXES:
        return tuple(product(*by_pool))
    return tuple(
        mix
        for degree in sorted({node.degree for node in nodes})
        for mix in product(*([n for n in group if n.degree == degree] for group in by_pool))
    )


def _gpus_by_zone(stock: Stock) -> Counter[str]:
    counts: Counter[str] = Counter()
    for pool, count in stock.items():
        counts[pool.zone] += count
    return counts


def _nearby_zones(hardware: Hardware, stock: Stock) -> Iterator[list[str]]:
    """Groups of zones for data parallelism: the largest zone, and ever more of its neighbours."""
    counts = _gpus_by_zone(stock)
    home, *others = (zone for zone, _ in counts.most_common())
    node = Replica(*max((pool for pool in stock if pool.zone == home), key=stock.__getitem__), 1)
    others.sort(
        key=lambda zone: -hardware.curve(node, node._replace(zone=zone), 1).peak_bytes_per_s
    )
    for count in range(len(others)):
        yield sorted([home, *others[: count + 1]])


def _group_for_each_zone(stock: Stock, zones: Sequence[str], most: int) -> list[tuple[int, ...]]:
    """Ever more pipelines, each in the zone that then has the most GPUs for each of its own."""
    counts = _gpus_by_zone(stock)
    groups = dict.fromkeys(zones, 1)
    shapes = []
    for _ in range(len(zones), min(most, sum(counts[zone] for zone in zones)) + 1):
        shapes.append(tuple(groups.values()))
        groups[max(zones, key=lambda zone: counts[zone] / (groups[zone] + 1))] += 1
    return shapes
