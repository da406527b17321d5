"""Steps of more calls than a report lists, from the recorder to a profile."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hocket.agent.rank.batches import batch_of
from hocket.agent.rank.folding import MAX_ENTRIES, entry_limit
from hocket.agent.rank.recorder import Recorder
from hocket.agent.rank.steps import runs_of
from hocket.traffic import learning
from hocket.traffic.document import MAX_PHASES, ProfileEntry, profile_to_document
from hocket.traffic.learning import ProfileLearner
from hocket.traffic.profile import Collective, Compute, Exchange
from support.steps import report
from support.three_dimensional import Layout, one_step, typical_steps


def learn(works, limit=MAX_ENTRIES):
    learner = ProfileLearner(len(works))
    for rank, work in enumerate(works):
        report(learner, rank, len(works), typical_steps(one_step(work, limit)))
    return learner.profile()


def learned_bytes(profile):
    totals = Counter()
    for phase in profile.phases:
        if isinstance(phase, Collective):
            for group in phase.groups or [tuple(range(profile.ranks))]:
                totals[phase.kind, group] += phase.size_bytes
        elif isinstance(phase, Exchange):
            for src, dst, size_bytes in phase.flows:
                totals["send", (src, dst)] += size_bytes
    return totals


def sent_bytes(works):
    totals = Counter()
    for rank, work in enumerate(works):
        for _, kind, size_bytes, group in work:
            if rank == group[0]:
                totals[kind, tuple(group)] += size_bytes
    return totals


def compute_s(profile):
    return sum(phase.seconds for phase in profile.phases if isinstance(phase, Compute))


def test_gradients_that_follow_thousands_of_tensor_parallel_calls_keep_their_own_phases():
    layout = Layout(tensor=2, stages=3, replicas=2, layers=40, microbatches=16)
    works = [layout.work(rank) for rank in range(layout.ranks)]
    assert min(map(len, works)) > 5000
    profile = learn(works)
    assert learned_bytes(profile) == pytest.approx(sent_bytes(works))
    assert ProfileEntry(**profile_to_document(profile)).profile(layout.ranks) == profile

    collectives = [phase for phase in profile.phases if isinstance(phase, Collective)]
    gradients = [phase for phase in collectives if phase.size_bytes == layout.BUCKET_BYTES]
    assert sum(len(phase.groups) for phase in gradients) == layout.BUCKETS * 6
    assert {phase.call_bytes for phase in gradients} == {None}
    gathers = [phase for phase in collectives if phase.kind == "all_gather"]
    assert {phase.call_bytes or phase.size_bytes for phase in gathers} == {layout.ACTIVATION_BYTES}
    assert compute_s(profile) == pytest.approx(layout.critical_path_s, rel=0.02)


def test_a_report_and_the_recorders_memory_do_not_grow_with_the_calls():
    steps, longest = [], 0
    recorder = Recorder(steps.append)
    recorder.next_step(0)
    for number in range(100_000):
        recorder.launch(("all_reduce", (range(2 + number % 3),)), 1, number)
        longest = max(longest, len(recorder._queued) + len(recorder._entries._entries))
    recorder.launch(("reduce_scatter", (range(4),)), 7, 100_000)
    recorder.next_step(100_001)
    assert longest < 2 * MAX_ENTRIES
    assert (sum(steps[0].size_bytes), steps[0].size_bytes[-1]) == (100_007, 7)
    assert batch_of(steps, life=1).ByteSize() < 60_000


def test_more_distinct_calls_than_the_limit_are_all_kept():
    ranks = 2600
    work = [(0.003, "send", 10 + peer, (0, peer)) for peer in range(1, ranks)] * 2
    learner = ProfileLearner(ranks)
    steps = typical_steps(one_step(work, entry_limit(ranks)))
    assert len(steps[0].operations) == ranks - 1
    for life in range(10):  # The other ranks are silent, and are waited for.
        report(learner, 0, ranks, steps, life)
        profile = learner.profile()
    assert len(profile.phases) <= MAX_PHASES
    assert learned_bytes(profile) == sent_bytes([work])


def test_a_large_call_among_small_ones_keeps_its_size_and_its_overlap():
    steps = []
    recorder = Recorder(steps.append, limit=2)
    recorder.next_step(0)
    operation = "all_reduce", runs_of([0, 1])
    for now, size_bytes in enumerate([4, 4, 1000, 4, 4]):
        launch = recorder.launch(operation, size_bytes, now)
        if size_bytes == 4:
            recorder.pause(now, launch)
            recorder.resume(now)
    recorder.next_step(10)
    (step,) = steps
    assert (step.size_bytes[0], step.largest_bytes[0], step.overlap_s[0]) == (1012, 1000, 8)


GROUPS = st.sampled_from([(0, 1), (1, 2), (2, 3), (0, 3), (0, 2), (0, 1, 2), (0, 1, 2, 3)])
BURSTS = st.tuples(st.sampled_from(["all_reduce", "all_gather"]), GROUPS, st.integers(1, 40))


@settings(max_examples=60)
@given(st.lists(BURSTS, min_size=1, max_size=12), st.integers(2, 60), st.integers(30, 200))
def test_no_byte_is_lost_or_doubled_however_unevenly_ranks_fold(bursts, limit, most_phases):
    calls = [
        (0.003, kind, 4**number, group)
        for kind, group, count in bursts
        for number in (each % 5 for each in range(count))
    ]
    works = [[call for call in calls if rank in call[3]] for rank in range(4)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "MAX_PHASES", most_phases)
        profile = learn(works, limit)
    assert len(profile.phases) <= most_phases
    assert learned_bytes(profile) == pytest.approx(sent_bytes(works), rel=0.01)
