"""Dumps as Gloo leaves them: with no members, and with calls that failed retired like the rest."""

from collections import Counter

import pytest

from hocket.diagnosis.flight_recorder import read_dumps
from hocket.diagnosis.hangs import find_hangs
from support.hung_jobs import dump, entry, save

# In each step a rank calls its pair (1 or 2), then the ranks in its place (3 or 4), then all (0).
STEP = {0: "130", 1: "140", 2: "230", 3: "240"}


def calls(groups, is_retired=True, kept=2000):
    """An all-reduce in each of these groups. All but the last are retired."""
    numbers, entries = Counter(), []
    for group in groups:
        numbers[group] += 1
        facts = {"profiling_name": "gloo:all_reduce", "retired": True}
        entries.append(entry("", group, numbers[group], pg_id=int(group), **facts))
    for last in entries[-1:]:
        last["retired"] = is_retired
    return dump({"": ()}, entries[-kept:], {int(group): n for group, n in numbers.items()})


def named(folder, dumps):
    found = find_hangs(read_dumps(save(folder, dumps))[0])
    return [rank for incident in found for rank in incident.ranks]


def stopped_by(culprit, steps, **how):
    """Its pair waits for it, and the other pair for those two."""
    made = dict.fromkeys(STEP, 2) | {culprit ^ 1: 1}
    dumps = {r: calls(STEP[r] * steps + STEP[r][: made[r]], **how) for r in STEP}
    return dumps | {culprit: calls(STEP[culprit] * steps, kept=how.get("kept", 2000))}


@pytest.mark.parametrize("has_failed", [False, True])
@pytest.mark.parametrize("culprit", STEP)
def test_a_rank_that_hangs_or_dies_is_named_whether_its_peers_wait_or_have_failed(
    tmp_path, culprit, has_failed
):
    for steps, kept in (0, 2000), (9, 2000), (9, 4):
        dumps = stopped_by(culprit, steps, is_retired=has_failed, kept=kept)
        assert named(tmp_path / f"hung-{steps}-{kept}", dumps) == [culprit]
    del dumps[culprit]
    assert named(tmp_path / "dead", dumps) == [culprit]


def test_the_last_peer_to_notice_a_death_is_not_blamed_for_it(tmp_path):
    dumps = {rank: calls("0" * 9, is_retired=rank > 0) for rank in (0, 1, 3)}
    assert named(tmp_path, dumps) == [2]


def test_a_lost_dump_does_not_hide_the_rank_that_hung(tmp_path):
    assert named(tmp_path, {0: calls("0" * 9, False), 2: calls("0" * 8)}) == [2]


def test_an_all_gather_shows_that_the_last_rank_is_missing(tmp_path):
    dumps = {rank: calls("0" * 9) for rank in range(3)}
    assert named(tmp_path / "whole", dumps) == []
    for each in dumps.values():
        each["entries"][0] |= {"profiling_name": "gloo:all_gather", "output_sizes": [[4, 8]]}
    assert named(tmp_path / "short", dumps) == [3]
