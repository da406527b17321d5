"""One incident of each kind, on real switches and unmodified PyTorch, and how they are scored."""

from random import Random

import pytest

from hocket.proto.v1.controller_pb2 import Incident
from hocket.simulation.faults import LinkFault, RankFault, Tenant
from support.incidents import DUE_KIND, JOB, Outcome, run_drill, scenario_for

FABRIC = scenario_for("observe").fabric
LOSS = LinkFault(0, tuple(FABRIC.links_between("l0", "s1")), loss=0.02)
LOSSY = Incident(kind="lossy_link", link=["s1", "l0"], jobs=[JOB])
LATE = Incident(kind="late_rank", ranks=[1], hosts=["h2"], jobs=[JOB])
CONGESTED = Incident(kind="congestion", link=["h0", "l0"], hosts=["h5"])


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
