import pytest

from support.commands import hocket_json


@pytest.mark.lab
@pytest.mark.alone
@pytest.mark.torch
@pytest.mark.slow
def test_two_ddp_jobs_are_learned_and_moved_apart(tmp_path):
    report = hocket_json("demo", "--torch", cwd=tmp_path, timeout=600)

    alone_s = report["alone_seconds"]
    assert len(report["jobs"]) == 2
    for job in report["jobs"]:
        assert job["colliding_seconds"] > 1.5 * alone_s
        assert job["moved_seconds"] < 1.15 * alone_s
        assert job["same_losses"]
        assert len({step["loss"] for step in job["steps"]}) > 20
    # Eight flows of four hops, and no hop shared.
    assert report["counters"]["planned_links"] == 32
    assert report["counters"]["planned_share"] > 0.97
    assert report["counters"]["evenness"] > 0.75
    assert (tmp_path / "hocket-demo" / "torch.png").read_bytes().startswith(b"\x89PNG")
