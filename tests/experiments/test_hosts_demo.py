"""`observe` and `hosts` on real BGP, through the commands."""

import pytest

from support.commands import hocket_json

pytestmark = [pytest.mark.lab, pytest.mark.frr, pytest.mark.alone, pytest.mark.slow]


def test_collisions_are_named_and_steered_round_and_a_cut_is_followed(tmp_path):
    report = hocket_json("demo", "--forwarding", "hosts", "--quick", cwd=tmp_path, timeout=300)

    (hashed,), (steered,) = report["observe"], report["hosts"]
    slowdowns = {way: each["mean_slowdown"] for way, each in report["policies"].items()}
    speedup = slowdowns["observe"] / slowdowns["hosts"]
    assert hashed["named"] == hashed["counted"]
    assert steered["named"] == steered["counted"] == []
    assert slowdowns["hosts"] < 1.1
    assert hashed["predicted_speedup"] == pytest.approx(speedup, rel=0.15)
    # Two flows on a link halve a job's rate, and nearly every draw of the hash has some.
    assert speedup > 1.15 or not hashed["counted"]
    assert report["cuts"][0]["right_after_s"] < 30
    assert (tmp_path / "hocket-demo" / "hosts.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.torch
def test_unmodified_ddp_jobs_are_steered_apart(tmp_path):
    report = hocket_json("demo", "--forwarding", "hosts", "--torch", cwd=tmp_path, timeout=400)

    assert report["policies"]["hosts"]["mean_slowdown"] < 1.15
    assert report["same_losses"]
