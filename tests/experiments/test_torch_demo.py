import pytest

from support.commands import hocket_json


@pytest.mark.lab
@pytest.mark.alone
@pytest.mark.torch
@pytest.mark.slow
def test_two_ddp_jobs_are_learned_and_moved_apart(tmp_path):
    report = hocket_json("demo", "--torch", cwd=tmp_path, timeout=600)

    (colliding,), (moved,) = (report["policies"][each]["runs"] for each in ("colliding", "moved"))
    assert len(report["alone_seconds"]) == 2
    for job, alone_s in report["alone_seconds"].items():
        assert colliding[job] > 1.5 * alone_s
        assert moved[job] < 1.15 * alone_s
    assert report["same_losses"]
    assert len(set(report["losses"])) > 20
    # Eight flows of four hops, and no hop shared.
    assert report["counters"]["planned_links"] == 32
    assert report["counters"]["planned_share"] > 0.97
    assert report["counters"]["evenness"] > 0.75
    assert (tmp_path / "hocket-demo" / "torch.png").read_bytes().startswith(b"\x89PNG")
