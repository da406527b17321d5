"""Healing on real BGP, under an unmodified PyTorch job that holds every NIC."""

import pytest

from support.healing import DUE_S, FAULTS, losses_with_no_fabric, run_drill

pytestmark = [
    pytest.mark.lab,
    pytest.mark.frr,
    pytest.mark.gobgp,
    pytest.mark.torch,
    pytest.mark.slow,
    pytest.mark.alone,
]


def test_a_job_gets_over_each_silent_fault_with_equal_losses_and_the_links_return():
    run = run_drill("bgp", FAULTS, returning_s=120, say=print, is_alone=True)

    for each in run.recoveries:
        assert each.seconds is not None, str(each)
        assert each.seconds <= DUE_S, str(each)
    assert not run.still_out
    assert len(set(run.losses)) > 40
    assert run.losses == losses_with_no_fabric("bgp", len(run.losses))
