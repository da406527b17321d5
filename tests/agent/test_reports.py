import pytest

from hocket.agent.rank.batches import batch_of
from hocket.agent.rank.folding import MAX_ENTRIES
from hocket.agent.rank.steps import MAX_STEPS
from hocket.formats.errors import InputError
from support.steps import records_of, step

NAN, INF = float("nan"), float("inf")


def valid_batch(group=(0, 1, 3)):
    return batch_of([step(1, [0.1, ("all_reduce", 5, group), ("send", 6, [2, 1])])], life=1)


def first_run(batch):
    return batch.patterns[0].groups[0].runs[0]


@pytest.mark.parametrize("value", [NAN, INF, -1, 1e20])
@pytest.mark.parametrize("field", ["seconds", "compute_seconds", "overlap_seconds", "size_bytes"])
def test_a_senseless_number_is_refused(field, value):
    batch = valid_batch()
    if field == "seconds":
        batch.steps[0].seconds = value
    else:
        getattr(batch.steps[0], field)[-1] = value
    with pytest.raises(InputError, match=f"step 1: {field} must be"):
        records_of(batch, 4)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda b: b.steps[0].size_bytes.pop(), "size_bytes has 1 entries"),
        (lambda b: setattr(b.steps[0], "pattern_index", 1), "no pattern 1"),
        (lambda b: b.steps.extend([b.steps[0]] * 256), "257 steps"),
        (lambda b: b.patterns.add(), "more patterns than steps"),
        (lambda b: b.patterns[0].kinds.extend([1] * 5000), "5,002 operations"),
        (lambda b: b.patterns[0].scaled.append(0), "is no reduce-scatter"),
        (lambda b: b.patterns[0].scaled.append(2), "is no reduce-scatter"),
        (lambda b: b.steps[0].calls.append(1), "calls needs 2 entries"),
        (lambda b: b.steps[0].calls.extend([1, 0]), "each of 1 or more"),
        (lambda b: b.steps[0].calls.extend([1, 2]), "largest_bytes has 0 entries"),
        (lambda b: b.blind_spots.extend("x" * 17), "16 blind spots"),
        (lambda b: b.blind_spots.append("two\nlines"), "printable"),
        (lambda b: b.nccl.update(NCCL_ALGO="x" * 2000), "1,024 characters"),
        (lambda b: b.patterns[0].kinds.append(1), "a group index for each kind"),
        (lambda b: b.patterns[0].kinds.__setitem__(0, 0), "unknown kind"),
        (lambda b: b.patterns[0].group_indexes.__setitem__(0, 2), "no group 2"),
        (lambda b: b.patterns[0].groups[0].Clear(), "a group is empty"),
        (lambda b: setattr(first_run(b), "stride", 0), "a count and a stride"),
        (lambda b: setattr(first_run(b), "stride", -1), "outside the job's ranks"),
        (lambda b: setattr(first_run(b), "count", 5), "outside the job's ranks"),
        (lambda b: setattr(first_run(b), "count", 4), "a rank twice"),
    ],
)
def test_a_malformed_batch_is_refused(spoil, cause):
    batch = valid_batch()
    assert records_of(batch, 4)
    spoil(batch)
    with pytest.raises(InputError, match=cause):
        records_of(batch, 4)


def test_groups_too_costly_to_check_are_refused():
    batch = valid_batch()
    for _ in range(11):
        batch.patterns[0].groups[0].runs.add(count=100_000, stride=1)
    with pytest.raises(InputError, match="interleaved runs have 1,100,003 members"):
        records_of(batch, 100_000)


def test_a_batch_does_not_grow_with_the_job():
    assert valid_batch(list(range(16384))).ByteSize() < 120


def test_an_agents_largest_batch_fits_the_limits_and_one_grpc_message():
    work = [("send", 1, [0, 1])] * MAX_ENTRIES
    batch = batch_of([step(1, work)] * MAX_STEPS, life=1)
    assert len(records_of(batch, 2)) == MAX_STEPS
    assert batch.ByteSize() < 4 * 2**20


def test_a_large_job_may_broadcast_from_many_roots():
    ranks = 16384
    roots = range(1, 1000)
    steps = [step(1, [("broadcast", 1, range(ranks)) for _ in roots])]
    batch = batch_of(steps, life=1)
    pattern = batch.patterns[0]
    del pattern.groups[:]
    for index, root in enumerate(roots):
        pattern.group_indexes[index] = index
        runs = pattern.groups.add().runs
        runs.add(first=root, count=ranks - root, stride=1)
        runs.add(first=0, count=root, stride=1)
    assert len(records_of(batch, ranks)[0].operations) == len(roots)
