"""`bgp` on a fat-tree of FRR routers, through the command."""

import pytest

from support.commands import hocket_json

pytestmark = [getattr(pytest.mark, each) for each in ("lab", "frr", "gobgp", "alone", "slow")]


def test_colliding_jobs_come_near_their_ideal_and_a_cut_is_followed(tmp_path):
    report = hocket_json("demo", "--forwarding", "bgp", "--quick", cwd=tmp_path, timeout=300)

    (steered,) = report["bgp"]
    assert steered["named"] == steered["counted"] == []
    assert report["policies"]["bgp"]["mean_slowdown"] < 1.1
    assert report["cuts"][0]["right_after_s"] < 30
    assert (tmp_path / "hocket-demo" / "bgp.png").read_bytes().startswith(b"\x89PNG")
