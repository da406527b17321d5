import json
import shutil

import pytest

from hocket.cli import plan_replay
from hocket.formats.errors import InputError
from hocket.planning.scheduling.mixed import read_mixed_trace
from hocket.planning.scheduling.replay import POLICIES, replay
from hocket.planning.scheduling.traces import read_throughputs, read_trace
from support.commands import hocket_json
from support.lab import EXAMPLES

TRACE = EXAMPLES / "jobs.csv"
FOLDERS = {"FAST": EXAMPLES / "throughputs/fast", "SLOW": EXAMPLES / "throughputs/slow"}
GPUS = ["fast=8", "slow=4"]
THROUGHPUTS = [",".join(f"{kind}={path}" for kind, path in FOLDERS.items())]


def test_the_example_meets_every_deadline_that_can_be_met(capsys):
    flags = "--throughputs", *THROUGHPUTS, "--gpus", GPUS[0], "--gpus", GPUS[1]
    ours = hocket_json("plan", "replay", TRACE, *flags)
    assert (ours["jobs"], ours["finished"], ours["promises_broken"]) == (10, 9, 0)
    plan_replay.replay(TRACE, GPUS, THROUGHPUTS, policy="ilp", as_json=True)
    assert ours["deadlines_met"] == json.loads(capsys.readouterr().out)["deadlines_met"] == 8


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"gpus": ["fast=many"]}, "--gpus: fast needs a whole number"),
        ({"gpus": ["fast=1,Fast=2"]}, "--gpus: Fast is given twice"),
        ({"gpus": ["H100=8"]}, "--throughputs: no folder for H100"),
        ({"policy": "dedline"}, "did you mean 'deadline'"),
        ({"rescale": "soon"}, "--rescale: 'soon' is not a time"),
        ({"throughputs": None}, "either --throughputs or --gavel"),
    ],
)
def test_a_bad_flag_is_named(flags, complaint):
    with pytest.raises(InputError, match=complaint):
        plan_replay.replay(TRACE, **{"gpus": GPUS, "throughputs": THROUGHPUTS} | flags)


def test_a_name_stands_for_an_id_only_where_there_is_none(tmp_path):
    heading, *rows = TRACE.read_text().splitlines()
    both = [f"{heading},name", *(f"{row},alike" for row in rows)]
    for lines in (both, [heading.replace("job_id", "name"), *rows]):
        (tmp_path / "trace.csv").write_text("\n".join(lines))
        assert read_trace(tmp_path / "trace.csv", FOLDERS) == read_trace(TRACE, FOLDERS)


def test_files_from_a_spreadsheet_read_the_same(tmp_path):
    def resaved(path):
        text = path.read_text().replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n")
        return "\ufeffOur measurements\r\n" + text.replace("_", " ").replace("vision", "Vision")

    (tmp_path / "trace.csv").write_text(resaved(TRACE))
    folder = shutil.copytree(FOLDERS["FAST"], tmp_path / "fast")
    for path in folder.iterdir():
        path.write_text(resaved(path))
    assert read_trace(tmp_path / "trace.csv", FOLDERS | {"FAST": folder}) == read_trace(
        TRACE, FOLDERS
    )


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("25000,language", "25000,langage", "line 2, column model_name: .*did you mean 'language'"),
        ("language,64", "language,65", r"line 2, column batch_size: .*\[64\], not 65"),
        ("sweep-2", "sweep-1", "line 5, column job_id: 'sweep-1' is also on line 4"),
        ("4500,6000", "4500,1500", "line 11, column deadline: is before submission_time"),
        ("90000", "-9", "line 3, column num_iteration: must be from"),
    ],
)
def test_a_bad_trace_names_the_cell(tmp_path, old, new, complaint):
    (tmp_path / "trace.csv").write_text(TRACE.read_text().replace(old, new))
    with pytest.raises(InputError, match=complaint):
        read_trace(tmp_path / "trace.csv", FOLDERS)


def test_a_table_skips_unmeasured_sizes_but_no_misspelt_heading(tmp_path):
    path = tmp_path / "model.csv"
    path.write_text("global_batch_size,1,2,4,8,notes\n64,0,1.5,nan,,new\n")
    assert read_throughputs(path) == {64: {2: 1.5}}
    path.write_text("global_batch_size,one,2\n64,1,1.5\n")
    with pytest.raises(InputError, match="'one' is not a GPU count"):
        read_throughputs(path)


def test_a_drawn_job_takes_its_duration_on_the_fastest_type(tmp_path):
    rates = {"k80": {"('net', 2)": {"null": 1.0}}, "v100": {"('net', 2)": {"null": 4.0}}}
    (tmp_path / "gavel.json").write_text(json.dumps(rates))
    (tmp_path / "trace.csv").write_text("submission_time,deadline,duration\n5,205,100\n")
    files = tmp_path / "trace.csv", tmp_path / "gavel.json"
    ((time, job),) = read_mixed_trace(*files, {"K80": 2, "V100": 2}, seed=0)
    assert (time, job.deadline, job.steps, len(job.sizes)) == (5, 205, 400, 2)
    with pytest.raises(InputError, match="has no jobs for P100"):
        read_mixed_trace(*files, {"P100": 2}, seed=0)


def test_a_real_trace_on_mixed_gpus_beats_admitting_whatever_fits(shared):
    capacity = dict.fromkeys(("K80", "P100", "V100"), 8)
    files = "elasticflow/195job.csv", "gavel/simulation_throughputs.json"
    trace = read_mixed_trace(*(shared / "data" / name for name in files), capacity, seed=1)
    ours, theirs = (replay(trace, capacity, POLICIES[name]) for name in ("deadline", "elasticflow"))
    assert all(job.met for job in ours if job.promised)
    assert sum(job.met for job in ours) > 1.2 * sum(job.met for job in theirs)
