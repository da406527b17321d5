from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from hocket.agent.pytorch.cycles import CycleFinder
from hocket.agent.pytorch.operations import Membership
from hocket.agent.rank.batches import batch_of
from hocket.agent.rank.recorder import Recorder
from hocket.agent.rank.steps import runs_of
from hocket.agent.rank.trail import Track
from support.steps import records_of

GROUPS = st.lists(st.integers(0, 30), min_size=1, unique=True)
REDUCE = ("all_reduce", (range(31),))


def one_step(work):
    steps = []
    recorder = Recorder(steps.append)
    recorder.next_step(0)
    work(recorder)
    recorder.next_step(10)
    (record,) = records_of(batch_of(steps, life=1), ranks=31)
    return record


@given(GROUPS)
def test_a_group_reaches_the_learner_in_order(group):
    record = one_step(lambda recorder: recorder.launch(("send", runs_of(group)), 1, 1))
    assert list(chain(*record.operations[0].group)) == group


@given(GROUPS, st.integers(0, 30))
def test_a_group_rotates_to_its_root(group, root):
    root %= len(group)
    rotated = Membership(0, runs_of(group), {}, Track("", runs_of(group))).starting_at(root)
    assert list(chain(*rotated)) == group[root:] + group[:root]


def test_waits_that_overlap_are_counted_once():
    def work(recorder):
        launch = recorder.launch(REDUCE, 5, now=1)
        recorder.pause(3, launch)
        recorder.pause(4)
        recorder.resume(5)
        recorder.resume(6)
        recorder.pause(5)
        recorder.resume(7)

    record = one_step(work)
    assert (record.seconds, list(record.compute_s), list(record.overlap_s)) == (10, [1, 5], [2])


def last_iterations(operations):
    finder = CycleFinder()
    text = "".join("|" * finder.starts_iteration(each) + each for each in operations)
    return set(text.split("|")[-4:-1])


def test_iterations_are_found_after_start_up():
    assert last_iterations("xyz" + "abac" * 12) == {"abac"}


def test_equal_layers_are_not_taken_for_iterations():
    iteration = "e" + "g" * 32 + "gr" * 32
    assert last_iterations(iteration * 10) == {iteration}


def test_iterations_are_found_again_after_a_change():
    assert last_iterations("ab" * 5000 + "cde" * 150) in ({"cde"}, {"dec"}, {"ecd"})


def test_an_iteration_of_thousands_of_calls_is_found_among_its_layers():
    iteration = ("ab" * 600 + "s" + "ba" * 300 + "cd" * 300 + "t") * 4 + "gh" * 10
    (found,) = last_iterations(iteration * 9)
    assert len(found) == len(iteration) > 9000
    assert found in iteration * 2
