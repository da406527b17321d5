from dataclasses import replace

import pytest

from hocket.diagnosis.positions import Call, Group, Position
from hocket.diagnosis.standstills import BUSY_S, Standstill, find_culprits

MEMBERS = {"all": (0, 1, 2, 3), "left": (0, 1), "right": (2, 3), "odd": (1, 3)}
GROUPS = {name: Group(name, ranks) for name, ranks in MEMBERS.items()}
BEFORE = dict.fromkeys(GROUPS, 4)
STACK = ("/site-packages/loader.py:3 in read", "train.py:9 in main")
ASTRAY = Standstill(0.0, Position(entered=BEFORE, stack=STACK), GROUPS)


def waiting(group="all", **facts):
    position = Position((Call(group, 5, "all_reduce"),), entered=BEFORE | {group: 5})
    return Standstill(0.0, position, GROUPS, **facts)


def culprits(*standstills, is_network_at_fault=False, now=10.0):
    """A text stands for a rank that is silent for that reason."""
    silences = {rank: each for rank, each in enumerate(standstills) if isinstance(each, str)}
    still = {rank: each for rank, each in enumerate(standstills) if rank not in silences}
    return find_culprits(still, silences, is_network_at_fault, now)


def named(*standstills, **options):
    return [each.ranks for each in culprits(*standstills, **options)]


def test_waits_are_followed_across_groups_to_the_rank_and_its_own_line():
    (found,) = culprits(waiting(), waiting("odd"), ASTRAY, waiting("right"))
    assert (found.kind, found.ranks, found.stack) == ("hang", (2,), STACK)
    assert found.summary.endswith("It is at train.py:9 in main")


def test_two_culprits_are_found_at_once():
    assert named(ASTRAY, waiting("left"), waiting("right"), ASTRAY) == [(0,), (3,)]


@pytest.mark.parametrize(
    ("third", "said"),
    [
        (Standstill(0.0, freeze="stopped"), "stopped by a signal"),
        (Standstill(0.0, Position(stack=STACK), freeze="unresponsive"), "no Python at train.py:9"),
        ("has exited", "has exited"),
    ],
)
def test_a_rank_that_cannot_say_where_it_stands_is_named(third, said):
    (found,) = culprits(waiting(), waiting(), third, waiting())
    assert (found.ranks, said in found.summary) == ((2,), True)


def test_a_job_in_which_nobody_waits_has_no_culprit():
    assert named(*[ASTRAY] * 4) == []


def test_a_rank_that_is_at_work_is_given_longer():
    job = waiting(), waiting(), replace(ASTRAY, is_busy=True), waiting()
    assert (named(*job), named(*job, now=BUSY_S)) == ([], [(2,)])


def test_no_rank_is_blamed_for_a_black_hole_but_one_that_hangs_beside_it_is():
    inside = waiting(on_device=True)
    assert named(inside, inside, "is no longer heard from", inside, is_network_at_fault=True) == []
    assert named(inside, inside, ASTRAY, inside, is_network_at_fault=True) == [(2,)]


def test_ras_names_a_rank_where_the_hooks_name_none():
    inside = waiting(on_device=True)
    assert named(*[inside] * 4) == [()]
    assert named(replace(inside, ras_behind=(3,)), *[inside] * 3) == [(3,)]
    assert named(replace(inside, ras_behind=(3,)), inside, ASTRAY, inside) == [(2,)]
