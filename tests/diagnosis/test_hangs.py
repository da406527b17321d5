import random

import pytest

from hocket.diagnosis.flight_recorder import read_dumps
from hocket.diagnosis.hangs import find_hangs
from support.hung_jobs import dump, dumps_of, entry, programs, run, save

SHAPES = [(1, 1, 4), (2, 1, 2), (1, 4, 2), (2, 2, 2), (4, 2, 2), (2, 4, 2)]
WORLD = {"0": range(4)}


def incidents(folder, dumps):
    return find_hangs(read_dumps(save(folder, dumps))[0])


def named(folder, dumps):
    return {rank for incident in incidents(folder, dumps) for rank in incident.ranks}


def draws(count=60):
    for seed in range(count):
        draw = random.Random(seed)
        job = programs(*draw.choice(SHAPES))
        yield draw, job, str(seed), bool(seed % 2)


def test_frozen_programs_are_named_through_any_chain_of_waits_and_nobody_else(tmp_path):
    pairs = 0
    for draw, job, name, only_pending in draws(120):
        frozen = {rank: draw.randrange(len(job[rank])) for rank in draw.sample(list(job), 2)}
        entered, finished = run(job, frozen=frozen)
        found = named(tmp_path / name, dumps_of(job, entered, finished, only_pending))
        # A rank that is held up before its own fault looks like any other that waits.
        stopped = {rank for rank, index in frozen.items() if entered[rank] == index}
        assert found, name
        assert found <= stopped, name
        pairs += len(found) == 2
    assert pairs > 10


def test_a_rank_that_left_no_dump_is_named_where_it_alone_explains_the_hang(tmp_path):
    for draw, job, name, only_pending in draws():
        rank = draw.choice(list(job))
        ends = run(job, frozen={rank: draw.randrange(len(job[rank]))})
        dumps = dumps_of(job, *ends, only_pending)
        del dumps[rank]
        assert named(tmp_path / name, dumps) == {rank}, name


def test_a_dump_that_was_lost_blames_nobody(tmp_path):
    job = programs(1, 1, 4)
    dumps = dumps_of(job, *run(job, frozen={2: 1}), only_pending=True)
    del dumps[0]
    assert named(tmp_path, dumps) == {2}


def test_a_dead_gpu_is_among_the_few_suspects_and_is_named_alone_once_its_record_lags(tmp_path):
    for draw, job, name, only_pending in draws():
        rank = draw.choice(list(job))
        collectives = [i for i, step in enumerate(job[rank]) if step.name not in ("send", "recv")]
        lagging, index = (at := draw.randrange(1, len(collectives))) - 1, collectives[at]
        entered, finished = run(job, dead={rank: index})
        suspects = named(tmp_path / name, dumps_of(job, entered, finished, only_pending))
        members = set(job[rank][index].between)
        assert suspects == (members if members != set(job) else set()), name
        finished[rank] = collectives[lagging]
        assert named(tmp_path / name, dumps_of(job, entered, finished, only_pending)) == {rank}


def test_a_dead_gpu_whose_record_ends_in_a_transfer_that_the_other_end_finished_is_named(tmp_path):
    job = programs(2, 2, 2)
    for rank, steps in job.items():
        for index in (i for i, step in enumerate(steps[:-8]) if step.name == "recv"):
            entered, finished = run(job, frozen={rank: index + 2}, dead={rank: index + 1})
            finished[rank] = index
            dumps = dumps_of(job, entered, finished, only_pending=True)
            assert named(tmp_path / f"{rank}-{index}", dumps) == {rank}


def test_a_job_that_ended_has_no_incident(tmp_path):
    job = programs(2, 2, 2)
    assert incidents(tmp_path, dumps_of(job, *run(job), only_pending=False)) == []


def test_a_program_that_stops_with_a_receive_posted_is_told_from_its_peer_which_went_on(tmp_path):
    def dump_of(rank, *later):
        groups = {"1": (0, 1), "2": (2, 3), "3": (0, 2), "4": (1, 3)}
        name = "recv 1<-0" if rank > 1 else "recv 0<-1"
        return dump(groups, [entry(name, "34"[rank % 2], 0, pg_id=1, transfer=5), *later], {0: 6})

    dumps = {rank: dump_of(rank) for rank in range(3)} | {
        3: dump_of(3, entry("all_reduce", "2", 7))
    }
    assert named(tmp_path, dumps) == {2}


def test_a_gpu_that_never_began_a_collective_is_named_where_starts_are_recorded(tmp_path):
    states = ["started", "scheduled", "started", "started"]
    dumps = {r: dump(WORLD, [entry("all_reduce", "0", 3, state=s)]) for r, s in enumerate(states)}
    assert named(tmp_path, dumps) == {1}


def test_a_collective_that_all_entered_names_no_rank_and_points_to_the_network(tmp_path):
    (found,) = incidents(
        tmp_path, {r: dump(WORLD, [entry("all_reduce", "0", 3)]) for r in range(4)}
    )
    assert (found.kind, found.ranks) == ("hang", ())
    assert "network" in found.summary


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        (
            entry("broadcast", "0", 3),
            "rank 2 called broadcast, but ranks 0, 1 and 3 called all_reduce",
        ),
        (entry("broadcast", "0", 3, finished=True), "rank 2 called broadcast"),
        (entry("all_reduce", "0", 3, sizes=(3, 3)), "rank 2 called all_reduce on 9 Float, but"),
    ],
)
def test_the_odd_one_out_of_a_collective_is_a_mismatch(tmp_path, odd, said):
    dumps = {r: dump(WORLD, [odd if r == 2 else entry("all_reduce", "0", 3)]) for r in range(4)}
    (found,) = incidents(tmp_path, dumps)
    assert (found.kind, found.ranks) == ("mismatch", (2,))
    assert said in found.summary


def test_a_mismatch_with_no_majority_lists_both_sides(tmp_path):
    names = ["broadcast", "all_reduce"]
    dumps = {r: dump({"0": (0, 1)}, [entry(name, "0", 1)]) for r, name in enumerate(names)}
    assert named(tmp_path, dumps) == {0, 1}


def test_uneven_all_to_alls_and_equal_counts_in_other_shapes_are_no_mismatch(tmp_path):
    def calls(rank):
        yield entry("all_to_all", "0", 1, sizes=(rank,), finished=True)
        yield entry("all_reduce", "0", 2, sizes=(2, 4) if rank else (8,), finished=True)

    assert incidents(tmp_path, {rank: dump(WORLD, calls(rank)) for rank in range(4)}) == []


def test_groups_called_in_opposite_orders_are_a_deadlock(tmp_path):
    calls = [entry("all_reduce", "1", 1), entry("broadcast", "2", 1, pg_id=1)]
    groups = {"1": (0, 1), "2": (0, 1)}
    (found,) = incidents(tmp_path, {0: dump(groups, calls), 1: dump(groups, calls[::-1])})
    assert (found.kind, found.ranks) == ("mismatch", (0, 1))


@pytest.mark.parametrize("only_pending", [False, True])
def test_the_parts_of_a_finished_batch_of_transfers_are_not_pending(tmp_path, only_pending):
    def batch(own, number, finished):
        yield entry(f"send {own}->{1 - own}", "1", 0, transfer=number)
        yield entry(f"recv {own}<-{1 - own}", "1", 0, transfer=number)
        if not (finished and only_pending):
            yield entry("coalesced", "1", 0, transfer=number, finished=finished)

    entries = {0: [*batch(0, 1, True), *batch(0, 2, False)], 1: batch(1, 1, True)}
    assert named(tmp_path, {r: dump({"1": (0, 1)}, each) for r, each in entries.items()}) == {1}
