"""`observe` and `hosts` on real BGP, through the commands."""

import pytest

from support.commands import hocket_json

pytestmark = [pytest.mark.lab, pytest.mark.frr, pytest.mark.alone, pytest.mark.slow]


def test_collisions_are_named_and_steered_round_and_a_cut_is_followed(tmp_path):
    report = hocket_json("demo", "--forwarding", "hosts", "--quick", cwd=tmp_path, timeout=300)

    (hashed,), (steered,) = report["observe"]["runs"], report["hosts"]["runs"]
    assert hashed["named"] == hashed["counted"]
    assert steered["named"] == steered["counted"] == []
    assert report["cuts"][0]["right_after_s"] is not None
    # Two flows on a link halve a job's rate, and nearly every draw of the hash has some.
    if hashed["counted"] and not report["doubts"]:
        assert report["speedup"] > 1.15
        assert report["predicted_speedup"] == pytest.approx(report["speedup"], rel=0.3)
    assert (tmp_path / "hocket-demo" / "hosts.png").read_bytes().startswith(b"\x89PNG")
