"""`hocket explain --dumps`, on real dumps and on bad ones."""

import json
import os
import pickle
import sys

import pytest

from hocket.diagnosis.flight_recorder import read_dumps
from hocket.formats.errors import InputError
from support.commands import hocket, hocket_json
from support.hung_jobs import dump, entry, save
from support.ranks import run_ranks

HANGING_JOB = """
import datetime, os, pathlib, sys, torch, torch.distributed as dist

dist.init_process_group("gloo")
rank, timeout = dist.get_rank(), datetime.timedelta(seconds=60)
store = dist.distributed_c10d._get_default_store()
pairs = [dist.new_group(ranks, timeout) for ranks in ([0, 1], [1, 2])]
own = [pair for first, pair in enumerate(pairs) if first <= rank <= first + 1]
for pair in own:
    dist.all_reduce(torch.ones(4), group=pair)
for pair in own:
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=1), pair)
try:
    if rank < 2:
        dist.all_reduce(torch.ones(4), group=own[-1])
except RuntimeError:
    pass
if rank == 2:
    # Gloo retires a call a moment after it returns, and a hung rank is dumped much later.
    store.wait(["dumped 0", "dumped 1"])
pathlib.Path(sys.argv[1], f"trace_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
store.set(f"dumped {rank}", "")
if rank == 0:
    store.wait([f"dumped {each}" for each in range(3)])
os._exit(0)
"""


def stuck(folder):
    entries = [[entry("all_reduce", "0", 1)], [], [entry("all_reduce", "0", 1)]]
    return save(folder, {rank: dump({"0": range(3)}, each) for rank, each in enumerate(entries)})


@pytest.mark.torch
def test_a_wait_is_followed_across_groups_in_the_dumps_of_a_real_job(tmp_path):
    run_ranks(3, sys.executable, "-c", HANGING_JOB, tmp_path, TORCH_FR_BUFFER_SIZE="100")
    (incident,) = hocket_json("explain", "--dumps", tmp_path)["incidents"]
    assert (incident["kind"], incident["ranks"]) == ("hang", [2])
    assert "never entered all_reduce 2" in incident["summary"]


@pytest.mark.parametrize(
    ("name", "ranks"), [("gpu_error_1st", [12, 14]), ("lock_gil_1st", [9, 14])]
)
def test_published_hangs_give_exactly_their_culprits(shared, name, ranks):
    incidents = hocket_json("explain", "--dumps", shared / "data/hangs" / name)["incidents"]
    assert sorted(rank for incident in incidents for rank in incident["ranks"]) == ranks


def test_json_dumps_are_read_and_other_files_are_not(tmp_path):
    expected = read_dumps(stuck(tmp_path))
    for path in list(tmp_path.iterdir()):
        path.with_suffix(".json").write_text(json.dumps(pickle.loads(path.read_bytes())))
        path.unlink()
    for name in ("slurm-7.out", "rank_0.log", "._nccl_trace_rank_0", "README"):
        (tmp_path / name).write_text("not a dump")
    assert read_dumps(tmp_path) == expected


@pytest.mark.parametrize("kept", [0, 40])
def test_a_dump_that_was_cut_short_is_noted_and_the_rest_are_read(tmp_path, kept):
    os.truncate(stuck(tmp_path) / "nccl_trace_rank_2", kept)
    printed = hocket("explain", "--dumps", tmp_path).stdout
    assert "nccl_trace_rank_2 is cut short" in printed
    assert "hang: rank 1 never entered all_reduce 1 of the default group" in printed


def test_a_pickle_that_would_run_code_is_refused_and_not_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    result = hocket("explain", "--dumps", save(tmp_path, {0: Maker()}))
    assert result.returncode == 2
    assert "nccl_trace_rank_0: it would run posix.mkdir" in result.stderr
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("copy_1", pickle.dumps({}), "copy_1 is also of rank 1"),
        ("other_7", pickle.dumps([1, 2]), "other_7: not a flight-recorder dump"),
        ("other_7.json", b'{"traceEvents": []}', "other_7.json: not a flight-recorder dump"),
        ("trace_20250101", b"", "its name ends in no rank"),
    ],
)
def test_a_file_that_cannot_be_a_ranks_dump_is_named(tmp_path, name, content, said):
    (stuck(tmp_path) / name).write_bytes(content)
    with pytest.raises(InputError, match=said):
        read_dumps(tmp_path)


def test_a_folder_with_no_dumps_is_refused(tmp_path):
    with pytest.raises(InputError, match="no file is named as a dump is"):
        read_dumps(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        read_dumps(tmp_path / "absent")
