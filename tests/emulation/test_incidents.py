"""One incident of each kind, on real switches and unmodified PyTorch, and how they are scored."""

import json
from random import Random

import pytest

from hocket.proto.v1.controller_pb2 import Incident
from hocket.simulation.faults import LinkFault, RankFault, Tenant
from support.commands import hocket
from support.incidents import DUE_KIND, JOB, Outcome, run_drill, scenario_for

FABRIC = scenario_for("observe").fabric
LOSS = LinkFault(0, tuple(FABRIC.links_between("l0", "s1")), loss=0.02)
LOSSY = Incident(kind="lossy_link", link=["s1", "l0"], jobs=[JOB])
LATE = Incident(kind="late_rank", ranks=[1], hosts=["h2"], jobs=[JOB])
CONGESTED = Incident(kind="congestion", link=["h0", "l0"], hosts=["h5"])

STOPPED_FOR_GOOD = """
fabric: {kind: leaf-spine, leaves: 3, spines: 2, hosts_per_leaf: 3, link_rate: 100Gbps}
jobs:
  - name: odd
    hosts: [h0, h3, h6]
    phases: &phases [compute: 400ms, {collective: all_reduce, size: 1GB}]
  - {name: dead, hosts: [h1, h4, h7], phases: *phases}
  - {name: lost, hosts: [h2, h5], phases: *phases}
faults:
  - {at: 3s, job: odd, rank: 1, fail: mismatch}
  - {at: 3s, job: dead, rank: 2, fail: crash}
  - {at: 3s, link: [h5, l1], loss: 100%}
"""


@pytest.mark.parametrize(
    ("fault", "incidents", "is_right", "is_crossed"),
    [
        (LOSS, [LOSSY, Incident(kind="job_stalled", jobs=[JOB])], True, False),
        (LOSS, [], False, False),
        (LOSS, [LOSSY, Incident(kind="lossy_link", link=["l1", "s1"])], False, False),
        (LOSS, [Incident(kind="lossy_link", summary="one of 2 links")], False, False),
        (LOSS, [LOSSY, LATE], False, True),
        (RankFault(0, JOB, 1, slow_s=1), [LATE], True, False),
        (RankFault(0, JOB, 2, slow_s=1), [LATE], False, False),
        (RankFault(0, JOB, 1, slow_s=1), [LATE, LOSSY], False, True),
        (Tenant(0, "h5", "h0", 1), [CONGESTED], True, False),
        (Tenant(0, "h7", "h0", 1), [CONGESTED], False, False),
        (Tenant(0, "h5", "h2", 1), [CONGESTED], False, False),
    ],
)
def test_only_the_right_component_and_no_other_is_right(fault, incidents, is_right, is_crossed):
    outcome = Outcome("observe", "loss", fault, FABRIC, dict(enumerate(enumerate(incidents))))
    assert (outcome.is_right, outcome.blames_the_other_side) == (is_right, is_crossed)


@pytest.fixture(scope="module")
def outcomes():
    """They share a lab, and none waits long to clear. So those that linger are kept apart."""
    first, last = ("hang", "freeze"), ("slow_rank", "mismatch", "pauses", "crash")
    kinds = [*first, *(kind for kind in DUE_KIND if kind not in first + last), *last]
    found = {}

    async def script(drill):
        for kind in kinds:
            steps = 0 if kind == kinds[-1] else 3
            found[kind] = await drill.play(kind, Random(kind), 1, clearing_s=2, steps=steps)
            print(found[kind], flush=True)

    assert not run_drill("observe", script, print)
    return found


@pytest.mark.lab
@pytest.mark.frr
@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize("kind", DUE_KIND)
def test_the_component_at_fault_is_named_and_no_other(outcomes, kind):
    outcome = outcomes[kind]
    assert outcome.is_right, str(outcome)
    assert outcome.named_kind == DUE_KIND[kind], str(outcome)


@pytest.mark.lab
@pytest.mark.slow
@pytest.mark.alone
def test_a_run_whose_jobs_are_stopped_for_good_ends_with_their_incidents(tmp_path):
    (tmp_path / "stopped.yaml").write_text(STOPPED_FOR_GOOD)
    result = hocket("emulate", tmp_path / "stopped.yaml", "--json")

    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["mean_slowdown"] is None
    for job, words in zip(report["jobs"], ("stands still", "crashed", "cut off"), strict=True):
        assert words in job["stopped"]
    named = [each for each in report["incidents"] if each.get("link") or each.get("ranks")]
    assert sorted((each["kind"], each["hosts"], each["jobs"]) for each in named) == [
        ("black_hole", ["h5"], ["lost"]),
        ("crash", ["h7"], ["dead"]),
        ("mismatch", ["h3"], ["odd"]),
    ], [each["summary"] for each in named]
    assert all(each["raised_seconds"] > 3 for each in named)
