"""Rank order on servers that are given, and the servers that Slurm's blocks allow together."""

import random
from itertools import combinations

import pytest

from hocket.planning.placement import Neighbours
from hocket.planning.placement.block_topology import BlockTopology
from hocket.planning.placement.ordering import best_order
from hocket.traffic.profile import Collective, Compute, Profile
from support.fabrics import generated

FABRIC = generated("leaf-spine", leaves=8, spines=1, hosts_per_leaf=4, rails=2)


def leaf_of(server):
    return FABRIC.edge_of(FABRIC.servers[server].nics[0])


@pytest.mark.parametrize("seed", range(3))
def test_a_ring_enters_each_rack_once_and_starts_where_the_script_runs(seed):
    given = random.Random(seed).sample(sorted(FABRIC.servers), 11)
    order = best_order(FABRIC, Profile(22, ()), given, Neighbours())
    leaves = list(map(leaf_of, order))
    assert (order[0], sorted(order)) == (given[0], sorted(given))
    assert sum(a != b for a, b in zip(leaves, leaves[1:] + leaves[:1], strict=True)) == len(
        {*leaves}
    )
    assert best_order(FABRIC, Profile(22, ()), order, Neighbours()) == order


def test_groups_that_stride_are_each_put_in_one_rack():
    groups = tuple(tuple(range(first, 16, 4)) for first in range(4))
    profile = Profile(16, (Compute(0.1), Collective("all_reduce", 1e9, groups)))
    given = sorted(FABRIC.servers, key=leaf_of)
    order = best_order(FABRIC, profile, given, Neighbours())
    assert order[0] == given[0]
    assert [len({leaf_of(order[rank]) for rank in group}) for group in groups] == [1] * 4


def test_a_job_spans_only_as_few_blocks_as_it_can_fill():
    topology = BlockTopology([frozenset(block) for block in ("abc", "def", "ghi", "jkl")], (3, 6))
    allowed = "a", "abc", "abde", "abcdef", "abcdefg", "adegjkl", "xy"
    refused = "ad", "abd", "defg", "abcdeg", "ax"
    assert [job for job in (*allowed, *refused) if topology.allows({*job})] == list(allowed)
    free = {*"abcdeghj"}
    assert [topology.tightest(free, count) for count in (2, 4, 6)] == [{*"de"}, {*"abcde"}, None]
    assert all(topology.allows({*job}) for job in combinations(topology.tightest(free, 4), 4))
    unlevelled = BlockTopology(topology.blocks, (3,))
    assert (unlevelled.allows({*"abjk"}), unlevelled.allows({*"adgh"})) == (True, False)
